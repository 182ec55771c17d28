"""Checked downloads. A file appears under its name only once it is whole and its SHA-256 is right."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError

ZIP_ERRORS = zipfile.BadZipFile, zlib.error, KeyError


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None = None
    members: Mapping[str, str] = field(default_factory=dict)  # their SHA-256, for a zip whose own is not known

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def on_github(path: str, sha256: str) -> Download:
    """`path` is owner/repository/commit/file."""
    return Download(f"https://raw.githubusercontent.com/{path}", sha256)


def fetch(downloads: Sequence[Download], folder: Path) -> None:
    """Fill `folder` with what it lacks. Processes need no lock: each renames a checked file of its own into place."""
    for position, download in enumerate(downloads):
        try:
            _retrieve(download, folder)
        except (OSError, ValueError, *ZIP_ERRORS) as error:
            wanted = [download, *(later for later in downloads[position + 1 :] if not (folder / later.name).exists())]
            lines = [
                f"Could not download {download.name}: {_reason(error)}.",
                "Fetch by hand:",
                *(f"  {each.url}\n    and save it as {folder / each.name}" for each in wanted),
                "Or give the folder that holds your own copy as `data_dir`.",
            ]
            if (folder / download.name).exists():
                lines.insert(0, f"{folder / download.name} is not the published file: its SHA-256 differs.")
            raise ChoiceError("\n".join(lines)) from error


def _retrieve(download: Download, folder: Path) -> None:
    import pooch

    def save(url: str, scratch: str, owner: Any) -> None:
        console.note(f"Downloading {url} to {folder}.")
        pooch.HTTPDownloader(chunk_size=1 << 16)(url, scratch, owner)
        for member, sha256 in download.members.items():
            with zipfile.ZipFile(scratch) as archive:
                if hashlib.sha256(archive.read(member)).hexdigest() != sha256:
                    raise ValueError(member)

    pooch.get_logger().setLevel("WARNING")
    pooch.retrieve(download.url, download.sha256, download.name, folder, downloader=save)


def _reason(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "what arrived is not the published file (its SHA-256 differs)"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    return error.strerror if isinstance(error.strerror, str) else "there is no connection, or it broke off"
