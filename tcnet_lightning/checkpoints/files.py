"""Reads and writes checkpoints. They hold only plain values and tensors, and are read in today's format."""

import io
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import lightning
import torch

from tcnet_lightning.checkpoints import format1
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import atomic

FORMAT_VERSION = 2
HEADER: dict[str, Any] = {"format_version": FORMAT_VERSION, "pytorch-lightning_version": lightning.__version__}
MIGRATIONS = {1: format1.migrate}
"""Each turns a checkpoint of its format into one of the next."""


def locate(path: str | os.PathLike[str]) -> Path:
    """A run folder stands for its best checkpoint."""
    path = Path(path).expanduser()
    return path / "best.ckpt" if path.is_dir() else path


def write(saved: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch would hide a full disk behind an error of its own
    torch.save(saved, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ChoiceError(f"There is no checkpoint at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums
                raise zipfile.BadZipFile
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ChoiceError(f"{path} is not a checkpoint of tcnet_lightning: it holds more than plain values.") from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
        raise ChoiceError(f"{path} is damaged or cut off, or is not a checkpoint.") from error
    return migrate(saved, str(path))


def migrate(saved: Any, name: str = "The file") -> dict[str, Any]:
    if not isinstance(saved, dict) or "format_version" not in saved:
        raise ChoiceError(f"{name} is not a checkpoint of tcnet_lightning.")
    if saved["format_version"] > FORMAT_VERSION:
        raise ChoiceError(
            f"{name} has a newer format ({saved['format_version']}) than this release reads ({FORMAT_VERSION}). "
            "Upgrade tcnet_lightning."
        )
    while saved["format_version"] < FORMAT_VERSION:
        saved = MIGRATIONS[saved["format_version"]](saved)
    return saved
