"""Which situations train, which validate and which test."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.storage.panel import STRANGER, count_earlier
from tcnet_lightning.data_modules.validation.table import Table

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}

SplitBy = Literal["random", "latest"]


def assign(table: Table, fractions: Sequence[float], seed: int, by: SplitBy = "random") -> np.ndarray:
    """[N] each situation's split. The steps of a ranking and the rows of a count share one."""
    if len(fractions) != 3 or min(fractions) < 0 or fractions[TRAIN] == 0 or abs(sum(fractions) - 1) > 1e-6:
        raise ChoiceError("`split_fractions` must be the shares of train, val and test, such as [0.6, 0.2, 0.2].")
    _, first, original = np.unique(table.situation.codes, return_index=True, return_inverse=True)
    if table.split is not None:
        split = _with_validation(table.split[first].astype(np.int8), table.group[first], fractions, seed)
    elif by == "latest":
        split = _latest(table, first, fractions)
    else:
        split = _cut(_shuffled(table.group[first], seed) if table.time is None else table.time[first], fractions)
    split = split[original]
    if not (split == TRAIN).any():
        raise ChoiceError(f"{table.name}: column {table.roles.split_column!r} has no `train` rows.")
    for position, name in enumerate(SPLITS):
        if (split == position).any() and not table.weight[split == position].any():
            raise ChoiceError(f"{table.name}: column {table.roles.weight!r} is 0 for every `{name}` situation.")
    return split


def _shuffled(groups: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(groups.max(initial=0) + 1)[groups]


def _cut(keys: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """Cut the situations in order of their keys. Equal keys stay together, and the first key always trains."""
    _, position, counts = np.unique(keys, return_inverse=True, return_counts=True)
    before = (np.cumsum(counts) - counts) / max(len(keys), 1)
    return np.searchsorted(np.cumsum(fractions)[:2], before + 1e-9).astype(np.int8)[position]


def _with_validation(split: np.ndarray, group: np.ndarray, fractions: Sequence[float], seed: int) -> np.ndarray:
    """A given split that has test rows but no validation rows takes these from its training rows, to stop early."""
    if (split == TEST).any() and not (split == VAL).any():
        share = fractions[VAL] / (fractions[TRAIN] + fractions[VAL])
        groups = np.unique(group[split == TRAIN], return_inverse=True)[1]  # numbered without the test rows
        split[split == TRAIN] = _cut(_shuffled(groups, seed), (1 - share, share, 0))
    return split


def _latest(table: Table, situations: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """Each customer's last situations test, and those before them validate. A customer's first always trains."""
    if not table.roles.customer:
        raise ChoiceError("`split_by: latest` holds out each customer's latest situations, so it needs `customer`.")
    customer, split = table.customer[situations], np.full(len(situations), TRAIN, np.int8)
    earlier = count_earlier(customer, table.order[situations], split, np.ones(len(situations), bool))
    total = np.bincount(customer - STRANGER)[customer - STRANGER]
    tests, validations = (np.floor(total * fractions[part] + 0.5) for part in (TEST, VAL))
    split[(earlier > 0) & (total - earlier <= tests + validations)] = VAL
    split[(earlier > 0) & (total - earlier <= tests)] = TEST
    if empty := [SPLITS[part] for part in (VAL, TEST) if fractions[part] and not (split == part).any()]:
        raise ChoiceError(
            f"{table.name}: no customer has enough situations, one after another, to give any to `{empty[0]}`. "
            "Change `split_fractions`, or leave `split_by` out."
        )
    return split


def copy_purchases(table: Table, copies: int) -> Table:
    """Follow each purchase with copies in which nothing is bought. They keep its split and its group."""
    if len(empty := np.flatnonzero(table.count(table.chosen) == 0)):
        raise ChoiceError(
            f"{table.name}: `no_purchase_copies` is for logs of purchases only, but {table.roles.chosen!r} marks no "
            f"item in {format_list(table.situation[empty[:5]].text().to_list(), len(empty))}. "
            "Set `no_purchase: true` instead."
        )
    copied = table.select(np.repeat(np.arange(len(table)), copies + 1))
    observed = np.arange(len(copied)) % (copies + 1) == 0
    return replace(copied, chosen=copied.chosen & observed[copied.owner], labelled=observed)
