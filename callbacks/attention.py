"""Heat maps of the attention layers for a few fixed situations."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer

from tcnet_lightning.callbacks.attention_maps import attention_maps, draw_attention
from tcnet_lightning.core.figures import label, log_figures
from tcnet_lightning.runtime.run_folder import RunFolder

SITUATIONS = 3
SECONDS_BETWEEN_DRAWINGS = 300


class AttentionLogging(Callback):
    """Draws the first few validation situations with the best weights, and in a long run also every few minutes.

    Only rank 0 works here, so nothing in it may wait for another rank.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.drawn_at = folder, time.monotonic()

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if not trainer.sanity_checking and time.monotonic() - self.drawn_at >= SECONDS_BETWEEN_DRAWINGS:
            self._draw(trainer, model, f"epoch {trainer.current_epoch + 1}")

    def on_trained(self, trainer: Trainer, model: Any) -> None:
        self._draw(trainer, model, "best epoch")

    def _draw(self, trainer: Any, model: Any, when: str) -> None:
        if not trainer.is_global_zero:
            return
        data, situations = trainer.datamodule, {}
        batches, ids = data.val_dataloader(), data.situation_ids()
        # Situations that look the same to the model would give the same maps, unless their taken items differ.
        pool = batches.situations[:1000]
        if model.schema.task != "sequential":
            pool = pool[np.sort(np.unique(data.store.unique_index[pool], return_index=True)[1])]
        for index in pool[:SITUATIONS].tolist():
            (batch,) = replace(batches, situations=np.array([index]), rank=0, world_size=1)
            situations[f"Situation {label(ids[index])}, {when}"] = attention_maps(model, batch)
        log_figures(trainer.loggers, "attention", [draw_attention(self.folder.figures / "attention.png", situations)])
        self.drawn_at = time.monotonic()
