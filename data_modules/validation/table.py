"""A checked table: situations and their available items in a fixed order, with values in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.rows import Roles

type Feature = np.ndarray | Labels
"""Numbers as floats with NaN for an empty cell, or levels."""


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def rows_of(offsets: np.ndarray, situations: np.ndarray) -> np.ndarray:
    """The flat rows of the given situations, one situation after another."""
    sizes = offsets[situations + 1] - offsets[situations]
    return np.repeat(offsets[situations] - offsets_of(sizes)[:-1], sizes) + np.arange(sizes.sum())


@dataclass(frozen=True)
class Table:
    """N situations sorted by id, whose R rows are sorted by item. Unavailable rows are left out."""

    name: str
    roles: Roles
    typed: pl.DataFrame  # the situation and item columns of every input row, as typed and in input order
    situation: Labels  # [N] shared by the steps of a ranking, the rows of a count, and no-purchase copies
    first_row: np.ndarray  # [N] where each situation first appears in `typed`
    no_purchase_row: np.ndarray  # [N] where its row for `no_purchase_item` is in `typed`, or −1. Not among the R.
    offsets: np.ndarray  # [N + 1]
    row: np.ndarray  # [R] position in `typed`
    item: Labels  # [R]
    chosen: np.ndarray  # [R] bool; all false in a table to predict on
    taken: np.ndarray  # [R] bool
    item_features: dict[str, Feature]  # [R]
    customer_features: dict[str, Feature]  # [N]
    weight: np.ndarray  # [N]
    group: np.ndarray  # [N] codes; by default the customer, or else one for each situation
    customer: np.ndarray  # [N] positions in `customer_ids`, or `STRANGER`
    customer_ids: pl.Series  # as text
    order: np.ndarray  # [N] float: the values of `roles.order`; without it `first_row`, or `LATEST` if unlabelled
    labelled: np.ndarray  # [N] bool: its choice was observed. Not so in a table to predict on, or for a made-up copy.
    frequency: np.ndarray  # [N] how many separate choices it stands for; `weight` includes this
    split: np.ndarray | None = None  # [N] positions in `SPLITS`
    time: np.ndarray | None = None  # [N]
    inputs: pl.LazyFrame | None = None  # the columns that formulas read, for each row of `typed`
    notes: Sequence[str] = ()  # on how the file was read

    def __len__(self) -> int:
        return len(self.situation)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def owner(self) -> np.ndarray:
        """[R] each row's situation."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    def count(self, rows: np.ndarray) -> np.ndarray:
        """[N] how many of each situation's rows are marked."""
        return np.bincount(self.owner[rows], minlength=len(self))

    def keep_rows(self, keep: np.ndarray) -> Self:
        """The same situations, with only the marked rows."""
        return self._with_rows(np.flatnonzero(keep), self.count(keep))

    def select(self, situations: np.ndarray, rows: np.ndarray | None = None, sizes: np.ndarray | None = None) -> Self:
        """The given situations, which may repeat: whole, or with only the given `rows`, of which each has `sizes`."""
        if rows is None or sizes is None:
            rows, sizes = rows_of(self.offsets, situations), self.sizes[situations]
        return replace(
            self._with_rows(rows, sizes),
            situation=self.situation[situations],
            first_row=self.first_row[situations],
            no_purchase_row=self.no_purchase_row[situations],
            customer_features={name: values[situations] for name, values in self.customer_features.items()},
            weight=self.weight[situations],
            group=self.group[situations],
            customer=self.customer[situations],
            order=self.order[situations],
            labelled=self.labelled[situations],
            frequency=self.frequency[situations],
            split=None if self.split is None else self.split[situations],
            time=None if self.time is None else self.time[situations],
        )

    def _with_rows(self, rows: np.ndarray, sizes: np.ndarray) -> Self:
        return replace(
            self,
            offsets=offsets_of(sizes),
            row=self.row[rows],
            item=self.item[rows],
            chosen=self.chosen[rows],
            taken=self.taken[rows],
            item_features={name: values[rows] for name, values in self.item_features.items()},
        )
