"""Which situations train, which validate and which test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.validation.table import Table

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}


def assign(table: Table, fractions: Sequence[float], seed: int) -> np.ndarray:
    """[N] each situation's split: from its column, by time, or at random with groups kept together."""
    if len(fractions) != 3 or min(fractions) < 0 or fractions[TRAIN] == 0 or abs(sum(fractions) - 1) > 1e-6:
        raise ChoiceError("`split_fractions` must be the shares of train, val and test, such as [0.6, 0.2, 0.2].")

    def shuffled(groups: np.ndarray) -> np.ndarray:
        return np.random.default_rng(seed).permutation(groups.max(initial=0) + 1)[groups]

    if table.split is None:
        split = _cut(shuffled(table.group) if table.time is None else table.time, fractions)
    else:
        split = table.split.astype(np.int8)
        if (split == TEST).any() and not (split == VAL).any():
            # Without validation rows a net would overfit unseen, so it borrows some from the training rows.
            share = fractions[VAL] / (fractions[TRAIN] + fractions[VAL])
            groups = np.unique(table.group[split == TRAIN], return_inverse=True)[1]  # numbered without the test rows
            split[split == TRAIN] = _cut(shuffled(groups), (1 - share, share, 0))
    if not (split == TRAIN).any():
        raise ChoiceError(f"{table.name}: column {table.roles.split_column!r} has no `train` rows.")
    for position, name in enumerate(SPLITS):
        if (split == position).any() and not table.weight[split == position].any():
            raise ChoiceError(f"{table.name}: column {table.roles.weight!r} is 0 for every `{name}` situation.")
    return split


def _cut(keys: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """Cut the situations in order of their keys. Equal keys stay together, and the first key always trains."""
    _, position, counts = np.unique(keys, return_inverse=True, return_counts=True)
    before = (np.cumsum(counts) - counts) / max(len(keys), 1)
    return np.searchsorted(np.cumsum(fractions)[:2], before + 1e-9).astype(np.int8)[position]


def copy_purchases(table: Table, copies: int) -> Table:
    """Follow each purchase with copies in which nothing is bought. They keep its split and its group."""
    if len(empty := np.flatnonzero(table.count(table.chosen) == 0)):
        raise ChoiceError(
            f"{table.name}: `no_purchase_copies` is for logs of purchases only, but {table.roles.chosen!r} marks no "
            f"item in {format_list(table.situation[empty[:5]].text().to_list(), len(empty))}. "
            "Set `no_purchase: true` instead."
        )
    copied = table.select(np.repeat(np.arange(len(table)), copies + 1))
    return replace(copied, chosen=copied.chosen & (copied.owner % (copies + 1) == 0))
