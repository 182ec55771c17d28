"""A trained model together with the description of its data: what every command loads."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lightning.pytorch.plugins import TorchCheckpointIO

from tcnet_lightning.checkpoints import files, objects
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.run_folder import RunFolder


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

    @property
    def layout(self) -> ChoiceData:
        """The data class that reads its tables: for a public data set, a long, wide or basket table."""
        return self.data.layout(None) if isinstance(self.data, PublicData) else self.data

    def prepare_data(self) -> ChoiceData:
        """The run's own data, encoded and split as in training."""
        if not self.data.has_digest(self.digest):
            raise ChoiceError(
                f"{', '.join(self.data.files())} has changed since this model was trained, so its splits are no "
                "longer known. Put the file back, or use `predict` on the new one."
            )
        self.model.serve(self.data)
        return self.data


ModelSource = str | os.PathLike[str] | Trained | ChoiceModel
"""A checkpoint, a run or its folder, the result of `load`, or a model that a Trainer has fitted."""


def load(ckpt_path: ModelSource, data: dict[str, Any] | None = None) -> Trained:
    """Load a model. Every function that takes a `ckpt_path` also takes the result.

    Args:
        ckpt_path: A checkpoint, or a finished run or its folder, which stand for its best checkpoint.
        data: Settings for reading tables to predict on, where they differ from training.
    """
    trained = ckpt_path if isinstance(ckpt_path, Trained) else _load(ckpt_path)
    return replace(trained, data=trained.data.for_input(data)) if data else trained


def _load(source: str | os.PathLike[str] | ChoiceModel) -> Trained:
    if isinstance(source, ChoiceModel):
        model, path = source, Path(type(source).__name__)
        model.require_trained()
    else:
        if Path(source).expanduser().is_dir():
            RunFolder.at(source).require_finished()
        path = files.locate(source)
        model = ChoiceModel.load_from_checkpoint(path)
    assert model.trained_on is not None
    data = objects.restore_data(model.trained_on, path)
    data.schema = data.given_schema = model.schema
    return Trained(model, data, model.trained_on["digest"], path)


class AtomicCheckpointIO(TorchCheckpointIO):
    """A checkpoint is written whole or not at all, and a damaged one gets a message."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        files.write(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return files.read(Path(path))
