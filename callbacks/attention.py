"""Heat maps of the attention layers for a few fixed situations."""

import time
from dataclasses import replace

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from tcnet_lightning.callbacks.attention_maps import attention_maps, draw_attention, has_attention
from tcnet_lightning.core.figures import label, log_figures
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.run_folder import RunFolder

SITUATIONS = 3
SECONDS_BETWEEN_DRAWINGS = 300


class AttentionLogging(Callback):
    """Draws the first few validation situations with the best weights, and in a long run also every few minutes.

    Only rank 0 works here, so nothing in it may wait for another rank.
    """

    def __init__(self, folder: RunFolder, model: ChoiceModel) -> None:
        self.folder, self.model, self.drawn_at = folder, model, time.monotonic()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking and time.monotonic() - self.drawn_at >= SECONDS_BETWEEN_DRAWINGS:
            self._draw(trainer, f"epoch {trainer.current_epoch + 1}")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._draw(trainer, "best epoch")

    def _draw(self, trainer: Trainer, when: str) -> None:
        if not (trainer.is_global_zero and has_attention(self.model)):
            return
        model, data, situations = self.model, self.model.data, {}
        batches, ids = data.val_dataloader(), data.situation_ids()
        # Situations that look the same to the model would give the same maps, unless their taken items differ.
        pool = batches.situations[:1000]
        if not model.task.stepwise:
            pool = pool[np.sort(np.unique(data.store.unique_index[pool], return_index=True)[1])]
        for index in pool[:SITUATIONS].tolist():
            (batch,) = replace(batches, situations=np.array([index]), rank=0, world_size=1)
            situations[f"Situation {label(ids[index])}, {when}"] = attention_maps(model, batch.to(model.device))
        log_figures(trainer.loggers, "attention", [draw_attention(self.folder.figures / "attention.png", situations)])
        self.drawn_at = time.monotonic()
