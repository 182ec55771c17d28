"""Expands a sweep file into its runs: data × models × grid × seeds."""

import itertools
import re
from collections import ChainMap
from collections.abc import Iterable
from inspect import signature
from pathlib import Path
from typing import Any

import xxhash
import yaml

from tcnet_lightning.catalogue import find_class
from tcnet_lightning.checkpoints.objects import class_name
from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.models.paper_tcnet import PaperTCNet
from tcnet_lightning.models.solved import SolvedModel
from tcnet_lightning.models.tcnet import TCNet
from tcnet_lightning.runtime.run_folder import FREE
from tcnet_lightning.sweeps.layers import Flat, LayerParser, flatten, is_file_name, nest, read_layers, read_yaml
from tcnet_lightning.sweeps.trials import Sweep, Trial
from tcnet_lightning.training.config import OWN_KEYS, RunConfig

KEYS = ("data", "models", "grid", "seeds", "shared", "baseline", "sweep_dir")
SAME_PRECISION = {"trainer.precision": "32-true"}
"""Unless the sweep sets another. A model's own default depends on the CPU, which would make a comparison unfair."""


def plan(path: Path, sweep_dir: str | None = None, data_dir: str | None = None, overrides: Flat | None = None) -> Sweep:
    """Every run's config is its data's, then `shared`, its model's, a point of the grid and the overrides."""
    spec, overrides = read_yaml(path), flatten(overrides or {})
    folder = Path(sweep_dir or spec.get("sweep_dir") or Path("runs", path.stem)).expanduser()
    try:
        return _plan(spec, path.parent, folder, data_dir, overrides)
    except ChoiceError as error:
        raise ChoiceError(f"{path}: {error}") from error


def check(trials: list[Trial]) -> None:
    """Build one config for each data set, model and grid value, so that a mistake is not found by a thousand jobs."""
    seen: set[str] = set()
    for trial in trials:
        parts = {f"data {trial.data}", f"model {trial.model}", *map(repr, trial.point.items())}
        if not parts <= seen:
            seen |= parts
            try:
                RunConfig.of([], [], nest(trial.config)).config_init.wandb.check()
            except ChoiceError as error:
                raise ChoiceError(f"{trial.name}: {error}") from error


def _plan(spec: dict[str, Any], beside: Path, folder: Path, data_dir: str | None, overrides: Flat) -> Sweep:
    for key in spec.keys() - set(KEYS):
        raise ChoiceError(f"A sweep has no key {key!r}. Its keys are {', '.join(KEYS)}.")
    datasets, models = _entries(spec, "data", beside), _entries(spec, "models", beside)
    shared = read_layers(spec.get("shared"), beside)
    grid = _axes(read_layers(spec.get("grid"), beside))
    seeds = _distinct(overrides.get("seed_everything", spec.get("seeds", 0)))
    if not seeds or not all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds):
        raise ChoiceError("`seeds` must be a list of whole numbers, such as [0, 1, 2].")
    baseline = spec.get("baseline", "MNL")
    if baseline not in (*models, "MNL"):
        raise ChoiceError(f"The baseline {baseline!r} is not among the models: {format_list(list(models))}.")

    classes = {name: _model_class(name, layers) for name, layers in models.items()}
    for_all_models = [*itertools.chain(*datasets.values()), *shared, grid, overrides]
    for name, cls in classes.items():
        _require_intended_tcnet(name, cls, [*for_all_models, *models[name]], spec)
    _require_known_model_keys(for_all_models, classes.values())

    trials, parser = [], LayerParser()
    for (data, data_layers), (model, cls) in itertools.product(datasets.items(), classes.items()):
        own, own_grid = _split_off_grid(models[model])
        axes = {key: values for key, values in (_for_model(cls, grid) | own_grid).items() if key not in overrides}
        layers = [{"model.class_path": class_name(cls)}]
        layers += [_for_model(cls, layer) for layer in (*data_layers, *shared)]
        layers += [*own, _for_model(cls, overrides)]
        data_class = _class_in(layers, "data")
        if data_class is None:
            raise ChoiceError(f"The data entry {data!r} has no `data` section with a `class_path`.")
        if data_dir and "data_dir" in signature(data_class).parameters:
            layers.append({"data.data_dir": str(Path(data_dir).expanduser().absolute())})
        base = parser.merge(layers) | {"model.class_path": class_name(cls), "data.class_path": class_name(data_class)}
        for values, seed in itertools.product(itertools.product(*axes.values()), seeds):
            point = dict(zip(axes, values, strict=True))
            trials.append(_trial(folder, data, model, point, seed, base | point | {"seed_everything": seed}))
    return Sweep(folder, baseline, trials)


