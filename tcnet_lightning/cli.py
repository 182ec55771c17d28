"""The command line. Each command's flags and help are its function's signature and docstring."""

import argparse
import sys
from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from tcnet_lightning import catalogue
from tcnet_lightning.errors import ChoiceError


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    commands = "\n".join(f"  {name:<12}{command.summary}" for name, command in catalogue.COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="tcnet",
        usage="tcnet COMMAND [--help | options]",
        description=f"Predict what people choose from what they are offered.\n\ncommands:\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=catalogue.COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    name = parser.parse_args(argv[:1] or ["--help"]).command
    if str(Path.cwd()) not in sys.path:  # as under `python -m`, a config may name a class in the user's own file
        sys.path.append(str(Path.cwd()))
    try:
        _run(name, argv[1:])
    except (ChoiceError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(name: str, args: list[str]) -> None:
    function, command = catalogue.find(name), catalogue.COMMANDS[name]
    parameters = signature(function).parameters
    if "flags" in parameters:  # it takes a whole run config, which LightningCLI parses
        function(flags=args)
        return

    from jsonargparse import ArgumentParser

    parser = ArgumentParser(prog=f"tcnet {name}", description=command.summary)
    parser.add_function_arguments(function, as_group=False)
    given: dict[str, Any] = parser.parse_args(args).as_dict()
    function(**given)
