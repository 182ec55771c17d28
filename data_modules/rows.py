"""The long form that every layout is brought to before it is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl


@dataclass(frozen=True)
class Roles:
    """Which column plays which part."""

    situation: str
    item: str
    chosen: str | None = None
    item_features: Sequence[str] = ()
    customer_features: Sequence[str] = ()
    categorical: Sequence[str] = ()
    available: str | None = None
    taken: str | None = None
    weight: str | None = None
    group: str | None = None
    split_column: str | None = None
    time_column: str | None = None

    @property
    def features(self) -> list[str]:
        return [*self.item_features, *self.customer_features]

    @property
    def columns(self) -> list[str]:
        optional = self.chosen, self.available, self.taken, self.weight, self.group, self.split_column, self.time_column
        return list(dict.fromkeys([self.situation, self.item, *self.features, *filter(None, optional)]))

    def for_prediction(self) -> Self:
        """Without the columns that only training needs."""
        return replace(self, chosen=None, weight=None, group=None, split_column=None, time_column=None)


@dataclass(frozen=True)
class Rows:
    """One row for each item of each situation, in any order. Cells may still be text."""

    name: str  # of the file, for messages
    frame: pl.LazyFrame
    roles: Roles
