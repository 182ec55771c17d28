"""Saves and requeues a SLURM job that has been warned of its end."""

import os
import signal
from typing import Protocol

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from tcnet_lightning.core import console
from tcnet_lightning.runtime import signals


class Saver(Protocol):
    def save(self, trainer: Trainer) -> None: ...


class Preemption(Checkpoint):
    """At the end of an epoch the ranks agree on whether any was signalled, save, and stop.

    SIGUSR1 then requeues the job. SIGTERM does not: it comes from `scancel`, or from a pre-emption, after which SLURM
    requeues by itself. This is a `Checkpoint` because Lightning calls those once all other callbacks are done.
    It needs `signals.listening()` around the training.
    """

    def __init__(self, checkpoints: Saver) -> None:
        self.checkpoints = checkpoints

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        # This replaces Lightning's SIGTERM handler, whose collective call can deadlock. It lasts until `fit` ends.
        signals.defer_termination()

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        if "SLURM_JOB_ID" not in os.environ:
            return
        signals.epoch_finished.set()
        local = [float(number in signals.received) for number in (signal.SIGUSR1, signal.SIGTERM)]
        warned, ended = trainer.strategy.reduce(torch.tensor(local, device=model.device), reduce_op="sum").tolist()
        final = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if not (ended or (warned and not final)):
            return
        self.checkpoints.save(trainer)
        if trainer.is_global_zero:
            console.note(f"Signalled to stop. Saved epoch {trainer.current_epoch + 1}.")
            if not ended and signal.SIGTERM not in signals.received:
                signals.requeue()
        trainer.strategy.barrier()  # srun would end rank 0 as soon as another rank has left
        raise SystemExit(signals.STOPPED)
