"""Amounts with a currency, a unit or a percent sign."""

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.parsing import cells

CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|(?:Fr|Kr|kr|Rs|Rp|RM|[KTU]Sh|S/|zł|AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP"
    r"|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH"
    r"|USD|VND|ZAR)\.?"
)
GROUP = r"[.,'\u2019\s]"
DIGITS = rf"(?:(?:\d{{1,3}}(?:{GROUP}\d{{2,3}})*{GROUP}\d{{3}}|\d+)(?:[.,]\d+)?|[.,]\d+)(?:[eE][-+]?\d+)?"
UNIT = r"(?:[ck]?m[23]|(?:sq\.? |fl\.? )?[\p{L}\p{Sc}%°/\"][\p{L}\p{Sc}/.²³]*)?(?:(?: ?per | ?/ ?)(?:100 ?)?\p{L}+)?"
QUANTITY = rf"^([-+−]?)({CURRENCY})?\s?([-+−]?)({DIGITS})\s?({UNIT})?$"
CODE = r"^\d+[A-Za-fx]$"  # 4K and 12b are names, unless a column has many with one letter
ORDINAL = r"^\d+(st|nd|rd|th)$"
UNREADABLE_NUMBER = (
    r"^\(\p{Sc}?\d[\d.,]*\)$|\d[.,][-\u2013]+$|^\p{L}{1,3}\.? [\d.,]*\d[.,]\d\d$"  # (5.00), 5,- and KES 5.00
    r"|^(\d+ days?,? )?\d+(:\d\d)+(\.\d+)?$|^\d+ ?(h|hrs?|hours?|m|mins?) ?\d+ ?\w*$|^PT[\dHM]+[HMS]$"  # 5:02, 1h 30min
)
AMOUNT_IN_TEXT = r"^(\D*)\d[\d,]*[.,]\d+($|[^\d.,])|(\p{Sc} ?)\d+"  # 4.5 out of 5, from $12
MANY_AMOUNTS = 20  # with the same text around them, they are no names
FEW_LEVELS = 8
MIN_REPEATS = 5


def split(cell: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """The signed digits and the unit of cells such as `CHF 5.00` or `5 mins`. Both are null for other cells."""
    sign, currency, late_sign, digits, unit = map(cell.str.extract_groups(QUANTITY).struct.__getitem__, range(5))
    digits = pl.when(~cell.str.contains(ORDINAL)).then((sign + late_sign).str.replace("−", "-") + digits)
    unit = pl.concat_str(currency, unit, ignore_nulls=True).str.strip_suffix(".").str.replace(r"(\p{Ll}\p{Ll})s$", "$1")
    return digits, pl.when(digits.is_not_null()).then(unit)


def common_unit(column: cells.Labels, values: np.ndarray, words: np.ndarray) -> str | None:
    """The unit of a column's amounts, which is "" for bare numbers. None if it is a column of text."""
    cell, lower = pl.first(), pl.first().str.to_lowercase()
    digits, unit = split(cell)
    is_code = cell.str.contains(CODE)
    is_measure = (is_code.sum() > FEW_LEVELS) | (~is_code & (unit != "")).any()
    has_unit = is_measure & (unit.filter(unit != "").n_unique() == 1)
    digits, unit = (pl.when(has_unit | ~is_code).then(part) for part in (digits, unit))
    in_text = pl.len().over(cell.str.replace(AMOUNT_IN_TEXT, "${1}#${2}${3}")) > MANY_AMOUNTS
    found = column.names.to_frame("cell").with_columns(
        unit=pl.when(digits.str.contains("[1-9]") | (unit != "")).then(unit),  # a zero needs none
        amount=digits.is_not_null() | cell.str.contains(UNREADABLE_NUMBER) | in_text,
        count=digits.is_not_null() & cell.str.contains(r"^\d+ ?\p{L}+$"),
        filled=~lower.is_in(cells.MISSING_WORDS) | (lower == "none"),
    )
    amounts = found["amount"].to_numpy()[column.codes]
    named_levels = found["count"].equals(found["amount"]) and found["filled"].sum() > found["amount"].sum()
    if named_levels and len(found) <= FEW_LEVELS:  # such as nonstop, 1 stop, 2 stops
        return None
    if cells.is_text(column, np.where(amounts, 0, values), words & ~amounts):
        return None
    commonest = str(found["unit"].gather(column.codes).drop_nulls().mode().min() or "")
    fitting = found.filter(unit=commonest)
    others = found.filter("amount", pl.col("unit").ne(commonest) | digits.is_null())
    if len(others) and _are_few_levels(column):
        return None
    # A few cells in another unit are left for the checks, which can name their situations.
    if len(others) and (commonest or 2 * len(fitting) <= found["filled"].sum()):
        beside = f" beside {fitting['cell'][0]!r}" if len(fitting) else ""
        raise ChoiceError(
            f"holds {others['cell'][0]!r}{beside}. Write every amount as one number in the same unit, "
            "or list the column under `categorical`."
        )
    return commonest


def _are_few_levels(column: cells.Labels) -> bool:
    """Whether these are a design's levels, such as 6 months and 1 year: no prices or bare numbers, and none rare."""
    counts = np.unique(column.codes[~column.among("")], return_counts=True)[1]
    is_plain = column.names.str.contains(rf"^[-+\d.,]+$|^(?:{CURRENCY})\s?\d|\d\s?(?:{CURRENCY})$").any()
    return bool(len(counts) <= FEW_LEVELS and not is_plain and counts.min() >= max(MIN_REPEATS, counts.max() / 4))
