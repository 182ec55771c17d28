"""A column of times, however its dates are spelt."""

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.parsing.cells import Labels, numbers

YEAR_LAST = r"^(?<first>\d\d?)(?<mark>[-./ ]) ?(?<second>\d\d?)[-./ ] ?(?<year>\d{4}|\d\d)\b"
NUMBER_ENDING_IN_YEAR = r"^(\d\d?\.?|\d{3,4})(19|20)\d\d$"  # 3.2024 or 31032024, which do not sort as numbers
NUMBER_STARTING_WITH_YEAR = r"^(19|20)\d\d(0[1-9]|1[0-2])"
EARLIEST_YEAR = 1700


def times(column: Labels, date_format: str | None) -> np.ndarray:
    """Each row's time as a number, or NaN. Only the order of these numbers means anything."""
    import pandas as pd

    values, words = numbers(column)
    if date_format is None and not words.any():
        names = column.names.filter(column.names != "")
        ends, starts = (names.str.contains(shape).all() for shape in (NUMBER_ENDING_IN_YEAR, NUMBER_STARTING_WITH_YEAR))
        if ends and not starts and names.str.slice(0, names.str.len_chars() - 4).n_unique() > 1:
            raise ChoiceError(
                f"has numbers such as {names[0]!r}, which look like dates with the year last. "
                "Set `date_format`, such as '%d%m%Y' or '%m.%Y'."
            )
        return values
    text = column.names.to_pandas().where(column.names.str.contains(r"\d").to_numpy())  # pandas would read "now"
    if date_format is not None:
        try:
            dates = pd.to_datetime(text, format=date_format, utc=True, errors="coerce")
        except ValueError as error:
            raise ChoiceError(f"cannot be read with this `date_format`: {error}.") from error
    else:
        parts = column.names.str.extract_groups(YEAR_LAST).struct.unnest()
        year_last = parts["year"].is_not_null().to_numpy()
        dates = pd.to_datetime(text.mask(year_last), format="mixed", utc=True, errors="coerce")
        if len(yearless := text[dates.dt.year < EARLIEST_YEAR]):  # pandas takes Apr-23 for a day of the year 1
            raise ChoiceError(
                f"has dates such as {yearless.iloc[0]!r}, whose year is unclear. Set `date_format`, such as '%b-%y'."
            )
        if year_last.any():
            day_first = _day_first(parts.with_columns(cell=column.names).drop_nulls())
            others = pd.to_datetime(
                text.where(year_last), format="mixed", dayfirst=day_first, utc=True, errors="coerce"
            )
            dates = others.where(year_last, dates)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()[column.codes]


def _day_first(parts: pl.DataFrame) -> bool:
    """Which way round dates such as 01/02/2024 are. The whole column must agree, and something in it must tell."""
    first, second, year = (parts[name].cast(pl.Int32) for name in ("first", "second", "year"))
    day_first = (first > 12).any() or (parts["mark"] == ".").all()
    month_first = (second > 12).any()
    may_start_with_year = day_first and (year < 100).all() and first.n_unique() < year.n_unique()
    if day_first == month_first or may_start_with_year:
        raise ChoiceError(
            f"has dates such as {parts['cell'][0]!r}, whose order of day, month and year is unclear or changes. "
            "Set `date_format`, such as '%d/%m/%Y' or '%m/%d/%Y'."
        )
    return bool(day_first)
