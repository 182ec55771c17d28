"""The command line. Each command's flags and help are its function's signature and docstring."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from inspect import Parameter, signature
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

from tcnet_lightning import catalogue
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.runtime import environment, signals


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # this process is the command line's own
        environment.tune_process()
    argv = list(sys.argv[1:] if argv is None else argv)
    commands = "\n".join(f"  {name:<12}{summary}" for name, summary in catalogue.COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="tcnet",
        usage="tcnet COMMAND [--help | options]",
        description=f"Predict what people choose from what they are offered.\n\ncommands:\n{commands}",
        epilog="Every command takes --accelerator {auto,cpu,cuda}. By default, $TCNET_ACCELERATOR or auto.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=catalogue.COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    name = parser.parse_args(argv[:1] or ["--help"]).command
    common = argparse.ArgumentParser(prog=f"tcnet {name}", add_help=False, allow_abbrev=False)
    common.add_argument("--accelerator", choices=environment.ACCELERATORS)
    options, args = common.parse_known_args(argv[1:])
    if str(Path.cwd()) not in sys.path:  # as under `python -m`, a config may name a class in the user's own file
        sys.path.append(str(Path.cwd()))
    try:
        with (
            signals.listening() if name == "fit" else nullcontext(),
            environment.using_accelerator(options.accelerator),
        ):
            _run(name, args)
    except (ChoiceError, OSError) as error:
        from tcnet_lightning.core import console

        console.note(f"Error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(name: str, args: list[str]) -> None:
    function = catalogue.find(name)
    parameters = signature(function, eval_str=True).parameters
    if "flags" in parameters:  # it takes a whole run config, which LightningCLI parses
        function(flags=args)
        return

    from docstring_parser import parse
    from jsonargparse import ArgumentParser

    from tcnet_lightning.core.typed_yaml import PARSER_MODE

    helps = {param.arg_name: param.description for param in parse(function.__doc__).params}
    parser = ArgumentParser(prog=f"tcnet {name}", description=catalogue.COMMANDS[name], parser_mode=PARSER_MODE)
    positional = [key for key, parameter in parameters.items() if parameter.kind is Parameter.POSITIONAL_ONLY]
    for key, parameter in parameters.items():
        options: dict[str, Any] = _value_options(parameter.annotation) | {"help": helps.get(key)}
        if parameter.kind is Parameter.VAR_POSITIONAL:
            parser.add_argument(key, nargs="+", help=helps.get(key))
        elif key in positional:
            parser.add_argument(key, **options)
        elif parameter.default is Parameter.empty or (name, key) == ("predict", "output"):
            parser.add_argument(f"--{key}", **options, required=True)
        else:
            parser.add_argument(f"--{key}", **options, default=None if parameter.default == () else parameter.default)
    given = {key: value for key, value in vars(parser.parse_args(args)).items() if value is not None}
    values = [given.pop(key) for key in positional]
    for key, parameter in parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            values += given.pop(key)
    function(*values, **given)


def _value_options(annotation: Any) -> dict[str, Any]:
    """Paths and ids stay text, a list is given with spaces or by repeating its flag, and a bool is a switch."""
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    for kind in kinds:
        if get_origin(kind) in (list, Sequence) and get_args(kind)[0] in (str, int, float):
            return {"nargs": "+", "action": "extend", "type": get_args(kind)[0]}
    if bool in kinds:
        return {"nargs": "?", "const": True, "type": bool}
    is_text = any(kind in (Any, str) for kind in kinds) and not any(get_origin(kind) is dict for kind in kinds)
    return {"type": str if is_text else annotation}
