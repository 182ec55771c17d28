"""Tables in memory: data frames, Hugging Face data sets, dicts and lists of records."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.headers import CODES, RawTable
from tcnet_lightning.data_modules.parsing.cells import is_plain

NUMBER_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")


def as_polars(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if hasattr(table, "flatten_indices"):  # a Dataset, without importing its library
        frame = pl.DataFrame(table.with_format("arrow")[:])
        for name, feature in table.features.items():
            if names := getattr(feature, "names", None):  # a ClassLabel
                labels = pl.col(name).replace_strict(dict(enumerate(names)), default=None).alias(name)
                frame = frame.with_columns(labels, pl.col(name).alias(name + CODES))
        return frame
    return pl.DataFrame({str(name): _from_pandas(values) for name, values in _as_pandas(table).items()})


def open_frame(table: Any) -> RawTable:
    """Of a pandas frame, only the columns that are read get converted."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return RawTable.of(table)
    if hasattr(table, "flatten_indices"):
        return RawTable.of(as_polars(table))
    frame = _as_pandas(table)
    names = frame.columns.tolist()

    def read(places: Mapping[str, int]) -> pl.LazyFrame:
        return pl.DataFrame([_from_pandas(frame[names[at]]).alias(name) for name, at in places.items()]).lazy()

    return RawTable(list(map(str, names)), read)


def _as_pandas(table: Any) -> pd.DataFrame:
    """A frame whose columns include the named levels of its index."""
    if isinstance(table, Mapping) and not any(map(pd.api.types.is_list_like, table.values())):
        table = [table]
    if isinstance(table, Mapping) or (isinstance(table, list) and all(isinstance(row, Mapping) for row in table)):
        try:
            table = pd.DataFrame(table)
        except ValueError as error:
            raise ChoiceError(f"The columns make no table: {error}.") from error
    if not isinstance(table, pd.DataFrame):
        kinds = "a path, a data frame, a Dataset, a dict of columns or a list of records"
        raise ChoiceError(f"A table must be {kinds}, not {type(table).__name__}.")
    if table.columns.has_duplicates:
        raise ChoiceError(f"The data frame has the column {table.columns[table.columns.duplicated()][0]!r} twice.")
    levels = [name for name in table.index.names if name is not None and name not in table.columns]
    return table.reset_index(levels) if levels else table


def _from_pandas(values: pd.Series) -> pl.Series:
    kind = values.dtype
    if isinstance(kind, pd.SparseDtype) or (isinstance(kind, np.dtype) and kind.kind in "iufb"):
        return pl.Series(np.array(values.array), nan_to_null=True)
    if kind.kind == "m":
        return pl.Series(values.dt.total_seconds())
    # Python objects may mix numbers and words. Intervals (from `pd.cut`) and periods have no plain type in Arrow.
    if re.match("object|interval|period", str(getattr(kind, "categories", values).dtype)):
        lists = any(map(pd.api.types.is_list_like, values.dropna()[:1]))
        if not lists and pd.api.types.infer_dtype(values) not in NUMBER_OBJECTS:
            values = values.astype("string")
    try:
        return pl.Series(pa.array(values.array, from_pandas=True))
    except (pa.ArrowException, OverflowError) as error:
        raise ChoiceError(f"Column {values.name!r} of the data frame cannot be read: {error}") from error


def content(frame: pl.DataFrame) -> Iterator[bytes]:
    """A frame's names and values, as bytes that do not depend on how a library hashes or stores them."""
    for column in frame:
        values = column.drop_nulls()
        yield column.name.encode() + column.is_null().to_numpy().tobytes()
        if values.dtype in (pl.Float32, pl.Float64, pl.Int8, pl.Int16, pl.Int32, pl.Int64):
            yield values.to_numpy().dtype.str.encode() + values.to_numpy().tobytes()
        elif is_plain(values.dtype) and values.dtype != pl.Duration:
            yield values.cast(pl.String).str.join("\0").item().encode()
        else:
            yield repr(values.to_list()).encode()
