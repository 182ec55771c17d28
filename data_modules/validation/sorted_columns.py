"""Reads the columns of long rows in sorted order, each as its role needs, and collects what is wrong with them."""

from collections import Counter
from typing import TypeVar

import numpy as np

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.parsing import cells, dates
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.storage.panel import LATEST, STRANGER
from tcnet_lightning.data_modules.validation.columns import as_array, read_columns
from tcnet_lightning.data_modules.validation.item_ids import as_in_training
from tcnet_lightning.data_modules.validation.rows import Rows, holding, problem, refuse_empty_ids
from tcnet_lightning.data_modules.validation.splits import SPLIT_NAMES
from tcnet_lightning.data_modules.validation.table import Feature, offsets_of

LARGEST_VALUE = np.float64(1e150)  # whose square is still a float
LARGEST_WEIGHT = 1e30  # weights are summed in float32

Values = TypeVar("Values", np.ndarray, Feature)


class SortedColumns:
    """The R rows of N situations, sorted by situation and then by item.

    Given a trained model's `schema`, each feature is read as the type that it had in training.
    """

    def __init__(self, rows: Rows, schema: Schema | None) -> None:
        self.name, self.roles, self.trained = rows.name, rows.roles, schema is not None
        self.notes, self.problems, self.faulty = list(rows.notes), list(rows.problems.values()), set(rows.problems)
        roles = rows.roles
        self.categorical = roles.categorical
        if schema is not None:
            self.categorical = [code.name for code in (*schema.item_codes, *schema.customer_codes)]
        labels = [roles.situation, roles.item, roles.group, roles.customer, roles.order, roles.split_column]
        labels += [roles.time_column, *self.categorical]
        numbers = [roles.chosen, roles.available, roles.taken, roles.weight, roles.size, *roles.extra]
        numbers += [name for name in roles.features if name not in self.categorical]
        self._uses_left = Counter(filter(None, numbers))
        self.raw_labels, self._raw_numbers = read_columns(rows, set(filter(None, labels)), self._uses_left)

        situation, item = (cells.labels(self.raw_labels[name]) for name in (roles.situation, roles.item))
        if not len(situation):
            self.raise_problems()
            raise ChoiceError(f"{self.name} has no rows.")
        refuse_empty_ids(self.name, roles.situation, situation.among(""))
        if schema is not None:
            item = as_in_training(item, schema.item_ids)
        keys = situation.codes.astype(np.int64) * len(item.names) + item.codes
        self.row = np.argsort(keys, kind="stable")
        self._sort = self.row if (keys[1:] < keys[:-1]).any() else slice(None)  # a slice does not copy the columns
        self.ids, self.owner, self.item = situation.names, situation.codes[self._sort], item[self._sort]
        self.offsets = offsets_of(np.bincount(self.owner))
        self.opt_out = np.zeros(len(item), bool)
        if roles.no_purchase_item is not None:
            self.opt_out = self.item.among(roles.no_purchase_item, f"{roles.no_purchase_item}.0")
        self.available = self.flag(roles.available) if roles.available else np.ones(len(item), bool)

    def report(self, column: str, fault: str, situations: np.ndarray, advice: str = "") -> None:
        """Record a problem, if any situation has it."""
        if len(situations):
            self.problems.append(problem(column, fault, self.ids.gather(np.unique(situations)), advice))
            self.faulty.add(column)

    def report_cells(self, column: str, values: Labels, rows: np.ndarray, advice: str) -> None:
        """Record a problem that quotes the cells of the marked rows, if there are any."""
        if rows.any():
            self.report(column, holding(values.names.gather(np.unique(values.codes[rows]))), self.owner[rows], advice)

    def report_values(self, column: str, values: np.ndarray, rows: np.ndarray, advice: str) -> None:
        """Record a problem that quotes the first of the marked numbers, unless the column already has one."""
        if rows.any() and column not in self.faulty:
            self.report(column, "is empty", self.owner[rows & np.isnan(values)], advice)
            if (rows := rows & ~np.isnan(values)).any():
                self.report(column, f"holds {values[rows][0]:g}", self.owner[rows], advice)

    def raise_problems(self) -> None:
        if self.problems:
            raise ChoiceError("\n  ".join([f"{self.name} cannot be used as it is:", *self.problems]))

    def count(self, rows: np.ndarray) -> np.ndarray:
        """[N] how many of each situation's rows are marked."""
        return np.bincount(self.owner[rows], minlength=len(self.ids))

    def labels(self, column: str) -> Labels:
        return cells.labels(self.raw_labels[column])[self._sort]

    def number(self, column: str, advice: str, text_allowed: bool = False) -> Feature:
        self._uses_left[column] -= 1  # a column is freed after its last use, which halves the peak memory
        raw = self._raw_numbers[column] if self._uses_left[column] else self._raw_numbers.pop(column)
        values, words = as_array(raw)
        if isinstance(raw, Labels) and words is not None:
            if text_allowed and cells.is_text(raw, values, words):
                return cells.levels(raw)[self._sort]
            if raw.names.str.contains(r"^-?\d+,\d+$").any():
                advice += " For decimal commas, set `decimal`."
            unused = self.opt_out & (column in (*self.roles.item_features, *self.roles.extra))
            self.report_cells(column, raw[self._sort], words[self._sort] & ~unused, advice)
        values = values[self._sort]
        return values.astype(float, copy=False) if self.trained else values  # scenarios edit them in full precision

    def flag(self, column: str | None, hint: str = "") -> np.ndarray:
        if column is None:
            return np.zeros(len(self.row), bool)
        advice = f"It must be 1 or 0 (or true or false, yes or no) in every row.{hint}"
        values = np.asarray(self.number(column, advice))
        self.report_values(column, values, (values != 0) & (values != 1), advice)
        return values == 1

    def counts(self, column: str) -> np.ndarray:
        advice = "A count is a whole number, 0 or more, in every row of an available item."
        values = np.asarray(self.number(column, advice)).astype(float)
        values[np.isnan(values) & ~self.available] = 0
        valid = (values >= 0) & (values <= LARGEST_WEIGHT) & (values == np.floor(values))
        self.report_values(column, values, ~valid, advice)
        return np.where(valid, values, 0)

    def feature(self, column: str) -> Feature:
        if column in self.categorical:
            return cells.levels(self.labels(column))
        advice = "Fix or empty those cells, or list the column under `categorical`."
        values = self.number(column, "It held numbers in training." if self.trained else advice, not self.trained)
        if isinstance(values, np.ndarray):
            infinite = np.isinf(values) if self.trained else (values > LARGEST_VALUE) | (values < -LARGEST_VALUE)
            self.report(column, "is infinite", self.owner[infinite & self.available], "Fix or empty those cells.")
        return values

    def extra(self, column: str) -> Feature:
        advice = "It must hold numbers."
        values = self.number(column, advice)
        self.report(column, "is infinite", self.owner[np.isinf(np.asarray(values)) & self.available], advice)
        return values

    def per_situation(self, column: str, values: Values, advice: str) -> Values:
        """[N] the one value that each situation's rows must share."""
        plain = values.codes if isinstance(values, Labels) else values
        if column not in self.faulty:
            empty = np.isnan(plain)
            differs = (plain[1:] != plain[:-1]) & ~(empty[1:] & empty[:-1]) & (self.owner[1:] == self.owner[:-1])
            self.report(column, "varies from row to row", self.owner[1:][differs], advice)
        return values[self.offsets[:-1]]

    def customer_feature(self, column: str) -> Feature:
        advice = "A customer feature has one value for each situation; otherwise list it under `item_features`."
        return self.per_situation(column, self.feature(column), advice)

    def weight(self, column: str) -> np.ndarray:
        advice = "A weight is one number for each situation, 0 or more."
        values = np.asarray(self.number(column, advice))
        if column not in self.faulty:
            for fault, rows in {
                "negative": values < 0,
                "infinite": values == np.inf,
                "empty": np.isnan(values),
                "above 1e30": (values > LARGEST_WEIGHT) & (values < np.inf),
                "nowhere above 1e-30": (values > 0) & (values.max() < 1 / LARGEST_WEIGHT),
            }.items():
                self.report(column, f"is {fault}", self.owner[rows], advice)
        return self.per_situation(column, values, advice)

    def group(self, column: str) -> np.ndarray:
        values, advice = self.labels(column), "Each situation belongs to one group."
        self.report(column, "is empty", self.owner[values.among("")], advice)
        return self.per_situation(column, values.codes, advice)

    def customers(self, column: str) -> Labels:
        """[N] each situation's customer. The code is `STRANGER` where the cell is empty."""
        values = cells.levels(self.labels(column))  # pandas writes 7 as 7.0 once another cell is empty
        customers = Labels(self.per_situation(column, values.codes, "Each situation has one customer."), values.names)
        if (unknown := customers.among("")).any():
            self.notes.append(f"Column {column!r} is empty in {unknown.sum():,} situations, which count as newcomers'.")
        if (spelt_missing := customers.among("NA", "N/A", "None")).any():
            self.notes.append(
                f"Column {column!r} {holding(customers[spelt_missing].text())} in {spelt_missing.sum():,} situations, "
                "which is read as a customer's id. Empty those cells if the customer is unknown."
            )
        return Labels(np.where(unknown, STRANGER, customers.codes).astype(np.int32), customers.names)

    def split(self, column: str) -> np.ndarray:
        values, advice = self.labels(column), "Each situation is in one split: train, val or test."
        split = values.names.str.to_lowercase().replace_strict(SPLIT_NAMES, default=-1).to_numpy()[values.codes]
        self.report_cells(column, values, split < 0, advice)
        return self.per_situation(column, split, advice)

    def time(self, column: str, may_be_empty: np.ndarray | None = None) -> np.ndarray:
        """[N] a column of numbers or dates. In the situations where it may be empty, that gives `LATEST`."""
        raw, advice = self.labels(column), "Each situation has one time: a number, or a date such as 2024-03-31."
        try:
            was_split_by_it = self.trained and self.roles.chosen is not None and column == self.roles.time_column
            values = dates.times(raw, self.roles.date_format, trusted=was_split_by_it)
            if column != self.roles.time_column and np.isnan(values).all():  # a counter, beside a column of dates
                values = cells.numbers(raw)[0]
        except ChoiceError as error:
            self.problems.append(f"Column {column!r} {error}")
            return np.zeros(len(self.ids))
        if may_be_empty is not None:
            values = np.where(raw.among(*cells.MISSING_WORDS, "NA") & may_be_empty[self.owner], LATEST, values)
        self.report_cells(column, raw, ~np.isfinite(values), advice)
        return self.per_situation(column, values, advice)
