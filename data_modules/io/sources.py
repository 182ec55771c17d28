"""Files, data frames and data sets as lazy polars frames, and results back out."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl
import pyarrow as pa
import xxhash

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import atomic, cache_dir
from tcnet_lightning.data_modules.io import hub, outputs
from tcnet_lightning.data_modules.io.decimals import with_points
from tcnet_lightning.data_modules.io.headers import RawTable, locate
from tcnet_lightning.data_modules.io.headers import ReadOptions as ReadOptions
from tcnet_lightning.data_modules.io.text_files import open_text
from tcnet_lightning.data_modules.parsing.cells import as_text, is_plain

Source: TypeAlias = Any
"""A file's path, an hf:// address, a pandas or polars data frame, a `datasets.Dataset`, or a `Named` frame."""

AS_FOUND = ReadOptions()
AS_WORDS = "interval|period|object"


@dataclass(frozen=True)
class Named:
    """A frame that a recipe has derived from a file. Messages use the name, and it is never copied to the cache."""

    name: str
    frame: pl.DataFrame | pl.LazyFrame


def is_path(source: Source) -> bool:
    return isinstance(source, str | Path)


def _on_hub(source: Source) -> bool:
    return isinstance(source, str) and source.startswith(hub.PREFIX)


def name_of(source: Source) -> str:
    """What messages call a source."""
    if isinstance(source, Named):
        return source.name
    return str(source) if is_path(source) and Path(source).parent != cache_dir() / "frames" else "the data frame"


def as_polars(frame: Source) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if hasattr(frame, "flatten_indices") and hasattr(frame, "features"):  # a Dataset, without importing its library
        return pl.DataFrame(frame.with_format("arrow")[:])
    if not hasattr(frame, "select_dtypes"):
        raise ChoiceError(f"A table must be a path, a data frame or a Dataset, not {type(frame).__name__}.")
    named_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named_index) if named_index else frame).rename(columns=str)
    if frame.columns.has_duplicates:
        raise ChoiceError(f"The data frame has the column {frame.columns[frame.columns.duplicated()][0]!r} twice.")
    # A column of Python objects may mix numbers and words, which is for the checks to report.
    objects = [name for name, kind in frame.dtypes.items() if kind == "object"]
    mixed = [name for name in objects if not any(hasattr(cell, "__setitem__") for cell in frame[name].dropna()[:1])]
    # Intervals (from `pd.cut`), periods and levels that mix numbers and words have no plain type in Arrow.
    kinds = {name: getattr(kind, "categories", frame[name]).dtype for name, kind in frame.dtypes.items()}
    mixed += [name for name, kind in kinds.items() if name not in objects and re.match(AS_WORDS, str(kind))]
    dense = {name: kind.subtype for name, kind in kinds.items() if str(kind).startswith("Sparse")}
    try:
        return pl.from_pandas(frame.astype(dict.fromkeys(mixed, "string") | dense))
    except pa.ArrowException as error:
        raise ChoiceError(f"The data frame cannot be read: {error}") from error


def pin(source: Source) -> Source:
    """A source that names the same data from anywhere.

    A data frame is saved in the cache, so that its run can be resumed and scored.
    """
    if isinstance(source, Named) or _on_hub(source):
        return source
    if is_path(source):
        return str(Path(source).expanduser().absolute())
    frame = as_polars(source)
    path = cache_dir() / "frames" / f"{xxhash.xxh3_128(_fingerprint(frame)).hexdigest()}.parquet"
    if not path.exists():
        with atomic(path) as scratch:
            frame.write_parquet(scratch, compression="lz4")
    return str(path)


def _fingerprint(frame: pl.DataFrame) -> bytes:
    total = xxhash.xxh3_128()
    for column in frame:
        for part in column.name.encode(), *_content(column):
            total.update(part)
    return total.digest()


def _content(column: pl.Series) -> Iterator[bytes]:
    """A column's values as bytes that depend on no library's version, nor on how the column lies in memory."""
    yield column.is_null().to_numpy().tobytes()
    values = column.drop_nulls()
    if values.dtype.is_float() or values.dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64):
        yield values.to_numpy().dtype.str.encode() + values.to_numpy().tobytes()
    elif is_plain(values.dtype):
        yield values.cast(pl.String).str.join("\0").item().encode()
    else:
        yield repr(values.to_list()).encode()


def _local(source: Source) -> Path | pl.DataFrame | pl.LazyFrame:
    if _on_hub(source):
        return hub.fetch(source)
    if isinstance(source, Named):
        return source.frame
    return Path(source).expanduser() if is_path(source) else as_polars(source)


