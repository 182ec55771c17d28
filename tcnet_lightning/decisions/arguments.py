"""Checks of the arguments that several commands share: items, features, amounts and ranges."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.core.schema import NumericFeature, Schema
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.table import Table

Bound = str | float | None
"""An amount, or a percentage of each row's present value, such as `80%`."""

MAX_STEPS = np.iinfo(np.int8).max


def as_list(given: Iterable[object] | str | int | None) -> list[str]:
    """In Python, one id needs no list around it, and ids may be numbers."""
    if given is None:
        return []
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return list(dict.fromkeys(map(str, values)))


def rows_with(table: Table, items: Sequence[str], argument: str) -> np.ndarray:
    """[R] marks the rows of the given items, each of which must be on offer somewhere."""
    if (nothing := table.roles.no_purchase_item) in items:
        raise ChoiceError(f"`{argument}` names {nothing!r}, the no-purchase option, which cannot be changed.")
    known = set(table.item.names.gather(np.unique(table.item.codes))) if items else set()
    if absent := [name for name in items if name not in known]:
        raise ChoiceError(
            f"`{argument}` names {format_list([repr(name) for name in absent])}, which no situation of "
            f"{table.name} offers in column {table.roles.item!r}. Nearest: {nearest(absent[0], sorted(known))}."
        )
    return table.item.among(*items)


def numeric_features(schema: Schema) -> dict[str, NumericFeature]:
    return {spec.name: spec for spec in (*schema.item_numbers, *schema.customer_numbers) if not spec.marks_missing}


def describes_items(table: Table, column: str) -> bool:
    """Whether each item has a value of its own. A column of a wide file has one value for the whole situation."""
    return column in table.item_features or not (column in table.customer_features or table.roles.parts)


def changed_rows(table: Table, column: str, items: Sequence[str]) -> np.ndarray:
    """Marks what a change for these items, or for all, applies to: rows, or for a customer feature, situations."""
    if items and describes_items(table, column):
        return table.item.among(*items)
    return np.ones(len(table) if column in table.customer_features else len(table.item), bool)


def affects_choice(schema: Schema, table: Table, column: str) -> bool:
    """Whether the column is, or is an input of, a feature that varied in training."""
    varied = {name for name, spec in numeric_features(schema).items() if len(spec.knots) > 1}
    varied |= {spec.name for spec in (*schema.item_codes, *schema.customer_codes)}
    return not varied.isdisjoint([column, *derived.followers(table, column)])


def numeric_values(schema: Schema, table: Table, column: str) -> np.ndarray:
    """The values of a numeric column to which the model responds."""
    if column not in (known := derived.names(table)):
        hint = f"Nearest: {nearest(column, known)}." if known else "It has none."
        raise ChoiceError(f"{column!r} is not a feature of this model. {hint}")
    values = derived.values(table, column)
    if isinstance(values, Labels):
        raise ChoiceError(f"{column!r} is categorical, and a number is needed. `whatif` can set it to another level.")
    if not affects_choice(schema, table, column):
        raise ChoiceError(
            f"The model knows nothing of the effect of {column!r}: it must be a feature that varied in training."
        )
    return values


def amount(text: str, within: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ChoiceError(f"In {within!r}, {text!r} is not a number.")
    return value


@dataclass(frozen=True)
class Grid:
    """Evenly spaced values for a column."""

    column: str
    points: np.ndarray
    relative: bool  # the points are multiples of each row's present value

    @classmethod
    def between(cls, column: str, low: Bound, high: Bound, steps: int, arguments: tuple[str, str, str]) -> Self:
        """`arguments` are the user's names for `low`, `high` and `steps`."""
        low_name, high_name, steps_name = arguments
        bounds = [str(bound).strip() for bound in (low, high)]
        relative = bounds[0].endswith("%")
        if low is None or high is None or relative != bounds[1].endswith("%"):
            raise ChoiceError(
                f"Give `{low_name}` and `{high_name}` together: as amounts, or as percentages (80%, 120%)."
            )
        first, last = (amount(bound.removesuffix("%"), bound) / (100 if relative else 1) for bound in bounds)
        if first >= last or not 2 <= steps <= MAX_STEPS:
            raise ChoiceError(f"A range needs `{low_name}` < `{high_name}`, and `{steps_name}` from 2 to {MAX_STEPS}.")
        return cls(column, np.linspace(first, last, steps).round(10), relative)

    def apply(self, table: Table, positions: np.ndarray | int, rows: np.ndarray) -> Table:
        """Set the marked rows to the points at the given positions: one for all rows, or one for each."""
        unit = np.asarray(derived.values(table, self.column)) if self.relative else np.ones(len(rows))
        return derived.change(table, self.column, (self.points[positions] * unit).round(10), rows)


def check_columns(names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise ChoiceError(f"The result would have two columns named {twice[0]!r}. Rename that column or id.")
