"""Data frames as sources. They stay in memory, and are saved only in the folder of a run that is trained on them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io import hub, sources
from tcnet_lightning.data_modules.io.outputs import write_table
from tcnet_lightning.data_modules.io.sources import Source

ENDING = ".frame.parquet"
NOT_SAVED = "(a data frame)"
"""What a checkpoint outside a run folder holds in place of a frame."""


def hold(source: Source) -> Source:
    """A source that means the same data from now on: an absolute path, or a copy of a frame."""
    if isinstance(source, str) and source == NOT_SAVED:
        return source
    is_frame = not (sources.is_path(source) or isinstance(source, sources.Named))
    return sources.as_polars(source).clone() if is_frame else sources.pin(source)


def file_for(setting: str, folder: Path | None) -> str:
    """Where a run folder keeps the frame of a setting such as `path`."""
    return NOT_SAVED if folder is None else str(folder.absolute() / f"{setting}{ENDING}")


def save(frame: pl.DataFrame, path: str) -> None:
    write_table(frame, Path(path))


def is_saved_frame(source: Source) -> bool:
    return isinstance(source, str) and source.endswith(ENDING)


def relocated(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The settings of a data class, with its saved frames in this run folder, which may have been moved."""
    moved = {name: file_for(name, folder) for name, value in settings.items() if is_saved_frame(value)}
    return {**settings, **{name: path for name, path in moved.items() if Path(path).exists()}}


def digest(tables: Sequence[Source]) -> str:
    """A hash of the sources' content. A frame has the same one in memory and in its run folder."""
    if any(isinstance(table, str) and table == NOT_SAVED for table in tables):
        raise ChoiceError(
            "This model was trained on a data frame, which its checkpoint does not hold. "
            "Score it with `Trainer.test(model, datamodule=data)`, or train it with `fit`, which saves the frame."
        )

    def opened(path: str) -> pl.DataFrame:
        with sources.reading(path):
            return pl.read_parquet(path, glob=False)

    return sources.digest([opened(table) if is_saved_frame(table) else table for table in tables])


def format1_digest(tables: Sequence[Source]) -> str:
    """The digest that format 1 runs hold. It depends on the version of polars, unless all sources are files."""
    with TemporaryDirectory() as scratch:
        files = list(tables)
        for position, table in enumerate(tables):
            path = Path(scratch, str(position))
            if isinstance(table, pl.DataFrame):
                table.write_parquet(path, compression="lz4")
            elif str(table).startswith(hub.PREFIX) and isinstance(fetched := hub.fetch(table), pl.DataFrame):
                path.write_bytes(str(fetched.schema).encode() + fetched.hash_rows().to_numpy().tobytes())
            files[position] = path if path.exists() else table
        return sources.digest(files)
