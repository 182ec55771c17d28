"""Each epoch's scores, for the run folder and the loggers."""

import time
from typing import Any

from lightning.pytorch import Callback, Trainer


class History(Callback):
    """It travels in `last.ckpt`, so that a resumed run lists each epoch once."""

    def __init__(self) -> None:
        self.epochs: list[dict[str, float]] = []

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        self.started, self.loss, self.steps = time.perf_counter(), 0.0, 0

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, *_: Any) -> None:
        if outputs:
            self.loss, self.steps = self.loss + outputs["loss"], self.steps + 1

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        row: dict[str, float] = {"epoch": trainer.current_epoch + 1}
        if self.steps:
            row["train_loss"] = float(trainer.strategy.reduce(self.loss)) * trainer.accumulate_grad_batches / self.steps
        row |= {f"val_{name}": value for name, value in model.latest.items()}
        self.epochs.append(row | {"seconds": time.perf_counter() - self.started})
        for logger in trainer.loggers:
            logger.log_metrics(self.epochs[-1], step=trainer.global_step)

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs = state_dict["epochs"]
