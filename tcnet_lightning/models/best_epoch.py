"""The weights that validated best, and how they become the finished model in memory and on disk."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint

MONITOR = "val_cross_entropy"


@dataclass
class BestEpoch:
    """The weights stay in memory, since a file for each better epoch would cost more than a small table's epoch."""

    score: float = math.inf
    epoch: int = -1
    step: int = -1
    weights: dict[str, Any] = field(default_factory=dict)
    fit_id: str = field(default_factory=lambda: uuid4().hex)  # marks the checkpoints of this fit, resumed or not

    def offer(self, model: LightningModule, score: float) -> None:
        if score < self.score:
            self.score, self.epoch, self.step = score, model.current_epoch, model.global_step
            self.weights = copy.deepcopy(model.state_dict())

    def restore_and_finish(self, model: LightningModule, finish: Callable[[], None]) -> None:
        """Finish the best weights, and put the result in the best file of each `ModelCheckpoint`. Call on every rank.

        A callback whose monitor chose another epoch gets that epoch, finished likewise.
        """

        def finished(weights: dict[str, Any]) -> dict[str, Any]:
            model.load_state_dict(weights)
            finish()
            return copy.deepcopy(model.state_dict())

        strategy = model.trainer.strategy
        best = finished(self.weights or model.state_dict())
        for callback in model.trainer.checkpoint_callbacks:
            if not (isinstance(callback, ModelCheckpoint) and callback.best_model_path):
                continue
            path, on_first_rank = callback.best_model_path, model.trainer.is_global_zero
            saved = strategy.checkpoint_io.load_checkpoint(path, weights_only=False) if on_first_rank else {}
            saved = strategy.broadcast(saved if saved.get("fit_id") == self.fit_id else {})
            if not saved:  # the callback served an earlier fit too, and that one's file is still its best
                continue
            trained = self.trained_weights(saved)
            weights = finished(trained) if callback.monitor and saved["global_step"] != self.step else best
            resumable = {"trained_state_dict": trained} if "training" in saved else {}
            strategy.save_checkpoint(saved | resumable | {"state_dict": weights}, path)
            strategy.barrier()
        model.load_state_dict(best)

    @staticmethod
    def trained_weights(checkpoint: dict[str, Any]) -> dict[str, Any]:
        """A checkpoint's weights as training left them, before any finishing."""
        return checkpoint.get("trained_state_dict", checkpoint["state_dict"])
