"""For baskets: the items that go together, and those that replace each other."""

import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import torch

from tcnet_lightning.analyses.view import View
from tcnet_lightning.core import console
from tcnet_lightning.data_modules.validation.table import rows_of
from tcnet_lightning.tasks.base import log_softmax, mix

BEST_SELLERS = 100
PROBED_ROWS, COUNTED_ROWS = 3_000, 2_000_000
MIN_LIFT = 1.25
MIN_Z = 3.5  # among thousands of pairs, chance alone reaches 3
LISTED, SHOWN = 50, 10
RELATIONS = {"complement": "Items that go together", "substitute": "Items that replace each other"}


def basket_pairs(view: View) -> pl.DataFrame | None:
    """The strongest pairs of each relation among the best sellers, or None where the task has none to give."""
    task = view.model.task
    if task.single_choice or not (task.stepwise or view.split):
        return None
    codes = view.best_sellers(BEST_SELLERS + 1)
    codes = codes[codes != len(view.table.item.names)][:BEST_SELLERS]  # without no-purchase
    column = np.full(len(view.items.names), -1)
    column[codes] = np.arange(len(codes))
    log_lift = _next_item_lifts(view, column) if task.stepwise else _observed_lifts(view, column)
    first, second = np.triu_indices(len(codes), 1)
    names = view.items.names.gather(codes)
    pairs = pl.DataFrame({"item": names[first], "other": names[second], "lift": np.exp(log_lift[first, second])})
    pairs, lift = pairs.drop_nans("lift"), pl.col("lift")
    ends = pairs.filter(lift >= MIN_LIFT).sort(-lift), pairs.filter(lift <= 1 / MIN_LIFT).sort(lift)
    return pl.concat(
        end.head(LISTED).with_columns(relation=pl.lit(relation)) for end, relation in zip(ends, RELATIONS, strict=True)
    )


@torch.no_grad()
def _next_item_lifts(view: View, column: np.ndarray) -> np.ndarray:
    """[I, I] how much one item, alone in the basket, raises the log-probability of another as the next."""
    sample, size = view.sample(PROBED_ROWS), column.max() + 1
    rows = np.flatnonzero((column[sample.items.codes] >= 0) & (sample.store.sizes[sample.owner] > 1))
    situation, taken_item = sample.owner[rows], column[sample.items.codes[rows]]
    if not len(rows):
        return np.full((size, size), np.nan)
    # A copy of its situation for each of these rows, in which that row alone is taken.
    source = rows_of(sample.store.offsets, situation)
    taken = source == rows.repeat(sample.store.sizes[situation])
    probes = sample.with_store(replace(sample.store.select(situation), taken=taken.astype(np.uint8)))
    next_item = column[sample.items.codes[source]]
    values = np.full((len(rows), size + 1), np.nan)  # the last column takes the other items
    for batch in replace(probes.batches, leave_one_out=False):
        log_probabilities = mix(log_softmax(view.model(batch), batch.candidates))[:, : batch.item.shape[1]]
        candidates = batch.candidates.cpu().numpy()
        at = probes.rows(batch)[candidates]
        values[probes.owner[at], next_item[at]] = log_probabilities.cpu().numpy()[candidates]
    totals, counts = np.zeros((2, size, size))
    for own in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(situation)) + 1):
        lifts = _without_margins(values[own, :size])
        totals[taken_item[own]] += np.nan_to_num(lifts)
        counts[taken_item[own]] += ~np.isnan(lifts)
    return (totals + totals.T) / np.where(counts + counts.T, counts + counts.T, np.nan)


def _without_margins(values: np.ndarray) -> np.ndarray:
    """Tukey's median polish. It removes each item's popularity, and what the others lose to a strong partner."""
    with warnings.catch_warnings(action="ignore"):  # about items that are not on offer
        for axis in (0, 1, 0, 1):
            values = values - np.nanmedian(values, axis, keepdims=True)
    return values


def _observed_lifts(view: View, column: np.ndarray) -> np.ndarray:
    """[I, I] the log of the baskets with both items, over those expected of a model that judges each item alone.

    It is 0 where the difference could be chance.
    """
    sample = replace(view, batches=replace(view.batches, situations=np.arange(len(view.store)))).sample(COUNTED_ROWS)
    store, probabilities = sample.store, np.nan_to_num(sample.probabilities)
    bought, expected = np.zeros((2, len(store), column.max() + 2), np.float32)
    bought[sample.owner, column[sample.items.codes]] = store.chosen
    # Given the size of each basket, or all pairs would seem to go together where baskets differ in size.
    size = store.total(store.chosen)
    scale = np.sqrt(size * (size - 1)) / store.total(probabilities).clip(min=1e-12)
    expected[sample.owner, column[sample.items.codes]] = probabilities * scale[sample.owner]
    observed, expected = ((each.T @ each)[:-1, :-1] for each in (bought, expected))
    lifts = np.log((observed + 0.5) / (expected + 0.5))
    np.fill_diagonal(lifts, np.nan)
    lifts = _without_margins(lifts)
    lifts = (lifts + lifts.T) / 2
    z = 2 * np.sqrt(observed + 0.5) * (1 - np.exp(-lifts / 2))  # a count's root has a standard deviation of one half
    return np.where(np.abs(z) >= MIN_Z, lifts, 0)


def show_pairs(pairs: pl.DataFrame) -> None:
    for relation, title in RELATIONS.items():
        shown = pairs.filter(relation=relation).drop("relation").head(SHOWN)
        if len(shown):
            console.show_table(title, shown.columns, shown.rows())
        else:
            console.out.print(f"{title}: none found.")
