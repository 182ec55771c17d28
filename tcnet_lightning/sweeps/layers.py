"""The layers of a sweep's configs. Their keys are dotted, so that each model can be given the ones that it has."""

import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import find_config
from tcnet_lightning.core.typed_yaml import load_yaml
from tcnet_lightning.training.config import RunConfig

type Flat = dict[str, Any]
"""Such as {"model.class_path": "TCNet", "model.hidden_dim": 64, "trainer.max_epochs": 3}."""

CLASS_SECTIONS = ("model", "data")
SECTIONS = (*CLASS_SECTIONS, "trainer", "training", "wandb")


class LayerParser:
    """Merges layers as `fit` merges its configs."""

    parser: ArgumentParser | None = None

    def merge(self, layers: Sequence[Flat]) -> Flat:
        """The settings that the layers give, checked, and without the defaults."""
        flags = [f"--config={json.dumps(nest(layer), ensure_ascii=False, default=str)}" for layer in layers if layer]
        self.parser = self.parser or RunConfig(flags).parser
        try:
            with warnings.catch_warnings(action="ignore"):  # about the settings that a change of class drops
                merged = self.parser.parse_args(flags, defaults=False)
        except ArgumentError:
            RunConfig(flags)  # raises the same error in plain words
            raise
        return flatten(json.loads(self.parser.dump(merged, format="json", skip_unset=False)))


def is_file_name(text: object) -> bool:
    return isinstance(text, str) and text.endswith((".yaml", ".yml", ".json"))


def find_file(name: str | Path, *beside: Path) -> Path:
    """Look beside the file that names it, in the working directory, and among the package's own configs."""
    given = Path(name).expanduser()
    for path in (*(folder / given for folder in beside), Path(find_config(str(given)))):
        if path.is_file():
            return path
    raise ChoiceError(f"{name}: no such file.")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = load_yaml(path.read_text(encoding="utf-8-sig"))
    except (yaml.YAMLError, UnicodeError) as error:
        raise ChoiceError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ChoiceError(f"{path} must hold `key: value` settings.")
    return content


def read_layers(entry: object, beside: Path) -> list[Flat]:
    """An entry of a sweep file is a config file's name, settings written in place, or a list of those."""
    if entry is None:
        return []
    layers = []
    for layer in entry if isinstance(entry, list) else [entry]:
        if not isinstance(layer, dict | str):
            raise ChoiceError(f"{layer!r} is neither the name of a config file nor `key: value` settings.")
        layers.append(flatten(read_yaml(find_file(layer, beside)) if isinstance(layer, str) else layer))
    return layers


def flatten(config: dict[str, Any], prefix: str = "") -> Flat:
    """Spell a config's keys as on the command line. A setting's own value, such as a map of items, stays whole."""
    flat: Flat = {}
    for name, value in config.items():
        key = f"{prefix}{name}".replace(".init_args", "", 1)
        if isinstance(value, dict) and "." not in key:
            flat |= flatten(value, f"{key}.")
        elif isinstance(value, dict) and key.startswith("grid.") and key.count(".") == 1:
            flat |= {f"grid.{inner}": values for inner, values in flatten({name: value}).items()}
        elif key in SECTIONS and is_file_name(value):
            flat |= flatten({key: read_yaml(find_file(value))})
        elif key in CLASS_SECTIONS and value is not None:
            flat[f"{key}.class_path"] = value
        elif key not in SECTIONS:
            flat[key] = value
        elif value is not None:
            raise ChoiceError(f"`{key}` must hold `key: value` settings, not {value!r}.")
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    """The inverse of `flatten`."""
    spelt_out = {re.sub(r"^(model|data)\.(?!class_path$)", r"\1.init_args.", key): flat[key] for key in flat}
    return Namespace(spelt_out).as_dict()
