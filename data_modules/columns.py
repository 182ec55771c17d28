"""Reads the columns of long rows, each as what its role needs, in one pass where the cells are plain."""

from collections.abc import Collection

import numpy as np
import polars as pl

from tcnet_lightning.data_modules import cells
from tcnet_lightning.data_modules.cells import Labels
from tcnet_lightning.data_modules.rows import Rows
from tcnet_lightning.data_modules.sources import reading

PLAINLY_MISSING = ["", "NA", "NULL"]


def read_columns(
    rows: Rows, as_labels: Collection[str], as_numbers: Collection[str]
) -> tuple[dict[str, pl.Series], dict[str, pl.Series | Labels]]:
    """The columns wanted as labels, and those wanted as numbers.

    Ten million rows of text do not fit in memory, so numbers are parsed as they stream by. A column with a cell
    that is no plain number is read again, and comes back as `Labels` for a closer look at its distinct values.
    """
    with reading(rows.name):
        kinds = rows.frame.collect_schema()

        def compact(name: str) -> pl.Expr:
            return pl.col(name).cast(pl.Categorical) if kinds[name] == pl.String else pl.col(name)

        def doubtful(name: str) -> pl.Expr:
            cell = pl.col(name)
            return cell.cast(pl.Float64, strict=False).is_null() & cell.is_not_null() & ~cell.is_in(PLAINLY_MISSING)

        text = [name for name in as_numbers if kinds[name] == pl.String]
        plain = text + [name for name in as_numbers if kinds[name].is_numeric() or kinds[name] == pl.Boolean]
        first = rows.frame.select(
            *(compact(name).alias(f"label:{name}") for name in as_labels),
            *(pl.col(name).cast(pl.Float64, strict=False).alias(f"number:{name}") for name in plain),
            *(doubtful(name).alias(f"doubt:{name}") for name in text),
        ).collect(engine="streaming")
        again = [name for name in as_numbers if name not in plain or (name in text and first[f"doubt:{name}"].any())]
        second = rows.frame.select(map(compact, again)).collect(engine="streaming") if again else pl.DataFrame()
    numbers = {name: cells.labels(second[name]) if name in again else first[f"number:{name}"] for name in as_numbers}
    return {name: first[f"label:{name}"] for name in as_labels}, numbers


def as_array(column: pl.Series | Labels) -> tuple[np.ndarray, np.ndarray | None]:
    """A number column's values, NaN where empty, and the rows that hold a word instead, if any."""
    if isinstance(column, pl.Series):
        return column.to_numpy(), None
    values, words = cells.numbers(column)
    return values, words if words.any() else None
