"""Saves what a run needs to resume, at the end of an epoch every few seconds."""

import time
from typing import Any

import polars as pl
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from tcnet_lightning.checkpoints import files
from tcnet_lightning.core.files import write_text
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.run_folder import RunFolder

SECONDS_BETWEEN_SAVES = 2


class Checkpoints(Checkpoint):
    """Writes `last.ckpt`, `best.ckpt` and `metrics.csv`, so that they agree and a resumed run lists each epoch once.

    Lightning resumes exactly only from an epoch's end. Its `ModelCheckpoint` can wait some seconds between files only
    by saving in mid-epoch, and a file after every epoch would cost a small table more than its training.
    """

    def __init__(self, folder: RunFolder, model: ChoiceModel) -> None:
        self.folder, self.model = folder, model
        self.epochs: list[dict[str, float]] = []
        self.saved_at, self.saved_best = -float("inf"), -1
        self.stopped = False  # training has ended early, so a resumed run goes no further

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self.stopped

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {name: float(value) for name, value in sorted(trainer.callback_metrics.items())}
        self.epochs.append(
            {"epoch": trainer.current_epoch + 1, **scores, "seconds": time.perf_counter() - self.started}
        )
        final = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.strategy.broadcast(final or time.monotonic() - self.saved_at > SECONDS_BETWEEN_SAVES):
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        """Call this on every rank, at an epoch's end."""
        self.stopped = trainer.should_stop
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        if trainer.is_global_zero:
            write_text(self.folder.epochs, pl.DataFrame(self.epochs, infer_schema_length=None).write_csv())
            if self.model.best.step != self.saved_best:
                self._save_best(self.model.best.weights)
        self.saved_at, self.saved_best = time.monotonic(), self.model.best.step

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """The first hook after the model has finished itself."""
        if trainer.is_global_zero:
            self._save_best(self.model.state_dict())

    def _save_best(self, weights: dict[str, Any]) -> None:
        files.write(self.model.contents() | {"state_dict": weights, "epoch": self.model.best.epoch}, self.folder.best)

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "stopped": self.stopped}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.stopped = state_dict["epochs"], state_dict["stopped"]
