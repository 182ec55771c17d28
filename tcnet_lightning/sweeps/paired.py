"""The difference between two models on the same test situations, with a bootstrap interval."""

import numpy as np
import polars as pl
import torch

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import atomic
from tcnet_lightning.runtime.checkpoint import load
from tcnet_lightning.runtime.environment import default_accelerator
from tcnet_lightning.runtime.run_folder import RunFolder

RESAMPLES = 2000
CONFIDENCE = 0.95
TOLERANCE = 1e-3  # between a run's test score and the same on another device


def paired_interval(runs: list[RunFolder], baseline: list[RunFolder]) -> tuple[float, float, float]:
    """The mean, low and high of the runs' test score minus the baseline's. Each side is averaged over its seeds."""
    frames = [losses_of(folder) for folder in (*runs, *baseline)]
    if not all(frame.drop("loss").equals(frames[0].drop("loss")) for frame in frames):
        raise ChoiceError("its runs were not tested on the same situations.")
    losses = np.stack([frame["loss"].to_numpy() for frame in frames])
    difference = losses[: len(runs)].mean(0) - losses[len(runs) :].mean(0)
    return bootstrap(difference, frames[0]["weight"].to_numpy(), frames[0]["group"].to_numpy())


def bootstrap(values: np.ndarray, weight: np.ndarray, group: np.ndarray) -> tuple[float, float, float]:
    """A weighted mean and its percentile interval. Whole groups are drawn, as their situations are not independent."""
    from scipy import stats

    totals, weights = np.bincount(group, values * weight), np.bincount(group, weight)
    totals, weights = totals[weights > 0], weights[weights > 0]
    if len(weights) < 2:
        raise ChoiceError("its test rows are all one group.")
    low, high = stats.bootstrap(
        (totals, weights),
        lambda totals, weights, axis: totals.sum(axis) / weights.sum(axis),
        paired=True,
        n_resamples=RESAMPLES,
        confidence_level=CONFIDENCE,
        batch=max(1, 2**22 // len(weights)),
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return float(totals.sum() / weights.sum()), float(low), float(high)


@torch.no_grad()
def losses_of(folder: RunFolder) -> pl.DataFrame:
    """The index, group, weight and loss of each test situation. They are kept, so that a second report is quick."""
    path = folder.path / "test_losses.parquet"
    if not (path.exists() and path.stat().st_mtime >= folder.metrics.stat().st_mtime):
        trained = load(folder.path)
        data, model = trained.prepare_data(), trained.model.to(default_accelerator())
        batches = data.batches("test", device=model.device)
        loss, index = np.zeros(len(data.store)), batches.situations
        for batch in batches:
            loss[batch.index.cpu().numpy()] = model.head.headline_losses(model, batch).cpu().numpy()
        now = np.average(loss[index], weights=data.store.weight[index])
        if abs(now - (saved := folder.results()["test"][model.head.headline])) > TOLERANCE:
            raise ChoiceError(
                f"{folder.path} scored {saved:.4f}, and now scores {now:.4f}. If the model's code has changed, "
                f"delete {folder.path.parent} and run the sweep again."
            )
        columns = {"group": data.store.group, "weight": data.store.weight.astype(float), "loss": loss}
        with atomic(path) as scratch:
            pl.DataFrame({"index": index} | {name: every[index] for name, every in columns.items()}).write_parquet(
                scratch
            )
    return pl.read_parquet(path, glob=False)
