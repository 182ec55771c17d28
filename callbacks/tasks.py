"""The callbacks that a model's task and family call for."""

from lightning.pytorch import Callback

from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.run_folder import RunFolder


def task_callbacks(model: ChoiceModel, folder: RunFolder) -> list[Callback]:
    """They run before the callback that keeps the best epoch."""
    return []
