"""The edits that make a scenario of a table: items opened or added, and features changed."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.data_modules.io.sources import ReadOptions, Source, name_of, scan
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.checks import LARGEST_SET, check
from tcnet_lightning.data_modules.validation.rows import Roles, Rows
from tcnet_lightning.data_modules.validation.table import Feature, Table, offsets_of
from tcnet_lightning.decisions.offers import as_list, rows_with
from tcnet_lightning.runtime.checkpoint import Trained


def open_items(trained: Trained, table: Table, rows: Rows, items: Any) -> Table:
    """Offer the items also where `rows`, from which the table was read, mark them as unavailable."""
    schema = trained.schema
    full = check(replace(rows, roles=replace(rows.roles, available=None)), schema.task, schema.no_purchase, schema)
    closed = ~np.isin(full.row, table.row)
    if absent := sorted(set(as_list(items)) - set(full.item[closed].text().unique())):
        raise ChoiceError(
            f"`add` names {absent[0]!r}, which has no unavailable row in {table.name} to take its features from. "
            "Give it a row in a table of `new_items`."
        )
    return full.keep_rows(~closed | full.item.among(*as_list(items)))


def read_items(trained: Trained, source: Source, table: Table) -> Table:
    """A table of one row for each item, with the item columns of `table`, as one situation."""
    schema = replace(trained.schema, customer_codes=())
    roles = Roles(table.roles.situation, table.roles.item, item_features=list(table.item_features))
    amounts = [name for name, values in table.item_features.items() if not isinstance(values, Labels)]
    frame = scan(
        source, roles.columns[1:], ReadOptions(decimal=getattr(trained.data, "decimal", None)), numbers=amounts
    )
    frame = frame.with_columns(pl.lit("(new items)").alias(roles.situation))
    return check(Rows(name_of(source), frame, roles), schema.task, schema.no_purchase, schema)


def add_items(table: Table, new: Table) -> Table:
    """Offer the items of `new` in every situation. One that offers such an item already keeps its own row."""
    if (largest := table.sizes.max() + len(new.item)) > LARGEST_SET:
        raise ChoiceError(f"With {new.name}, a set has up to {largest:,} items. The limit is {LARGEST_SET:,}.")
    owner = np.append(table.owner, np.arange(len(table)).repeat(len(new.item)))
    source = np.append(np.arange(len(table.item)), len(table.item) + np.tile(np.arange(len(new.item)), len(table)))
    item = _joined(table.item, new.item)
    first = np.unique(owner * len(item.names) + item.codes[source], return_index=True)[1]
    rows = source[first]
    return replace(
        table,
        offsets=offsets_of(np.bincount(owner[first])),
        row=np.append(table.row, np.full(len(new.item), -1))[rows],
        item=item[rows],
        chosen=np.append(table.chosen, new.chosen)[rows],
        taken=np.append(table.taken, new.taken)[rows],
        item_features={name: _joined(old, new.item_features[name])[rows] for name, old in table.item_features.items()},
    )


def _joined(first: Any, second: Any) -> Any:
    if not isinstance(first, Labels):
        return np.append(first, second)
    names = pl.concat([first.names, second.names])
    return Labels(np.append(first.codes, second.codes + len(first.names)), names).renamed(names)


@dataclass(frozen=True)
class Change:
    """A change of one feature: `=` sets it, `+` adds to it and `*` multiplies it."""

    feature: str
    sign: str
    value: float | str
    items: Sequence[str] = ()  # all of them, if empty

    @classmethod
    def parse(cls, text: str, table: Table, only: Sequence[str]) -> Self:
        """From `[ITEM:]FEATURE` and one of `+10%`, `-5`, `*1.1` or `=120`."""
        features = table.item_features | table.customer_features
        names = "|".join(map(re.escape, sorted(features, key=len, reverse=True)))
        found = re.fullmatch(rf"(?:(.+?):)??({names})\s*([-+*=])(.+)", text.strip())
        if not found or not features:
            hint = f"Nearest features: {nearest(text, features)}." if features else "This model has no features."
            raise ChoiceError(
                f"Cannot read the change {text!r}. Write it as price+10%, price-5, price=120 or ITEM:price+10%. {hint}"
            )
        item, feature, sign, value = found.groups()
        if feature in table.customer_features and item:
            raise ChoiceError(f"{feature!r} is a customer feature, so {text!r} cannot name an item.")
        items = [] if feature in table.customer_features else [item] if item else only
        if isinstance(features[feature], Labels):
            if sign != "=":
                raise ChoiceError(f"{feature!r} is categorical, so it can only be set, as in {feature}=LEVEL.")
            return cls(feature, sign, value, items)
        if sign == "=" and value.strip().lower() in cells.YES_NO:
            return cls(feature, sign, cells.YES_NO[value.strip().lower()], items)
        if sign in "=*":
            return cls(feature, sign, amount(value, text), items)
        shift = amount(value.removesuffix("%"), text) * (1 if sign == "+" else -1)
        return cls(feature, "*", 1 + shift / 100, items) if value.endswith("%") else cls(feature, "+", shift, items)

    def rows(self, table: Table) -> np.ndarray:
        """Marks what changes: rows, or for a customer feature, situations."""
        if self.feature in table.customer_features:
            return np.ones(len(table), bool)
        return rows_with(table, self.items, "change") if self.items else np.ones(len(table.item), bool)

    def apply(self, table: Table) -> Table:
        kind = "customer_features" if self.feature in table.customer_features else "item_features"
        features: Any = getattr(table, kind)
        edited: Any = {kind: features | {self.feature: self._changed(features[self.feature], self.rows(table))}}
        return replace(table, **edited)

    def _changed(self, values: Feature, rows: np.ndarray) -> Feature:
        if isinstance(values, Labels):
            joined = _joined(values, cells.levels(cells.labels(pl.Series([self.value]))))
            return joined[np.where(rows, len(values), np.arange(len(values)))]
        value = float(self.value)
        return np.where(
            rows, value if self.sign == "=" else values + value if self.sign == "+" else values * value, values
        )


def amount(text: str, within: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ChoiceError(f"In {within!r}, {text!r} is not a number.")
    return value
