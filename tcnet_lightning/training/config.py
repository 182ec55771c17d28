"""The config of a run, read by LightningCLI from files, flags or Python arguments."""

import json
import os
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from inspect import signature
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from docstring_parser import parse
from jsonargparse import ArgumentError
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from tcnet_lightning import catalogue
from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.core.files import find_config
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.runtime.tracking import Wandb

TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False, "log_every_n_steps": 1}
OWN_KEYS = {"batch_size": "batch_size", "max_epochs": "trainer.max_epochs"}
"""The parts of a recipe that stand outside the `training` section."""

PARSER_NOISE = (
    r'Parser key ".*?":',
    r"(Problem with given class_path|Expected a path but|Does not validate against|Subtypes:|Errors:).*",
    r"Given value( type:|: NestedArg|: Namespace|: \{).*",
    r"Expected a <class 'NoneType'>",
)


def recipe_key(name: str) -> str:
    return OWN_KEYS.get(name, f"training.{name}")


def as_flags(config: str | Path | Sequence[str | Path], flags: Sequence[str], settings: dict[str, Any]) -> list[str]:
    """Python arguments in the command line's form, so that both give the same config."""

    def plain(value: Any) -> Any:
        if isinstance(value, ChoiceModel | ChoiceData):
            arguments = value.settings() if isinstance(value, ChoiceData) else dict(value.hparams)
            return {"class_path": f"{type(value).__module__}.{type(value).__qualname__}", "init_args": arguments}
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
    return [find_config(arg) if before in ("--config", "-c") else arg for before, arg in pairwise(["", *args])]


class RunConfig(LightningCLI):
    """Parses a run's settings, seeds it, and makes its model and data. The Trainer comes later: it depends on both."""

    model: ChoiceModel
    datamodule: ChoiceData

    def __init__(self, args: Sequence[str], command: str = "fit") -> None:
        self.args = list(args)
        super().__init__(
            ChoiceModel,
            ChoiceData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            run=False,
            seed_everything_default=0,
            trainer_defaults=TRAINER_DEFAULTS,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={
                "prog": f"tcnet {command}",
                "usage": "%(prog)s --config FILE [--config FILE ...] [--KEY VALUE ...]",
                "description": f"{catalogue.COMMANDS[command].summary} Later configs and flags override earlier ones.",
                "exit_on_error": False,
            },
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        # Lightning's also takes true and false, with which a run could not be repeated.
        parser.add_argument("--seed_everything", type=int, default=0, help="Seeds the training, but not the split.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        catalogue.import_classes()
        parser.add_argument("--run_dir", type=str | None, help="The run's folder. By default, a new one under runs/.")
        parser.add_class_arguments(Wandb, "wandb")
        helps = {param.arg_name: param.description for param in parse(Recipe.__doc__ or "").params}
        for spec in fields(Recipe):
            if spec.name != "max_epochs":
                text = f"{helps[spec.name]} By default, the model's own."
                parser.add_argument(f"--{recipe_key(spec.name)}", type=spec.type | None, help=text)  # type: ignore[operator]

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if not self.args:
            parser.print_usage(sys.stderr)
        try:
            with warnings.catch_warnings(action="ignore"):  # about the settings that a change of class drops
                # As a default, TCNet would hand its own width on to whichever model replaced it.
                self.config = parser.parse_args(["--model=TCNet", *self.args])
        except ArgumentError as error:
            raise ChoiceError(f"The config cannot be used: {_reason(str(error), parser)}") from error
        if not 0 <= (seed := self.config.seed_everything) < 2**32:
            raise ChoiceError(f"`seed_everything` must be a whole number from 0 to {2**32 - 1}, not {seed}.")

    def instantiate_classes(self) -> None:
        try:
            self.config_init = self.parser.instantiate(self.config)
        except (ArgumentError, ValueError) as error:
            raise ChoiceError(str(error.__cause__ if isinstance(error.__cause__, ChoiceError) else error)) from error
        self.model, self.datamodule = self.config_init.model, self.config_init.data

    def settle_recipe(self, default: Recipe) -> Recipe:
        """The model's recipe with the config's changes. The config then holds all of it."""
        given = {spec.name: self.config[recipe_key(spec.name)] for spec in fields(Recipe)}
        recipe = replace(default, **{name: value for name, value in given.items() if value is not None})
        for name, value in asdict(recipe).items():
            self.config[recipe_key(name)] = value
        return recipe

    def as_dict(self) -> dict[str, Any]:
        """The whole config as plain values. Its data paths are absolute, so that it works from any folder."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        config["data"]["init_args"] = json.loads(json.dumps(self.datamodule.settings(), default=str))
        return config


def _reason(message: str, parser: LightningArgumentParser) -> str:
    """jsonargparse's message without its account of each type that it tried, and with the nearest names."""
    keys = list(dict.fromkeys(re.findall(r'Parser key "(.*?)":', message)))
    if message.startswith("Unexpected config"):  # followed by the whole file
        return "it must hold `key: value` settings. `tcnet check TABLE` proposes a config for a table."
    if keys in (["model"], ["data"]) and (unknown := re.search(r"Expected a dot import path string: (.*)", message)):
        return f"there is no class {unknown[1]!r}. The nearest are {nearest(unknown[1], catalogue.CLASSES)}."
    if unknown := re.search(r"Option '(.*?)' is not accepted|unrecognized arguments: --([\w.]+)", message):
        name, owner, known = unknown[1] or unknown[2], "a run", [action.dest for action in parser._actions]
        if path := re.search(r"Problem with given class_path '(.*?)'", message):
            cls = catalogue.find_class(path[1])
            owner, known = cls.__name__, list(signature(cls).parameters)
        return f"{owner} has no setting {name!r}." + f" The nearest are {nearest(name, known)}." * bool(known)
    lines = (line.strip(" -") for line in re.sub("|".join(PARSER_NOISE), "", message).splitlines())
    return f"`{'.'.join(keys)}`: " * bool(keys) + "\n".join(filter(None, lines))
