"""Finds receipt numbers that restart, such as each day or in each store, and so would merge different baskets."""

import polars as pl

from tcnet_lightning.data_modules.parsing import cells

DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]\w{1,3}[-/. ]\d{2,4}|(?:19|20)\d\d[01]\d[0-3]\d$)"
REUSED_SHARE = 0.25  # of the ids; fewer may be returns, or visits that pass midnight
CLEARLY_MORE = 1.2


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
    if days and all(map(_splits_ids, days.values())):
        return next(iter(days))
    for name, values in columns.items():
        with_values = lines.with_columns(value=values.codes)
        if name not in days and _splits_ids(with_values) and _marks_baskets(with_values):
            return name
    return None


def _splits_ids(lines: pl.DataFrame) -> bool:
    """Whether many ids occur with several values."""
    values = lines.drop_nulls().group_by("id").agg(pl.col("value").n_unique())["value"]
    return (values > 1).sum() >= REUSED_SHARE * len(values)


def _marks_baskets(lines: pl.DataFrame) -> bool:
    """Whether the values separate whole baskets, and do not merely describe the lines or items of one."""

    def distinct(*columns: str) -> int:
        return lines.select(columns).n_unique()

    def runs(*columns: str) -> int:
        return int(lines.select(pl.struct(columns).rle_id().max()).item()) + 1

    baskets = distinct("id", "value")
    if len(lines) < CLEARLY_MORE * baskets or distinct("item", "value") < CLEARLY_MORE * distinct("item"):
        return False
    # In a log in the order of sale, an id comes back later, each time with another value.
    if runs("id", "value") == baskets and runs("id") >= CLEARLY_MORE * distinct("id"):
        return True
    # In any order, each value has the ids from the first on, and an id repeats an item mostly under another value.
    coverage = lines.group_by("value").agg(pl.col("id").n_unique() / (pl.col("id").max() + 1))["id"]
    purchases = distinct("id", "item", "value")
    return bool((coverage >= 0.9).all()) and purchases - distinct("id", "item") > 4 * (len(lines) - purchases)
