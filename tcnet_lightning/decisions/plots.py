"""The figures of `whatif` and `elasticity`."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.figures import BLUE, GREY, ORANGE, figure, label
from tcnet_lightning.data_modules.io.sources import check_output


def check_paths(output: str | None, plot: str | None) -> None:
    if output is not None:
        check_output(output)
    if plot is not None and Path(plot).suffix.lower() != ".png":
        raise ChoiceError(f"The plot {plot} must end in .png.")


def draw_changes(path: str, title: str, frame: pl.DataFrame) -> None:
    """Shares before and after, beside their changes and the part of the lost demand that each item picks up."""
    at, change = np.arange(len(frame)), 100 * frame["change"].to_numpy()
    with figure(Path(path), 9, 1.5 + 0.32 * len(frame)) as drawn:
        drawn.suptitle(title)
        shares, changes = drawn.subplots(1, 2, sharey=True)
        shares.barh(at - 0.19, 100 * frame["share_before"], 0.38, color="#cccccc", label="before")
        shares.barh(at + 0.19, 100 * frame["share_after"], 0.38, color=GREY, label="after")
        shares.set_yticks(at, [*map(label, frame.to_series())])
        shares.set(xlabel="share (%)", ylim=(len(frame) - 0.4, -0.6))
        shares.legend()
        bars = changes.barh(at, change, 0.7, color=np.where(change < 0, ORANGE, BLUE))
        parts = ["" if part is None else f" ({part:.0%})" for part in frame["diversion"]]
        changes.bar_label(bars, [f"{value:+z.2f}{part}" for value, part in zip(change, parts, strict=True)], padding=3)
        changes.axvline(0, color="black", linewidth=0.6)
        changes.set_xlabel("change in points (part of the lost demand)")
        changes.use_sticky_edges = False
        changes.margins(x=0.35)


def draw_matrix(
    path: str, title: str, rows: Sequence[str], columns: Sequence[str], matrix: np.ndarray, across: str
) -> None:
    from matplotlib.colors import PowerNorm

    width = max(5, 2 + 0.5 * len(columns))
    with figure(Path(path), width, 2 + 0.36 * len(rows)) as drawn:
        drawn.suptitle(textwrap.fill(title, int(11 * width)))
        axes, sizes = drawn.subplots(), np.abs(np.nan_to_num(matrix))
        # Own elasticities dwarf cross ones, which a linear scale would leave white.
        shade = np.sign(matrix) * PowerNorm(0.5, 0, sizes.max() or 1)(sizes)
        axes.imshow(shade, cmap="RdBu", vmin=-1.15, vmax=1.15, aspect="auto")
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if abs(shade[row, column]) > 0.7 else "black"
            text = "" if np.isnan(value) else f"{value:z.2f}"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
        axes.set_xticks(range(len(columns)), [*map(label, columns)], rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(rows)), [*map(label, rows)])
        axes.set(xlabel=across, ylabel="share of")
