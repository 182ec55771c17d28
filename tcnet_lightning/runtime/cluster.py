"""How the processes of a run are started, on one machine or in a SLURM job."""

import atexit
import gc
import os
import re
import signal
from collections.abc import Sequence

import torch
import xxhash
from lightning.fabric import Fabric
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.runtime.environment import default_accelerator, quiet_libraries


class SrunTasks(SLURMEnvironment):
    """One process for each task of `srun`.

    It skips Lightning's checks, which read the shape of the whole job: `slurm_plugins` has checked that of the step.
    """

    def __init__(self) -> None:
        self.auto_requeue = False  # Lightning would save inside a signal handler
        self.requeue_signal = signal.SIGUSR1

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


def slurm_plugins(devices: int | str | Sequence[int], nodes: int) -> list[ClusterEnvironment]:
    """Lightning's cluster environment in a SLURM job, whose tasks must match devices × nodes."""
    if "SLURM_JOB_ID" not in os.environ or TorchElasticEnvironment.detect():
        return []
    tasks = "1" if _in_interactive_shell() or _in_batch_script() else os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1")
    if tasks == "1" and nodes == 1:
        return [LightningEnvironment()]  # which starts a process for each further device itself
    count = devices if isinstance(devices, int | str) else len(devices)
    if tasks != (f"{count}(x{nodes})" if nodes > 1 else str(count)):  # "2(x3)" is two tasks on each of three nodes
        raise ChoiceError(
            f"The config asks for {count} device(s) on each of {nodes} node(s), but SLURM started {tasks} task(s) per "
            "node.\nUse `srun --nodes=N --ntasks-per-node=D` with `--trainer.num_nodes N --trainer.devices D`. "
            "`predict` takes one node, and `--devices D`."
        )
    return [SrunTasks()]


def _in_interactive_shell() -> bool:
    """Whether a shell of `srun --pty` started this process, on the step's first task alone.

    Jobs and steps that are submitted from that shell inherit its variables, but not its terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True


def _in_batch_script() -> bool:
    """Whether this is a job's script, with step variables that it has inherited from the shell that submitted it.

    SLURM runs the script as a lone task 0, and sets SLURM_GTIDS and SLURM_TASKS_PER_NODE anew for it.
    """
    tasks = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1")
    fits_lone_task = re.match(r"1\b", tasks) and tasks == os.environ.get("SLURM_TASKS_PER_NODE")
    return os.environ.get("SLURM_GTIDS") == "0" and not fits_lone_task


def launch(devices: int) -> Fabric:
    """Join the processes of this machine's devices. Unless `srun` has started them, this starts the program again."""
    with quiet_libraries():
        plugins = slurm_plugins(devices, nodes=1)
        fabric = Fabric(accelerator=default_accelerator(), devices=devices, strategy="ddp", plugins=[*plugins])
        fabric.launch()
    return fabric


def job_run_dir(name: str, *identity: object) -> str | None:
    """In a SLURM job, the default run folder: the same for all ranks, and again after a requeue."""
    job = os.environ.get("SLURM_JOB_ID")
    return job and f"runs/job{job}-{name}-{xxhash.xxh32_hexdigest(repr(identity).encode())}"


@atexit.register
def _leave_process_group() -> None:
    """Join gloo's threads. One that frees a tensor while Python shuts down aborts the process, and so fails the job."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        gc.collect()  # the threads end with the last reference to their group
        torch.distributed.destroy_process_group()
