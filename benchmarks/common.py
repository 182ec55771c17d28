"""What the benchmarks share: data, clocks and output."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PAPER = ROOT / "configs/paper/tcnet.yaml"
RIVALS = os.environ.get("TCNET_RIVALS_PYTHON", str(ROOT / ".venv-rivals/bin/python"))
TCNET = [sys.executable, "-m", "tcnet_lightning"]


def data_dir(name: str) -> str | None:
    """A public data set's folder under $TCNET_TEST_DATA. Without that variable, the files are downloaded."""
    folder = os.environ.get("TCNET_TEST_DATA")
    return str(Path(folder, name)) if folder else None


def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tcnet-benchmark-")


def quietly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return function(*args, **kwargs)


def seconds(action: Callable[[], Any]) -> float:
    """The clock time of an action, with whatever it left running on a GPU."""
    import torch

    started = time.perf_counter()
    action()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


@dataclass(frozen=True)
class Usage:
    seconds: float
    gigabytes: float  # the peak resident memory of the largest process, mapped files included
    output: str


def measure(*command: Any, **environment: str) -> Usage:
    """Run a command to its end. The caller should be small, since a child's peak starts at its parent's size."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - started
        log.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{log.read()}")
        return Usage(elapsed, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, log.read())


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)
