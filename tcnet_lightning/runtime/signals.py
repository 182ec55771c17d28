"""Handles SLURM's warning that a job is about to end. This module imports nothing slow, so it can listen at start-up.

A signal handler must not save a checkpoint: other ranks may be waiting in a collective call. So the handlers only
record the signal, and the `Preemption` callback acts on it at the end of the epoch. If no epoch ends within the grace
period, a watchdog thread requeues the job without saving. That is safe, as every file is written atomically.
"""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from tcnet_lightning.core.errors import ChoiceError

STOPPED = 128 + signal.SIGTERM  # the exit code of a run that can be resumed
GRACE_SECONDS = 60
IDLE_RESTARTS = 2  # from this restart on, a job that has finished no epoch is not requeued: its time limit is too short
END_WATCHDOG = 0  # no signal has this number

received: set[int] = set()
epoch_finished = threading.Event()


@contextmanager
def listening() -> Iterator[None]:
    """In a SLURM job, record SIGUSR1 and run the watchdog. The process is as before once the outermost block ends."""
    if not _in_main_thread_of_job() or _is_listening():
        yield
        return
    grace = float(os.environ.get("TCNET_GRACE_SECONDS", GRACE_SECONDS))
    with ExitStack() as undo:
        undo.callback(received.clear)
        undo.callback(epoch_finished.clear)
        # Python's handlers wait for a long library call to return. The wake-up pipe does not.
        reader, writer = os.pipe()
        undo.callback(os.close, reader)
        undo.callback(os.close, writer)
        os.set_blocking(writer, False)
        watchdog = threading.Thread(target=_watch, args=(reader, grace), name="tcnet watchdog", daemon=True)
        watchdog.start()
        undo.callback(watchdog.join)
        undo.callback(os.write, writer, bytes([END_WATCHDOG]))
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
        undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        undo.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, _record) or signal.SIG_DFL)
        yield


def defer_termination() -> None:
    """Inside `listening`, also record SIGTERM, which would otherwise end the process before it has saved."""
    if _in_main_thread_of_job() and _is_listening():
        signal.signal(signal.SIGTERM, _record)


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


def _in_main_thread_of_job() -> bool:
    return "SLURM_JOB_ID" in os.environ and threading.current_thread() is threading.main_thread()


def _is_listening() -> bool:
    return signal.getsignal(signal.SIGUSR1) is _record


def _record(number: int, frame: FrameType | None) -> None:
    received.add(number)


def _watch(reader: int, grace: float) -> None:
    deadline = None
    while True:
        timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
        readable, _, _ = select.select([reader], [], [], timeout)
        if readable:
            number = os.read(reader, 1)[0]
            if number == END_WATCHDOG:
                return
            if number in (signal.SIGUSR1, signal.SIGTERM):
                received.add(number)
                deadline = deadline or time.monotonic() + grace
        else:
            deadline = None
            try:
                _exit_without_saving()
            except (ChoiceError, OSError) as error:
                print(f"{error}\nTraining goes on while it can.", file=sys.stderr, flush=True)


def _exit_without_saving() -> None:
    cancelled = signal.SIGTERM in received
    if not cancelled:
        if os.environ.get("SLURM_PROCID", "0") != "0":
            return
        if not epoch_finished.is_set() and int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= IDLE_RESTARTS:
            raise ChoiceError("This job has finished no epoch, so it is not requeued again. Raise its --time.")
        requeue()
    os._exit(STOPPED)
