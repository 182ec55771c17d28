"""YAML in which a table's values keep their spelling. Plain YAML reads 010 as 8, 1.10 as 1.1 and `on` as true."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import yaml
from jsonargparse import get_loader, set_loader

PARSER_MODE = "typed_yaml"
TABLE_VALUES = frozenset({"keep", "exclude", "items", "no_purchase_item", "nests"})
"""The settings that quote cells of a table."""


def load_yaml(text: str) -> Any:
    """Load a config as jsonargparse does, but for the values in `TABLE_VALUES`."""
    return get_loader("yaml")(_quoted(text) if any(name in text for name in TABLE_VALUES) else text)


def quote_flags(args: Sequence[str]) -> list[str]:
    """The command line, with the values of flags such as `--data.keep` quoted where YAML would change them."""
    quoted = []
    for before, arg in pairwise(["", *args]):
        flag, equals, value = arg.partition("=") if arg.startswith("--") else (before, "", arg)
        if flag.startswith("--") and _holds_table_values(flag) and value.lstrip().startswith(("[", "{")):
            value = _quoted(value, inside=True)
            arg = f"{flag}={value}" if equals else value
        quoted.append(arg)
    return quoted


def _holds_table_values(key: str) -> bool:
    return not TABLE_VALUES.isdisjoint(key.removesuffix("+").split("."))


def _quoted(text: str, inside: bool = False) -> str:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return text  # the loader reports it
    if not isinstance(root, yaml.CollectionNode):
        return text
    _quote(root, inside)
    return yaml.serialize(root, allow_unicode=True).strip()


def _quote(node: yaml.Node, inside: bool) -> None:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _quote(key, inside)
            _quote(value, inside or _holds_table_values(str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            _quote(value, inside)
    elif isinstance(node, yaml.ScalarNode) and inside and not node.tag.endswith((":null", ":merge")):
        loaded = node.value if node.style else get_loader("yaml")(node.value)
        if str(loaded).lower() != node.value.lower():
            node.tag, node.style = "tag:yaml.org,2002:str", '"'


set_loader(PARSER_MODE, load_yaml, exceptions=(yaml.YAMLError,))
