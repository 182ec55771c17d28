"""The LightningModule that every model family builds on."""

import copy
import json
import math
import os
from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, nn
from torchmetrics import Metric

from tcnet_lightning.checkpoints import files, objects
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema, Task
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.models.averaging import WeightAverage
from tcnet_lightning.models.best_epoch import MONITOR, BestEpoch
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.models.warm_start import WarmStart
from tcnet_lightning.tasks.base import ChoiceTask
from tcnet_lightning.tasks.baskets import ThresholdBaskets
from tcnet_lightning.tasks.choice import NextItem, SingleChoice

TASKS: dict[Task, type[ChoiceTask]] = {"single": SingleChoice, "sequential": NextItem, "multi": ThresholdBaskets}


class ChoiceModel(LightningModule):
    """A choice model. A subclass keeps its settings in `__init__`, and makes its net in `build`.

    Any Trainer can fit it to a `ChoiceData`. It then holds the finished model of its best epoch, and so does the
    `best_model_path` of each `ModelCheckpoint`.
    """

    tasks: ClassVar[tuple[Task, ...]] = ("single", "sequential", "multi")
    replicate_scale: float = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)  # those of the subclass
        self.seed = 0
        self.recipe_changes: dict[str, Any] = {}
        self.initialised_from: WarmStart | None = None
        self.trained_on: dict[str, Any] | None = None  # the data's description, once there are weights worth keeping
        self._data_to_fit: ChoiceData | None = None
        self._early_stopping: EarlyStopping | None = None
        self._scores: dict[str, Metric] = {}

    # What a model family defines. Only `build` is required.

    def resolve(self, schema: Schema) -> dict[str, Any]:
        """Settings that follow from the data. Checkpoints record them, and `build` finds them in `architecture`."""
        return {}

    def build(self, schema: Schema) -> nn.Module:
        """A net that maps a `Batch` to utilities [B, L], or to [M, B, L] for an ensemble of M members."""
        raise ChoiceError(f"{type(self).__name__} needs a method `build(self, schema)` that returns its net.")

    def build_task(self, schema: Schema) -> ChoiceTask:
        return TASKS[schema.task](schema)

    def default_recipe(self, schema: Schema) -> Recipe:
        return Recipe()

    def default_precision(self, device: str) -> str:
        """Lightning's name for the precision in which `tc.fit` trains, on `cpu` or `cuda`."""
        return "32-true"

    def before_training(self, data: ChoiceData) -> None:
        """Called on every rank before the first epoch. A resumed run skips it."""

    def after_training(self, data: ChoiceData) -> None:
        """Called on every rank, once the best epoch's weights are back in place."""

    def with_history(self, store: Store) -> Store:
        """The store with this model's summaries of each customer's earlier choices."""
        return store

    def why_no_intervals(self) -> str | None:
        """None for a model that has `replicates`."""
        return f"{type(self).__name__} has no method for intervals. TCNet and the logits do."

    def replicates(self, batch: Batch) -> Tensor:
        """[D, B, L] the probabilities under D perturbed copies of the model, which are the same on every call.

        A statistic's variance is `replicate_scale` times the sum of its squared changes over the copies.
        """
        raise ChoiceError(self.why_no_intervals())

    def show(self) -> None:
        """Print what the trained model has to say of itself, above its scores."""

    # What users call.

    def forward(self, batch: Batch) -> Tensor:
        """Utilities [M, B, L]."""
        return self.task.utilities(self.net, batch)

    def probabilities(self, batch: Batch) -> Tensor:
        """[B, L] each item's probability of being chosen."""
        return self.task.probabilities(self.net, batch)

    def with_recipe(self, **changes: Any) -> Self:
        """Replace parts of the model's own `Recipe`, such as `learning_rate=0.01`."""
        Recipe(**changes)  # which checks them
        self.recipe_changes |= changes
        return self

    def init_from(self, trained: "ChoiceModel | str | os.PathLike[str]") -> Self:
        """Start the next fit from the weights of a trained model, a checkpoint or a run folder."""
        model = trained if isinstance(trained, ChoiceModel) else ChoiceModel.load_from_checkpoint(trained)
        model.require_trained()
        net = copy.deepcopy(model.net).cpu()
        self.initialised_from = WarmStart(objects.describe_model(model), model.architecture, net, model.task)
        self.trained_on = None
        return self

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: Any = None, **settings: Any
    ) -> Self:
        """Load a checkpoint of any release, or a run folder's best one, as the class that was saved."""
        path = files.locate(checkpoint_path)
        saved = files.read(path)
        model = objects.instantiate(saved["model"], ChoiceModel, path, settings, expected=cls)
        model.restore(saved)
        return model.eval().to(map_location or "cpu")

    def require_trained(self) -> None:
        if self.trained_on is None:
            raise ChoiceError(
                f"This {type(self).__name__} has not been trained in this process. Fit it first, or load a checkpoint."
            )

    # Building.

    def attach(self, schema: Schema, architecture: dict[str, Any] | None = None) -> None:
        """Make the net, the task and the recipe for data of this schema."""
        if schema.task not in self.tasks:
            raise ChoiceError(
                f"{type(self).__name__} cannot serve the task `{schema.task}`, only {' and '.join(self.tasks)}."
            )
        self.schema = schema
        self.architecture = self.resolve(schema) if architecture is None else architecture
        self.task = self.build_task(schema)
        self.net = self.build(schema)
        self.recipe = replace(self.default_recipe(schema), **self.recipe_changes)
        self.best, self.average = BestEpoch(), WeightAverage()

    def build_for(self, data: ChoiceData) -> None:
        """Make the initial weights for a fit to this data. A model that is trained already starts from its own."""
        if self.trained_on is not None:
            self.init_from(self)
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))  # where `seed_everything` keeps it
        data.use_schema(None)
        start, architecture = self.initialised_from, None
        if start:
            data.use_schema(start.extend(data.schema))
            architecture = start.architecture if start.description == objects.describe_model(self) else None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            self.attach(data.schema, architecture)
        self.inherited_share = start.copy_to(self.net, self.schema) if start else 0.0
        self.learns_from_probabilities = bool(start and self.inherited_share < 0.5 and start.can_teach(self.task))
        data.batch_size, data.seed = self.recipe.batch_size, self.seed

    def serve(self, data: ChoiceData) -> None:
        """Have the data give batches as this model needs them: with its scaling, its codes and its history."""
        data.use_schema(self.schema)
        data.net = self.net
        data.use_store(self.with_history(data.store))

    # Lightning's lifecycle, in the order in which it runs.

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Only now can we see whether the Trainer was given a length: Lightning soon replaces none by 1,000 epochs."""
        self._trainer_has_length = trainer is not None and (trainer.max_epochs is not None or trainer.max_steps > 0)
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]

    @property
    def data(self) -> ChoiceData:
        """The data module that the Trainer is running."""
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, ChoiceData):
            raise ChoiceError("Give the Trainer the data as `datamodule=`, such as a `LongTable`.")
        return data

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        return self.trainer.strategy.reduce(tensor, reduce_op="sum")

    def configure_callbacks(self) -> list[Callback]:
        """The recipe stops training early, unless the Trainer has an `EarlyStopping` of its own."""
        if self.trainer.state.fn != "fit" or self.trainer.early_stopping_callbacks:
            return []
        self._early_stopping = EarlyStopping(MONITOR, check_on_train_epoch_end=False)
        return [self._early_stopping]

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type not in ("cpu", "cuda"):
            raise ChoiceError('Scores are summed in float64, which this device lacks. Use accelerator="cpu".')
        if stage == "fit":
            self._data_to_fit = self.data
        elif self.trained_on is not None:
            self.serve(self.data)

    def configure_model(self) -> None:
        if self._data_to_fit is None:
            return
        if self._trainer_has_length and (self.trainer.max_epochs or 0) > 0:
            self.with_recipe(max_epochs=self.trainer.max_epochs)
        self.build_for(self._data_to_fit)
        self._data_to_fit = None
        if not self._trainer_has_length:
            self.trainer.fit_loop.max_epochs = self.recipe.max_epochs

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.recipe
        fused = not self.trainer.gradient_clip_val  # under mixed precision, Lightning cannot clip for a fused one
        return torch.optim.AdamW(self.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=fused)

    def on_fit_start(self) -> None:
        self._random_state = torch.get_rng_state()
        if self._early_stopping:
            self._early_stopping.patience = self.recipe.patience or 2**31
        if self.trainer.ckpt_path is None:
            self.before_training(self.data)
            self.serve(self.data)
            if self.initialised_from and self.learns_from_probabilities:
                torch.manual_seed(self.seed)
                self.initialised_from.teach(self.net, self.task, self.data)
                self.load_state_dict(self.trainer.strategy.broadcast(self.state_dict()))
        self.trained_on = objects.describe_data(self.data)
        self.train()

    def on_train_start(self) -> None:
        self.trainer.should_stop = self.best.stopped
        if self.recipe.averaging:
            self.average.follow(self.parameters())

    def on_train_epoch_start(self) -> None:
        # The rate and the random draws follow from the epoch alone, so that a resumed run equals an unbroken one.
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * self.rate_factor(self.current_epoch)

    def rate_factor(self, epoch: int) -> float:
        return self.recipe.decay ** (epoch // self.recipe.decay_epochs)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.average.apply(False)

    def training_step(self, batch: Batch) -> Tensor:
        loss = (self.task.loss(self.net, batch) * batch.weight).sum()
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.average.update(min(self.recipe.averaging * self.trainer.num_training_batches, self.global_step))

    def on_validation_start(self) -> None:
        self.require_trained()
        if self._is_epoch_validation():
            self.average.apply(True)
            self._scores["val"] = self.task.new_epoch_scores(self.recipe.thresholds).to(self.device)
        else:
            self._scores["val"] = self.task.new_scores().to(self.device)

    def validation_step(self, batch: Batch) -> None:
        with self._full_precision():
            self.task.score(self._scores["val"], self.net, batch)

    def on_validation_epoch_end(self) -> None:
        scores = self._log_scores("val")
        if not self._is_epoch_validation():
            return
        if not math.isfinite(scores["cross_entropy"]):
            raise ChoiceError(
                f"The loss is no longer finite in epoch {self.current_epoch + 1}. Any earlier checkpoint is kept. "
                "Try a lower --training.learning_rate, or --trainer.precision 32."
            )
        split = "val" if self.data.summary["splits"]["val"] else "train"
        self.task.after_epoch(self.net, scores, partial(self.data.sample, split), self.recipe.thresholds)
        self.best.offer(self, scores["cross_entropy"])

    def on_fit_end(self) -> None:
        device = self.device
        self.to(self.trainer.strategy.root_device).eval()
        self.best.restore_and_finish(self, self._finish)
        self.to(device)
        torch.set_rng_state(self._random_state)

    def on_test_start(self) -> None:
        self.require_trained()
        if not self.data.summary["splits"]["test"]:
            raise ChoiceError("The data has no `test` rows.")
        self._scores["test"] = self.task.new_scores().to(self.device)

    def test_step(self, batch: Batch) -> None:
        with self._full_precision():
            self.task.score(self._scores["test"], self.net, batch)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_predict_start(self) -> None:
        self.require_trained()

    def predict_step(self, batch: Batch) -> dict[str, Tensor]:
        """Each situation's position in `data.situation_ids()` [B], and its items' codes and probabilities [B, L]."""
        with self._full_precision():
            probability = self.probabilities(batch)
        return {"situation": batch.index, "item": batch.item, "probability": probability}

    def _finish(self) -> None:
        self.after_training(self.data)
        self.task.tune(self.net, self.data.val_dataloader(), self.recipe.thresholds)

    def _is_epoch_validation(self) -> bool:
        return self.trainer.state.fn == "fit" and not self.trainer.sanity_checking

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    def _log_scores(self, split: str) -> dict[str, float]:
        scores = self._scores.pop(split).compute()
        self.log_dict({f"{split}_{name}": value for name, value in scores.items()}, sync_dist=True)
        return {name: float(value) for name, value in scores.items()}

    # Checkpoints.

    def contents(self) -> dict[str, Any]:
        """All that a checkpoint needs besides the weights, as plain values and tensors."""
        self.require_trained()
        weights = self.state_dict().keys()
        return files.HEADER | {
            "model": objects.describe_model(self),
            "architecture": self.architecture,
            "encodings": {name: buffer for name, buffer in self.named_buffers() if name not in weights},
            "schema": json.dumps(asdict(self.schema)),  # one string, because pickling a large vocabulary is slow
            "data": self.trained_on,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Become the model of a checkpoint in today's format."""
        with torch.random.fork_rng(devices=[]):
            self.attach(Schema.from_dict(json.loads(saved["schema"])), saved["architecture"])
        try:
            self.load_state_dict(saved["state_dict"])
            for name, values in saved["encodings"].items():
                owner, _, attribute = name.rpartition(".")
                self.get_submodule(owner).register_buffer(attribute, values.cpu(), persistent=False)
        except (RuntimeError, AttributeError, KeyError) as error:
            raise ChoiceError(f"The checkpoint's weights do not fit {type(self).__name__} as it is now.") from error
        self.trained_on = saved["data"]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(self.contents())
        if "optimizer_states" in checkpoint:
            self.best.stopped = self.trainer.should_stop
            checkpoint["training"] = {"best": vars(self.best), "average": self.average.state_dict()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(files.migrate(checkpoint))
        if checkpoint["model"]["class_path"] != objects.describe_model(self)["class_path"]:
            raise ChoiceError(
                f"The checkpoint holds {checkpoint['model']['class_path']}, not today's {type(self).__name__}. "
                "Use `load_from_checkpoint` to score it, or `init_from` to train on from it."
            )
        resuming = self.trainer.state.fn == "fit"
        if resuming and "training" not in checkpoint:
            raise ChoiceError("The checkpoint has no training state to resume from. Use `init_from` to train on.")
        if resuming:
            checkpoint["state_dict"] = BestEpoch.trained_weights(checkpoint)
        self.restore(checkpoint)
        if resuming:
            self.best = BestEpoch(**checkpoint["training"]["best"])
            self.average.load_state_dict(checkpoint["training"]["average"])
        self.serve(self.data)
