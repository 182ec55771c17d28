"""Number columns that are written with decimal commas or grouped digits."""

from collections.abc import Sequence

import polars as pl

from tcnet_lightning.core.errors import ChoiceError

SAMPLE_ROWS = 50_000
OTHER = {".": ",", ",": "."}
SPACERS = "\\s'\u2019"
EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _spelling(mark: str) -> str:
    return rf"^[-+]?([1-9]\d{{0,2}}([{OTHER[mark]}{SPACERS}]\d{{3}})+|\d*)([{mark}]\d+)?([eE][-+]?\d+)?$"


def with_points(
    frame: pl.LazyFrame, name: str, columns: Sequence[str], decimal: str | None, delimiter: str | None
) -> pl.LazyFrame:
    """Respell numbers as 1234.5.

    A cell such as 1,234 can be read two ways. The rest of its column decides, or else `decimal`, or else the other
    number columns. Between semicolons, where decimal commas are the custom, 1.234 is as doubtful.
    """
    kinds = frame.collect_schema()
    if not (columns := [column for column in dict.fromkeys(columns) if kinds[column] == pl.String]):
        return frame
    sample = frame.select(columns).head(SAMPLE_ROWS).collect()
    odd = rf"\d[,{SPACERS}]\d|^\s*,\d"
    if decimal != "," and delimiter != ";" and not any(sample.select(pl.all().str.contains(odd).any()).row(0)):
        return frame

    values = {column: sample[column].unique(maintain_order=True).str.strip_chars() for column in columns}
    shown = {column: _marks_shown(cells) for column, cells in values.items()}
    overall = set().union(*shown.values())
    respelt = []
    for column, cells in values.items():
        mark = _only(shown[column]) or decimal or _only(overall)
        either = cells.filter(cells.str.contains(EITHER) & (cells.str.contains(",") | (delimiter == ";")))
        if mark is None and len(either):
            raise ChoiceError(
                f"{name}: column {column!r} holds {either[0]!r}, which may be {either[0].replace(',', '.')} or "
                f"{either[0].replace(',', '').replace('.', '')}. Set `decimal` to the mark before fractions."
            )
        respelt.append(_respelt(pl.col(column).str.strip_chars(), mark).alias(column))
    return frame.with_columns(respelt)


def _only(marks: set[str]) -> str | None:
    return next(iter(marks)) if len(marks) == 1 else None


def _marks_shown(cells: pl.Series) -> set[str]:
    fits = {mark: cells.str.contains(_spelling(mark)) for mark in OTHER}
    return {mark for mark, other in OTHER.items() if (fits[mark] & ~fits[other]).any()}


def _respelt(cell: pl.Expr, mark: str | None) -> pl.Expr:
    def reading(mark: str) -> pl.Expr:
        number = cell.str.replace_all(f"[{OTHER[mark]}{SPACERS}]", "").str.replace(",", ".", literal=True)
        return pl.when(cell.str.contains(_spelling(mark))).then(number)

    either = pl.when(cell.str.contains(EITHER)).then(reading(mark) if mark else cell)
    return pl.coalesce(either, reading("."), reading(","), cell)
