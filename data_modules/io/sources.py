"""Files, data frames and data sets as lazy polars frames."""

import csv
import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl
import pyarrow as pa
import xxhash

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, first_line
from tcnet_lightning.data_modules.io import frames, hub
from tcnet_lightning.data_modules.io.formats import open_file, parts_of
from tcnet_lightning.data_modules.io.frames import as_polars as as_polars
from tcnet_lightning.data_modules.io.headers import CODES, RawTable, locate
from tcnet_lightning.data_modules.io.headers import ReadOptions as ReadOptions
from tcnet_lightning.data_modules.parsing import quantities
from tcnet_lightning.data_modules.parsing.cells import as_text
from tcnet_lightning.data_modules.parsing.conventions import Conventions

Source = Any
"""A path, an hf:// address, a data frame, a `datasets.Dataset`, a dict of columns, records, or a `Named` frame."""

type Engine = Literal["in-memory", "streaming"]

SMALL_TABLE = 1000
AS_FOUND = ReadOptions()
DAMAGE = OSError, csv.Error, zipfile.BadZipFile, zlib.error, pa.ArrowException, pl.exceptions.PolarsError


@dataclass(frozen=True)
class Named:
    """A frame that a recipe has derived from a file. Messages use the name."""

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
    return str(source) if is_path(source) else "the data frame"


def pin(source: Source) -> Source:
    """A path as one that names the same file from any folder. Other sources stay as they are."""
    return str(Path(source).expanduser().absolute()) if is_path(source) and not _on_hub(source) else source


def _local(source: Source) -> Source:
    """A path on this machine, or a table in memory."""
    if _on_hub(source):
        return hub.fetch(source)
    if isinstance(source, Named):
        return source.frame
    return Path(source).expanduser() if is_path(source) else source


def _files(path: Path) -> list[Path]:
    return parts_of(path) if path.is_dir() else [path]


def digest(paths: Sequence[Source]) -> str:
    """A hash of the sources' whole content."""
    total = xxhash.xxh3_128()
    for source in paths:
        if isinstance(local := _local(source), Path):
            for path in _files(local):
                total.update(b"" if path == local else bytes(path.relative_to(local)))
                with reading(str(source)), path.open("rb") as file:
                    hashlib.file_digest(file, lambda: total)  # type: ignore[arg-type, return-value]
        else:
            for block in frames.content(as_polars(local)):
                total.update(block)
        total.update(b"\0")
    return total.hexdigest()


def stamps(paths: Sequence[Source]) -> list[Any]:
    """Values that change when a source is written to. For a file they cost far less than its digest."""
    files = (file for source in paths if is_path(source) and not _on_hub(source) for file in _files(Path(source)))
    stats = {file: file.stat() for file in files if file.exists()}
    versions = [(file, stat.st_ino, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()]
    return [*versions, digest(list(filter(_on_hub, paths)))]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a reader's failure into a message about the file."""
    try:
        yield
    except FileNotFoundError as error:
        raise ChoiceError(f"{name}: no such file.") from error
    except (IsADirectoryError, PermissionError) as error:
        raise ChoiceError(f"{name} cannot be read: {error.strerror or error}.") from error
    except DAMAGE as error:
        raise ChoiceError(f"{name} cannot be read. Is it cut off or damaged?\n  {first_line(error)}") from error


def engine_for(source: Source) -> Engine:
    """For a request of a few rows, starting a stream would take longer than all the rest."""
    small = not is_path(source) and isinstance(source, Sized) and len(source) < SMALL_TABLE
    return "in-memory" if small else "streaming"


def collect(frame: pl.LazyFrame, name: str, engine: Engine = "streaming") -> pl.DataFrame:
    with reading(name):
        return frame.collect(engine=engine)


def open_raw_table(
    source: Source, wanted: Sequence[str], form: ReadOptions, usual: ReadOptions = AS_FOUND, ragged: bool = False
) -> RawTable:
    """Open a source by what it holds, whatever its file's ending. `usual` says how the training file was saved."""
    name, local = name_of(source), _local(source)
    with reading(name):
        if isinstance(local, Path):
            return open_file(local, name, wanted, form, usual, ragged)
        return frames.open_frame(local)


def select(table: RawTable, name: str, places: Mapping[str, int], rest: str | None = None) -> pl.LazyFrame:
    """The columns at these places, under their keys. `rest` becomes a list of its own cell and all to its right."""
    for note in table.notes:
        console.note(note)
    if rest is None or (rest not in places and not table.form.delimiter):
        return table.read(places)
    if rest not in places:  # a ragged file always ends in a list, which goes unused here
        return table.read({**places, rest: len(table.header)}).drop(rest)
    if later := [column for column, at in places.items() if at > places[rest]]:
        raise ChoiceError(f"{name}: with one basket a line the items come last, but {later[0]!r} follows {rest!r}.")
    frame = table.read(places)
    if frame.collect_schema()[rest].is_nested():
        return frame
    others = {f"{rest} {at}": at for at, cell in enumerate(table.header) if at > places[rest] and CODES not in cell}
    frame = table.read({**places, **others})
    kinds = frame.collect_schema()
    return frame.with_columns(pl.concat_list(as_text(c, kinds[c]) for c in (rest, *others)).alias(rest)).drop(others)


def scan(
    source: Source,
    columns: Sequence[str],
    form: ReadOptions = AS_FOUND,
    *,
    optional: Sequence[str] = (),
    numbers: Sequence[str] = (),
    rest: str | None = None,
    trained: Conventions | None = None,
) -> pl.LazyFrame:
    """Some columns of a table in no layout of ours. Those of a text file are text, with `numbers` respelt plainly."""
    name, trained = name_of(source), trained or Conventions()
    table = open_raw_table(source, [*columns, *optional], form, trained.options, ragged=rest is not None)
    with reading(name):
        frame = select(table, name, places := locate(name, table, columns, optional), rest)
        features = {column: column for column in numbers if column in places}
        _, respelt = quantities.settle(frame, name, features, form.decimal, table.form.delimiter, trained.columns)
        return frame.with_columns(**respelt)


def head(source: Source, rows: int, form: ReadOptions, beside: Sequence[str] = ()) -> pl.DataFrame:
    """The first rows of every column with a name of its own, from the table that has the columns `beside`."""
    name, table = name_of(source), open_raw_table(source, beside, form)
    header = [cell.strip() for cell in table.header]
    named = {cell: at for at, cell in enumerate(header) if cell and header.count(cell) == 1 and CODES not in cell}
    with reading(name):
        return collect(table.read(named).head(rows), name)