def _entries(spec: dict[str, Any], key: str, beside: Path) -> dict[str, list[Flat]]:
    """The layers of each named entry. In a list, a file is named by its stem and a class by itself."""
    section, entries = key.removesuffix("s"), spec.get(key)
    if not entries:
        raise ChoiceError(f"The sweep lists no `{key}`.")
    if isinstance(entries, dict) and "class_path" in entries:
        entries = {entries["class_path"]: entries}
    elif not isinstance(entries, dict):
        listed = entries if isinstance(entries, list) else [entries]
        entries = {Path(text).stem if is_file_name(text) else text: text for text in listed if isinstance(text, str)}
        if len(entries) < len(listed):
            raise ChoiceError(f"Each of `{key}` needs a name of its own. Write them as `name: entry`.")
    named = {}
    for name, entry in entries.items():
        names_a_class = isinstance(entry, str) and not is_file_name(entry)
        if names_a_class:
            entry = {section: entry}
        elif isinstance(entry, dict) and entry.keys() & {"class_path", "init_args"}:
            entry = {section: {k: v for k, v in entry.items() if k != "grid"}, "grid": entry.get("grid", {})}
        named[str(name)] = read_layers(entry, beside)
    return named


def _class_in(layers: list[Flat], section: str) -> type | None:
    """The last class that the layers name for a section."""
    names = [layer[f"{section}.class_path"] for layer in layers if f"{section}.class_path" in layer]
    return find_class(str(names[-1])) if names else None


def _model_class(name: str, layers: list[Flat]) -> type:
    """If the entry gives no class, its name is the class."""
    if any(key.startswith("data.") for layer in layers for key in layer):
        raise ChoiceError(f"The model {name!r} has `data` settings, but all models must see the same data.")
    return _class_in(layers, "model") or find_class(name)


def _require_intended_tcnet(name: str, cls: type, layers: list[Flat], spec: dict[str, Any]) -> None:
    """Refuse a sweep that was written when the paper's net was a setting of TCNet: it would train the default."""
    if any(key.endswith("model.plain") for layer in layers for key in layer):
        raise ChoiceError(
            "`plain` is gone. Remove it from the sweep and from the configs that it names, such as an old copy of "
            "configs/paper/tcnet.yaml.\nFor the paper's net, write PaperTCNet in place of TCNet."
        )
    has_paper_config = any(_class_in([layer], "model") is PaperTCNet for layer in layers)
    if cls is TCNet and has_paper_config and "PaperTCNet" not in repr(spec["models"]):
        raise ChoiceError(
            f"The model {name!r} is the default TCNet, but it is given the paper's config, which is for PaperTCNet.\n"
            "For the paper's net, write PaperTCNet in place of TCNet under `models`. To train both, list both."
        )


def _require_known_model_keys(layers: list[Flat], classes: Iterable[type]) -> None:
    known = {f"model.{name}" for cls in classes for name in signature(cls).parameters}
    for key in itertools.chain(*(layer for layer in layers if "model.class_path" not in layer)):
        if key.startswith("model.") and key not in known:
            raise ChoiceError(f"None of the models has {key!r}. The nearest are {nearest(key, known)}.")


def _split_off_grid(layers: list[Flat]) -> tuple[list[Flat], dict[str, list[Any]]]:
    """A model's own layers without their `grid`, and that grid."""
    settings = [{key: layer[key] for key in layer if not key.startswith("grid.")} for layer in layers]
    grids = [{key.removeprefix("grid."): layer[key] for key in layer if key.startswith("grid.")} for layer in layers]
    return settings, _axes(grids)


def _axes(grids: list[Flat]) -> dict[str, list[Any]]:
    """The values to try for each key."""
    axes = ChainMap(*reversed(grids))
    for key, values in axes.items():
        if key.startswith("data.") or key in ("seed_everything", "model.class_path"):
            raise ChoiceError(f"{key!r} is not a setting to tune. List it under `data`, `models` or `seeds`.")
        if values == []:
            raise ChoiceError(f"The grid lists no values for {key!r}.")
    return {key: _distinct(values) for key, values in axes.items()}


def _distinct(values: object) -> list[Any]:
    return list({repr(value): value for value in (values if isinstance(values, list) else [values])}.values())


def _for_model(cls: type, layer: Flat) -> Flat:
    """The part of a layer for all models that applies to one. A `model` section that names a class is for it alone."""
    named = _class_in([layer], "model")

    def applies(key: str) -> bool:
        if key.startswith("model."):
            return named is cls if named else key.removeprefix("model.") in signature(cls).parameters
        is_recipe = key.startswith("training.") or key in OWN_KEYS.values()
        return not (is_recipe and issubclass(cls, SolvedModel))

    return {key: value for key, value in layer.items() if applies(key)}


def _trial(folder: Path, data: str, model: str, point: Flat, seed: int, config: Flat) -> Trial:
    # The name ends in a hash of the whole config, so that no edit of the sweep can reuse another config's run.
    identity = sorted((key, value) for key, value in config.items() if not key.startswith(FREE))
    digest = xxhash.xxh3_64_hexdigest(yaml.safe_dump([data, model, identity], sort_keys=False).encode())[:10]
    settings = "".join(f"{key.rpartition('.')[2]}={value}," for key, value in point.items())[:100]
    parts = [re.sub(r"[^\w=,.-]|^[.-]", "_", part) for part in (data[:60], model[:60], f"{settings}seed={seed}")]
    name = f"{parts[0]}/{parts[1]}/{parts[2]}-{digest}"
    tracking = {"wandb.group": config.get("wandb.group") or folder.absolute().name, "wandb.name": name}
    return Trial(data, model, point, seed, name, SAME_PRECISION | config | tracking | {"run_dir": str(folder / name)})
