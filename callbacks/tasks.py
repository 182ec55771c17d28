"""The callbacks that a model's task and family call for."""

from lightning.pytorch import Callback

from tcnet_lightning.callbacks.attention import AttentionLogging
from tcnet_lightning.callbacks.attention_maps import has_attention
from tcnet_lightning.callbacks.threshold import ThresholdTuning
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.run_folder import RunFolder


def task_callbacks(model: ChoiceModel, folder: RunFolder) -> list[Callback]:
    """They run before the callback that keeps the best epoch."""
    callbacks: list[Callback] = [AttentionLogging(folder)] if has_attention(model) else []
    return [ThresholdTuning(folder, model.recipe.thresholds), *callbacks] if model.schema.task == "multi" else callbacks
