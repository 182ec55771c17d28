"""What a basket was chosen from: a catalogue of items, and the part of it that was on offer."""

from collections.abc import Sequence

import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.validation.checks import LARGEST_SET
from tcnet_lightning.data_modules.validation.rows import holding

WAYS_OUT = (
    "Keep the most frequent items with `most_frequent: 200`, one category with `keep: {category: [...]}`, "
    "or say what was on offer with `offers`."
)


def with_ids(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """With these columns as text, so that they join whatever kind of file each table came from."""
    return frame.with_columns(cells.labels(frame[column]).text().alias(column) for column in dict.fromkeys(columns))


def one_row_each(frame: pl.DataFrame, name: str, key: Sequence[str]) -> pl.DataFrame:
    """A catalogue or an offer table, whose last key column is the item. Rows that merely repeat are merged."""
    frame = with_ids(frame, key).filter(pl.col(key[-1]) != "").unique(maintain_order=True)
    if len(twice := frame.filter(frame.select(key).is_duplicated())):
        raise ChoiceError(
            f"{name}: column {key[-1]!r} {holding(twice[key[-1]])} more than once, with different values."
        )
    return frame


def offered(
    baskets: pl.DataFrame, catalogue: pl.DataFrame, offers: pl.DataFrame | None, key: Sequence[str], most_rows: int
) -> pl.LazyFrame:
    """One row for each item that each basket could have held. It is refused before it is made, if too large."""
    item = catalogue.columns[0]
    if offers is None:
        sizes = pl.repeat(len(catalogue), len(baskets), dtype=pl.Int64, eager=True)
        rows = baskets.lazy().join(catalogue.lazy(), how="cross", maintain_order="left_right")
    else:
        offers = offers.join(catalogue, on=item, maintain_order="left")
        sizes = baskets.select(key).join(offers.group_by(key).len("(size)"), on=key)["(size)"].cast(pl.Int64)
        rows = baskets.lazy().join(offers.lazy(), on=key, maintain_order="left_right")
    largest, total = max(sizes.top_k(1), default=0), sizes.sum()
    if largest > LARGEST_SET:
        raise ChoiceError(f"A basket is chosen from {largest:,} items, and the limit is {LARGEST_SET:,}. {WAYS_OUT}")
    if total > most_rows:
        raise ChoiceError(
            f"{len(baskets):,} baskets, each chosen from up to {largest:,} items, make {total:,} rows. The limit is "
            f"{most_rows:,}: raise `most_rows` if there is memory for it. {WAYS_OUT}"
        )
    return rows
