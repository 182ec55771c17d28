"""What the cells of a column mean: numbers, yes or no, or labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError

MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
YES_NO = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
DECORATED = r"^[-+−(]?\p{Sc}?\s?[-+−]?\d[\d.,'\s]*(\p{Sc}|%)?\)?$"
"""A number with a currency, a percent sign or the like: a column of these is no column of categories."""


@dataclass(frozen=True)
class Labels:
    """A column of ids or levels. Names are sorted (9 before 10), so that codes do not depend on the order of rows."""

    codes: np.ndarray  # positions in `names`
    names: pl.Series  # text; "" for an empty cell

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.codes[rows], self.names)

    def __len__(self) -> int:
        return len(self.codes)

    def text(self) -> pl.Series:
        return self.names.gather(self.codes)

    def among(self, *names: str) -> np.ndarray:
        return self.names.is_in(list(names)).to_numpy()[self.codes]

    def renamed(self, names: pl.Series) -> Self:
        """With another name for each name. Names that become equal are merged."""
        ordered = names.to_frame("name").with_row_index().sort(pl.col("name").str.len_bytes(), "name")
        positions = np.empty(len(names), np.int32)
        positions[ordered["index"]] = ordered["name"].rle_id()
        return type(self)(positions[self.codes], ordered["name"].unique(maintain_order=True))


def as_text(column: str, kind: pl.DataType) -> pl.Expr:
    if kind.is_float():  # pandas turns whole numbers into floats as soon as one is missing
        return pl.col(column).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return pl.col(column).cast(pl.String).str.strip_chars().str.normalize("NFC")


def is_plain(kind: pl.DataType) -> bool:
    return not (kind.is_nested() or kind.is_extension() or kind in (pl.Object, pl.Binary))


def labels(column: pl.Series) -> Labels:
    """Ids as typed, but for spaces around them and how accents are encoded. `NA` and `007` are ids like any other."""
    if not is_plain(column.dtype):
        raise ChoiceError(
            f"Column {column.name.removeprefix('label:')!r} holds {column.dtype}, not one plain value a cell."
        )
    if not len(column):
        return Labels(np.zeros(0, np.int32), pl.Series(dtype=pl.String))
    distinct = column.unique()
    small = column.dtype.is_integer() and distinct.cast(pl.Float64).is_between(0, 4.0 * len(column)).all()
    if small or column.dtype in (pl.Categorical, pl.Enum):  # a table of their codes is much faster than a join
        known, cells = (
            (values.to_physical().cast(pl.Int32) + 1).fill_null(0).to_numpy() for values in (distinct, column)
        )
        positions = np.empty(known.max() + 1, np.int32)
        positions[known] = np.arange(len(known))
        codes = positions[cells]
    else:
        codes = column.replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int32).to_numpy()
    text = distinct.to_frame("id").select(as_text("id", column.dtype)).to_series()
    return Labels(codes, text).renamed(text.fill_null(""))


def levels(column: Labels) -> Labels:
    """The levels of a categorical feature, which must match however a program has saved them: 3.0 is 3."""
    names = column.names.str.replace(r"^(-?\d+)\.0+$", "$1").str.replace(r"^(NULL|NaN|nan|#N/A)$", "")
    lower = names.str.to_lowercase()
    return column.renamed(lower.zip_with(lower.is_in(["true", "false"]), names))


def numbers(column: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number (NaN where there is none), and whether its cell holds a word instead."""
    names = column.names.str.to_lowercase().str.replace("−", "-", literal=True)
    missing = names.is_in(MISSING_WORDS)
    if (missing | names.is_in(list(YES_NO))).all():
        values = names.replace_strict(YES_NO, default=None, return_dtype=pl.Float64)
    else:
        spelt_out = names.replace({word: str(value) for word, value in YES_NO.items() if len(word) > 1})
        zero_or_one = spelt_out.filter(~missing).cast(pl.Float64, strict=False).is_in([0.0, 1.0]).all()
        values = (spelt_out if zero_or_one else names).cast(pl.Float64, strict=False)
    return values.to_numpy()[column.codes], (values.is_null() & ~missing).to_numpy()[column.codes]


def is_text(column: Labels, values: np.ndarray, words: np.ndarray) -> bool:
    """Whether words outnumber numbers, among the cells and among the distinct values too."""
    decorated = column.names.str.contains(DECORATED).to_numpy()[column.codes]
    numeric, words = ~np.isnan(values) | decorated, words & ~decorated
    distinct_words, distinct_numbers = (len(np.unique(column.codes[rows])) for rows in (words, numeric))
    return bool(words.sum() > numeric.sum() and distinct_words > distinct_numbers)


def comparable(cell: pl.Expr) -> pl.Expr:
    """A cell as text to match with a value in a config: `Bus ` is `bus`, 3.0 is 3, `TRUE` is 1, midnight its day."""
    text = cell.cast(pl.String).fill_null("").str.strip_chars().str.normalize("NFC").str.to_lowercase()
    words = {word: f"{value:g}" for word, value in YES_NO.items() if len(word) > 1}
    return text.str.replace(r"^(-?\d+)[.,]0+$|^(\d{4}-\d\d-\d\d) 00:00:00(\.0+)?$", "$1$2").replace(words)


def comparables(values: Sequence[object]) -> list[str]:
    texts = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    return texts.to_frame().select(comparable(pl.first())).to_series().to_list()
