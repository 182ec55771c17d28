"""95% intervals from a model's replicates, and the samples that bound their cost.

A figure travels as `draws` [K, ...]: its value under the model, then under each of the model's K − 1 replicates.
K is 1 for a model without a method for intervals, whose bounds are NaN.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from tcnet_lightning.data_modules.validation.table import Table

Z = NormalDist().inv_cdf(0.975)
NEGLIGIBLE = 1e-12


def covariance(first: np.ndarray, second: np.ndarray, scale: float) -> np.ndarray:
    if len(first) == 1:
        return np.full(np.broadcast_shapes(first.shape, second.shape)[1:], np.nan)
    return scale * ((first[1:] - first[0]) * (second[1:] - second[0])).sum(0)


def interval(draws: np.ndarray, scale: float) -> np.ndarray:
    """[3, ...] the value, and the bounds of its normal interval."""
    value, margin = draws[0], Z * np.sqrt(covariance(draws, draws, scale))
    margin = np.where((margin == 0) & (abs(value) > NEGLIGIBLE), np.nan, margin)  # its rows were not sampled
    return np.array([value, value - margin, value + margin])


def ratio_interval(numerator: np.ndarray, denominator: np.ndarray, scale: float) -> np.ndarray:
    """[3, ...] a ratio, and the bounds of Fieller's interval: infinite where the denominator could be 0."""

    def term(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first[0] * second[0] - Z**2 * covariance(first, second, scale)

    # The interval holds each r for which numerator − r × denominator is within Z errors of 0: a r² − 2 b r + c <= 0.
    a, b, c = term(denominator, denominator), term(numerator, denominator), term(numerator, numerator)
    root = np.sqrt(np.maximum(b * b - a * c, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = np.where(a <= 0, -np.inf, (b - root) / a), np.where(a <= 0, np.inf, (b + root) / a)
        return np.array([numerator[0] / denominator[0], low, high])


def sample_weights(weights: np.ndarray, strata: np.ndarray, size: float) -> np.ndarray:
    """The weights of a seeded sample of about `size` units in each stratum, with 0 for the units left out.

    Heavy units are likelier to be drawn, and weighted sums over the sample estimate those over all units.
    """
    totals, counts = np.bincount(strata, weights)[strata], np.bincount(strata)[strata]
    chance = np.where(counts <= size, 1, np.minimum(1, size * weights / np.maximum(totals, 1e-300)))
    order = np.lexsort((np.random.default_rng(0).random(len(weights)), strata))
    drawn = order[np.diff(np.floor(0.5 + np.cumsum(chance[order])), prepend=0) > 0]  # systematic sampling
    expanded = np.zeros(len(weights))
    expanded[drawn] = weights[drawn] / chance[drawn]
    return expanded


def subsample(table: Table, size: float, focus: np.ndarray | None = None) -> Table:
    """The table itself, or about `size` of its situations. Half of them have a row that `focus` [R] marks."""
    if len(table) <= size:
        return table
    strata = np.zeros(len(table), int) if focus is None else (table.count(focus) > 0).astype(int)
    weights = sample_weights(table.weight, strata, size / len(np.unique(strata)))
    return replace(table, weight=weights).select(np.flatnonzero(weights))
