"""The leaderboard as a picture."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from tcnet_lightning.core.figures import BLUE, GREY, ORANGE, figure, label
from tcnet_lightning.sweeps.leaderboard import Entry
from tcnet_lightning.sweeps.paired import CONFIDENCE, SCORE_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw(path: Path, entries: list[Entry], baseline: str) -> None:
    """A row for each data set: test scores on the left, and paired differences on the right."""
    groups = [list(group) for _, group in groupby(entries, lambda entry: entry.data)]
    heights = [0.3 * (len(group) + 1) for group in groups]
    columns = 2 if any(entry.difference is not None for entry in entries) else 1
    with figure(path, 1.5 + 4 * columns, sum(heights) + 0.9 * len(groups)) as fig:
        rows = fig.subplots(len(groups), columns, squeeze=False, sharey="row", height_ratios=heights)
        for axes, group in zip(rows, groups, strict=True):
            _scores(axes[0], group)
            if columns == 2:
                _differences(axes[1], group, baseline)
            for ax in axes:
                ax.grid(axis="y", color="#eeeeee")
                ax.locator_params(axis="x", nbins=5)
                if not ax.containers:
                    ax.set(xticks=[], xlabel="")


def _scores(ax: "Axes", entries: list[Entry]) -> None:
    for row, entry in enumerate(entries):
        if entry.test is not None:
            ax.errorbar(entry.test, row, xerr=entry.standard_error, fmt="o", color=GREY, capsize=3)
    ax.set_yticks(range(len(entries)), [_row_label(entry) for entry in entries])
    ax.set_ylim(len(entries) - 0.5, -0.5)
    ax.set_title(label(entries[0].data), loc="left", fontweight="bold")
    ax.set_xlabel(f"test {SCORE_NAMES.get(entries[0].score or '')} ± standard error over seeds")


def _row_label(entry: Entry) -> str:
    if entry.finished < entry.runs:
        return f"{label(entry.model)} ({entry.finished} of {entry.runs} runs)"
    return label(entry.model)


def _differences(ax: "Axes", entries: list[Entry], baseline: str) -> None:
    for row, entry in enumerate(entries):
        mean, low, high = entry.difference, entry.difference_low, entry.difference_high
        if mean is not None and low is not None and high is not None:
            color = BLUE if high < 0 else ORANGE if low > 0 else GREY
            ax.errorbar(mean, row, xerr=[[abs(mean - low)], [abs(high - mean)]], fmt="o", color=color, capsize=3)
    if ax.containers:
        ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.set_xlabel(f"minus {label(baseline)}, with paired {CONFIDENCE:.0%} interval (left is better)")
