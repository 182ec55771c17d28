"""Files that are whole or absent, and the per-user cache."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from tcnet_lightning.core.errors import ChoiceError

PACKAGE = Path(__file__).parents[1]
WRITTEN = ".written"
"""In a folder that has this file, it lists the checksums of all that `atomic` has written there and below."""


def cache_dir() -> Path:
    return Path(os.environ.get("TCNET_CACHE") or user_cache_path("tcnet_lightning")).absolute()


def find_config(name: str) -> str:
    """`configs/...` means the installed package's own copy, where the working folder has no such file."""
    if name.startswith("configs/") and not Path(name).exists() and (shipped := PACKAGE / name).is_file():
        return str(shipped)
    return name


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has ended well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            for record in filter(Path.is_file, (folder / WRITTEN for folder in scratch.resolve().parents)):
                with record.open("a") as lines:
                    lines.write(f"{checksum(scratch)}\n")
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise ChoiceError(f"Could not write {path}: {error.strerror or error}.") from error


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
