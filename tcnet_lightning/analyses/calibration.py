"""Do items that are given a probability get chosen that often?"""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from tcnet_lightning.analyses.view import View
from tcnet_lightning.core.figures import BLUE, GREY, figure

BINS = 15
MAX_SITUATIONS, MAX_SAMPLED = 100_000, 2_000
Z = 1.96


@torch.no_grad()
def calibration(view: View) -> pl.DataFrame:
    """Every candidate's probability against its outcome, in bins. `low` and `high` are Wilson's 95% interval."""
    parts = []
    for batch in view.some_batches(MAX_SAMPLED if view.model.task.sampled else MAX_SITUATIONS):
        columns = view.model.probabilities(batch), batch.chosen.float(), batch.weight[:, None].expand_as(batch.item)
        parts.append(torch.stack(columns, -1)[batch.candidates].double().cpu().numpy())
    rows = pl.DataFrame(np.concatenate(parts), schema=["probability", "chosen", "weight"], orient="row")
    probability, weight = pl.col("probability"), pl.col("weight")
    # Bins that are even in the square root resolve the small probabilities of large sets.
    position = (probability / probability.max()).sqrt() * BINS
    bins = (
        rows.filter(weight > 0)
        .group_by(bin=position.floor().clip(upper_bound=BINS - 1))
        .agg(
            predicted=(probability * weight).sum() / weight.sum(),
            observed=(pl.col("chosen") * weight).sum() / weight.sum(),
            rows=pl.len(),
            effective=weight.sum() ** 2 / (weight**2).sum(),
        )
    )
    share, slack = pl.col("observed"), Z**2 / pl.col("effective")
    centre, reach = (share + slack / 2) / (1 + slack), (slack * share * (1 - share) + slack**2 / 4).sqrt() / (1 + slack)
    return bins.sort("bin").select("predicted", "observed", "rows", low=centre - reach, high=centre + reach)


def draw_calibration(path: Path, bins: pl.DataFrame, split: str) -> None:
    top = min(1.0, 1.1 * bins.select("predicted", "observed").to_numpy().max())
    with figure(path, 4.4, 4.4) as drawn:
        axes = drawn.subplots()
        axes.plot([0, top], [0, top], color=GREY, linestyle="--", label="perfect")
        axes.vlines(bins["predicted"], bins["low"], bins["high"], color=BLUE, alpha=0.5, label="95% interval")
        axes.plot(bins["predicted"], bins["observed"], "o", color=BLUE, markersize=4, clip_on=False, label="model")
        axes.set(xlim=(0, top), ylim=(0, top), xlabel="Predicted probability", ylabel="Share chosen")
        axes.set_title(f"Calibration on {bins['rows'].sum():,} {split} candidates")
        axes.legend()
