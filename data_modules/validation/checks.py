"""From long rows to a checked table, or to one error that lists every problem."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.core.schema import NO_PURCHASE_NAME, Schema, Task
from tcnet_lightning.data_modules.parsing import cells, dates
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.storage.panel import STRANGER
from tcnet_lightning.data_modules.validation.columns import as_array, read_columns
from tcnet_lightning.data_modules.validation.rows import Roles, Rows, holding, problem, refuse_empty_ids
from tcnet_lightning.data_modules.validation.splits import SPLIT_NAMES
from tcnet_lightning.data_modules.validation.table import Feature, Table, offsets_of

LARGEST_SET = 2000
LARGEST_VALUE = np.float64(1e150)  # whose square is still a float

Values = TypeVar("Values", np.ndarray, Feature)


def check(rows: Rows, task: Task, no_purchase: bool, schema: Schema | None = None) -> Table:
    """Check and sort the rows. Given a trained model's `schema`, each feature is read as it was in training."""
    _check_roles(rows.roles, task)
    reader = _Reader(rows, schema)
    table = reader.table()
    reader.check_sets(table, no_purchase)
    if rows.roles.chosen and rows.roles.chosen not in reader.faulty:
        reader.check_choices(table, task, no_purchase)
    reader.raise_problems()
    return table


def _check_roles(roles: Roles, task: Task) -> None:
    if roles.situation == roles.item:
        raise ChoiceError(f"`situation` and `item` are both {roles.item!r}. They must be different columns.")
    if twice := [name for name, count in Counter(roles.features).items() if count > 1]:
        raise ChoiceError(f"{format_list(twice)} is listed twice among the item and customer features.")
    for name in roles.categorical:
        if name not in (*roles.features, roles.item):
            hint = f" Nearest: {nearest(name, roles.features)}." if roles.features else ""
            raise ChoiceError(f"`categorical` names {name!r}, which is no item or customer feature.{hint}")
    if roles.taken and task != "sequential":
        raise ChoiceError(f"`taken` needs the task `sequential`, and this is `{task}`.")
    if roles.split_column and roles.time_column:
        raise ChoiceError("Give `split_column` or `time_column`, not both.")


