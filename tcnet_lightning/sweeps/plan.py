"""Expands a sweep file into its runs: data × models × grid × seeds."""

import itertools
import re
from inspect import signature
from pathlib import Path
from typing import Any

import xxhash
import yaml

from tcnet_lightning.catalogue import find_class
from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.models.mnl import MNL
from tcnet_lightning.runtime.run_folder import FREE
from tcnet_lightning.sweeps.layers import Flat, flatten, is_file_name, nest, read_layers, read_yaml
from tcnet_lightning.sweeps.trials import Sweep, Trial
from tcnet_lightning.training.config import OWN_KEYS, RunConfig, as_flags

KEYS = ("data", "models", "grid", "seeds", "shared", "baseline", "sweep_dir")


def plan(path: Path, sweep_dir: str | None = None, data_dir: str | None = None, overrides: Flat | None = None) -> Sweep:
    """Every run's config is its data's, then `shared`, its model's, a point of the grid and the overrides."""
    spec, overrides = read_yaml(path), flatten(overrides or {})
    for key in spec.keys() - set(KEYS):
        raise ChoiceError(f"{path}: a sweep has no key {key!r}. Its keys are {', '.join(KEYS)}.")
    datasets, models = (_entries(path, spec, key) for key in ("data", "models"))
    shared = read_layers(spec.get("shared"), path.parent)
    grid = _grid(path, _merge(read_layers(spec.get("grid"), path.parent)))
    seeds = _distinct(overrides.get("seed_everything", spec.get("seeds", 0)))
    if not seeds or not all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds):
        raise ChoiceError(f"{path}: `seeds` must be a list of whole numbers, such as [0, 1, 2].")
    if (baseline := spec.get("baseline", "MNL")) not in (*models, "MNL"):
        raise ChoiceError(f"{path}: the baseline {baseline!r} is not among the models: {format_list(list(models))}.")
    folder = Path(sweep_dir or spec.get("sweep_dir") or Path("runs", path.stem)).expanduser()

    classes = {name: _class_of(path, name, layers) for name, layers in models.items()}
    known = {f"model.{name}" for cls in classes.values() for name in signature(cls).parameters}
    for layer in itertools.chain(*datasets.values(), shared, [grid, overrides]):
        for key in () if "model.class_path" in layer else layer:
            if key.startswith("model.") and key not in known:
                raise ChoiceError(f"{path}: none of the models has {key!r}. The nearest are {nearest(key, known)}.")

    trials = []
    for (data, data_layers), (model, cls) in itertools.product(datasets.items(), classes.items()):
        own = _merge(models[model])
        own_grid = {key.removeprefix("grid."): own.pop(key) for key in list(own) if key.startswith("grid.")}
        axes = _for_model(cls, grid) | _grid(path, own_grid)
        axes = {key: values for key, values in axes.items() if key not in overrides}
        base = _merge([_for_model(cls, layer) for layer in (*data_layers, *shared)]) | own | _for_model(cls, overrides)
        if "data.class_path" not in base:
            raise ChoiceError(f"{path}: the data entry {data!r} has no `data` section with a `class_path`.")
        if data_dir and "data_dir" in signature(_class_in(base, "data")).parameters:
            base["data.data_dir"] = str(Path(data_dir).expanduser().absolute())
        for values, seed in itertools.product(itertools.product(*axes.values()), seeds):
            point = dict(zip(axes, values, strict=True))
            trials.append(_trial(folder, data, model, point, seed, base | point | {"seed_everything": seed}))
    return Sweep(folder, baseline, trials)


def check(trials: list[Trial]) -> None:
    """Parse one config for each data set, model and grid value, so that a slip is not found by a thousand jobs."""
    seen: set[str] = set()
    for trial in trials:
        parts = {f"data {trial.data}", f"model {trial.model}", *map(repr, trial.point.items())}
        if not parts <= seen:
            seen |= parts
            try:
                RunConfig(as_flags([], [], nest(trial.config))).config_init.wandb.check()
            except ChoiceError as error:
                raise ChoiceError(f"{trial.name}: {error}") from error


