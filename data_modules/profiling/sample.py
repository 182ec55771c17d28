"""The first rows of a table whose columns have no roles yet, and the tests of structure that suggest them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.io.headers import plain
from tcnet_lightning.data_modules.io.sources import ReadOptions, Source
from tcnet_lightning.data_modules.lineage import is_price, words
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.parsing.cells import Labels

FIRST_ROWS = 10_000
DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)($|[ T])|^$"
ID = r"( ?(id|no|nr|num|number|code|key))?"
PERSON = "person|pers|resp|respondent|customer|cust|client|user|member|household|hh|panelist|subject|participant"
PERSON += "|individual|indiv|shopper|visitor|guest|consumer|buyer|patient|travell?er|worker|turker|card"
HINTS = {
    "situation": r"\b(ch?id|choiceid|case|situation|task|question|ques|qid|set|scenario|obs\w*|session|trip|se?a?rch"
    r"|query|booking|market|menu|basket|receipt|order|invoice|transaction|ticket|bill)",
    "item": r"\b(item|alt|mode|product|prop\b|sku|brand|option|concept|profile|description|upc|article|stock code)",
    "chosen": r"\b(cho[is]|book(ed|ing)|bought|buy|purchas|select|pick|response|answer|decision|depvar|y$|res$)"
    r"|^(label|target|outcome|clicked)$",
    "rank": r"\b(rank|preference|pref\b)",
    "count": r"\b(counts?|sales|sold|units|qty|quantity|votes|demand|volume|n|n chosen|times chosen)$",
    "available": r"avail|\bav\b|\bavl\b|offered|in ?stock",
    "weight": r"^(sampl\w* |survey |person )?(weight|wgt|wt)s?$",
    "customer": rf"(^|^\w+ )({PERSON})({ID}| ?name)$|^[pu]?id$|\be ?mail( address)?$|^(full )?name$",
    "id": r"\b(id|uuid|guid)\b|^(index|idx|row ?names?|unnamed|version|block)$"
    r"|^(ch|choice|obs|case|alt|hh|q|g|p|u|resp|user)id$",
    "occasion": r"\b(day|date|week|month|year|period|store|shop|till|register|branch|market|zone|region|city|version"
    r"|block|wave)\b",
    "codes": r"\b(att|attr|attribute|brand|type|kind|colou?r|category|purpose|region|origin|dest|destination|code"
    r"|zip|postcode)\b",
    "quantity": r"^(quantity|qty|units)$",
    "position": r"\b(pos|position|slot)\b",
    "opt_out": r"^(none|no ?(choice|purchase|buy|\w+ of \w+)|none of \w+|neither|nothing|opt ?out|outside( \w+)?)$",
}
"""Patterns on a name's words. They choose among columns whose structure fits, and name what no structure shows."""


def hints_at(role: str, name: str) -> bool:
    return bool(re.search(HINTS[role], " ".join(words(name))))