class _Reader:
    """Reads one column at a time into sorted order, and collects what is wrong with it."""

    def __init__(self, rows: Rows, schema: Schema | None) -> None:
        self.name, self.roles, self.trained = rows.name, rows.roles, schema is not None
        self.notes, self.problems, self.faulty = rows.notes, list(rows.problems.values()), set(rows.problems)
        roles = rows.roles
        self.categorical = roles.categorical
        if schema is not None:
            self.categorical = [code.name for code in (*schema.item_codes, *schema.customer_codes)]
        labels = roles.situation, roles.item, roles.group, roles.split_column, roles.time_column, *self.categorical
        numbers = [roles.chosen, roles.available, roles.taken, roles.weight, *roles.extra]
        numbers += [name for name in roles.features if name not in self.categorical]
        self.uses = Counter(filter(None, numbers))
        self.raw_labels, self.raw_numbers = read_columns(rows, set(filter(None, labels)), self.uses)

        situation, item = (cells.labels(self.raw_labels[name]) for name in (roles.situation, roles.item))
        if not len(situation):
            self.raise_problems()
            raise ChoiceError(f"{self.name} has no rows.")
        refuse_empty_ids(self.name, roles.situation, situation.among(""))
        keys = situation.codes.astype(np.int64) * len(item.names) + item.codes
        self.row = np.argsort(keys, kind="stable")
        self.order = self.row if (keys[1:] < keys[:-1]).any() else slice(None)  # which spares a copy of each column
        self.ids, self.owner, self.item = situation.names, situation.codes[self.order], item[self.order]
        self.offsets = offsets_of(np.bincount(self.owner))
        self.available = self.flag(roles.available) if roles.available else np.ones(len(item), bool)

    def report(self, column: str, fault: str, situations: np.ndarray, advice: str = "") -> None:
        if len(at := np.unique(situations)):
            self.problems.append(problem(column, fault, self.ids.gather(at), advice))
            self.faulty.add(column)

    def report_cells(self, column: str, values: Labels, rows: np.ndarray, advice: str) -> None:
        self.report(column, holding(values.names.gather(np.unique(values.codes[rows]))), self.owner[rows], advice)

    def raise_problems(self) -> None:
        if self.problems:
            raise ChoiceError("\n  ".join([f"{self.name} cannot be used as it is:", *self.problems]))

    def labels(self, column: str) -> Labels:
        return cells.labels(self.raw_labels[column])[self.order]

    def number(self, column: str, advice: str, text_allowed: bool = False) -> Feature:
        self.uses[column] -= 1  # a column is let go after its last use, which halves the peak memory
        raw = self.raw_numbers[column] if self.uses[column] else self.raw_numbers.pop(column)
        values, words = as_array(raw)
        if isinstance(raw, Labels) and words is not None:
            if text_allowed and cells.is_text(raw, values, words):
                return cells.levels(raw)[self.order]
            if raw.names.str.contains(r"^-?\d+,\d+$").any():
                advice += " For decimal commas, set `decimal`."
            self.report_cells(column, raw[self.order], words[self.order], advice)
        return values[self.order].astype(float, copy=False) if self.trained else values[self.order]  # to be edited

    def flag(self, column: str | None) -> np.ndarray:
        if column is None:
            return np.zeros(len(self.row), bool)
        advice = "It must be 1 or 0 (or true or false, yes or no) in every row."
        values = np.asarray(self.number(column, advice))
        if column not in self.faulty:
            self.report(column, "is empty", self.owner[np.isnan(values)], advice)
            if (other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
                self.report(column, f"holds {values[other][0]:g}", self.owner[other], advice)
        return values == 1

    def feature(self, column: str) -> Feature:
        if column in self.categorical:
            return cells.levels(self.labels(column))
        advice = "Mend or empty those cells, or list the column under `categorical`."
        advice = "It held numbers in training." if self.trained else advice
        values = self.number(column, advice, text_allowed=not self.trained)
        if isinstance(values, np.ndarray):
            infinite = np.isinf(values) if self.trained else (values > LARGEST_VALUE) | (values < -LARGEST_VALUE)
            self.report(column, "is infinite", self.owner[infinite & self.available], "Mend or empty those cells.")
        return values

    def extra(self, column: str) -> Feature:
        advice = "It must hold numbers."
        values = self.number(column, advice)
        self.report(column, "is infinite", self.owner[np.isinf(np.asarray(values)) & self.available], advice)
        return values

    def per_situation(self, column: str, values: Values, advice: str) -> Values:
        plain = values.codes if isinstance(values, Labels) else values
        if column not in self.faulty:
            empty = np.isnan(plain)
            differs = (plain[1:] != plain[:-1]) & ~(empty[1:] & empty[:-1]) & (self.owner[1:] == self.owner[:-1])
            self.report(column, "varies from row to row", self.owner[1:][differs], advice)
        return values[self.offsets[:-1]]

    def weight(self, column: str) -> np.ndarray:
        advice = "A weight is one number for each situation, 0 or more."
        values = np.asarray(self.number(column, advice))
        if column not in self.faulty:
            for fault, rows in {
                "negative": values < 0,
                "infinite": values == np.inf,
                "empty": np.isnan(values),
                "above 1e30": (values > 1e30) & (values < np.inf),  # weights are summed in float32
                "nowhere above 1e-30": (values > 0) & (values.max() < 1e-30),
            }.items():
                self.report(column, f"is {fault}", self.owner[rows], advice)
        return self.per_situation(column, values, advice)

    def group(self, column: str) -> np.ndarray:
        values, advice = self.labels(column), "Each situation belongs to one group."
        self.report(column, "is empty", self.owner[values.among("")], advice)
        return self.per_situation(column, values.codes, advice)

    def split(self, column: str) -> np.ndarray:
        values, advice = self.labels(column), "Each situation is in one split: train, val or test."
        split = values.names.str.to_lowercase().replace_strict(SPLIT_NAMES, default=-1).to_numpy()[values.codes]
        self.report_cells(column, values, split < 0, advice)
        return self.per_situation(column, split, advice)

    def time(self, column: str) -> np.ndarray:
        raw, advice = self.labels(column), "Each situation has one time: a number, or a date such as 2024-03-31."
        try:
            values = dates.times(raw, self.roles.date_format)
        except ChoiceError as error:
            self.problems.append(f"Column {column!r} {error}")
            return np.zeros(len(self.ids))
        self.report_cells(column, raw, np.isnan(values), advice)
        return self.per_situation(column, values, advice)

    def customer_features(self, columns: Sequence[str]) -> dict[str, Feature]:
        advice = "A customer feature has one value for each situation; otherwise list it under `item_features`."
        return {name: self.per_situation(name, self.feature(name), advice) for name in columns}

    def table(self) -> Table:
        roles, count = self.roles, len(self.ids)
        if codes := set(roles.extra) & set(self.categorical):
            raise ChoiceError(f"{codes.pop()!r} holds categories, and numbers are needed here.")
        item_features = {name: self.feature(name) for name in roles.item_features}
        item_features |= {name: self.extra(name) for name in roles.extra if name not in item_features}
        first_row = np.minimum.reduceat(self.row, self.offsets[:-1])
        table = Table(
            name=self.name,
            roles=roles,
            typed=pl.DataFrame({name: self.raw_labels[name] for name in (roles.situation, roles.item)}),
            situation=Labels(np.arange(count), self.ids),
            first_row=first_row,
            offsets=self.offsets,
            row=self.row,
            item=self.item,
            chosen=self.flag(roles.chosen),
            taken=self.flag(roles.taken),
            item_features=item_features,
            customer_features=self.customer_features(roles.customer_features),
            weight=self.weight(roles.weight) if roles.weight else np.ones(count),
            group=self.group(roles.group) if roles.group else np.arange(count),
            customer=np.full(count, STRANGER, np.int32),
            customer_ids=pl.Series(dtype=pl.String),
            order=first_row.astype(float),
            labelled=np.full(count, roles.chosen is not None),
            frequency=np.ones(count),
            split=self.split(roles.split_column) if roles.split_column else None,
            time=self.time(roles.time_column) if roles.time_column else None,
            notes=self.notes,
        )
        self.picks = table.count(table.chosen)
        if roles.available and roles.available not in self.faulty:
            for marked, verb in ((table.chosen, "chosen"), (table.taken, "taken")):
                self.report(
                    roles.available, f"marks a {verb} item as unavailable", self.owner[marked & ~self.available]
                )
        return table if self.available.all() else table.keep_rows(self.available)

    def check_sets(self, table: Table, no_purchase: bool) -> None:
        column, item = self.roles.item, self.item
        self.report(column, "is empty", self.owner[item.among("")])
        again = np.append(False, (np.diff(item.codes) == 0) & (np.diff(self.owner) == 0))
        if again.any() and column not in self.faulty:
            first = item.names[int(item.codes[again][0])]
            advice = f"Give each item one row; the first one repeated is {first!r}."
            self.report(column, "has the same item twice", self.owner[again], advice)
        if no_purchase:
            advice = "That name is kept for the option that `no_purchase` adds: remove those rows."
            self.report_cells(column, item, item.among(NO_PURCHASE_NAME), advice)
        too_large = np.flatnonzero(table.sizes > LARGEST_SET)
        advice = f"The limit is {LARGEST_SET:,} items in a set."
        self.report(self.roles.situation, f"has up to {table.sizes.max():,} items", too_large, advice)

    def check_choices(self, table: Table, task: Task, no_purchase: bool) -> None:
        column = str(self.roles.chosen)
        if task != "multi" and not no_purchase:
            advice = "If these customers chose nothing, set `no_purchase: true`."
            self.report(column, "marks no item", np.flatnonzero(self.picks == 0), advice)
        if task == "single":
            advice = "For baskets, set `task: multi` (the whole basket) or `task: sequential` (the next item)."
            self.report(column, "marks several items", np.flatnonzero(self.picks > 1), advice)
        if self.roles.taken:
            advice = "With `taken`, a situation is one step, which chooses one item that is not yet taken."
            self.report(column, "marks several items", np.flatnonzero(self.picks > 1), advice)
            self.report(column, "marks an item already taken", table.owner[table.chosen & table.taken], advice)
        if not no_purchase and task == "multi":
            self.report(str(self.roles.available), "leaves no item", np.flatnonzero(table.sizes == 0))
