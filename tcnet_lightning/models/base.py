"""What all model families share: the steps, the optimiser and the way from utilities to probabilities."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema, Task
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.tasks.basket_heads import ThresholdHead
from tcnet_lightning.tasks.heads import Head, SoftmaxHead, as_members


class ChoiceModel(LightningModule):
    """A choice model. A subclass keeps its settings in `__init__` and makes its net in `build`."""

    tasks: ClassVar[tuple[Task, ...]] = ("single", "sequential", "multi")

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)  # those of the subclass
        self.latest: dict[str, float] = {}
        """The scores of the last validation or test."""

    def build(self, schema: Schema) -> nn.Module:
        """A net that maps a `Batch` to utilities [B, L], or to [M, B, L] for an ensemble of M members."""
        raise ChoiceError(f"{type(self).__name__} needs a method `build(self, schema)` that returns its net.")

    def build_head(self, schema: Schema) -> Head:
        return ThresholdHead() if schema.task == "multi" else SoftmaxHead(ranking=schema.task == "sequential")

    def default_recipe(self, schema: Schema) -> Recipe:
        return Recipe()

    def default_precision(self, device: str) -> str:
        """Lightning's name for the precision to train in, on `cpu` or `cuda`."""
        return "32-true"

    def before_training(self, data: Any) -> None:
        """Called on every rank with the data module, before the first epoch. A resumed run skips it."""

    def after_training(self, data: Any) -> None:
        """Called on every rank with the data module, once the best epoch's weights are back in place."""

    def show(self) -> None:
        """Print what the trained model has to say of itself, above its scores."""

    def attach(self, schema: Schema) -> None:
        """Size the model for the data."""
        if schema.task not in self.tasks:
            raise ChoiceError(
                f"{type(self).__name__} cannot serve the task `{schema.task}`, only {' and '.join(self.tasks)}."
            )
        self.schema = schema
        self.net = self.build(schema)
        self.head = self.build_head(schema)
        self.head.no_purchase = schema.no_purchase
        self.recipe = self.default_recipe(schema)
        self.scores = self.head.new_scores()

    def forward(self, batch: Batch) -> Tensor:
        """Utilities [M, B, L]. Identical situations are scored once."""
        duplicates = (
            None if self.schema.task == "sequential" or self.head.sampled else batch.duplicates
        )  # candidates differ
        seen = batch.select(duplicates.first) if duplicates else batch
        output = self.net(replace(seen, chosen=seen.candidates))  # no net gets to see the labels
        utilities, shape = as_members(output), (len(seen), seen.item.shape[1] + self.head.sampled)
        if utilities.shape[1:] != shape:
            raise ChoiceError(
                f"The net of {type(self).__name__} returned the shape {list(output.shape)}. "
                f"It must return one utility for each slot: {list(shape)}."
            )
        return utilities.index_select(1, duplicates.unique_index) if duplicates else utilities

    def probabilities(self, batch: Batch) -> Tensor:
        """[B, L] each item's chance of being chosen."""
        return self.head.probabilities(self, batch)

    def on_fit_start(self) -> None:
        if self.trainer.ckpt_path is None:
            self.before_training(self.trainer.datamodule)  # type: ignore[attr-defined]

    def on_train_epoch_start(self) -> None:
        # Rate and random draws follow from the epoch alone, so that a resumed run equals an unbroken one.
        seed = self.trainer.datamodule.seed  # type: ignore[attr-defined]
        torch.manual_seed(hash((seed, self.current_epoch, self.global_rank)))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * self.rate_factor(self.current_epoch)

    def rate_factor(self, epoch: int) -> float:
        return self.recipe.decay ** (epoch // self.recipe.decay_epochs)

    def training_step(self, batch: Batch) -> Tensor:
        return (self.head.loss(self.forward, batch) * batch.weight).sum()

    def validation_step(self, batch: Batch) -> None:
        with torch.autocast(self.device.type, enabled=False):
            self.head.score(self.scores, self, batch)

    def on_validation_end(self) -> None:
        self.scores.reset()

    def on_validation_epoch_end(self) -> None:
        self.latest = {name: float(value) for name, value in self.scores.compute().items()}
        self.trainer.callback_metrics.update({f"val_{k}": torch.tensor(v) for k, v in self.latest.items()})

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.recipe
        return torch.optim.AdamW(self.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
