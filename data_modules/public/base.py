"""What the public data sets share: finding their files, and handing them to a general table reader."""

import copy
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import cache_dir
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.io.sources import Source, is_path, reading
from tcnet_lightning.data_modules.public.downloads import ZIP_ERRORS, Download, fetch
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.data_modules.validation.rows import Rows


@dataclass(eq=False)
class PublicData(ChoiceData):
    """A published data set. Nothing is downloaded or read until its rows are needed.

    Args:
        data_dir: The folder that holds the files under their published names. By default, a per-user cache that
            is filled by download.
    """

    data_dir: str | None = None

    source_fields: ClassVar[tuple[str, ...]] = ("data_dir",)
    subfolder: ClassVar[str]
    """Its folder in the cache, and in a `data_dir` that holds several data sets."""
    downloads: ClassVar[tuple[Download, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.given_for_input: dict[str, Any] = {}

    def layout(self, source: Source) -> UserTable:
        """The general reader that takes this data set's table. Its `source` is None when it serves prediction."""
        raise NotImplementedError

    def unpack(self, source: Source) -> Source:
        """A published file that is no table, as one."""
        return source

    def finish(self, rows: Rows) -> Rows:
        """What is left to do once the rows are long."""
        return rows

    def labelled(self) -> Source:
        return self.unpack(self.files()[0])

    def rows(self) -> Rows:
        self._layout = self.layout(self.labelled())
        self._layout.given_schema = self.given_schema
        return self.finish(self._layout.rows())

    def learned_facts(self) -> TableFacts:
        return self._layout.learned_facts()

    def for_input(self, settings: dict[str, Any]) -> Self:
        changed = copy.copy(self)
        changed.given_for_input = self.given_for_input | settings
        return changed

    def input_rows(
        self,
        source: Source,
        taken: str | None = None,
        extra: Sequence[str] = (),
        weight: str | bool = False,
        trim: bool = False,
        customers: bool = True,
    ) -> Rows:
        return self.finish(self._input_layout().input_rows(self.unpack(source), taken, extra, weight, trim, customers))

    def history_rows(self, source: Source) -> Rows:
        return self.finish(self._input_layout().history_rows(self.unpack(source)))

    def _input_layout(self) -> UserTable:
        layout = self.layout(None).for_input(self.given_for_input)
        layout.facts, layout.given_schema = self.facts, self.given_schema
        return layout

    def files(self) -> list[str]:
        return [self.locate(download.name) for download in self.downloads]

    def locate(self, *names: str) -> str:
        """The path of a file, which may go by any of these names."""
        root = Path(self.data_dir) if self.data_dir else cache_dir() / "downloads" / self.subfolder
        if not self.data_dir:
            fetch(self.downloads, root)
        for path in (folder / name for folder in (root, root / self.subfolder) for name in names):
            if path.is_file():
                return str(path)
        absent = f"There is no folder {root}" if self.data_dir and not root.is_dir() else "It is not there"
        raise ChoiceError(
            f"{type(self).__name__} needs the file {root / names[0]}. {absent}: put it there, or give the folder "
            f"that holds it as `data_dir`.\n{self.how_to_get()}"
        )

    def how_to_get(self) -> str:
        urls = (f"  {download.url}" for download in self.downloads)
        return "\n".join(["Leave `data_dir` out to download the data, or fetch it by hand:", *urls])


def ends_in(source: Source, *endings: str) -> bool:
    return is_path(source) and Path(source).suffix.lower() in endings


def read_text(path: str | Path, member: str) -> str:
    """The text of a file, or, if the file is a zip, of that member of it."""
    with reading(str(path)):
        if not ends_in(path, ".zip"):
            return Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace")
        try:
            with zipfile.ZipFile(Path(path).expanduser()) as archive:
                return archive.read(member).decode("utf-8-sig", errors="replace")
        except ZIP_ERRORS as error:
            raise ChoiceError(f"{path} is damaged or cut off, or does not hold {member}.") from error
