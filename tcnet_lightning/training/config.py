"""The config of a run, read by LightningCLI from files, flags or Python arguments."""

import json
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar, Self

import yaml
from docstring_parser import parse
from jsonargparse import ArgumentError, Namespace
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from tcnet_lightning import catalogue
from tcnet_lightning.checkpoints import objects
from tcnet_lightning.core import typed_yaml
from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.runtime.tracking import Wandb
from tcnet_lightning.training.arguments import IN_MEMORY, Objects, as_flags

TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False, "log_every_n_steps": 1}
OWN_KEYS = {"batch_size": "batch_size", "max_epochs": "trainer.max_epochs"}
"""The parts of a recipe that stand outside the `training` section."""

PARSER_NOISE = (
    r'Parser key ".*?":',
    r"(Problem with given class_path|Expected a path but|Does not validate against|Subtypes:|Errors:).*",
    r"Given value( type:|: NestedArg|: Namespace|: \{).*",
    r"Expected a <class 'NoneType'>",
)
TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "list": "a list, such as [a, b]",
    "dict": "a mapping, such as {a: b}",
}


def recipe_key(name: str) -> str:
    return OWN_KEYS.get(name, f"training.{name}")


class RunConfig(LightningCLI):
    """Parses a run's settings, seeds it, and makes its model and data. The Trainer comes later: it depends on both."""

    model: ChoiceModel
    datamodule: ChoiceData
    _parsers: ClassVar[dict[str, LightningArgumentParser]] = {}

    def __init__(self, args: Sequence[str], command: str = "fit", given: Objects | None = None) -> None:
        self.args, self.given = list(args), given or Objects()
        self.start = self.given.init_from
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
                "description": f"{catalogue.COMMANDS[command]} Later configs and flags override earlier ones.",
                "exit_on_error": False,
                "parser_mode": typed_yaml.PARSER_MODE,
            },
        )

    @classmethod
    def of(
        cls,
        config: str | Path | Sequence[str | Path],
        flags: Sequence[str],
        settings: dict[str, Any],
        command: str = "fit",
    ) -> Self:
        """From Python's arguments. The settings may hold objects, such as data frames, models and callbacks."""
        given, plain = Objects.split(settings)
        return cls(as_flags(config, flags, plain), command, given)

    def setup_parser(self, add_subcommands: bool, main_kwargs: dict[str, Any], subparser_kwargs: Any) -> None:
        """Each command's parser is made once, since that takes as long as a small table's epoch."""
        if main_kwargs["prog"] not in self._parsers:
            super().setup_parser(add_subcommands, main_kwargs, subparser_kwargs)
            self._parsers[main_kwargs["prog"]] = self.parser
        self.parser = self._parsers[main_kwargs["prog"]]

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        # Lightning's also takes true and false, with which a run could not be repeated.
        parser.add_argument("--seed_everything", type=int, default=0, help="Seeds the training, but not the split.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        catalogue.import_classes()
        parser.add_argument("--run_dir", type=str | None, help="The run's folder. By default, a new one under runs/.")
        parser.add_argument("--init_from", type=str | None, help="A run or checkpoint whose weights to start from.")
        parser.add_class_arguments(Wandb, "wandb")
        helps = {param.arg_name: param.description for param in parse(Recipe.__doc__ or "").params}
        for spec in fields(Recipe):
            if spec.name != "max_epochs":
                text = f"{helps[spec.name]} By default, the model's own."
                parser.add_argument(f"--{recipe_key(spec.name)}", type=spec.type | None, help=text)  # type: ignore[operator]

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if not self.args:
            parser.print_usage(sys.stderr)
        # As the parser's default, TCNet would hand its own width on to whichever model replaced it.
        self.config = self._parse(parser, "TCNet")
        if self.config.init_from == IN_MEMORY and not self.start:
            raise ChoiceError("This config started from a model in memory. Give that model as `init_from` again.")
        if self.config.init_from and not self.start:
            self.config.init_from = str(Path(self.config.init_from).expanduser().absolute())
            self.start = ChoiceModel.load_from_checkpoint(self.config.init_from)
        if self.start:
            old = objects.describe_for_training(self.start)
            model = self._parse(parser, json.dumps(old)).model
            if catalogue.find_class(model.class_path) is catalogue.find_class(old["class_path"]):
                self.config.model = model
        if not 0 <= (seed := self.config.seed_everything) < 2**32:
            raise ChoiceError(f"`seed_everything` must be a whole number from 0 to {2**32 - 1}, not {seed}.")

    def _parse(self, parser: LightningArgumentParser, model: str) -> Namespace:
        try:
            with warnings.catch_warnings(action="ignore"):  # about the settings that a change of class drops
                return parser.parse_args([f"--model={model}", *typed_yaml.quote_flags(self.args)])
        except ArgumentError as error:
            raise ChoiceError(f"The config cannot be used: {_reason(str(error), parser)}") from error

    def instantiate_classes(self) -> None:
        try:
            self.config_init = self.parser.instantiate(self.config)
        except (ArgumentError, ValueError) as error:
            raise ChoiceError(str(error.__cause__ if isinstance(error.__cause__, ChoiceError) else error)) from error
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        if self.given.tables:
            self.datamodule = replace(self.datamodule, **self.given.tables)
        if self.given.model:
            self.model.with_recipe(**self.given.model.recipe_changes)
            self.model.initialised_from = self.given.model.initialised_from
        recipe = {spec.name: self.config[recipe_key(spec.name)] for spec in fields(Recipe)}
        self.model.with_recipe(**{name: value for name, value in recipe.items() if value is not None})
        if self.start:
            self.model.init_from(self.start)

    def given_recipe_keys(self) -> list[str]:
        return [recipe_key(name) for name in self.model.recipe_changes]

    def trainer_settings(self) -> dict[str, Any]:
        """The `trainer` section, with the callbacks, loggers and other objects that were given beside it."""
        settings = dict(vars(self.config_init.trainer))
        for name, given in self.given.trainer.items():
            if name not in settings:
                raise ChoiceError(f"The Trainer has no setting {name!r}. The nearest are {nearest(name, settings)}.")
            joins = isinstance(given, list) and isinstance(settings[name], list)
            settings[name] = [*settings[name], *given] if joins else given
        return settings

    def as_dict(self, folder: RunFolder) -> dict[str, Any]:
        """The whole config as plain values, with the model's recipe. It works from any folder."""
        self.config.run_dir = str(folder.path)
        for name, value in asdict(self.model.recipe).items():
            self.config[recipe_key(name)] = value
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False, skip_validation=True))
        config["model"]["class_path"] = objects.class_name(type(self.model))
        data = objects.describe_data(self.datamodule)
        return config | {"data": {"class_path": data["class_path"], "init_args": data["init_args"]}}


