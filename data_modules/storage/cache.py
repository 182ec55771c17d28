"""The per-user cache of encoded data, which the processes of a machine share."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl
from filelock import FileLock

from tcnet_lightning.core import console
from tcnet_lightning.core.files import cache_dir, write_text
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.storage.store import Store

if TYPE_CHECKING:
    from datasets import Dataset


@dataclass(frozen=True)
class Description:
    """All that is known of encoded data without its arrays."""

    schema: Schema
    summary: dict[str, Any]
    facts: TableFacts
    leave_one_out: bool  # `chosen` marks whole baskets, from which the steps of `sequential` are drawn
    ranked: bool  # situations with the same id are the steps of a ranking

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        schema, facts = Schema.from_dict(saved["schema"]), TableFacts(**saved["facts"])
        return cls(schema, saved["summary"], facts, saved["leave_one_out"], saved["ranked"])


@dataclass(frozen=True)
class Encoded:
    description: Description
    store: Store
    dataset: "Dataset"  # which shares the store's memory


class Entry:
    """The files of one key: the store, its description, and a checksum of both, which is written last."""

    def __init__(self, key: str) -> None:
        self.stem = cache_dir() / "stores" / key
        self.arrays, self.description, self.checksum = (self._file(kind) for kind in ("arrow", "json", "checksum"))

    def _file(self, kind: str) -> Path:
        return self.stem.with_suffix(f".{kind}")

    def is_intact(self) -> bool:
        files = self.arrays, self.description, self.checksum
        return all(file.is_file() for file in files) and self.checksum.read_bytes() == self._digest().encode()

    def _digest(self) -> str:
        return sources.digest([self.arrays, self.description])

    def read(self) -> Encoded:
        return Encoded(Description.from_dict(json.loads(self.description.read_bytes())), *Store.open(self.arrays))

    def read_or_build(self, build: Callable[[], tuple[Description, Store, pl.Series]]) -> Encoded:
        """Of the processes that find the entry missing or damaged, one writes it from what `build` returns."""
        self.stem.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._file("lock")):
            if not self.is_intact():
                with console.progress() as bar:
                    bar.add_task("Reading and checking the data", total=None)
                    self._write(*build())
        return self.read()

    def _write(self, description: Description, store: Store, situation_ids: pl.Series) -> None:
        store.save(self.arrays, situation_ids)
        write_text(self.description, json.dumps(asdict(description)))
        write_text(self.checksum, self._digest())
