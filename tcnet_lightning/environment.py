"""The process that a run lives in: its device, its rank, and how much the libraries may say."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def default_accelerator() -> str:
    """Scores are summed in float64, which rules out Apple's GPUs."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def is_first_process() -> bool:
    """Whether this is rank 0, known before Lightning starts. Its own launcher marks the others by `LOCAL_RANK`."""
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "SLURM_PROCID", "LOCAL_RANK", "NODE_RANK"))


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silence Lightning's advice, which is about choices that this package has made."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.|torchmetrics\.")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
