"""What people see: results on standard output, notes and progress on standard error."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that an id cannot send escape codes to the terminal."""
    return CONTROL_CHARACTERS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:  # rich sends every string through here
        return super().render_str(printable(text), **options)


# Markup is off because the messages hold users' column names and ids.
out = _Console(markup=False, highlight=False, emoji=False)
err = _Console(markup=False, highlight=False, emoji=False, stderr=True)


def note(text: str) -> None:
    err.print(text, soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with its first column to the left and its numbers to the right."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.4f}" if abs(value) < 1e6 else f"{value:,.0f}"
        return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)

    table = Table(box=box.SIMPLE_HEAD)
    for position, name in enumerate(header):
        table.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    out.print(title, soft_wrap=True)
    out.print(table)


def progress() -> Progress:
    """A bar that shows only on a terminal, and leaves nothing behind."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=err, transient=True, refresh_per_second=2, disable=not err.is_terminal)
