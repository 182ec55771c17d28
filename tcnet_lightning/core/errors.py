"""The error that users are meant to read."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class ChoiceError(ValueError):
    """A fault in the user's data, config or files. The command line prints it without a traceback."""


def first_line(error: BaseException) -> str:
    """A library's message, without the details that follow it."""
    return str(error).strip().partition("\n")[0]


def format_list(values: Sequence[object], total: int | None = None, most: int = 5) -> str:
    """The first few of `values`, and how many more there are."""
    more = (len(values) if total is None else total) - most
    return ", ".join(str(value) for value in values[:most]) + (f" and {more:,} more" if more > 0 else "")


def nearest(name: str, known: Iterable[str]) -> str:
    """The known names that look most like `name`, quoted."""
    return ", ".join(map(repr, get_close_matches(name, list(known), n=3, cutoff=0)))
