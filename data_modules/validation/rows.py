"""The long form that every layout is brought to before it is checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.io.sources import Engine

type Outcome = Literal["chosen", "rank", "count"]

type Parts = dict[str, str | float]
"""For some of a wide table's items: the column that holds their value, or the value itself."""


@dataclass(frozen=True)
class Roles:
    """The role of each column."""

    situation: str
    item: str
    chosen: str | None = None  # the column of labels; None in a table to predict on
    item_features: Sequence[str] = ()
    customer_features: Sequence[str] = ()
    categorical: Sequence[str] = ()
    available: str | None = None
    taken: str | None = None
    weight: str | None = None
    group: str | None = None
    customer: str | None = None
    order: str | None = None
    split_column: str | None = None
    time_column: str | None = None
    date_format: str | None = None
    extra: Sequence[str] = ()  # numbers that a model does not see, such as revenue; they join `Table.item_features`
    outcome: Outcome = "chosen"  # what the column of labels holds
    size: str | None = None  # in a table to predict on: a column of counts, whose total multiplies a situation's weight
    no_purchase_item: str | None = None  # the id of the rows that stand for choosing nothing
    unlabelled: bool = False  # `item` holds each row's place in its situation, which a model does not see
    derive: Mapping[str, str] = field(default_factory=dict)  # the formula of each derived column
    parts: Mapping[str, Parts] = field(default_factory=dict)  # what each long column of a wide table was made from

    @property
    def features(self) -> list[str]:
        return [*self.item_features, *self.customer_features]

    @property
    def of_situations(self) -> list[str]:
        """The columns with one value for each situation, besides its id."""
        optional = self.weight, self.group, self.customer, self.order, self.split_column, self.time_column
        return list(dict.fromkeys([*self.customer_features, *filter(None, optional)]))

    @property
    def numbers(self) -> list[str]:
        """The columns that are read as numbers, unless they are features that hold text."""
        features = [name for name in self.features if name not in self.categorical]
        optional = self.chosen, self.available, self.taken, self.weight, self.size
        return [*features, *self.extra, *filter(None, optional)]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([self.situation, self.item, *self.features, *self.numbers, *self.of_situations]))

    def for_history(self) -> Self:
        """Without the columns that only weigh and split the training rows."""
        return replace(self, weight=None, group=None, split_column=None, time_column=None)


@dataclass(frozen=True)
class Rows:
    """One row for each item of each situation, in any order. Cells may still be text."""

    name: str  # of the file, for messages
    frame: pl.LazyFrame
    roles: Roles
    notes: Sequence[str] = ()
    problems: Mapping[str, str] = field(default_factory=dict)  # that the layout found, by the column at fault
    engine: Engine = "streaming"


def problem(column: str, fault: str, ids: Sequence[object] | pl.Series, advice: str = "") -> str:
    """The sentence that names a column, its fault, and the situations that have it."""
    count = "1 situation" if len(ids) == 1 else f"{len(ids):,} situations"
    return f"Column {column!r} {fault} in {count}: {format_list(list(ids[:5]), len(ids))}. {advice}".strip()


def refuse_empty_ids(name: str, column: str, empty: np.ndarray) -> None:
    if len(rows := np.flatnonzero(empty) + 1):
        raise ChoiceError(f"{name}: {column!r} is empty in data rows {format_list(rows[:5].tolist(), len(rows))}.")


def holding(cells: pl.Series) -> str:
    """The phrase that quotes the first few distinct cells."""
    found = [repr(cell[:40]) for cell in cells.cast(pl.String).fill_null("").unique(maintain_order=True)[:4]]
    return f"holds {', '.join(found[:3])}" + (" and others" if len(found) > 3 else "")
