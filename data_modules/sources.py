"""Files and data frames as lazy polars frames, and results back out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl
import xxhash

from tcnet_lightning.errors import ChoiceError, nearest
from tcnet_lightning.files import atomic, cache_dir

Source: TypeAlias = Any
"""A file's path, or a pandas or polars data frame."""


def is_path(source: Source) -> bool:
    return isinstance(source, str | Path)


def name_of(source: Source) -> str:
    """What messages call a source."""
    return str(source) if is_path(source) and Path(source).parent != cache_dir() / "frames" else "the data frame"


def as_polars(frame: Source) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "select_dtypes"):
        raise ChoiceError(f"A table must be a path or a data frame, not {type(frame).__name__}.")
    # A column of Python objects may mix numbers and words, which is for the checks to report.
    return pl.from_pandas(frame.astype({name: "string" for name, kind in frame.dtypes.items() if kind == "object"}))


def pin(source: Source) -> str:
    """An absolute path for a source. A data frame is saved in the cache, so that its run can be resumed and scored."""
    if is_path(source):
        return str(Path(source).expanduser().absolute())
    frame = as_polars(source)
    content = xxhash.xxh3_128(str(frame.schema).encode() + frame.hash_rows().to_numpy().tobytes()).hexdigest()
    path = cache_dir() / "frames" / f"{content}.parquet"
    if not path.exists():
        with atomic(path) as scratch:
            frame.write_parquet(scratch, compression="lz4")
    return str(path)


def digest(paths: Sequence[str | Path]) -> str:
    """A hash of the files' whole content."""
    total = xxhash.xxh3_128()
    for path in paths:
        with reading(str(path)), Path(path).open("rb") as file:
            while block := file.read(1 << 20):
                total.update(block)
        total.update(b"\0")
    return total.hexdigest()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a reader's failure into a message about the file."""
    try:
        yield
    except FileNotFoundError as error:
        raise ChoiceError(f"{name}: no such file.") from error
    except (OSError, pl.exceptions.PolarsError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ChoiceError(f"{name} cannot be read. Is it cut off or damaged?\n  {reason}") from error


def scan(source: Source, columns: Sequence[str]) -> pl.LazyFrame:
    """The given columns of a source. Those of a text file are text, exactly as typed."""
    name = name_of(source)
    with reading(name):
        if not is_path(source):
            frame = as_polars(source).lazy()
        elif Path(source).suffix.lower() in (".parquet", ".pq"):
            frame = pl.scan_parquet(Path(source), glob=False)
        else:
            frame = pl.scan_csv(Path(source), infer_schema=False, glob=False)
        present = frame.collect_schema().names()
    wanted = list(dict.fromkeys(columns))
    if absent := [column for column in wanted if column not in present]:
        lines = (f"{name} has no column {column!r}. Nearest: {nearest(column, present)}." for column in absent)
        raise ChoiceError("\n".join(lines))
    return frame.select(wanted)


def check_output(path: str | Path) -> None:
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise ChoiceError(f"The output {path} must end in .csv or .parquet.")


def deliver(frame: pl.DataFrame, source: Source, output: str | Path | None = None) -> Any:
    """Write a result if asked to, and return it: as polars for a polars `source`, and otherwise as pandas."""
    if output is not None:
        check_output(output)
        with atomic(Path(output)) as scratch:
            (frame.write_csv if Path(output).suffix.lower() == ".csv" else frame.write_parquet)(scratch)
    return frame if isinstance(source, pl.DataFrame | pl.LazyFrame) else frame.to_pandas()
