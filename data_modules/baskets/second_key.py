"""Finds receipt numbers that restart, such as each day or in each store, and so would merge different baskets."""

from functools import partial

import polars as pl

from tcnet_lightning.data_modules.parsing import cells

DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]\w{1,3}[-/. ]\d{2,4}|(?:19|20)\d\d[01]\d[0-3]\d$)"
REUSED_SHARE = 0.25  # of the ids; fewer may be returns, or visits that pass midnight
CLEARLY_MORE = 1.2
MIN_IDS = 10  # fewer may seem to restart by chance
UNNAMED = "DAY_OR_STORE"
"""Stands for a second key that no column holds."""


def find_second_key(ids: pl.Series, items: pl.Series, others: pl.DataFrame) -> str | None:
    """The column that tells apart different baskets with the same id, if there is one. All are in the log's order."""
    lines = pl.DataFrame({"id": cells.labels(ids).codes, "item": cells.labels(items).codes})
    columns = {column.name: cells.labels(column) for column in others if cells.is_plain(column.dtype)}
    days = {}
    for name, values in columns.items():
        day = values.names.str.extract(DATE)
        if len(values.names) > 1 and day.null_count() <= 0.1 * len(day) + values.among("").any():
            days[name] = lines.with_columns(value=day.gather(values.codes))
    # Beside one date for each basket, another one is that of a line, such as its delivery.
    if days and all(_splits_ids(dated) and not _dates_lines(dated) for dated in days.values()):
        return next(iter(days))
    for name, values in columns.items():
        with_values = lines.with_columns(value=values.codes)
        if name not in days and _splits_ids(with_values) and _marks_baskets(with_values):
            return name
    # No column groups the lines, but the ids may still count up from the first again and again.
    passes = lines.with_columns(value=(pl.col("id").diff() < 0).fill_null(False).cum_sum())
    restarts = _distinct(lines, "id") >= MIN_IDS and _splits_ids(passes) and _reuses_every_id(passes)
    return UNNAMED if restarts else None


def _splits_ids(lines: pl.DataFrame) -> bool:
    """Whether many ids occur with several values."""
    values = lines.drop_nulls().group_by("id").agg(pl.col("value").n_unique())["value"]
    return (values > 1).sum() >= REUSED_SHARE * len(values)


def _distinct(lines: pl.DataFrame, *columns: str) -> int:
    return lines.select(columns).n_unique()


def _runs(lines: pl.DataFrame, *columns: str) -> int:
    return int(lines.select(pl.struct(columns).rle_id().max()).item()) + 1


def _dates_lines(lines: pl.DataFrame) -> bool:
    """Whether a date is an item's own, or a line's: each id's lines lie together, and seldom share a date or item."""
    distinct = partial(_distinct, lines)
    if distinct("item", "value") == distinct("item") < len(lines) / 2:
        return True
    seldom_shared = len(lines) < CLEARLY_MORE * distinct("id", "value") and distinct("id", "item") > 0.98 * len(lines)
    return seldom_shared and _runs(lines, "id") == distinct("id")


def _marks_baskets(lines: pl.DataFrame) -> bool:
    """Whether the values separate whole baskets, and do not merely describe the lines or items of one."""
    distinct, runs = partial(_distinct, lines), partial(_runs, lines)
    baskets = distinct("id", "value")
    if len(lines) < CLEARLY_MORE * baskets or distinct("item", "value") < CLEARLY_MORE * distinct("item"):
        return False
    # In a log in the order of sale, an id comes back later, each time with another value.
    if runs("id", "value") == baskets and runs("id") >= CLEARLY_MORE * distinct("id"):
        return True
    return _reuses_every_id(lines)


def _reuses_every_id(lines: pl.DataFrame) -> bool:
    """Whether each value has the ids from the first on, and an id repeats an item mostly under another value."""
    coverage = lines.group_by("value").agg(pl.col("id").n_unique() / (pl.col("id").max() + 1))["id"]
    purchases = _distinct(lines, "id", "item", "value")
    return bool((coverage >= 0.9).all()) and purchases - _distinct(lines, "id", "item") > 4 * (len(lines) - purchases)
