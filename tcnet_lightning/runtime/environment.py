"""The process that a command runs in: its device, its memory allocator, and the libraries' log messages.

torch is imported late, so that the command line can use this module at start-up.
"""

import ctypes
import gc
import logging
import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tcnet_lightning.core.errors import ChoiceError

ACCELERATOR_VARIABLE = "TCNET_ACCELERATOR"
ACCELERATORS = ("auto", "cpu", "cuda")
USE_CPU = f"To use the CPU, give `--accelerator cpu` or set {ACCELERATOR_VARIABLE}=cpu."
MALLOC_TRIM_THRESHOLD, MALLOC_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def default_accelerator(asked: str = "auto") -> str:
    """`cpu` or `cuda`: the one asked for, or else that of $TCNET_ACCELERATOR, or else `cuda` if there is a GPU."""
    import torch

    if asked == "auto":
        asked = os.environ.get(ACCELERATOR_VARIABLE) or "auto"
    if asked == "cpu":
        return "cpu"
    if asked not in (*ACCELERATORS, "gpu"):
        raise ChoiceError(
            f"The accelerator must be auto, cpu or cuda, not {asked!r}. "
            "Scores are summed in float64, which Apple's GPUs (mps) do not have."
        )
    if torch.cuda.is_available():
        _require_kernels()
        return "cuda"
    if torch.backends.cuda.is_built():
        cause = f"finds no GPU, or a driver that is too old for CUDA {torch.version.cuda}: see `nvidia-smi`"
    else:
        cause = "was built without CUDA"
    if asked != "auto":
        raise ChoiceError(f"A CUDA GPU was asked for, but torch {torch.__version__} {cause}.\n{USE_CPU}")
    if os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
        raise ChoiceError(f"SLURM gave this job a GPU, but torch {torch.__version__} {cause}.\n{USE_CPU}")
    return "cpu"


def _require_kernels() -> None:
    """Refuse a GPU that is older, or of a later generation, than all that this build of torch was compiled for."""
    import torch

    targets = " ".join(torch.cuda.get_arch_list())
    compiled_for = [int(number) for number in re.findall(r"sm_(\d+)", targets)]
    major, minor = torch.cuda.get_device_capability()
    too_old = 10 * major + minor < min(compiled_for, default=0)
    too_new = bool(compiled_for) and major > max(compiled_for) // 10 and "compute_" not in targets  # which is PTX
    if too_old or too_new:
        build = "its CUDA 12.6 build (cu126)" if too_old else "a build for a later CUDA"
        raise ChoiceError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}. Install {build}: "
            f"see pytorch.org/get-started.\n{USE_CPU}"
        )


@contextmanager
def using_accelerator(name: str | None) -> Iterator[None]:
    """Set $TCNET_ACCELERATOR for a block, and so also for the processes and jobs that it starts. None leaves it."""
    with _restoring_variables(ACCELERATOR_VARIABLE):
        if name is not None:
            os.environ[ACCELERATOR_VARIABLE] = name
        yield


@contextmanager
def restoring_seed() -> Iterator[None]:
    """Undo `seed_everything` and `Trainer(deterministic=...)`, which change the whole process."""
    import torch
    from lightning.pytorch.utilities.seed import isolate_rng

    determinism = torch.get_deterministic_debug_mode()
    variables = "PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG"
    with isolate_rng(include_cuda=False), _restoring_variables(*variables):
        try:
            yield
        finally:
            torch.set_deterministic_debug_mode(determinism)


@contextmanager
def _restoring_variables(*names: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def one_thread() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def tune_process() -> None:
    """Settings that cannot be undone, for the command line's own processes. Call this before torch is imported."""
    keep_freed_memory()
    # Collecting garbage among torch's many objects, as they are imported, takes much of a short command.
    gc.set_threshold(100_000)
    # An idle OpenMP thread spins for milliseconds, on a core that the working thread may be waiting for.
    if not {"OMP_WAIT_POLICY", "SLURM_JOB_ID"} & os.environ.keys():
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors, which saves page faults."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(MALLOC_TRIM_THRESHOLD, 1 << 30)
        ctypes.CDLL(None).mallopt(MALLOC_MMAP_THRESHOLD, 1 << 25)  # the most that older versions accept


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silence the advice of Lightning and the ONNX exporter, which is about choices that this package has made."""
    loggers = [
        logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric", "torch.onnx", "onnxscript")
    ]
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
