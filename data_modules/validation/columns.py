"""Reads the columns of long rows, each as what its role needs, in one pass where the cells are plain."""

from array import array
from collections.abc import Collection

import numpy as np
import polars as pl

from tcnet_lightning.data_modules.io.sources import SMALL_TABLE, reading
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.rows import Rows

PLAINLY_MISSING = ["", "NA", "NULL", "."]


def read_columns(
    rows: Rows, as_labels: Collection[str], as_numbers: Collection[str]
) -> tuple[dict[str, pl.Series], dict[str, np.ndarray | Labels]]:
    """The columns wanted as labels, and those wanted as numbers.

    Ten million rows of text do not fit in memory, so numbers are parsed as they stream by. A column with a cell
    that is no plain number comes back as `Labels`, for a closer look at its distinct values. Unless its first rows
    show such a cell, it is read twice.
    """
    with reading(rows.name):
        small = rows.frame.head(SMALL_TABLE).collect(engine=rows.engine)
        if len(small) < SMALL_TABLE:  # starting a stream would take longer than reading these rows
            return {name: small[name] for name in as_labels}, {name: _parse(small[name]) for name in as_numbers}
        kinds = small.schema

        def compact(name: str) -> pl.Expr:
            return pl.col(name).cast(pl.Categorical) if kinds[name] == pl.String else pl.col(name)

        def doubtful(name: str) -> pl.Expr:
            cell = pl.col(name)
            return cell.cast(pl.Float64, strict=False).is_null() & cell.is_not_null() & ~cell.is_in(PLAINLY_MISSING)

        text = [
            name for name in as_numbers if kinds[name] == pl.String and not small.select(doubtful(name).any()).item()
        ]
        plain = text + [name for name in as_numbers if cells.is_number(kinds[name])]
        worded = [name for name in as_numbers if name not in plain]
        first, parsed = _stream(
            rows.frame,
            [compact(name).alias(f"label:{name}") for name in dict.fromkeys([*as_labels, *worded])]
            + [doubtful(name).alias(f"doubt:{name}") for name in text],
            plain,
        )
        again = [name for name in text if first[f"doubt:{name}"].any()]
        second = rows.frame.select(map(compact, again)).collect(engine="streaming") if again else pl.DataFrame()
    unparsed = {name: first[f"label:{name}"] for name in worded} | second.to_dict()
    numbers = {name: cells.labels(unparsed[name]) if name in unparsed else parsed[name] for name in as_numbers}
    return {name: first[f"label:{name}"] for name in as_labels}, numbers


def _parse(column: pl.Series) -> np.ndarray | Labels:
    kind = column.dtype
    if isinstance(kind, pl.Float32 | pl.Float64):
        return column.to_numpy(writable=True)
    if cells.is_number(kind) or kind == pl.String:
        values = column.cast(pl.Float64, strict=False)
        if values.null_count() == column.null_count():
            return values.to_numpy(writable=True)
    return cells.labels(column)


def _stream(frame: pl.LazyFrame, kept: list[pl.Expr], numbers: list[str]) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
    """Numbers go into arrays that grow in place. Collected by polars first, they would take their memory twice."""
    schema = frame.collect_schema()
    kinds = {name: pl.Float32 if schema[name] == pl.Float32 else pl.Float64 for name in numbers}
    query = frame.select(*kept, *(pl.col(name).cast(kinds[name], strict=False).alias(f"#{name}") for name in numbers))
    arrays = {name: array("f" if kinds[name] == pl.Float32 else "d") for name in numbers}
    parts = []
    for part in query.collect_batches(engine="streaming"):
        parts.append(pl.DataFrame(part.get_columns()[: len(kept)]))
        for name, values in arrays.items():
            values.frombytes(part[f"#{name}"].to_numpy().data.cast("B"))
    return pl.concat(parts), {name: np.frombuffer(values, values.typecode) for name, values in arrays.items()}


def as_array(column: np.ndarray | Labels) -> tuple[np.ndarray, np.ndarray | None]:
    """A number column's values, NaN where empty, and the rows that hold a word instead, if any."""
    if isinstance(column, np.ndarray):
        return column, None
    values, words = cells.numbers(column)
    return values, words if words.any() else None
