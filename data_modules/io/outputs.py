"""Result tables, written to files and handed back as data frames."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from tcnet_lightning.core.errors import ChoiceError, first_line
from tcnet_lightning.core.files import atomic

type Result = pl.DataFrame | pd.DataFrame

TABLE_ENDINGS = (".csv", ".parquet")
FORMULA_START = r"^\s*[=+@-]"
ADDED_ROW = -1


def deliver(
    frame: pl.DataFrame, source: object, output: str | Path | None = None, rows: np.ndarray | None = None
) -> Result:
    """Write a result if asked to, and return it: as polars for a polars `source`, and otherwise as pandas.

    Args:
        frame: The result.
        source: The table that it was computed from.
        output: A path that has passed `check_outputs`.
        rows: Each result row's position in `source`, or `ADDED_ROW`. A pandas source then lends the result its index.
    """
    if output is not None:
        write_table(frame, output)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return frame
    # Column by column, since polars would wake its threads even for one request.
    columns = pa.table({column.name: column.to_arrow() for column in frame})
    result = columns.to_pandas(use_threads=False, date_as_object=False)
    if rows is not None and isinstance(source, pd.DataFrame):
        # A level with a column's name would make `groupby` ambiguous.
        names = [None if name in frame.columns else name for name in source.index.names]
        result.index = _index_at(source.index, rows).set_names(names)
    return result


def _index_at(index: pd.Index, rows: np.ndarray) -> pd.Index:
    """Added rows get labels that the input lacks, so that assigning the result to a column of it drops them."""
    added = rows == ADDED_ROW
    if not added.any():
        return index[rows]
    numbers = np.arange(added.sum())
    if index.dtype.kind in "iu":
        labels = pd.Index(numbers + int(index.max()) + 1)
    else:
        labels = pd.Index([f"(added {number + 1})" for number in numbers])
    if isinstance(index, pd.MultiIndex):
        labels = pd.MultiIndex.from_arrays([labels] * index.nlevels)
    return index.append(labels)[np.where(added, len(index) + added.cumsum() - 1, rows)]


def write_table(frame: pl.DataFrame, path: str | Path) -> None:
    """Write a whole file or none: Parquet if its name says so, and otherwise CSV that is safe in a spreadsheet."""
    path = Path(path).expanduser()
    with atomic(path) as scratch:
        try:
            if path.suffix.lower() == ".parquet":
                frame.write_parquet(scratch)
            else:
                _without_formulas(frame).write_csv(scratch)
        except pl.exceptions.ComputeError as error:  # how the Parquet writer reports a full disk
            raise ChoiceError(f"Could not write {path}: {first_line(error)}.") from error


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe precedes it. An id of -1 is harmless."""

    def escaped(text: pl.Expr) -> pl.Expr:
        runs = text.str.contains(FORMULA_START) & ~text.str.contains(r"^[-+]?[\d.]*$")
        return pl.when(~runs).then(text).otherwise("'" + text)

    header = pl.select(escaped(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series()
    frame = frame.with_columns(escaped(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)).name.keep())
    return frame.rename(dict(zip(frame.columns, header, strict=True)))
