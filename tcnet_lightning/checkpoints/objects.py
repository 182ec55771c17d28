"""Models and data classes as plain values, `{"class_path": ..., "init_args": ...}`, and back."""

import json
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule

from tcnet_lightning import catalogue
from tcnet_lightning.checkpoints import format1
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.storage import frames


def class_name(cls: type) -> str:
    """Our own classes go by their short names, so that their modules are free to move."""
    is_ours = cls.__name__ in catalogue.CLASSES and catalogue.find(cls.__name__) is cls
    return cls.__name__ if is_ours else f"{cls.__module__}.{cls.__qualname__}"


def describe_model(model: LightningModule) -> dict[str, Any]:
    """Lightning's `hparams` also hold what a subclass passed to its parent, and notes of LightningCLI."""
    parameters = signature(type(model)).parameters
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    names = [name for name in model.hparams if name in parameters or (takes_any and not name.startswith("_"))]
    settings = {name: model.hparams[name] for name in names}
    return {"class_path": class_name(type(model)), "init_args": _plain(settings)}


def describe_for_training(model: LightningModule) -> dict[str, Any]:
    """As `describe_model`, but today's default takes the place of format 1's, with the settings that it still has."""
    description = describe_model(model)
    if description["class_path"] != format1.DEFAULT_MODEL:
        return description
    known = signature(catalogue.find("TCNet")).parameters
    settings = {name: value for name, value in description["init_args"].items() if name in known}
    return {"class_path": "TCNet", "init_args": settings}


def differences(saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """How a saved model's description differs from another. A setting that only one has came with another release."""
    if saved["class_path"] != given["class_path"]:
        return [f"its class is {saved['class_path']}"]
    settings = saved["init_args"].items()
    return [f"its {name} is {value!r}" for name, value in settings if given["init_args"].get(name, value) != value]


def describe_data(data: ChoiceData) -> dict[str, Any]:
    """With the digest of its files, and what it has learnt about reading tables like them."""
    return {
        "class_path": class_name(type(data)),
        "init_args": _plain(data.settings_for_run()),
        "digest": data.digest,
        "remembered": data.facts.to_json(),
    }


def restore_data(description: dict[str, Any], path: Path) -> ChoiceData:
    data = instantiate(description, ChoiceData, path, frames.relocated(description["init_args"], path.parent))
    data.facts = TableFacts.from_json(description["remembered"])
    return data


def instantiate(
    description: dict[str, Any],
    base: type,
    path: Path,
    changes: dict[str, Any] | None = None,
    expected: type | None = None,
) -> Any:
    """An object of a subclass of `base`. If it is of the `expected` class, that need not be importable."""
    name, settings = description["class_path"], description.get("init_args", {}) | (changes or {})
    try:
        found = expected if expected and class_name(expected) == name else catalogue.find_class(name)
    except ChoiceError as error:
        raise ChoiceError(f"{path} needs the class {name}, which cannot be imported from here.\n{error}") from error
    if not issubclass(found, base):
        raise ChoiceError(f"{path} names the class {name}, which is no {base.__name__}.")
    try:
        signature(found).bind(**settings)
    except TypeError as error:
        raise ChoiceError(f"The settings in {path} do not fit {name} as it is now: {error}.") from error
    return found(**settings)


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.loads(json.dumps(settings, default=convert))
