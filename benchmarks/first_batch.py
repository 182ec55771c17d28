"""Ends a `fit` as its first batch arrives, so that the process's time is the time to load."""

import os
from typing import Any

from lightning.pytorch import Callback


class FirstBatch(Callback):
    def on_train_batch_start(self, *_: Any) -> None:
        os._exit(0)
