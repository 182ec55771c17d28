"""Reports how the scores of `multi` depend on the threshold."""

from pathlib import Path

import polars as pl
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from tcnet_lightning.core.figures import BLUE, GREY, ORANGE, figure, log_figures
from tcnet_lightning.core.files import write_text
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.tasks.baskets import BasketTask
from tcnet_lightning.tasks.metrics import OVERLAP_NAMES

CURVE_POINTS = 500


class ThresholdCurve(Callback):
    """Gives the finished model's validation scores by threshold to the run folder and the loggers."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        task = pl_module.task
        if not (trainer.is_global_zero and isinstance(task, BasketTask) and task.curve is not None):
            return
        chosen = float(task.threshold)
        curve = _as_frame(task.curve[0], task.curve[1:], chosen)
        write_text(self.folder.threshold_curve, curve.write_csv())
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
            axes.plot(curve["threshold"], curve[name], color=colour, marker="o" if len(curve) < 20 else "", label=name)
        axes.axvline(chosen, color=GREY, linestyle="--", label=f"chosen: {chosen:.3g}")
        axes.set(xlabel="Threshold", ylim=(-0.02, 1.02), title="Validation scores by threshold")
        drawn.legend(loc="outside lower center", ncols=4)
    return path
