"""Keeps the weights that validate best, and stops once they no longer improve."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from tcnet_lightning.core.errors import ChoiceError


class BestEpoch(Callback):
    """Holds the best weights in memory and in `last.ckpt`, since a file for each better epoch would cost more
    than a small table's epoch."""

    def __init__(self) -> None:
        self.score, self.epoch = math.inf, -1
        self.weights: dict[str, Tensor] = {}
        self.stopped = False

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        trainer.should_stop = self.stopped

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.sanity_checking:
            return
        score = model.latest[model.head.monitor]
        if not math.isfinite(score):
            kept = " The last good checkpoint is kept." * (trainer.current_epoch > 0)
            raise ChoiceError(
                f"The loss is no longer finite in epoch {trainer.current_epoch + 1}.{kept} "
                "Try a lower --training.learning_rate, or --trainer.precision 32."
            )
        if score < self.score:
            self.score, self.epoch = score, trainer.current_epoch
            self.weights = {name: value.clone() for name, value in model.state_dict().items()}
        if 0 < model.recipe.patience <= trainer.current_epoch - self.epoch:
            trainer.should_stop = self.stopped = True

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("score", "epoch", "weights", "stopped")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class AveragedWeights(Callback):
    """From validation to the next epoch, the model holds a moving average of its weights."""

    def __init__(self, epochs: float) -> None:
        self.epochs = epochs
        self.other: list[Tensor] = []  # the weights that the model does not hold just now
        self.swapped = False

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        self.parameters = [parameter.data for parameter in model.parameters()]
        held = self.other or self.parameters
        self.other = [weights.to(model.device, copy=True) for weights in held]

    def on_train_batch_start(self, *_: Any) -> None:
        self._hold_average(False)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        steps = min(self.epochs * trainer.num_training_batches, trainer.global_step)
        torch._foreach_lerp_(self.other, self.parameters, 1 / max(steps, 1))

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        if not trainer.sanity_checking:
            self._hold_average(True)

    def _hold_average(self, wanted: bool) -> None:
        if self.swapped != wanted:
            held = [weights.clone() for weights in self.parameters]
            torch._foreach_copy_(self.parameters, self.other)
            self.other, self.swapped = held, wanted

    def state_dict(self) -> dict[str, Any]:
        return {"other": self.other, "swapped": self.swapped}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
