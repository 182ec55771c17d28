"""How a file is saved, and where in it the configured columns are."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, nearest

TOP_ROWS = 200
"""How far down a header may be."""
CODES = " (code)"
"""Ends the name of the hidden column that holds the numbers behind a column of value labels."""


class AbsentColumns(ChoiceError):
    columns: Sequence[str] = ()


@dataclass(frozen=True)
class ReadOptions:
    """The settings for what a file leaves ambiguous. `TableReader` describes them."""

    columns: Sequence[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class RawTable:
    """An open table of any kind."""

    header: Sequence[str]
    read: Callable[[Mapping[str, int]], pl.LazyFrame]  # the columns at these positions, under these names
    form: ReadOptions = field(default_factory=ReadOptions)  # the delimiter and encoding found in a text file
    notes: Sequence[str] = ()  # for whoever uses its rows

    @classmethod
    def of(cls, frame: pl.LazyFrame | pl.DataFrame, header: Sequence[str] | None = None) -> "RawTable":
        kinds = frame.collect_schema()
        if pl.Duration in kinds.dtypes():
            frame = frame.with_columns(pl.col(pl.Duration).dt.total_seconds(fractional=True))

        def read(places: Mapping[str, int]) -> pl.LazyFrame:
            if isinstance(frame, pl.DataFrame):  # a query would cost more than the whole table
                return pl.DataFrame([frame.to_series(at).alias(name) for name, at in places.items()]).lazy()
            return frame.lazy().select(pl.nth(at).alias(name) for name, at in places.items())

        return cls(header or kinds.names(), read)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name, whatever its case, spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def held(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len(set(map(plain, row)) & set(map(plain, wanted)))


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str], form: ReadOptions) -> tuple[Sequence[str], int]:
    """The first row that holds the wanted columns, or else the most of them, and how many rows precede the data."""
    counts = [held(row, wanted) for row in rows]
    if form.columns and max(counts, default=0) < max(held(form.columns, wanted), 1):
        return form.columns, 0
    if not any(counts):  # then it is the first row as wide as the table, except for an unnamed index column
        filled = [sum(map(bool, row)) for row in rows]
        counts = [count >= max(filled) - (max(filled) > 3) for count in filled]
    at = counts.index(max(counts))
    return rows[at], at + 1


def locate(name: str, table: RawTable, required: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    """Where each column is. An exact spelling wins over one that differs in case or spaces."""
    header, places, faults = list(table.header), {}, []
    loose = list(map(plain, header))
    for column in dict.fromkeys([*required, *optional]):
        key = plain(column)
        found = [at for at, cell in enumerate(loose) if cell == key]
        found = [at for at in found if header[at].strip() == column] or found
        if len(found) > 1:
            numbers = " and ".join(str(at + 1) for at in found)
            faults.append(f"{name} has the column {column!r} more than once, as columns {numbers}. Rename one.")
        elif found:
            places[column] = found[0]
        elif column in required:
            faults.append(f"{name} has no column {column!r}. Nearest: {nearest(column, filter(None, header))}.")
    if not places and not faults:
        faults.append(f"{name} has none of the columns {', '.join(map(repr, optional))}.")
    if faults and not places and table.form.delimiter:
        faults.append("If it has no header, name its `columns`. If its cells run together, set `delimiter`.")
    if faults:
        error = AbsentColumns("\n".join(faults))
        error.columns = [column for column in required if column not in places]
        raise error
    return places


def filled_rows(frame: pl.DataFrame) -> pl.DataFrame:
    def empty(cells: pl.Expr) -> pl.Expr:
        return cells.cast(pl.String).str.strip_chars().fill_null("") == ""

    # The first column nearly always decides, which saves a look at every cell of a large file.
    if not frame.select(empty(pl.first()).any()).item():
        return frame
    return frame.filter(~pl.all_horizontal(empty(pl.all())))
