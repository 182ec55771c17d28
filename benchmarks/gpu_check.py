"""`make gpu-check`: the CUDA tests, then epoch times against stock, in one report.

Each part is a process with a time limit, so the report is written whatever happens.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.common import ROOT
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.runtime.environment import ACCELERATOR_VARIABLE, default_accelerator

TEST_SECONDS, TIMING_SECONDS = 290, 160  # which leaves half a minute of the eight for starting up


def run_part(title: str, arguments: list[str], limit: int, accelerator: str) -> tuple[bool, str]:
    """Whether `python -m ARGUMENTS` passed, and its section of the report."""
    print(f"{title} ...", file=sys.stderr, flush=True)
    variables = os.environ | {ACCELERATOR_VARIABLE: accelerator, "TCNET_TEST_ACCELERATOR": accelerator}
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        try:
            command = [sys.executable, "-u", "-m", *arguments]
            code = subprocess.call(command, stdout=log, stderr=log, cwd=ROOT, env=variables, timeout=limit)
            outcome = "failed" if code else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        log.seek(0)
        heading = f"## {title}: {outcome} ({time.monotonic() - started:.0f} s)"
        return outcome == "passed", f"{heading}\n\n```\n{log.read().strip()}\n```"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("runs/gpu-check.md"))
    parser.add_argument("--small", action="store_true", help="A few tests and a tiny table, on the CPU.")
    options = parser.parse_args(argv)
    try:
        accelerator = default_accelerator("cpu" if options.small else "cuda")
    except ChoiceError as error:
        print(f"{str(error).splitlines()[0]}\nFor a trial on the CPU: make gpu-check ARGS=--small", file=sys.stderr)
        return 1

    tests = ["pytest", "tests/test_cuda.py", "-v", "--tb=short", "--no-header", "-p", "no:cacheprovider"]
    timing = ["benchmarks.gpu_epochs"]
    if options.small:
        tests += ["-k", "[MNL-single-] or [whatif-MNL]"]
        timing += ["200"]
    parts = [
        run_part("Tests against the CPU", tests, TEST_SECONDS, accelerator),
        run_part("Epoch times", timing, TIMING_SECONDS, accelerator),
    ]
    device = torch.cuda.get_device_name() if accelerator == "cuda" else "the CPU, not a GPU"
    report = "\n\n".join([f"# GPU check on {device}, with torch {torch.__version__}", *(text for _, text in parts)])
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text(f"{report}\n", encoding="utf-8")
    print(f"{report}\n\nSaved as {options.report}.")
    return 0 if all(passed for passed, _ in parts) else 1


if __name__ == "__main__":
    sys.exit(main())
