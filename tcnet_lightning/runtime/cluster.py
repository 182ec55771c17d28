"""How a run's processes find each other, on one machine or in a SLURM job, and how they part."""

import atexit
import gc
import os
from typing import Any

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
    """One process for each task of `srun`. Lightning's checks read the job's shape, where ours read the step's."""

    def __init__(self) -> None:
        super().__init__(auto_requeue=False)  # it would save inside a signal handler

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass

    @staticmethod
    def _validate_srun_variables() -> None:
        pass


def slurm_plugins(devices: Any, nodes: int) -> list[ClusterEnvironment]:
    """The Trainer's cluster environment in a SLURM job, whose tasks must match the config's devices × nodes."""
    if "SLURM_JOB_ID" not in os.environ or TorchElasticEnvironment.detect():
        return []
    # SLURM writes two tasks on each of three nodes as "2(x3)". `srun --pty` runs a shell on the first task alone.
    tasks = "1" if "SLURM_PTY_PORT" in os.environ else os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1")
    if tasks == "1" and nodes == 1:
        return [LightningEnvironment()]  # which starts a process for each further device itself
    count = len(devices) if isinstance(devices, list) else devices
    if tasks != (f"{count}(x{nodes})" if nodes > 1 else str(count)):
        raise ChoiceError(
            f"The config asks for {count} device(s) on each of {nodes} node(s), but SLURM started {tasks} task(s) per "
            "node.\nUse `srun --nodes=N --ntasks-per-node=D` with `--trainer.num_nodes N --trainer.devices D`."
        )
    return [SrunTasks()]


def launch(devices: int) -> Fabric:
    """Start this program again for each further device of this machine, and join those processes."""
    with quiet_libraries():
        fabric = Fabric(accelerator=default_accelerator(), devices=devices, strategy="ddp")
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
