"""Lightning's Trainer, from a config's `trainer` section and what the model and this package need."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from tcnet_lightning.callbacks.progress import TrainingProgress
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.checkpoint import AtomicCheckpointIO
from tcnet_lightning.runtime.cluster import slurm_plugins
from tcnet_lightning.runtime.environment import default_accelerator

PRECISIONS = ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")


def make_trainer(given: dict[str, Any], model: ChoiceModel) -> Trainer:
    accelerator = default_accelerator(given["accelerator"])
    precision = given["precision"] or model.default_precision(accelerator)
    if str(precision) not in PRECISIONS:
        raise ChoiceError("`trainer.precision` must be 32, bf16-mixed or 16-mixed: weights and scores stay in float32.")
    callbacks = _listed(given["callbacks"])
    plugins = [AtomicCheckpointIO(), *_listed(given["plugins"]), *slurm_plugins(given["devices"], given["num_nodes"])]
    ours: dict[str, Any] = {
        "accelerator": accelerator,
        "precision": precision,
        "max_epochs": model.recipe.max_epochs,
        "logger": given["logger"] or False,
        "callbacks": callbacks + ([] if given["enable_progress_bar"] is False else [TrainingProgress()]),
        "plugins": plugins,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": False,
        "use_distributed_sampler": False,  # `Batches` shards itself
    }
    try:
        trainer = Trainer(**given | ours)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise ChoiceError(f"The `trainer` settings cannot be used here: {error}") from error
    launcher = trainer.strategy.launcher
    if launcher is not None and not hasattr(launcher, "cluster_environment"):  # it would spawn or fork this process
        raise ChoiceError("Several devices need `trainer.strategy: ddp`, from a script or the command line.")
    return trainer


def hardware(trainer: Trainer) -> dict[str, str]:
    """The device and precision of a run, to print and record."""
    device = trainer.strategy.root_device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    if trainer.world_size > 1:
        name = f"{trainer.world_size} × {name}"
    return {"device": name, "precision": str(trainer.precision)}


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
