"""The process that a run lives in: its device, and how much the libraries may say."""

import ctypes
import logging
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def default_accelerator() -> str:
    """Scores are summed in float64, which rules out Apple's GPUs."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors. Faulting it in anew takes up to a fifth of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)  # the most that older versions accept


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