def _reason(message: str, parser: LightningArgumentParser) -> str:
    """jsonargparse's message without its account of each type that it tried, and with the nearest names."""
    keys = list(dict.fromkeys(re.findall(r'Parser key "(.*?)":', message)))
    if message.startswith("Unexpected config"):  # followed by the whole file
        return "it must hold `key: value` settings. `tcnet check TABLE` proposes a config for a table."
    if keys in (["model"], ["data"]) and (unknown := re.search(r"Expected a dot import path string: (.*)", message)):
        return f"there is no class {unknown[1]!r}. The nearest are {nearest(unknown[1], catalogue.CLASSES)}."
    if unknown := re.search(r"Group '(.*?)' does not accept option '(.*?)'", message):
        message = f"Option '{unknown[1]}.{unknown[2]}' is not accepted"
    if unknown := re.search(r"Option '(.*?)' is not accepted|unrecognized arguments: --([\w.]+)", message):
        name, owner, known = unknown[1] or unknown[2], "a run", list(parser.get_defaults().keys())
        if path := re.search(r"Problem with given class_path '(.*?)'", message):
            cls = catalogue.find_class(path[1])
            owner, known = cls.__name__, list(signature(cls).parameters)
        if name.endswith("plain"):
            return "`plain` is gone. For the paper's net, choose the model PaperTCNet."
        hint = f" The nearest are {nearest(name, known)}." if known else ""
        return f"{owner} has no setting {name!r}.{hint}"
    message = re.sub(r"typing\.Literal\[(.*?)\]", r"value among \1", message)
    message = re.sub(r"a <class '(\w+)'>", lambda match: TYPE_NAMES.get(match[1], match[0]), message)
    lines = (line.strip(" -") for line in re.sub("|".join(PARSER_NOISE), "", message).splitlines())
    return (f"`{'.'.join(keys)}`: " if keys else "") + "\n".join(filter(None, lines))
