"""Numbers written with decimal commas, grouped digits or units, and the format that training settles for them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.parsing import cells, units

SAMPLE_ROWS = 50_000
OTHER_MARK = {".": ",", ",": "."}
CUSTOMARY_MARK: Mapping[str | None, str] = {",": ".", ";": ","}  # by delimiter
SPACERS = "\\s'\u2019"
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
NOT_PLAIN = r"\d[^\d.eE]|^[^\d\-].*\d|^[FNTYfnty]$"
PADDED = r"^0\d"

Kind = Literal["number", "flag", "text"]


@dataclass(frozen=True)
class ColumnFormat:
    """How a column is written. A wide table's columns of one feature share a format."""

    kind: Kind | None = None  # None where every cell is empty
    unit: str = ""  # for a flag, its letters: "ny", "ft" or both
    decimal: str | None = None
    delimiter: str | None = None  # of the file that showed the mark; None if the mark holds for any file
    padded: bool = False  # it has numbers such as 007, which a formula may treat as text


def settle(
    frame: pl.LazyFrame,
    name: str,
    features: Mapping[str, str],
    decimal: str | None = None,
    delimiter: str | None = None,
    trained: Mapping[str, ColumnFormat] | None = None,
    may_be_text: Collection[str] = (),
) -> tuple[dict[str, ColumnFormat], dict[str, pl.Expr]]:
    """The format of each feature, and the columns that need it respelt as plain numbers such as 1234.5.

    A cell such as 1,234 has two readings. The rest of its column decides, or else `decimal`, or else the other
    columns where they differ from training, or else training. Cells that are no numbers stay for the checks to report.

    Args:
        frame: The table.
        name: What messages call it.
        features: For each column that may hold numbers, the feature that it belongs to.
        decimal: The mark that the user gives for this table.
        delimiter: That of its file.
        trained: The formats that training settled, unless this is training.
        may_be_text: Features that only formulas read. They are text where their units differ.
    """
    trained, kinds = trained or {}, frame.collect_schema()
    formats = {feature: trained.get(feature, ColumnFormat()) for feature in features.values()}
    candidates = {c: f for c, f in features.items() if formats[f].kind != "text" and cells.is_plain(kinds[c])}
    written = {c: f for c, f in candidates.items() if not cells.is_number(kinds[c])}
    typed = {c: f for c, f in candidates.items() if c not in written and not formats[f].kind}
    if not written and not typed:
        return formats, {}

    sample = frame.select(*written, *typed).head(SAMPLE_ROWS).collect()
    found = _by_feature(sample, written)
    for feature, values in (_by_feature(sample, typed) | found).items():
        if not formats[feature].kind:
            form = _kind_and_unit(values, name, feature, feature in may_be_text)
            formats[feature] = replace(form, decimal=decimal, padded=values.names.str.contains(PADDED).any())
    written = {c: f for c, f in written.items() if formats[f].kind != "text"}
    distinct = {feature: found[feature].names for feature in written.values()}
    has_more = written and len(sample) == SAMPLE_ROWS
    if has_more and delimiter not in (",", None) and not any(map(_marks_shown, distinct.values())):
        whole = frame.select(pl.col(*written).unique().implode()).collect(engine="streaming")
        distinct = {feature: values.names for feature, values in _by_feature(whole, written).items()}

    for feature, mark in _decimal_marks(distinct, name, decimal, delimiter, trained):
        _refuse_other_flags(distinct[feature], formats[feature], name, feature)
        formats[feature] = replace(formats[feature], decimal=mark, delimiter=None if decimal else delimiter)
    odd = {f for f, values in distinct.items() if formats[f].decimal == "," or values.str.contains(NOT_PLAIN).any()}
    return formats, {c: respelt(pl.col(c), formats[f]).alias(c) for c, f in written.items() if f in odd}


def _by_feature(table: pl.DataFrame, features: Mapping[str, str]) -> dict[str, cells.Labels]:
    """The cells of each feature's columns, one column after another. Of plain numbers, one of each shape will do."""
    texts = defaultdict(list)
    for column, feature in features.items():
        texts[feature].append(table[column].explode().cast(pl.String))
    found = {}
    for feature, columns in texts.items():
        text = pl.concat(columns)
        numbers = text.cast(pl.Float64, strict=False)
        if len(text) > cells.FEW_CELLS and numbers.null_count() == text.null_count():
            shape = pl.DataFrame({"length": text.str.len_bytes(), "point": text.str.find(".", literal=True)})
            shape = shape.with_columns(start=text.str.head(2), is_flag=numbers.is_in([0.0, 1.0]))
            text = text.filter(shape.to_struct().is_first_distinct())
        found[feature] = cells.labels(text)
    return found


