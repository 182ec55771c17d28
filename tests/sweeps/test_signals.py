"""What a SLURM job does with signals, against a stand-in for `scontrol`. tests/slurm has the real one."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins.environments import LightningEnvironment

import tcnet_lightning as tc
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.runtime import environment, signals
from tcnet_lightning.runtime.cluster import SrunTasks, slurm_plugins
from tests.tables import trips, write_config

SIGNAL_AT_FIRST_SLOW_IMPORT = """
import os, signal, sys
from tcnet_lightning import cli
from tcnet_lightning.runtime import signals

def hook(event, args):
    if event == "import" and args[0] in ("numpy", "polars", "torch", "lightning"):
        signals.defer_termination() if "SIGTERM" in sys.argv else None
        for name in sys.argv[1:]:
            signal.raise_signal(getattr(signal, name))
        sys.stdin.read()
        os._exit(0)

sys.addaudithook(hook)
cli.main(["fit"])
"""


def job(*signal_names, scontrol='echo "$@" > called', **variables):
    Path("scontrol").write_text(f"#!/bin/sh\n{scontrol}\n")
    Path("scontrol").chmod(0o755)
    variables |= {"PATH": str(Path.cwd()), "SLURM_JOB_ID": "70", "TCNET_GRACE_SECONDS": "0.3"}
    command = [sys.executable, "-c", SIGNAL_AT_FIRST_SLOW_IMPORT, *signal_names]
    return subprocess.Popen(
        command, env=os.environ | variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_a_warning_before_the_slow_imports_requeues_this_task_of_the_array():
    with job("SIGUSR1", SLURM_ARRAY_JOB_ID="70", SLURM_ARRAY_TASK_ID="3") as process:
        assert process.wait(120) == 143
    assert Path("called").read_text() == "requeue 70_3\n"


def test_a_job_that_is_cancelled_after_its_warning_is_not_requeued():
    with job("SIGTERM", "SIGUSR1") as process:
        assert process.wait(120) == 143
    assert not Path("called").exists()


def test_a_job_that_never_finishes_an_epoch_is_not_requeued_for_ever():
    with job("SIGUSR1", SLURM_RESTART_COUNT="2") as process:
        assert "Raise its --time" in process.stderr.readline()
    assert process.returncode == 0 and not Path("called").exists()


def test_a_refused_requeue_is_reported():
    with job("SIGUSR1", scontrol="echo disabled >&2; exit 1") as process:
        process.stderr.readline()
        assert "would not requeue job 70: disabled" in process.stderr.readline()


def state():
    signal.set_wakeup_fd(wakeup := signal.set_wakeup_fd(-1))
    handlers = [signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGTERM)]
    watchdogs = [thread for thread in threading.enumerate() if thread.name.startswith("tcnet")]
    return wakeup, handlers, watchdogs, set(signals.received), dict(os.environ), torch.get_deterministic_debug_mode()


def test_library_calls_in_a_job_leave_the_process_as_it_was(monkeypatch):
    class Witness(Callback):
        def on_train_epoch_start(self, trainer, model):
            during.append(state())

    monkeypatch.setenv("SLURM_JOB_ID", "70")
    monkeypatch.setattr(environment, "ctypes", None)  # through which malloc would be set
    before, during = state(), []
    run = tc.fit(config=write_config(trips()), model="MNL", trainer={"callbacks": [Witness()], "deterministic": True})
    tc.predict(run, "trips.csv")
    assert during[0][2] and state() == before


def test_listening_ends_with_its_outermost_block(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "70")
    before = state()
    with pytest.raises(KeyError), signals.listening():
        with signals.listening():
            signals.defer_termination()
        signal.raise_signal(signal.SIGUSR1)
        assert signals.received == {signal.SIGUSR1}
        raise KeyError
    assert state() == before


@pytest.mark.parametrize(
    ("tasks", "devices", "nodes", "expected"),
    [
        (None, 1, 1, LightningEnvironment),  # a batch script without srun
        ("1", 2, 1, LightningEnvironment),
        ("2", [0, 1], 1, SrunTasks),
        ("4(x3)", 4, 3, SrunTasks),
        ("1", 1, 2, None),
        ("2", 1, 1, None),
        ("1(x2)", 2, 2, None),
        ("3,1", 2, 2, None),
    ],
)
def test_tasks_must_match_devices_and_nodes(monkeypatch, tasks, devices, nodes, expected):
    monkeypatch.setenv("SLURM_JOB_ID", "70")
    monkeypatch.setenv("SLURM_NTASKS", "12")
    if tasks:
        monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", tasks)
    if expected:
        assert [type(plugin) for plugin in slurm_plugins(devices, nodes)] == [expected]
    else:
        with pytest.raises(ChoiceError, match="SLURM started"):
            slurm_plugins(devices, nodes)