@dataclass(frozen=True, eq=False)
class Column:
    """A column's cells as codes, which are numbered in the order in which they first appear."""

    name: str
    labels: Labels

    @classmethod
    def of(cls, name: str, labels: Labels) -> Self:
        seen = pl.Series(labels.codes).unique(maintain_order=True).to_numpy()
        position = np.zeros(len(labels.names), np.int64)
        position[seen] = np.arange(len(seen))
        return cls(name, Labels(position[labels.codes], labels.names.gather(seen)))

    @classmethod
    def combined(cls, columns: Sequence[Self]) -> Self:
        """A column with a value for each combination of theirs."""
        shape = [column.distinct for column in columns]
        dense = np.unique(np.ravel_multi_index([column.codes for column in columns], shape), return_inverse=True)[1]
        names = pl.int_range(dense.max() + 1, eager=True).cast(pl.String)
        return cls.of("|".join(column.name for column in columns), Labels(dense, names))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return self.of(self.name, self.labels[rows])

    @property
    def codes(self) -> np.ndarray:
        return self.labels.codes

    @property
    def distinct(self) -> int:
        return len(self.labels.names)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many rows have each value."""
        return np.bincount(self.codes)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Where each value first appears."""
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.codes), prepend=-1))

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's place among the rows with its value, from 0."""
        return pl.DataFrame({"code": self.codes}).select(pl.int_range(pl.len()).over("code")).to_series().to_numpy()

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, bool]:
        numbers, is_word = cells.numbers(self.labels)
        return numbers, cells.is_text(self.labels, numbers, is_word)

    @property
    def numbers(self) -> np.ndarray:
        """NaN where a cell holds none. Yes and no are 1 and 0."""
        return self._parsed[0]

    @property
    def is_text(self) -> bool:
        return self._parsed[1]

    @cached_property
    def empty(self) -> np.ndarray:
        return self.labels.among("", "NA", "NaN", "NULL") if self.is_text else np.isnan(self.numbers)

    @cached_property
    def values(self) -> np.ndarray:
        """Its distinct numbers, sorted."""
        numbers = self.numbers[self.first_rows]
        return np.unique(numbers[np.isfinite(numbers)]) if not self.is_text else np.zeros(0)

    @property
    def is_whole(self) -> bool:
        return len(self.values) > 0 and bool((self.values % 1 == 0).all())

    @property
    def is_flag(self) -> bool:
        return len(self.values) > 0 and set(self.values[:3]) <= {0, 1}

    @cached_property
    def is_date(self) -> bool:
        return self.distinct > 1 and bool(self.labels.names.str.contains(DATE).all())

    @property
    def is_contiguous(self) -> bool:
        """Whether the rows with one value lie together."""
        return bool((np.diff(self.codes) >= 0).all())

    @property
    def can_identify(self) -> bool:
        """Whether it holds text or whole numbers in every row, as ids do."""
        return (self.is_text or self.is_date or self.is_whole) and not self.labels.among("").any()

    @cached_property
    def looks_like_id(self) -> bool:
        """Whether it holds text, numbers counted from the start, or long codes, and no amounts such as 10, 20, 35."""
        if not self.can_identify or self.is_date or is_price(self.name):
            return False
        if self.is_text:
            return True
        low, span = self.values[0], np.ptp(self.values) + 1
        dense = len(self.values) >= span / 2
        long_codes = span > 1e12 or (low >= 1000 and np.gcd.reduce(np.diff(self.values).astype(np.int64)) == 1)
        return bool(long_codes or (dense and (0 <= low <= 2 or low >= 100)))

    @property
    def counts_rows(self) -> bool:
        """Whether it is a running number, perhaps with some gaps, or in another order."""
        if not self.is_whole or self.distinct < len(self):
            return False
        steps = np.diff(self.values)
        if len(steps) <= 20:
            return len(steps) > 1 and bool((steps == 1).all())
        return bool((steps == 1).mean() >= 0.5 or (np.diff(self.numbers) > 0).all())

    def determines(self, other: Self) -> bool:
        """Whether the other column is constant among the rows that share a value of this one."""
        return bool((other.codes[self.first_rows][self.codes] == other.codes).all())

    def repeats_within(self, key: Self) -> int:
        """How many rows repeat a value that another row of their group has."""
        return len(self) - pl.Series(key.codes * self.distinct + self.codes).n_unique()

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of an array over the rows with each value."""
        return np.bincount(self.codes, values)


def columns_of(frame: pl.DataFrame) -> list[Column]:
    """The columns that hold one plain value in each cell."""
    return [Column.of(series.name, cells.labels(series)) for series in frame if cells.is_plain(series.dtype)]


def situation_columns(source: Source, form: ReadOptions, key: Sequence[str]) -> list[Column]:
    """A table's columns that describe its first situations. Without a key, each row is a situation."""
    try:
        columns = columns_of(sources.head(source, FIRST_ROWS, form, key))
    except ChoiceError:  # such as lines of different lengths, which have no columns
        return []
    parts = [column for column in columns if plain(column.name) in map(plain, key)]
    if len(parts) < len(key) or not columns or not len(columns[0]):
        return []
    return by_situation(columns, Column.combined(parts)) if key else columns


def by_situation(columns: Iterable[Column], key: Column) -> list[Column]:
    """The columns that are constant within situations, with one row for each situation."""
    return [column[key.first_rows] for column in columns if key.determines(column)]