def _entries(path: Path, spec: dict[str, Any], key: str) -> dict[str, list[Flat]]:
    """The layers of each named entry. In a list, a file is named by its stem and a class by itself."""
    section, entries = key.removesuffix("s"), spec.get(key)
    if not entries:
        raise ChoiceError(f"{path} lists no `{key}`.")
    if isinstance(entries, dict) and "class_path" in entries:
        entries = {entries["class_path"]: entries}
    elif not isinstance(entries, dict):
        listed = entries if isinstance(entries, list) else [entries]
        entries = {Path(text).stem if is_file_name(text) else text: text for text in listed if isinstance(text, str)}
        if len(entries) < len(listed):
            raise ChoiceError(f"{path}: each of `{key}` needs a name of its own. Write them as `name: entry`.")
    named = {}
    for name, entry in entries.items():
        names_a_class = isinstance(entry, str) and not is_file_name(entry)
        if names_a_class:
            entry = {section: entry}
        elif isinstance(entry, dict) and entry.keys() & {"class_path", "init_args"}:
            entry = {section: {k: v for k, v in entry.items() if k != "grid"}, "grid": entry.get("grid", {})}
        named[str(name)] = read_layers(entry, path.parent)
    return named


def _class_of(path: Path, name: str, layers: list[Flat]) -> type:
    """An entry that gives no class is named after one."""
    if any(key.startswith("data.") for layer in layers for key in layer):
        raise ChoiceError(f"{path}: the model {name!r} has `data` settings, but all models must see the same data.")
    layers.insert(0, {"model.class_path": name})
    return _class_in(_merge(layers))


def _class_in(layer: Flat, section: str = "model") -> type:
    return find_class(str(layer[f"{section}.class_path"]))


def _grid(path: Path, axes: Flat) -> dict[str, list[Any]]:
    for key, values in axes.items():
        if key.startswith("data.") or key in ("seed_everything", "model.class_path"):
            raise ChoiceError(f"{path}: {key!r} is not a setting to tune. List it under `data`, `models` or `seeds`.")
        if values == []:
            raise ChoiceError(f"{path}: the grid lists no values for {key!r}.")
    return {key: _distinct(values) for key, values in axes.items()}


def _distinct(values: Any) -> list[Any]:
    return list({repr(value): value for value in (values if isinstance(values, list) else [values])}.values())


def _merge(layers: list[Flat]) -> Flat:
    return {key: value for layer in layers for key, value in layer.items()}


def _has(cls: type, key: str) -> bool:
    if key.startswith("model."):
        return key.removeprefix("model.") in signature(cls).parameters
    return not (issubclass(cls, MNL) and (key.startswith("training.") or key in OWN_KEYS.values()))  # it is solved


def _for_model(cls: type, layer: Flat) -> Flat:
    """What applies of settings that are meant for all models. A `model` section that names a class is for it alone."""
    if "model.class_path" not in layer:
        return {key: value for key, value in layer.items() if _has(cls, key)}
    own = _class_in(layer) is cls
    return {key: value for key, value in layer.items() if (own if key.startswith("model.") else _has(cls, key))}


def _trial(folder: Path, data: str, model: str, point: Flat, seed: int, config: Flat) -> Trial:
    # The name ends in a hash of the whole config, so that no edit of the sweep can take up another config's run.
    identity = sorted((key, value) for key, value in config.items() if not key.startswith(FREE))
    digest = xxhash.xxh3_64_hexdigest(yaml.safe_dump([data, model, identity], sort_keys=False).encode())[:10]
    settings = "".join(f"{key.rpartition('.')[2]}={value}," for key, value in point.items())[:100]
    parts = [re.sub(r"[^\w=,.-]|^[.-]", "_", part) for part in (data[:60], model[:60], f"{settings}seed={seed}")]
    name = f"{parts[0]}/{parts[1]}/{parts[2]}-{digest}"
    tracking = {"wandb.group": config.get("wandb.group") or folder.absolute().name, "wandb.name": name}
    return Trial(data, model, point, seed, name, config | tracking | {"run_dir": str(folder / name)})
