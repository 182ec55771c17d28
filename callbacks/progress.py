"""One progress bar for the whole of training; in a log file, a line now and then."""

import time
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from tcnet_lightning.core import console
from tcnet_lightning.models.best_epoch import MONITOR
from tcnet_lightning.models.solved import SolvedModel

SECONDS_BETWEEN_LINES = 15


class TrainingProgress(Callback):
    def __init__(self) -> None:
        self.bar = console.progress()

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        self.status, self.last_line = type(model).__name__, time.monotonic()
        has_steps = not isinstance(model, SolvedModel)
        self.writes_lines = has_steps and trainer.is_global_zero
        self.task = self.bar.add_task(self.status, total=trainer.estimated_stepping_batches if has_steps else None)
        if trainer.is_global_zero and not self.bar.disable:
            self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, step: int) -> None:
        if not self.bar.disable:
            self.bar.update(self.task, completed=trainer.global_step, description=self.status)
        elif self.writes_lines and time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            place = f"step {step + 1} of {trainer.num_training_batches} in epoch {trainer.current_epoch + 1}"
            console.note(f"{self.status}; now at {place}")

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        if score := trainer.callback_metrics.get(MONITOR):
            epoch = f"epoch {trainer.current_epoch + 1} of at most {trainer.max_epochs}"
            self.status = f"{type(model).__name__}, {epoch}, cross-entropy {score:.4f}"

    def on_train_end(self, *_: Any) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
