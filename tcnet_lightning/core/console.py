"""What people see: results on standard output, notes and progress on standard error."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

# Markup is off because the messages hold users' column names and ids.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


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
