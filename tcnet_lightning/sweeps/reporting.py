"""The `report` command."""

import re
from dataclasses import asdict, astuple, fields
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Literal

import pandas as pd
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.core.files import write_text
from tcnet_lightning.data_modules.io.outputs import write_table
from tcnet_lightning.runtime.tracking import Tracker, Wandb
from tcnet_lightning.sweeps.layers import nest
from tcnet_lightning.sweeps.leaderboard import Entry, leaderboard
from tcnet_lightning.sweeps.paired import CONFIDENCE, SCORE_NAMES
from tcnet_lightning.sweeps.plot import draw
from tcnet_lightning.sweeps.trials import Sweep, problems, tally

LEGEND = (
    "Lower is better. Settings are picked, and models ranked, on validation rows. Test scores are the mean ± its "
    f"standard error over seeds. Brackets hold the paired {CONFIDENCE:.0%} interval, clustered by group."
)


def report(
    sweep_dir: str | PathLike[str],
    /,
    baseline: str | None = None,
    wandb: Literal["disabled", "offline", "online"] | None = None,
) -> pd.DataFrame:
    """Print a sweep's leaderboard, write it there as leaderboard.md, .csv and .png, and return it as a data frame.

    Args:
        sweep_dir: The sweep's folder.
        baseline: The model that the others are compared with. By default MNL, or the sweep file's `baseline`.
        wandb: Log the leaderboard to Weights & Biases. By default, as the sweep's runs were.
    """
    sweep = Sweep.load(Path(sweep_dir).expanduser())
    if baseline and baseline not in (models := {trial.model for trial in sweep.trials}):
        raise ChoiceError(f"The sweep has no model {baseline!r}. The nearest are {nearest(baseline, models)}.")
    baseline = baseline or sweep.baseline
    try:
        states = sweep.states()
    except ChoiceError as error:
        console.note(f"{error}\nRuns that are in the queue show as unfinished or not started.")
        states = sweep.states(ask_queue=False)
    entries, notes = leaderboard(sweep, states, baseline)
    notes += [*problems(states, ("failed", "unfinished", "not started", "queued", "running")), tally(states), LEGEND]

    markdown = [f"# {_escaped(sweep.path.absolute().name)}"]
    for data, group in groupby(entries, lambda entry: entry.data):
        own = list(group)
        if not any(entry.finished or entry.failed for entry in own):
            line = f"{data}: none of its {sum(entry.runs for entry in own):,} runs has ended."
            console.out.print(line, soft_wrap=True)
            markdown.append(_escaped(line))
            continue
        title, (header, *rows) = _table(data, own, baseline)
        _show(title, header, rows)
        lines = [f"| {' | '.join(map(_escaped, row))} |" for row in (header, *rows)]
        markdown += [f"## {_escaped(title)}", "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])]
    console.out.print("\n".join(notes), soft_wrap=True)

    stem = sweep.path / "leaderboard"
    frame = pl.DataFrame([asdict(entry) for entry in entries], infer_schema_length=None)
    draw(stem.with_suffix(".png"), entries, baseline)
    markdown += [*map(_escaped, notes), f"![The test scores]({stem.name}.png)\n"]
    write_text(stem.with_suffix(".md"), "\n\n".join(markdown))
    write_table(frame, stem.with_suffix(".csv"))
    console.note(f"Saved as {stem}.md, .csv and .png.")
    _log(sweep, entries, stem.with_suffix(".png"), wandb)
    return frame.to_pandas()


def _table(data: str, entries: list[Entry], baseline: str) -> tuple[str, list[list[str]]]:
    """A title and rows of text, the header first. Columns with nothing in them are left out."""

    def number(value: float | None, form: str = "{:.4f}") -> str:
        return "" if value is None else form.format(value)

    rows = [["model", "test", f"minus {baseline}", "val", "accuracy", "seeds", "finished", "settings"]]
    for entry in entries:
        test = number(entry.test) + number(entry.standard_error, " ± {:.4f}")
        bounds = entry.difference, entry.difference_low, entry.difference_high
        paired = "" if entry.difference is None else "{:+.4f} [{:+.4f}, {:+.4f}]".format(*bounds)
        finished = f"{entry.finished}/{entry.runs}"
        if entry.failed:
            finished += f", {entry.failed} failed"
        others = number(entry.val), number(entry.accuracy, "{:.3f}"), str(entry.seeds), finished, entry.settings or ""
        rows.append([entry.model, test, paired, *others])
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    title = f"{data}: {SCORE_NAMES[entries[0].score]}" if entries[0].score else data
    return title, [list(row) for row in zip(*filled, strict=True)]


def _show(title: str, header: list[str], rows: list[list[str]]) -> None:
    """The scores fill a terminal of 80 columns, so the rest goes below them."""
    shown = header.index("val") + 1 if "val" in header else 1
    if shown > 1:
        console.show_table(title, header[:shown], [row[:shown] for row in rows])
    else:
        console.out.print(title, soft_wrap=True)
    for row in rows:
        rest = [f"{name} {text}" for name, text in zip(header[shown:], row[shown:], strict=True) if text]
        console.out.print(f"  {row[0]}: {'; '.join(rest).replace('; settings ', '; ')}", soft_wrap=True)
    console.out.print()


def _escaped(text: str) -> str:
    """Escape Markdown's syntax. An `_` inside a word and brackets without a link target need no escape."""
    return re.sub(r"[\\`*<>|&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:]", r"\\\g<0>", " ".join(text.split()))


def _log(sweep: Sweep, entries: list[Entry], picture: Path, mode: str | None) -> None:
    options = nest(sweep.trials[0].config)["wandb"] | {"name": "leaderboard"} | ({"mode": mode} if mode else {})
    if (wandb := Wandb(**options)).mode != "disabled":
        wandb.check()
        with Tracker(wandb, sweep.path, {}) as tracker:
            tracker.log_table("leaderboard", [spec.name for spec in fields(Entry)], [list(astuple(e)) for e in entries])
            tracker.log_image("leaderboard_plot", [str(picture)])
