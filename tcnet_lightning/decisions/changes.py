"""Changes of a column, as a scenario writes them: `price+10%`, `H07:price=120`, `purpose=work`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import amount, changed_rows, describes_items, rows_with


@dataclass(frozen=True)
class Change:
    """A change of one column: `=` sets it, `+` adds to it and `*` multiplies it. Derived columns follow."""

    column: str
    sign: str
    value: float | str
    items: Sequence[str] = ()  # all of them, if empty

    @classmethod
    def parse(cls, text: str, table: Table, only: Sequence[str]) -> Self:
        """From `[ITEM:]COLUMN` and one of `+10%`, `-5`, `*1.1` or `=120`."""
        known = derived.names(table)
        names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
        found = re.fullmatch(rf"(?:(.+?):)??({names})\s*([-+*=])(.+)", text.strip())
        if not found or not known:
            hint = f"Nearest features: {nearest(text, known)}." if known else "This model has no features."
            raise ChoiceError(
                f"Cannot read the change {text!r}. Write it as price+10%, price-5, price=120 or ITEM:price+10%. {hint}"
            )
        item, column, sign, value = found.groups()
        items = [item] if item else only
        if not describes_items(table, column):
            if item:
                raise ChoiceError(f"{column!r} has one value in each situation, so {text!r} cannot name an item.")
            items = []
        rows_with(table, items, "change")
        if isinstance(derived.values(table, column), Labels):
            if sign != "=":
                raise ChoiceError(f"{column!r} is categorical, so it can only be set, as in {column}=LEVEL.")
            return cls(column, sign, value, items)
        if sign == "=" and value.strip().lower() in cells.YES_NO:
            return cls(column, sign, cells.YES_NO[value.strip().lower()], items)
        if sign in "=*":
            return cls(column, sign, amount(value, text), items)
        shift = amount(value.removesuffix("%"), text) * (1 if sign == "+" else -1)
        return cls(column, "*", 1 + shift / 100, items) if value.endswith("%") else cls(column, "+", shift, items)

    def apply(self, table: Table, rows: np.ndarray | None = None) -> Table:
        """Change the marked rows, which by default are those of `items`."""
        values = derived.values(table, self.column)
        rows = changed_rows(table, self.column, self.items) if rows is None else rows
        if isinstance(values, Labels):
            level = cells.levels(cells.labels(pl.Series([self.value])))
            return derived.change(table, self.column, level[np.zeros(len(values), int)], rows)
        value = float(self.value)
        changed = {"=": np.full(len(values), value), "+": values + value, "*": values * value}[self.sign]
        return derived.change(table, self.column, changed, rows)

    def __str__(self) -> str:
        subject = f"{self.column} of {format_list(self.items)}" if self.items else self.column
        if isinstance(self.value, str):
            return f"{subject} set to {self.value}"
        how = {"=": f"set to {self.value:g}", "+": f"{self.value:+g}", "*": f"{100 * (self.value - 1):+g}%"}
        return f"{subject} {how[self.sign]}"
