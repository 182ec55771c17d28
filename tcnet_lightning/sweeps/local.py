"""Runs a sweep on this machine, in worker processes."""

import json
import os
import sys
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import torch

from tcnet_lightning.core import console
from tcnet_lightning.sweeps.trials import ATTEMPT, LOG, Sweep, Trial, state_of


class Worker(Popen[bytes]):
    """A process that runs the `worker` module."""

    def __init__(self, threads: int) -> None:
        variables = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTHONIOENCODING": "utf-8"}
        command = [sys.executable, "-m", "tcnet_lightning.sweeps.worker"]
        super().__init__(command, stdin=PIPE, stdout=PIPE, bufsize=0, env=variables)

    def train(self, folder: Path) -> int:
        """Train the run requested in a folder. The exit code is the worker's own if that died."""
        assert self.stdin and self.stdout
        _log(folder, f"{ATTEMPT} {time.ctime()}")
        self.stdin.write(f"{json.dumps(str(folder))}\n".encode())
        return int(self.stdout.readline() or self.wait())


def run_here(sweep: Sweep, trials: list[Trial], concurrency: int) -> None:
    threads = max(1, torch.get_num_threads() // concurrency)
    waiting, done = deque(trials), 0
    busy: dict[Future[int], tuple[Worker, Trial]] = {}
    idle: list[Worker] = []
    # A thread waits for each worker, as Windows cannot wait on several pipes at once.
    with console.progress() as bar, ThreadPoolExecutor(concurrency) as pool, ExitStack() as workers:
        task = bar.add_task("Training", total=len(trials))
        while waiting or busy:
            if waiting and len(busy) < concurrency:
                trial = waiting.popleft()
                if state_of(sweep.folder(trial)).needs_running:  # another sweep may have taken it meanwhile
                    if not idle:
                        idle.append(workers.enter_context(Worker(threads)))
                        workers.callback(idle[0].kill)  # a run can be resumed after a kill at any moment
                    worker = idle.pop()
                    busy[pool.submit(worker.train, sweep.request(trial))] = worker, trial
                    continue
            else:
                ended = wait(busy, return_when=FIRST_COMPLETED).done.pop()
                worker, trial = busy.pop(ended)
                _log_failure(sweep.folder(trial).path, ended.result())
                if worker.poll() is None:
                    idle.append(worker)
            done += 1
            bar.advance(task)
            console.note(f"[{done}/{len(trials)}] {state_of(sweep.folder(trial)).status}: {trial.name}")


def _log_failure(folder: Path, code: int) -> None:
    if code > 0:
        _log(folder, f"Error: the run ended with exit code {code}.")
    elif code < 0:
        _log(folder, f"Error: the run was killed by signal {-code}, as happens when memory runs out.")


def _log(folder: Path, line: str) -> None:
    with (folder / LOG).open("a", encoding="utf-8") as log:
        print(line, file=log)
