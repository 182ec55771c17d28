"""A column of times, however its dates are spelt."""

import numpy as np
import pandas as pd
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.parsing.cells import Labels, numbers

YEAR_LAST = r"^(?<first>\d\d?)(?<mark>[-./ ]) ?(?<second>\d\d?)[-./ ] ?(?<year>\d{4}|\d\d)\b"
MONTH = r"(?<month>0?[1-9]|1[0-2])"
PERIOD = r"(?<month>[0-4]?\d|5[0-3])"  # a month or a week
YEAR = r"(?<year>(?:19|20)\d\d)"
YEAR_AND_TIME = r"(?<year>(?:19|20)?\d\d)(?:(?:[01]\d|2[0-3])(?:[0-5]\d){1,2})?"
NUMBER_DATES = (
    rf"(?<day>0?[1-9]|[12]\d|3[01])(?<month>0[1-9]|1[0-2]){YEAR_AND_TIME}",  # 020623
    rf"{MONTH}(?<day>0[1-9]|[12]\d|3[01]){YEAR_AND_TIME}",
    rf"{PERIOD}\.?{YEAR}",  # 3.2024
    rf"{PERIOD}\.(?<year>\d\d)",  # 3.24, or a day and a month
    r"(?<month>0[1-9]|1[0-2])(?<year>\d\d)",  # 0324
    rf"{YEAR}\.?{PERIOD}",  # 2023.1 to 2023.12
    rf"(?<year>\d\d)\.{MONTH}",
    rf"{YEAR}{MONTH}(?<day>[1-9]|[12]\d|3[01])",  # 202391 to 20231231
)
NUMBER_STARTING_WITH_YEAR = r"^(19|20)\d\d(0[1-9]|1[0-2])"
DAY_FIRST, MONTH_FIRST = "day first", "month first"
"""What training has found out about dates such as 01/02/2024. Either may stand in for a `date_format`."""
UNCLEAR_ORDER = (
    "has dates such as {!r}, whose order of day, month and year is unclear or changes. "
    "Set `date_format`, such as '%d/%m/%Y' or '%m/%d/%Y'."
)
EARLIEST_YEAR = 1700
LONGEST_SPAN = 30  # years


def times(column: Labels, date_format: str | None, trusted: bool = False) -> np.ndarray:
    """Each row's time as a number, or NaN. Only the order of these numbers means anything.

    A column that a run was split by is `trusted`, as release 0.1.0 accepted some whose order is unclear.
    """
    settled, date_format = (date_format, None) if date_format in (DAY_FIRST, MONTH_FIRST) else (None, date_format)
    values, words = numbers(column)
    if date_format is None and not words.any():
        if not trusted:
            _refuse_number_dates(column.names.filter(column.names.str.contains(r"\d")))
        return values
    text = column.names.to_pandas().where(column.names.str.contains(r"\d").to_numpy())  # pandas would read "now"
    if date_format is not None:
        try:
            dates = pd.to_datetime(_restore_zeros(text, date_format), format=date_format, utc=True, errors="coerce")
        except ValueError as error:
            raise ChoiceError(f"cannot be read with this `date_format`: {error}.") from error
    else:
        year_last = column.names.str.contains(YEAR_LAST).to_numpy()
        dates = _parse(text.mask(year_last))
        if len(yearless := text[dates.dt.year < EARLIEST_YEAR]):  # pandas takes Apr-23 for a day of the year 1
            raise ChoiceError(
                f"has dates such as {yearless.iloc[0]!r}, whose year is unclear. Set `date_format`, such as '%b-%y'."
            )
        other = text[dates.notna() & ~text.str.match(r"\d{4}(?!\d\d\b)", na=False)]  # such as Sat 03/09/2022
        if not trusted and len(unclear := other[_parse(other, day_first=True) != dates[other.index]]):
            raise ChoiceError(UNCLEAR_ORDER.format(unclear.iloc[0]))
        if year_last.any():
            day_first = date_order(column.names, settled) == DAY_FIRST
            dates = _parse(text.where(year_last), day_first).where(year_last, dates)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()[column.codes]


def _parse(text: pd.Series, day_first: bool = False) -> pd.Series:
    return pd.to_datetime(text, format="mixed", dayfirst=day_first, utc=True, errors="coerce")


def _refuse_number_dates(names: pl.Series) -> None:
    """Numbers that could all be dates, which would then be in another order."""
    for shape in NUMBER_DATES if not names.str.contains(NUMBER_STARTING_WITH_YEAR).all() else ():
        parts = names.str.extract_groups(f"^{shape}$").struct.unnest().cast(pl.Int32)
        if parts["year"].has_nulls() or np.ptp((parts["year"].to_numpy() + 50) % 100) > LONGEST_SPAN:
            continue
        by_date = parts.with_columns(number=names.cast(pl.Float64)).sort(sorted(parts.columns, reverse=True))
        if not by_date["number"].is_sorted() or by_date["number"].n_unique() < parts.n_unique():
            raise ChoiceError(
                f"has numbers such as {names[0]!r}, which look like dates that do not sort as numbers. "
                "Set `date_format`, such as '%d%m%y', '%m.%Y' or '%Y.%m'."
            )


def _restore_zeros(text: pd.Series, date_format: str) -> pd.Series:
    """Saved as a number, 020623 loses its first zero, and October's 2023.10 its last."""
    months = set(text.str.partition(".")[2])
    if date_format == "%Y.%m" and {"1", "11"} <= months and "10" not in months:
        raise ValueError("it has no month .10, so October may have become .1. Save the column as text")
    sample = pd.Timestamp("2000-10-10").strftime(date_format)
    return text.str.zfill(len(sample)) if sample.isdigit() and not date_format.startswith("%Y") else text


def date_order(names: pl.Series, settled: str | None = None) -> str:
    """Which way round dates such as 01/02/2024 are. All must agree, and one of them or training must tell."""
    parts = names.str.extract_groups(YEAR_LAST).struct.unnest().with_columns(cell=names).drop_nulls()
    first, second, year = (parts[name].cast(pl.Int32) for name in ("first", "second", "year"))
    day_first = (first > 12).any() or (parts["mark"] == ".").all() or settled == DAY_FIRST
    month_first = (second > 12).any() or settled == MONTH_FIRST
    may_start_with_year = day_first and not settled and (year < 100).all() and first.n_unique() < year.n_unique()
    if day_first == month_first or may_start_with_year:
        raise ChoiceError(UNCLEAR_ORDER.format(parts["cell"][0]))
    return DAY_FIRST if day_first else MONTH_FIRST
