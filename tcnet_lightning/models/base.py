"""The LightningModule that every model family builds on: how a Trainer fits, scores and resumes it."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor
from torchmetrics import MeanMetric, Metric

from tcnet_lightning.checkpoints import files, objects
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.models.averaging import WeightAverage
from tcnet_lightning.models.best_epoch import MONITOR, BestEpoch
from tcnet_lightning.models.definition import ModelDefinition


class ChoiceModel(ModelDefinition):
    """A choice model. A subclass keeps its settings in `__init__`, and makes its net in `build`.

    `ModelDefinition` has the other methods that it may define. Any Trainer can fit it to a `ChoiceData`. It then
    holds the finished model of its best epoch, and so does the `best_model_path` of each `ModelCheckpoint`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.best, self.average = BestEpoch(), WeightAverage()
        self.train_loss = MeanMetric(nan_strategy="disable")
        self._needs_building = False
        self._initial_loss: Callable[[Batch], Tensor] | None = None  # set while Lightning's Tuner runs
        self._early_stopping: EarlyStopping | None = None
        self._scores: dict[str, Metric] = {}

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Only now can we see whether the Trainer was given a length: Lightning soon replaces none by 1,000 epochs."""
        self._trainer_has_length = trainer is not None and (trainer.max_epochs is not None or trainer.max_steps > 0)
        self._needs_building = trainer is not None
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]

    @property
    def data(self) -> ChoiceData:
        """The data module that the Trainer is running."""
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, ChoiceData):
            raise ChoiceError("Give the Trainer the data as `datamodule=`, such as a `LongTable`.")
        return data

    @property
    def learning_rate(self) -> float:
        """The recipe's rate, under the name by which `Tuner.lr_find` reads and sets it."""
        return self.recipe_changes.get("learning_rate") or self.recipe.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.with_recipe(learning_rate=float(rate))

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        return self.trainer.strategy.reduce(tensor, reduce_op="sum")

    # Lightning's hooks, in the order in which they run.

    def configure_callbacks(self) -> list[Callback]:
        """The recipe stops training early, unless the Trainer has an `EarlyStopping` of its own."""
        if self.trainer.state.fn != "fit" or self.trainer.early_stopping_callbacks:
            return []
        self._early_stopping = EarlyStopping(MONITOR, strict=False, check_on_train_epoch_end=False)
        return [self._early_stopping]

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type not in ("cpu", "cuda"):
            raise ChoiceError('Scores are summed in float64, which this device lacks. Use accelerator="cpu".')
        if self.trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
            raise ChoiceError("`precision` must be 32, bf16-mixed or 16-mixed: weights and scores stay in float32.")
        if stage != "fit" and self.trained_on is not None:
            self.serve(self.data)

    def configure_model(self) -> None:
        """Builds once for each fit. A callback that copies the model may call this before `setup`."""
        if not (self._needs_building and self.trainer.state.fn == "fit"):
            return
        self.build_for(self.data)
        self._needs_building, self.best, self.average = False, BestEpoch(), WeightAverage()
        self._suggest_epochs(self.recipe.max_epochs)

    def _suggest_epochs(self, epochs: int) -> None:
        if not self._trainer_has_length:
            self.trainer.fit_loop.max_epochs = epochs

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.recipe
        fused = not self.trainer.gradient_clip_val  # under mixed precision, Lightning cannot clip for a fused one
        return torch.optim.AdamW(self.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=fused)

    def on_fit_start(self) -> None:
        self._random_state = torch.get_rng_state()
        if (epochs := self.trainer.max_epochs or 0) > 0:
            self.recipe = replace(self.recipe, max_epochs=epochs)
        if self._early_stopping:
            self._early_stopping.patience = self.recipe.patience or 2**31
        if self.trainer.ckpt_path is None:
            self._require_steps_left()
            self.before_training(self.data)
            self.serve(self.data)
            if self.initialised_from and self.learns_from_probabilities:
                torch.manual_seed(self.seed)
                self.initialised_from.teach(self.net, self.task, self.data)
                self.load_state_dict(self.trainer.strategy.broadcast(self.state_dict()))
        self.trained_on = objects.describe_data(self.data)
        self.train()

    def _require_steps_left(self) -> None:
        if self.trainer.global_step and not self.initialised_from:
            raise ChoiceError("This Trainer has spent its epochs on an earlier fit. Make a new one for each model.")

    def on_train_start(self) -> None:
        self.train_loss.reset()
        if self.recipe.averaging:
            self.average.follow(self.parameters())

    def on_train_epoch_start(self) -> None:
        # The rate and the random draws follow from the epoch alone, so that a resumed run equals an unbroken one.
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)))
        if self.trainer.lr_scheduler_configs:  # the user's own takes the place of the recipe's schedule
            return
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * self.rate_factor(self.current_epoch)

    def rate_factor(self, epoch: int) -> float:
        return self.recipe.decay ** (epoch // self.recipe.decay_epochs)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.average.apply(False)

    def training_step(self, batch: Batch) -> Tensor:
        loss = (self.task.loss(self.net, batch) * batch.weight).sum()
        if not self.train_loss.update_called:  # `log` is slow, and needs the metric only once in an epoch
            self.log("train_loss", self.train_loss, on_step=False, on_epoch=True, metric_attribute="train_loss")
        self.train_loss.update(loss.detach(), torch.ones_like(loss))
        if self._initial_loss:
            # Set sizes differ between batches, and would hide the rate's effect. This keeps the gradient.
            return loss + (loss / (self._initial_loss(batch) * batch.weight).sum().clamp(min=1e-9) - loss).detach()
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

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trained_on is None and self.trainer.state.fn == "fit" and self.trainer.state.status == "running":
            self._start_tuning()
        checkpoint.update(self.contents(), fit_id=self.best.fit_id)
        if "optimizer_states" in checkpoint:
            checkpoint["training"] = {"best": vars(self.best), "average": self.average.state_dict()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._initial_loss:
            self._end_tuning()
            return
        checkpoint.update(files.migrate(checkpoint))
        if differences := objects.differences(checkpoint["model"], objects.describe_model(self)):
            raise ChoiceError(
                f"The checkpoint holds another model than this {type(self).__name__} ({format_list(differences)}). "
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

    def _start_tuning(self) -> None:
        """Lightning's Tuner saves the initial weights, trains, and loads them again, all before `on_fit_start`."""
        self.on_fit_start()
        self._initial_loss = partial(self.task.loss, copy.deepcopy(self.net).requires_grad_(False))
        self._suggest_epochs(-1)

    def _end_tuning(self) -> None:
        """The net stays the one that the optimiser holds."""
        self.best, self.average, self.trained_on, self._initial_loss = BestEpoch(), WeightAverage(), None, None
        self._suggest_epochs(self.recipe.max_epochs)