def _decimal_marks(
    distinct: Mapping[str, pl.Series],
    name: str,
    decimal: str | None,
    delimiter: str | None,
    trained: Mapping[str, ColumnFormat],
) -> Iterator[tuple[str, str | None]]:
    """Each feature's mark, from its distinct cells. It is None where no cell needs one."""
    shown = {feature: _marks_shown(values) for feature, values in distinct.items()}
    before = {feature: trained[feature].decimal if feature in trained else None for feature in distinct}
    overall = _only(mark for marks in shown.values() for mark in marks)
    changed = _only(mark for feature, marks in shown.items() for mark in marks if mark != before[feature])
    for feature, values in distinct.items():
        precedents = [trained[feature]] if before[feature] else trained.values()
        usual = _only(form.decimal for form in precedents if _carries_over(form, delimiter))
        doubted = delimiter not in (",", None) or before[feature] == "," or len(shown[feature]) > 1
        mark = _only(shown[feature]) or decimal or changed or usual or overall
        yield feature, mark or _default_mark(values, doubted, name, feature)


def _kind_and_unit(column: cells.Labels, name: str, feature: str, may_be_text: bool) -> ColumnFormat:
    values, words = cells.numbers(column)
    if not words.any():
        found = set(np.unique(values[~np.isnan(values)]))
        kind: Kind | None = None if not found else "flag" if found <= {0, 1} else "number"
        return ColumnFormat(kind, cells.flag_letters(column.names) or "")
    try:
        unit = units.common_unit(column, values, words)
    except ChoiceError as error:
        if not may_be_text:
            raise ChoiceError(f"{name}: column {feature!r} {error}") from None
        unit = None
    return ColumnFormat("text") if unit is None else ColumnFormat("number", unit)


def _refuse_other_flags(values: pl.Series, form: ColumnFormat, name: str, feature: str) -> None:
    """A column that held counts, or F and T, has no meaning for a Y."""
    letters = cells.flag_letters(values)
    if form.kind == "number" and letters is not None and not values.str.contains(r"\d").any():
        raise ChoiceError(f"{name}: column {feature!r} holds {values[-1]!r}. It held numbers in training.")
    if form.kind == "flag" and form.unit and letters and letters not in form.unit:
        raise ChoiceError(
            f"{name}: column {feature!r} holds {values[-1]!r}. It held {'/'.join(form.unit)} in training."
        )


def _carries_over(form: ColumnFormat, delimiter: str | None) -> bool:
    """Training's mark does not hold for a file with another delimiter, if that usually goes with the other mark."""
    return form.delimiter in (None, delimiter) or CUSTOMARY_MARK.get(delimiter, form.decimal) == form.decimal


def _default_mark(values: pl.Series, doubted: bool, name: str, feature: str) -> str | None:
    """Where nothing tells, 1.234 has a decimal point, unless the file could as well have decimal commas."""
    digits = values.str.extract(rf"(\d([\d.,{SPACERS}]*\d)?)")
    ambiguous = digits.filter(digits.str.contains(AMBIGUOUS))
    if len(unclear := ambiguous.filter(ambiguous.str.contains(",") | doubted)):
        raise ChoiceError(
            f"{name}: column {feature!r} holds {unclear[0]!r}, which may be {unclear[0].replace(',', '.')} or "
            f"{unclear[0].replace(',', '').replace('.', '')}. Set `decimal` to the mark before fractions."
        )
    return "." if len(ambiguous) else None


def _only(marks: Iterable[str | None]) -> str | None:
    distinct = set(marks) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _spelling(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}{SPACERS}]"
    return rf"^[-+]?([1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}|\d*)([{mark}]\d+)?([eE][-+]?\d+)?$"


def _marks_shown(values: pl.Series) -> set[str]:
    shapes = values.str.replace_all("[3-9]", "2").unique()  # far fewer than the values; m2 stays a unit
    digits = shapes.to_frame().select(units.split(pl.first())[0]).to_series()
    fits = {mark: digits.str.contains(_spelling(mark)) for mark in OTHER_MARK}
    return {mark for mark, other in OTHER_MARK.items() if (fits[mark] & ~fits[other]).any()}


def respelt(cell: pl.Expr, form: ColumnFormat) -> pl.Expr:
    """Cells as plain numbers, where they are numbers in the column's unit or in none."""
    digits = cell = cell.cast(pl.String).str.strip_chars()
    if form.unit == cells.ANY_LETTERS:
        digits = cell.str.to_lowercase().replace({word: str(value) for word, value in cells.YES_NO.items()})
    elif form.kind == "number" and form.unit:
        digits, unit = units.split(cell)
        digits = pl.when(unit.is_in([form.unit, ""])).then(digits)

    def reading(mark: str) -> pl.Expr:
        number = digits.str.replace_all(f"[{OTHER_MARK[mark]}{SPACERS}]", "").str.replace(",", ".", literal=True)
        fits = digits.str.contains(_spelling(mark))
        return pl.when(fits if form.decimal else fits & ~digits.str.contains(AMBIGUOUS)).then(number)

    number = pl.coalesce(reading(form.decimal or "."), reading(OTHER_MARK[form.decimal or "."]))
    if form.unit == "%":
        number = pl.when(unit == "%").then(number + "e-2").otherwise(number)
    return pl.coalesce(number, cell)
