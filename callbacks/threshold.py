"""Tunes the threshold of `multi` on validation rows, for the weights that it is saved with."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import torch
from lightning.pytorch import Callback, Trainer

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.figures import BLUE, GREY, ORANGE, figure, log_figures
from tcnet_lightning.core.files import write_text
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.tasks.metrics import OVERLAP_NAMES, BasketScores

ALL_THRESHOLDS = torch.linspace(-20, 20, 2**16 + 1, dtype=torch.float64).sigmoid()
"""Even in log-odds, so that neighbours differ by 0.06% however small they are."""

INTERIM_SITUATIONS, INTERIM_SAMPLES = 32, 16
CURVE_POINTS = 500


class ThresholdTuning(Callback):
    """The threshold head is tuned within each validation pass. Sampling makes that too slow for the stop head,
    which is tuned roughly, on a few situations, after each epoch. The last and the best weights are tuned in full.

    Args:
        thresholds: Those to choose from. Empty searches all.
    """

    def __init__(self, folder: RunFolder, thresholds: Sequence[float] = ()) -> None:
        if not all(0 <= threshold < 1 for threshold in thresholds):
            raise ChoiceError(f"`training.thresholds` must be at least 0 and below 1, not {list(thresholds)}.")
        self.folder = folder
        self.thresholds = torch.tensor(sorted(set(thresholds)), dtype=torch.float64) if thresholds else ALL_THRESHOLDS

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        model.scores = model.head.new_scores(self.thresholds[: 0 if model.head.sampled else None]).to(model.device)

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if model.head.sampled:
            samples, model.head.samples = model.head.samples, INTERIM_SAMPLES
            self._tune(trainer, model, INTERIM_SITUATIONS)
            model.head.samples = samples
        else:
            model.head.threshold.fill_(model.latest["threshold"])

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs:
            self._tune(trainer, model)

    def on_trained(self, trainer: Trainer, model: Any) -> None:
        scores = self._tune(trainer, model)
        with scores.sync_context():
            curve = scores.curve().cpu()
        if trainer.is_global_zero:
            self._report(trainer, _as_frame(self.thresholds, curve, chosen := float(model.head.threshold)), chosen)

    @torch.no_grad()
    def _tune(self, trainer: Any, model: Any, most: int | None = None) -> BasketScores:
        """Call this on every rank."""
        batches, scores = trainer.datamodule.val_dataloader(), model.head.new_scores(self.thresholds).to(model.device)
        if most:
            counted = batches.situations[trainer.datamodule.store.weight[batches.situations] > 0]
            batches = replace(batches, situations=counted[:: 1 + len(counted) // most])
        training = model.training
        for batch in batches:
            model.head.score(scores, model.eval(), batch)
        model.train(training).head.threshold.copy_(scores.compute()["threshold"])
        return scores

    def _report(self, trainer: Trainer, curve: pl.DataFrame, chosen: float) -> None:
        write_text(self.folder.path / "threshold_curve.csv", curve.write_csv())
        log_figures(trainer.loggers, "threshold_curve", [_draw(self.folder.figures / "threshold.png", curve, chosen)])
        for logger in trainer.loggers:
            if hasattr(logger, "log_table"):
                logger.log_table("threshold_scores", columns=curve.columns, data=curve.rows())


def _as_frame(thresholds: torch.Tensor, curve: torch.Tensor, chosen: float) -> pl.DataFrame:
    """A few hundred points from where the curve moves, with the chosen one among them."""
    frame = pl.DataFrame({"threshold": thresholds.numpy()} | dict(zip(OVERLAP_NAMES, curve.numpy(), strict=True)))
    if len(frame) <= CURVE_POINTS:
        return frame
    moving = (curve[2] > curve[2, -1] + 1e-4) & (curve[2] < curve[2, 0] - 1e-3) | (thresholds == chosen)
    first, last = moving.nonzero()[[0, -1], 0].tolist()
    shown = frame[max(first - 200, 0) : last + 200 : 1 + (last - first + 400) // CURVE_POINTS]
    return pl.concat([shown, frame.filter(threshold=chosen)]).unique("threshold").sort("threshold")


def _draw(path: Path, curve: pl.DataFrame, chosen: float) -> Path:
    with figure(path, 6, 3.6) as drawn:
        axes = drawn.subplots()
        for name, colour in zip(OVERLAP_NAMES, ("black", BLUE, ORANGE), strict=True):
            axes.plot(curve["threshold"], curve[name], color=colour, marker="o" * (len(curve) < 20), label=name)
        axes.axvline(chosen, color=GREY, linestyle="--", label=f"chosen: {chosen:.3g}")
        axes.set(xlabel="Threshold", ylim=(-0.02, 1.02), title="Validation scores by threshold")
        drawn.legend(loc="outside lower center", ncols=4)
    return path
