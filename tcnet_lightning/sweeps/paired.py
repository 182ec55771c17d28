"""The difference between two models on the same test situations, with a confidence interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
import xxhash

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import UNKNOWN
from tcnet_lightning.runtime.checkpoint import Trained
from tcnet_lightning.runtime.environment import default_accelerator

CONFIDENCE = 0.95
SCORE_NAMES = {"cross_entropy": "cross-entropy", "f1_loss": "F1 loss"}
SITUATION_COLUMNS = ["situation", "candidates", "weight", "frequency", "chosen"]
"""Two runs have the same test set if their `situation_losses` agree in these."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


@torch.no_grad()
def situation_losses(trained: Trained) -> pl.DataFrame:
    """A row for each test situation, in an order that does not depend on the table's: what it is, and its loss."""
    data, model = trained.prepare_data(), trained.model.to(default_accelerator())
    if not data.summary["splits"]["test"]:
        raise ChoiceError(f"The data of {trained.path} has no `test` rows.")
    store, batches = data.store, data.batches("test", device=model.device)
    loss, candidates = np.zeros(len(store)), np.zeros(len(store), int)
    chosen = np.zeros(len(store), np.uint64)  # a hash of the chosen items' ids
    unknown = np.zeros(len(store), bool)  # the model has no id for a chosen item
    id_hashes = np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in trained.schema.items.levels], np.uint64)
    for batch in batches:
        index = batch.index.cpu().numpy()
        loss[index] = model.task.headline_losses(model.net, batch).cpu().numpy()
        candidates[index] = batch.candidates.sum(1).cpu().numpy()
        items, is_chosen = batch.item.cpu().numpy(), batch.chosen.cpu().numpy()
        chosen[index] = (id_hashes[items] * is_chosen).sum(1)
        unknown[index] = (is_chosen & (items == UNKNOWN)).any(1)
    clusters = data.clusters()
    frame = pl.DataFrame(
        {
            "situation": data.situation_ids(),
            "candidates": candidates,
            "chosen": pl.Series(chosen).set(pl.Series(unknown), None),
            "weight": store.weight.astype(float),
            "frequency": store.frequency.astype(float),
            "cluster": data.choosers() if clusters is None else clusters.numpy(),  # a ranking is one cluster
            "loss": loss,
        }
    )
    return frame[batches.situations].sort(SITUATION_COLUMNS, maintain_order=True)


def mean_loss(losses: pl.DataFrame) -> float:
    return float(np.average(losses["loss"], weights=losses["weight"]))


def same_situations(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    """A null, for an item that is unknown to one of the models, agrees with anything."""
    return len(one) == len(other) and all((one[name] == other[name]).all() for name in SITUATION_COLUMNS)


def paired_interval(runs: Sequence[pl.DataFrame], baseline: Sequence[pl.DataFrame]) -> Interval:
    """The test score of `runs` minus that of `baseline`. Each is the `situation_losses` of one or more seeds."""
    # A run that was not told who chooses is still tested on the same people.
    coarsest = min([*runs, *baseline], key=lambda losses: losses["cluster"].n_unique())
    if not all(same_situations(losses, coarsest) for losses in (*runs, *baseline)):
        raise ChoiceError("The runs were not tested on the same situations.")
    ours, theirs = (np.mean([losses["loss"] for losses in side], axis=0) for side in (runs, baseline))
    return clustered_mean(ours - theirs, *(coarsest[name].to_numpy() for name in ("weight", "cluster", "frequency")))


def clustered_mean(values: np.ndarray, weight: np.ndarray, cluster: np.ndarray, frequency: np.ndarray) -> Interval:
    """A weighted mean, with Student's interval from its cluster-robust standard error.

    A situation that is a cluster by itself counts as `frequency` independent choices, which share its weight.
    """
    from scipy import stats

    values, weight, cluster, frequency = (array[weight > 0] for array in (values, weight, cluster, frequency))
    _, first, cluster, sizes = np.unique(cluster, return_index=True, return_inverse=True, return_counts=True)
    copies = np.where(sizes == 1, frequency[first], 1)
    count = copies.sum()
    if count < 2:
        raise ChoiceError("The test rows are all one group, and an interval needs two or more.")
    mean = np.average(values, weights=weight)
    residuals = np.bincount(cluster, weight * (values - mean)) / weight.sum()
    variance = (residuals**2 / copies).sum() * count / (count - 1)
    margin = stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * np.sqrt(variance)
    return Interval(float(mean), float(mean - margin), float(mean + margin))
