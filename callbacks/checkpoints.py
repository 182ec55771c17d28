"""Saves what a run needs to resume, at the end of an epoch every few seconds."""

import time
from typing import Any

import polars as pl
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from tcnet_lightning.callbacks.best import BestEpoch
from tcnet_lightning.callbacks.history import History
from tcnet_lightning.core.files import write_text
from tcnet_lightning.runtime import checkpoint
from tcnet_lightning.runtime.run_folder import RunFolder

SECONDS_BETWEEN_SAVES = 2


class Checkpoints(Checkpoint):
    """Lightning resumes exactly only from an epoch's end, so no checkpoint is written anywhere else."""

    def __init__(self, folder: RunFolder, contents: dict[str, Any], best: BestEpoch, history: History) -> None:
        self.folder, self.contents, self.best, self.history = folder, contents, best, history
        self.saved_at, self.saved_best = -float("inf"), -1

    def on_save_checkpoint(self, trainer: Trainer, model: Any, saved: dict[str, Any]) -> None:
        saved.update(self.contents)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        final = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.strategy.broadcast(final or time.monotonic() - self.saved_at > SECONDS_BETWEEN_SAVES):
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        """Call this on every rank, at an epoch's end."""
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        if trainer.is_global_zero:
            write_text(self.folder.epochs, pl.DataFrame(self.history.epochs, infer_schema_length=None).write_csv())
            if self.best.epoch != self.saved_best:
                self.save_best(self.best.weights)
        self.saved_at, self.saved_best = time.monotonic(), self.best.epoch

    def save_best(self, weights: dict[str, Any]) -> None:
        checkpoint.write(self.contents | {"state_dict": weights, "epoch": self.best.epoch}, self.folder.best)