def digest(paths: Sequence[Source]) -> str:
    """A hash of the sources' whole content."""
    total = xxhash.xxh3_128()
    for source in paths:
        if isinstance(local := _local(source), Path):
            with reading(str(source)), local.open("rb") as file:
                while block := file.read(1 << 20):
                    total.update(block)
        else:
            total.update(_fingerprint(as_polars(local)))
        total.update(b"\0")
    return total.hexdigest()


def stamps(paths: Sequence[Source]) -> list[Any]:
    """Values that change when a source is written to. For a file they cost far less than its digest."""
    files = (Path(source) for source in paths if is_path(source) and not _on_hub(source))
    stats = [file.stat() for file in files if file.exists()]
    return [*((s.st_ino, s.st_size, s.st_mtime_ns) for s in stats), digest(list(filter(_on_hub, paths)))]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a reader's failure into a message about the file."""
    try:
        yield
    except FileNotFoundError as error:
        raise ChoiceError(f"{name}: no such file.") from error
    except (IsADirectoryError, PermissionError) as error:
        raise ChoiceError(f"{name} cannot be read: {error.strerror}.") from error
    except (OSError, csv.Error, pa.ArrowException, pl.exceptions.PolarsError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ChoiceError(f"{name} cannot be read. Is it cut off or damaged?\n  {reason}") from error


def collect(frame: pl.LazyFrame, name: str) -> pl.DataFrame:
    with reading(name):
        return frame.collect(engine="streaming")


def open_raw_table(source: Source, wanted: Sequence[str], form: ReadOptions, ragged: bool = False) -> RawTable:
    """Open a source by what it holds, whatever its file's ending."""
    name, local = name_of(source), _local(source)
    with reading(name):
        if not isinstance(local, Path):
            return RawTable.of(local.lazy())
        with local.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return RawTable.of(pl.scan_parquet(local, glob=False))
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from tcnet_lightning.data_modules.io.workbooks import open_workbook

            return open_workbook(local, name, wanted, form)
        return open_text(local, name, wanted, form, ragged)


def scan(
    source: Source,
    columns: Sequence[str],
    form: ReadOptions = AS_FOUND,
    *,
    optional: Sequence[str] = (),
    numbers: Sequence[str] = (),
    rest: str | None = None,
) -> pl.LazyFrame:
    """Some columns of a source, under the names asked for. Those of a text file are text, as typed.

    Args:
        source: The table.
        columns: Those that it must have.
        form: How it is saved.
        optional: Further columns, read where it has them.
        numbers: Those that may be written with decimal commas.
        rest: A column to read as a list of its own cell and all to its right.
    """
    name = name_of(source)
    grid = open_raw_table(source, [*columns, *optional], form, ragged=rest is not None)
    if not (places := locate(name, grid, columns, optional)):
        raise ChoiceError(f"{name} has none of the columns {', '.join(map(repr, optional))}.")
    if rest in places and (later := [column for column, at in places.items() if at > places[rest]]):
        raise ChoiceError(f"{name}: with one basket a line the items come last, but {later[0]!r} follows {rest!r}.")
    with reading(name):
        read = sorted(set(places.values()))
        if rest is not None and grid.delimiter is None:
            read += range(read[-1] + 1, len(grid.header)) if rest in places else []
        elif rest is not None and rest not in places:
            read.append(len(grid.header))  # the list of a ragged file goes unused
        frame, cells = grid.read(read), {column: pl.col(str(at)) for column, at in places.items()}
        kinds = frame.collect_schema()
        if rest in places and not kinds[str(places[rest])].is_nested():
            cells[rest] = pl.concat_list(
                as_text(name, kinds[name]) for name in map(str, read[read.index(places[rest]) :])
            )
        frame = frame.select(cell.alias(column) for column, cell in cells.items())
        return with_points(
            frame, name, [column for column in numbers if column in places], form.decimal, grid.delimiter
        )


def check_output(path: str | Path) -> None:
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise ChoiceError(f"The output {path} must end in .csv or .parquet.")


def deliver(frame: pl.DataFrame, source: Source, output: str | Path | None = None) -> Any:
    """Write a result if asked to, and return it: as polars for a polars `source`, and otherwise as pandas."""
    if output is not None:
        check_output(output)
        if is_path(source) and Path(source).expanduser().resolve() == Path(output).expanduser().resolve():
            raise ChoiceError(f"The output {output} is the input, which it would replace. Give it another name.")
    return outputs.deliver(frame, source, output)


def head(source: Source, rows: int, form: ReadOptions = AS_FOUND) -> pl.DataFrame:
    """The first rows of every column that has a name of its own. Those of a text file are text, as typed."""
    table = open_raw_table(source, [], form)
    named = {name.strip(): at for at, name in enumerate(table.header) if list(table.header).count(name) == 1 and name}
    frame = table.read(list(named.values())).select(pl.col(str(at)).alias(name) for name, at in named.items())
    return collect(frame.head(rows), name_of(source))
