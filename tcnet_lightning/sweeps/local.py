"""Runs a sweep on this machine."""

import json
import os
import sys
import time
from collections import deque
from multiprocessing.connection import wait
from subprocess import PIPE, Popen
from typing import Any

import torch

from tcnet_lightning.core import console
from tcnet_lightning.sweeps.trials import ATTEMPT, LOG, Sweep, Trial, state_of


class Worker:
    """The sweep's end of a `worker` process."""

    def __init__(self, sweep: Sweep, concurrency: int) -> None:
        threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // concurrency))}
        command = [sys.executable, "-m", "tcnet_lightning.sweeps.worker"]
        self.sweep = sweep
        self.process: Any = Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0, env=os.environ | threads)

    def fileno(self) -> int:
        return self.process.stdout.fileno()

    def start(self, trial: Trial) -> None:
        self.trial, self.path = trial, self.sweep.request(trial)
        self._log(f"{ATTEMPT} {time.ctime()}")
        self.process.stdin.write(f"{json.dumps(str(self.path))}\n".encode())

    def finish(self) -> int:
        """The run's exit code, which is the worker's own if that died."""
        if code := int(self.process.stdout.readline() or self.process.wait()):
            killed = f"killed by signal {-code}, as happens when memory runs out"
            self._log(f"Error: the run ended with exit code {code}." if code > 0 else f"Error: the run was {killed}.")
        return code

    def close(self) -> None:
        self.process.kill()  # which a run survives at any moment
        self.process.communicate()

    def _log(self, line: str) -> None:
        with (self.path / LOG).open("a", encoding="utf-8") as log:
            print(line, file=log)


def run_here(sweep: Sweep, trials: list[Trial], concurrency: int) -> None:
    waiting, done = deque(trials), 0
    busy: list[Worker] = []
    idle: list[Worker] = []
    with console.progress() as bar:
        task = bar.add_task("Training", total=len(trials))
        try:
            while waiting or busy:
                if waiting and len(busy) < concurrency:
                    trial = waiting.popleft()
                    if state_of(sweep.folder(trial)).needs_running:  # another sweep may have taken it meanwhile
                        busy.append(idle.pop() if idle else Worker(sweep, concurrency))
                        busy[-1].start(trial)
                        continue
                else:
                    worker: Any = wait(busy)[0]  # type: ignore[arg-type]
                    worker.finish()
                    trial = worker.trial
                    busy.remove(worker)
                    idle.append(worker) if worker.process.poll() is None else worker.close()
                done += 1
                bar.advance(task)
                console.note(f"[{done}/{len(trials)}] {state_of(sweep.folder(trial)).word}: {trial.name}")
        finally:
            for worker in busy + idle:
                worker.close()
