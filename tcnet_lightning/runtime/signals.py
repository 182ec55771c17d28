"""SLURM's warning that a job is about to end. This imports nothing slow, so that it can listen from the start.

A handler must not save: other ranks may be waiting in a collective call. So signals are only noted, and the
`Preemption` callback acts on them at the end of the epoch. Where that does not come soon (a long epoch, reading the
data, a stuck rank), a thread requeues the job without saving. That is safe, as every file is written atomically.
"""

import functools
import os
import select
import signal
import subprocess
import sys
import threading
import time

from tcnet_lightning.core.errors import ChoiceError

STOPPED = 128 + signal.SIGTERM  # the exit code of a run that can be resumed
GRACE_SECONDS = 60
IDLE_RESTARTS = 2  # from this restart on, a job that has finished no epoch takes its time limit to be too short

received: set[int] = set()
epoch_finished = threading.Event()


def listen(also_termination: bool = False) -> None:
    """In a SLURM job, note SIGUSR1 where it would kill the process, and SIGTERM too if asked."""
    if "SLURM_JOB_ID" in os.environ and threading.current_thread() is threading.main_thread():
        _start_watching()
        for number in (signal.SIGUSR1, signal.SIGTERM)[: 1 + also_termination]:
            signal.signal(number, lambda number, _: received.add(number))


def requeue() -> None:
    """Put this job back in the queue. SLURM then ends its processes."""
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # one task shares its plain id with the whole array
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    print(f"Requeuing job {job}.", file=sys.stderr, flush=True)
    result = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
    if result.returncode:
        raise ChoiceError(
            f"SLURM would not requeue job {job}: {result.stderr.strip()}\nSubmit it again with this run_dir to resume."
        )


@functools.cache
def _start_watching() -> None:
    # Python's handlers wait for a long library call to return. The wake-up pipe does not.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    grace = float(os.environ.get("TCNET_GRACE_SECONDS", GRACE_SECONDS))
    threading.Thread(target=_watch, args=(reader, grace), daemon=True).start()


def _watch(reader: int, grace: float) -> None:
    deadline = None
    while True:
        if select.select([reader], [], [], deadline and max(deadline - time.monotonic(), 0))[0]:
            if (number := os.read(reader, 1)[0]) in (signal.SIGUSR1, signal.SIGTERM):
                received.add(number)
                deadline = deadline or time.monotonic() + grace
        else:
            deadline = None
            try:
                _leave_unsaved()
            except (ChoiceError, OSError) as error:
                print(f"{error}\nTraining goes on while it can.", file=sys.stderr, flush=True)


def _leave_unsaved() -> None:
    if signal.SIGTERM not in received:  # which `scancel` sends
        if os.environ.get("SLURM_PROCID", "0") != "0":
            return
        if not epoch_finished.is_set() and int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= IDLE_RESTARTS:
            raise ChoiceError("This job has finished no epoch, so it is not requeued again. Raise its --time.")
        requeue()
    os._exit(STOPPED)
