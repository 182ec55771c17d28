"""What the cells of a column mean: numbers, yes or no, or labels."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tcnet_lightning.core.errors import ChoiceError

MISSING_WORDS = ["", ".", "na", "n/a", "#n/a", "nan", "null", "none"]
FEW_CELLS = 100
EMPTY = pa.scalar("", pa.large_string())
LEVEL_SPELLINGS = {
    r"^(-?\d+)\.0+$": r"\1",
    r"^(NULL|NaN|nan|#N/A|\.)$": "",
    "^(?i:true)$": "true",
    "^(?i:false)$": "false",
}
OTHER_SPELLING = re.compile("|".join(LEVEL_SPELLINGS))
YES_NO = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
FLAG_FAMILIES = {"ny": {"n", "y", "no", "yes"}, "ft": {"f", "t", "false", "true"}}
ANY_LETTERS = "".join(FLAG_FAMILIES)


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
        wanted = set(names)
        return np.array([name in wanted for name in self.names.to_list()], bool)[self.codes]

    def renamed(self, names: pl.Series) -> "Labels":
        """With another name for each name. Names that become equal are merged."""
        return _sorted(self.codes, names.to_arrow())


def _sorted(codes: np.ndarray, names: pa.Array) -> Labels:
    keys = pa.record_batch([pc.binary_length(names), names], names=["length", "name"])
    order = pc.sort_indices(keys, [("length", "ascending"), ("name", "ascending")])
    merged = names.take(order).dictionary_encode()
    positions = np.empty(len(names), np.int32)
    positions[order.to_numpy()] = merged.indices.to_numpy()
    return Labels(positions[codes], pl.Series("name", merged.dictionary))


def as_text(column: str, kind: pl.DataType) -> pl.Expr:
    if kind.is_float():  # pandas turns whole numbers into floats as soon as one is missing
        return pl.col(column).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return pl.col(column).cast(pl.String).str.strip_chars().str.normalize("NFC")


def is_number(kind: pl.DataType) -> bool:
    return kind.is_numeric() or kind == pl.Boolean


def is_plain(kind: pl.DataType) -> bool:
    return not (kind.is_nested() or kind.is_extension() or kind in (pl.Object, pl.Binary))


def labels(column: pl.Series) -> Labels:
    """Ids as typed, but for spaces around them and how accents are encoded. `NA` and `007` are ids like any other."""
    if not is_plain(column.dtype):
        raise ChoiceError(
            f"Column {column.name.removeprefix('label:')!r} holds {column.dtype}, not one plain value a cell."
        )
    if len(column) < FEW_CELLS and (column.dtype == pl.String or column.dtype.is_integer()):
        # For one request, the calls into Arrow below would cost several times as much as this.
        texts = ["" if cell is None else unicodedata.normalize("NFC", str(cell).strip()) for cell in column.to_list()]
        names = sorted(set(texts), key=lambda name: (len(name.encode()), name))
        return Labels(np.array([names.index(text) for text in texts], np.int32), pl.Series("name", names, pl.String))
    column = column.cast(pl.String) if column.dtype in (pl.Null, pl.Decimal, pl.Int128) else column
    coded = column.dtype in (pl.Categorical, pl.Enum)
    encoded = (column.to_physical() if coded else column).to_arrow().dictionary_encode(null_encoding="encode")
    distinct = pl.Series(encoded.dictionary).cat.to(column.dtype) if coded else pl.Series(encoded.dictionary)
    if column.dtype.is_float():
        distinct = distinct.to_frame("id").select(as_text("id", column.dtype)).to_series()
    text = pc.utf8_trim_whitespace(distinct.cast(pl.String).to_arrow().fill_null(EMPTY))
    return _sorted(encoded.indices.to_numpy(), pc.utf8_normalize(text, "NFC"))


def levels(column: Labels) -> Labels:
    """The levels of a categorical feature, which must match however a program has saved them: 3.0 is 3."""
    if not any(map(OTHER_SPELLING.match, column.names.to_list())):
        return column
    names = column.names.to_arrow()
    for pattern, level in LEVEL_SPELLINGS.items():
        names = pc.replace_substring_regex(names, pattern, level)
    return _sorted(column.codes, names)


def flag_letters(names: pl.Series) -> str | None:
    """For a column of flags, the pair of letters that it uses, or "" for words. F, Y, T, N are no flags."""
    spelt = names.str.to_lowercase()
    found = set(spelt.filter(~spelt.is_in(MISSING_WORDS)).head(4 * len(YES_NO)))
    if found and found <= {"true", "false", "yes", "no", "0", "1", "0.0", "1.0"}:
        return ""
    return next((letters for letters, family in FLAG_FAMILIES.items() if found and found <= family), None)


def numbers(column: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number (NaN where there is none), and whether its cell holds a word instead."""
    names = column.names.str.to_lowercase().str.replace("−", "-", literal=True)
    if flag_letters(names) is not None:
        names = names.replace({word: str(value) for word, value in YES_NO.items()})
    values = names.cast(pl.Float64, strict=False)
    return values.to_numpy()[column.codes], (values.is_null() & ~names.is_in(MISSING_WORDS)).to_numpy()[column.codes]


def is_text(column: Labels, values: np.ndarray, words: np.ndarray) -> bool:
    """Whether words outnumber numbers, among the cells and among the distinct values too."""
    numeric = ~np.isnan(values)
    distinct_words, distinct_numbers = (len(np.unique(column.codes[rows])) for rows in (words, numeric))
    return bool(words.sum() > numeric.sum() and distinct_words > distinct_numbers)


def comparable(cell: pl.Expr) -> pl.Expr:
    """A cell as text to match with a value in a config: `Bus ` is `bus`, 3.0 is 3, `TRUE` is 1, midnight its day."""
    text = cell.cast(pl.String).fill_null("").str.strip_chars().str.normalize("NFC").str.to_lowercase()
    words = {word: f"{value:g}" for word, value in YES_NO.items() if len(word) > 1}
    return text.str.replace(r"^(-?\d+)[.,]0+$|^(\d{4}-\d\d-\d\d) 00:00:00(\.0+)?$", "$1$2").replace(words)


def is_among(cell: pl.Expr, values: Sequence[object]) -> pl.Expr:
    """Whether a cell is one of a config's values. Text must be spelt alike (010 is not 10), and numbers be equal."""
    texts = comparables(values)
    unpadded = [re.sub(r"^0+(?=\d+$)|(?<=\.\d)(\d*?)0+$", r"\1", text) for text in texts]
    text, is_numeric = comparable(cell), pl.dtype_of(cell).matches(pl.selectors.numeric())
    return text.is_in(texts) | (is_numeric & text.is_in(unpadded))


def comparables(values: Sequence[object]) -> list[str]:
    texts = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    return texts.to_frame().select(comparable(pl.first())).to_series().to_list()
