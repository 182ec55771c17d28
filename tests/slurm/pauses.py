"""Holds a job at a known point, so that a test can signal it there."""

import os
import time
from pathlib import Path

from lightning.pytorch import Callback

from tcnet_lightning.callbacks import checkpoints
from tcnet_lightning.runtime import signals

checkpoints.SECONDS_BETWEEN_SAVES = 0  # so that the epoch from which a job resumes does not depend on its speed
START = int(os.environ.get("SLURM_RESTART_COUNT", 0))
PAUSE = [*os.environ.get("PAUSES", "").split(), None, None, None][START]
"""$PAUSES has a word for each start of the job: `import` and `stuck` never go on, and `slow` does once signalled."""


def pause():
    Path(f"paused{START}").touch()
    while PAUSE != "slow" or not signals.received:
        time.sleep(0.1)
    time.sleep(1)


if PAUSE == "import":
    pause()


class Pause(Callback):
    """Holds the last rank in the third epoch, while any other waits for it in a collective call."""

    def on_train_batch_start(self, trainer, model, batch, step):
        if PAUSE and (trainer.current_epoch, step, trainer.global_rank) == (2, 1, trainer.world_size - 1):
            pause()

    def on_train_start(self, trainer, model):
        node = os.environ.get("SLURMD_NODENAME")
        print(
            f"Rank {trainer.global_rank} of {trainer.world_size} on {node} from epoch {trainer.current_epoch}.",
            flush=True,
        )
