"""Configs as flat maps of dotted keys, in which a later one simply overrides an earlier one."""

from pathlib import Path
from typing import Any, TypeAlias

import yaml

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import find_config
from tcnet_lightning.core.typed_yaml import load_yaml

Flat: TypeAlias = dict[str, Any]
"""Such as {"model.class_path": "TCNet", "model.hidden_dim": 64, "trainer.max_epochs": 3}."""

CLASS_SECTIONS = ("model", "data")
SECTIONS = (*CLASS_SECTIONS, "trainer", "training", "wandb")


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
        content = load_yaml(path.read_text(encoding="utf-8-sig"))  # as `fit` does
    except (yaml.YAMLError, UnicodeError) as error:
        raise ChoiceError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ChoiceError(f"{path} must hold `key: value` settings.")
    return content


def read_layers(entry: Any, beside: Path) -> list[Flat]:
    """An entry of a sweep file is a config file's name, settings written in place, or a list of those."""
    layers = []
    for layer in entry if isinstance(entry, list) else [] if entry is None else [entry]:
        if not isinstance(layer, dict | str):
            raise ChoiceError(f"{layer!r} is neither the name of a config file nor `key: value` settings.")
        layers.append(flatten(read_yaml(find_file(layer, beside)) if isinstance(layer, str) else layer))
    return layers


def flatten(config: dict[str, Any], prefix: str = "") -> Flat:
    """A setting's own value, such as a map of items, stays whole."""
    flat: Flat = {}
    for name, value in config.items():
        key = f"{prefix}{name}".replace(".init_args", "", 1)
        if isinstance(value, dict) and "." not in key:
            flat |= flatten(value, f"{key}.")
        elif isinstance(value, dict) and key.startswith("grid.") and key.count(".") == 1:
            flat |= {f"grid.{inner}": values for inner, values in flatten({name: value}).items()}
        elif key in SECTIONS and is_file_name(value):
            flat |= flatten({key: read_yaml(find_file(value))})
        elif key not in SECTIONS or value is not None:
            flat[f"{key}.class_path" if key in CLASS_SECTIONS else key] = value
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.partition(".")
        if name and section in flat:
            raise ChoiceError(f"`{section}` must hold `key: value` settings, not {flat[section]!r}.")
        if not name:
            config[key] = value
        elif section in CLASS_SECTIONS and name != "class_path":
            config.setdefault(section, {}).setdefault("init_args", {})[name] = value
        else:
            config.setdefault(section, {})[name] = value
    return config
