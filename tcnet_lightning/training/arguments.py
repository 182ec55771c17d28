"""Python arguments and config files in the form that the command line's parser takes."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import yaml

from tcnet_lightning.checkpoints import format1, objects
from tcnet_lightning.core import typed_yaml
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import find_config
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.checkpoint import Trained

IN_MEMORY = "(an object in memory)"
TABLES = ("path", "catalogue", "offers")


@dataclass
class Objects:
    """What `fit` was given that no config file can hold. It goes around the parser."""

    tables: dict[str, Any] = field(default_factory=dict)  # data frames, by the data's setting
    trainer: dict[str, Any] = field(default_factory=dict)  # such as callbacks and loggers
    model: ChoiceModel | None = None
    init_from: ChoiceModel | None = None

    @classmethod
    def split(cls, settings: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """The objects among the settings, and the settings without them."""
        found, plain = cls(), dict(settings)
        for given in (plain.get("data"), plain.get("model")):
            if "<locals>" in type(given).__qualname__:
                raise ChoiceError(
                    f"A run names its classes, so define {type(given).__name__} at the top level of a file or "
                    "notebook, not inside a function."
                )
        if isinstance(data := plain.get("data"), ChoiceData):
            data = {"class_path": objects.class_name(type(data)), "init_args": data.settings()}
        if isinstance(data, dict) and isinstance(arguments := data.get("init_args"), dict):
            tables = {name: arguments[name] for name in TABLES if arguments.get(name) is not None}
            found.tables = {name: table for name, table in tables.items() if not isinstance(table, str | os.PathLike)}
            plain["data"] = data | {"init_args": arguments | dict.fromkeys(found.tables, IN_MEMORY)}
        if isinstance(trainer := plain.get("trainer"), dict):
            found.trainer, plain["trainer"] = _split_trainer(trainer)
        if isinstance(model := plain.get("model"), ChoiceModel):
            found.model, plain["model"] = model, objects.describe_for_training(model)
            if plain.get("init_from") is None and model.trained_on is not None:
                plain["init_from"] = model
        if isinstance(start := plain.get("init_from"), Trained):
            start = start.model
        if isinstance(start, ChoiceModel):
            found.init_from, plain["init_from"] = start, IN_MEMORY
        return found, plain


def _split_trainer(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    def is_object(value: Any) -> bool:
        return not isinstance(value, str | int | float | dict | os.PathLike | None) and not hasattr(value, "tolist")

    found: dict[str, Any] = {}
    plain: dict[str, Any] = {}
    for name, value in settings.items():
        if not isinstance(value, list | tuple):
            (found if is_object(value) else plain)[name] = value
            continue
        if given := [each for each in value if is_object(each)]:
            found[name] = given
        if described := [each for each in value if not is_object(each)]:
            plain[name] = described
    return found, plain


def as_flags(config: str | Path | Sequence[str | Path], flags: Sequence[str], settings: dict[str, Any]) -> list[str]:
    """Plain Python arguments in the command line's form, so that both give the same config."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise ChoiceError(f"A run's config cannot hold {value!r}. Give it as {{'class_path': ..., 'init_args': ...}}.")

    files = [config] if isinstance(config, str | Path) else config
    given = {key: value for key, value in settings.items() if value is not None}
    last = [json.dumps(given, default=plain, ensure_ascii=False)] if given else []
    args = [*(part for file in files for part in ("--config", str(file))), *flags]
    args += [part for text in last for part in ("--config", text)]
    return [_config(arg) if before in ("--config", "-c") else arg for before, arg in pairwise(["", *args])]


def _config(argument: str) -> str:
    """The config's path or text. The config of a format 1 run is migrated, so that it still reruns that run."""
    argument = find_config(argument)
    try:
        config = typed_yaml.load_yaml(argument if argument.startswith("{") else Path(argument).read_text("utf-8"))
        is_format1 = "plain" in config["model"]["init_args"]
    except (OSError, UnicodeError, yaml.YAMLError, LookupError, TypeError):
        return argument  # whatever is wrong with it is for the parser to say
    if not is_format1:
        return argument
    return yaml.safe_dump(config | {"model": format1.migrate_class({"class_path": "TCNet"} | config["model"])})
