"""A rough conditional logit on a sample of the training rows, which tells which way demand moves with a feature."""

from collections.abc import Collection

import numpy as np

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.splits import TRAIN
from tcnet_lightning.data_modules.validation.table import offsets_of, rows_of

CLEAR = 3.0  # standard errors
SAMPLE_ROWS = 40_000
MAX_CONSTANTS = 40  # for the most frequent items; each categorical feature gets a quarter as many
RIDGE = 0.01  # which keeps the estimates finite where terms are collinear or give the choice away


def z_scores(schema: Schema, store: Store, without: Collection[str] = (), steps: int = 0) -> dict[str, np.ndarray]:
    """Each numeric item feature's coefficients over their standard errors, beside constants for items and levels.

    Args:
        schema: Names the features.
        store: The encoded table.
        without: Features to leave out.
        steps: With 0, a feature has one slope. Otherwise it has a jump at each of this many quantiles.
    """
    usable = (store.split == TRAIN) & (store.weight > 0) & (store.total(store.chosen) > 0)
    situations = np.random.default_rng(0).permutation(np.flatnonzero(usable))
    situations = np.sort(situations[np.cumsum(store.sizes[situations]) <= SAMPLE_ROWS])
    if not len(situations):
        return {}
    rows, sizes = rows_of(store.offsets, situations), store.sizes[situations]

    numbers = {
        number.label: _numeric_terms(store.item_numbers[rows, k].astype(float), steps)
        for k, number in enumerate(schema.item_numbers)
        if number.name not in without
    }
    terms = [*numbers.values(), _indicators(store.item[rows], MAX_CONSTANTS)]
    for k, code in enumerate(schema.item_codes):
        if code.name not in without:
            terms.append(_indicators(store.item_codes[rows, k], MAX_CONSTANTS // 4))

    weight = store.weight[situations].astype(float)
    weight *= store.frequency[situations].sum() / weight.sum()
    chosen = store.chosen[rows] * weight.repeat(sizes)
    scores = _fit(np.hstack(terms, dtype=float), chosen, store.taken[rows] == 0, sizes)
    return dict(zip(numbers, np.split(scores, np.cumsum([part.shape[1] for part in terms])), strict=False))


def _numeric_terms(values: np.ndarray, steps: int) -> np.ndarray:
    if steps:
        return values[:, None] > np.unique(np.quantile(values, np.arange(1, steps + 1) / (steps + 1), method="lower"))
    values = values.clip(*np.quantile(values, [0.001, 0.999]))
    return values[:, None] / (values.std() if np.ptp(values) else 1)


def _indicators(codes: np.ndarray, limit: int) -> np.ndarray:
    counts = np.bincount(codes)
    return codes[:, None] == np.argsort(-counts, kind="stable")[: min(limit, np.count_nonzero(counts))]


def _fit(terms: np.ndarray, chosen: np.ndarray, candidate: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[K] z-scores by Newton's method, from terms [R, K] and how often each row was chosen [R]."""
    starts = offsets_of(sizes)[:-1]
    choices = np.add.reduceat(chosen, starts)

    def evaluate(beta: np.ndarray) -> tuple[float, np.ndarray]:
        utility = np.where(candidate, terms @ beta, -1e30)
        utility -= np.maximum.reduceat(utility, starts).repeat(sizes)
        log_probability = utility - np.log(np.add.reduceat(np.exp(utility), starts)).repeat(sizes)
        return RIDGE * beta @ beta / 2 - chosen @ log_probability, np.exp(log_probability)

    beta = np.zeros(terms.shape[1])
    loss, probability = evaluate(beta)
    for _ in range(20):
        expected, means = probability * choices.repeat(sizes), np.add.reduceat(terms * probability[:, None], starts)
        hessian = (terms.T * expected) @ terms - (means.T * choices) @ means + RIDGE * np.eye(len(beta))
        covariance = np.linalg.pinv(hessian, hermitian=True)
        gradient = terms.T @ (chosen - expected) - RIDGE * beta
        step = covariance @ gradient
        if gradient @ step < 0.01:  # then no estimate would move by a tenth of its standard error
            break
        while (trial := evaluate(beta + step))[0] > loss:
            step /= 2
        beta, (loss, probability) = beta + step, trial
    return beta / np.sqrt(covariance.diagonal().clip(1e-300))
