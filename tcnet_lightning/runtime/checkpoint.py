"""The self-contained checkpoint: weights, column roles, vocabularies and scaling, as plain values."""

import io
import json
import pickle
import zipfile
from dataclasses import asdict, dataclass, replace
from inspect import signature
from pathlib import Path
from typing import Any, TypeVar

import lightning
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from tcnet_lightning.catalogue import find_class
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import atomic
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.run_folder import RunFolder

FORMAT_VERSION = 1

T = TypeVar("T")


@dataclass(frozen=True)
class Trained:
    """A model as it was saved, with the description of the data that it was trained on."""

    model: ChoiceModel
    data: ChoiceData
    digest: str  # of the training files
    path: Path

    @property
    def schema(self) -> Schema:
        return self.model.schema

    def prepare_data(self) -> ChoiceData:
        """The run's own data, encoded and split as in training."""
        self.data.prepare()
        if self.data.digest != self.digest:
            raise ChoiceError(
                f"{', '.join(self.data.files())} has changed since this model was trained, so its splits are no "
                "longer known. Put the file back, or use `predict` on the new one."
            )
        if self.data.schema != self.schema:
            self.data.prepare(self.schema)
        return self.data


def contents(config: dict[str, Any], data: ChoiceData) -> dict[str, Any]:
    """All but the weights. The schema is one string because pickling a large vocabulary is slow."""
    return {
        "pytorch-lightning_version": lightning.__version__,
        "format_version": FORMAT_VERSION,
        "model": config["model"],
        "data": config["data"],
        "data_digest": data.digest,
        "schema": json.dumps(asdict(data.schema)),
        "remembered": json.dumps(data.remembered),
    }


def write(saved: dict[str, Any], path: Path) -> None:
    torch.save(saved, buffer := io.BytesIO())  # torch would hide a full disk behind an error of its own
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
    if not isinstance(saved, dict) or "format_version" not in saved:
        raise ChoiceError(f"{path} is not a checkpoint of tcnet_lightning.")
    if saved["format_version"] > FORMAT_VERSION:
        raise ChoiceError(
            f"{path} has a newer format ({saved['format_version']}) than this release reads ({FORMAT_VERSION}). "
            "Upgrade tcnet_lightning."
        )
    return saved


def load(ckpt_path: Any, data: dict[str, Any] | None = None) -> Trained:
    """Load a model. Every function that takes a `ckpt_path` also takes the result.

    Args:
        ckpt_path: A checkpoint, or a run or its folder, which stand for its best checkpoint.
        data: Settings for reading tables to predict on, where they differ from training.
    """
    trained = ckpt_path if isinstance(ckpt_path, Trained) else _load(Path(ckpt_path).expanduser())
    return replace(trained, data=trained.data.for_input(data)) if data else trained


def _load(path: Path) -> Trained:
    path = RunFolder(path).best if path.is_dir() else path
    saved = read(path)
    model = _instantiate(saved["model"], ChoiceModel, path)
    with torch.random.fork_rng(devices=[]):
        model.attach(Schema.from_dict(json.loads(saved["schema"])))
    restore(model, saved, path)
    data = _instantiate(saved["data"], ChoiceData, path)
    data.remembered = json.loads(saved["remembered"])
    return Trained(model.eval(), data, saved["data_digest"], path)


def restore(model: ChoiceModel, saved: dict[str, Any], path: Path) -> None:
    try:
        model.load_state_dict(saved["state_dict"])
    except RuntimeError as error:
        raise ChoiceError(f"The weights in {path} do not fit {saved['model']['class_path']} as it is now.") from error


def _instantiate(spec: dict[str, Any], base: type[T], path: Path) -> T:
    name, settings = spec["class_path"], spec.get("init_args", {})
    try:
        found = find_class(name)
    except ChoiceError as error:
        raise ChoiceError(f"{path} needs the class {name}, which cannot be imported from here.\n{error}") from error
    if not issubclass(found, base):
        raise ChoiceError(f"{path} names the class {name}, which is no {base.__name__}.")
    try:
        signature(found).bind(**settings)
    except TypeError as error:
        raise ChoiceError(f"The settings in {path} do not fit {name} as it is now: {error}.") from error
    return found(**settings)


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read(Path(path))
