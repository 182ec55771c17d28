"""The figures of `whatif`, `elasticity` and `curve`."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tcnet_lightning.core.figures import BLUE, GREY, ORANGE, figure, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LIGHT_GREY, DARK_GREY = "#cccccc", "#555555"
TITLE_INCHES = 0.65
PANEL_TITLE = 50  # characters in a line


def _headline(drawn: "Figure", title: str, subtitle: str) -> None:
    width, height = drawn.get_size_inches()
    title = textwrap.shorten(title, int(9.5 * width), placeholder=" …")
    drawn.text(0.01, 1 - 0.08 / height, title, fontsize=12.5, fontweight="bold", va="top")
    drawn.text(0.01, 1 - 0.36 / height, subtitle, fontsize=9.5, color=DARK_GREY, va="top")
    drawn.set_layout_engine("constrained", rect=(0, 0, 1, 1 - TITLE_INCHES / height), wspace=0.05)


def draw_changes(path: str, title: str, subtitle: str, frame: pl.DataFrame) -> None:
    """Shares before and after, beside their changes and the part of the lost demand that each item picks up."""
    at = np.arange(len(frame))
    change, low, high = 100 * frame.select("change", "change_low", "change_high").to_numpy().T
    with figure(Path(path), 9, 1.9 + 0.32 * len(frame)) as drawn:
        _headline(drawn, title, subtitle + ("" if np.isnan(low).all() else ". Lines are 95% intervals."))
        shares, changes = drawn.subplots(1, 2, sharey=True)
        shares.barh(at - 0.19, 100 * frame["share_before"], 0.38, color=LIGHT_GREY, label="before")
        shares.barh(at + 0.19, 100 * frame["share_after"], 0.38, color=DARK_GREY, label="after")
        shares.set_yticks(at, [*map(label, frame.to_series())])
        shares.set(xlabel="share (%)", ylim=(len(frame) - 0.4, -0.6))
        shares.legend()
        changes.barh(at, change, 0.7, color=np.where(change < 0, ORANGE, BLUE))
        changes.hlines(at, low, high, color="black", linewidth=1.2)
        for row, (value, diversion) in enumerate(zip(change, frame["diversion"], strict=True)):
            text = f"{value:+z.2f}" if diversion is None else f"{value:+z.2f} ({diversion:.0%})"
            end, side = (np.fmin(value, low[row]), "right") if value < 0 else (np.fmax(value, high[row]), "left")
            changes.text(end, row, f" {text} ", ha=side, va="center")
        changes.axvline(0, color="black", linewidth=0.6)
        changes.set_xlabel("change in points (part of the lost demand)")
        changes.use_sticky_edges = False
        changes.margins(x=0.35)
        changes.locator_params(axis="x", nbins=6)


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


@dataclass(frozen=True)
class CurvePlot:
    """A demand curve with its rivals' shares, beside the revenue curve."""

    title: str
    subtitle: str
    x_label: str
    share_label: str
    whose: str
    revenue_label: str | None
    rivals: Mapping[str, np.ndarray]  # their shares at each point
    present: float  # the mean value in the table
    relative: bool
    trained_range: tuple[float, float] | None

    def draw(self, path: str, frame: pl.DataFrame) -> None:
        """From the result of `curve`."""
        x, *columns = frame.to_numpy().T
        bands = "" if np.isnan(columns[1]).all() else ". Bands are 95% intervals."
        with figure(Path(path), 10 if self.revenue_label else 8, 4.4) as drawn:
            _headline(drawn, self.title, self.subtitle + bands)
            panels = drawn.subplots(1, 2 if self.revenue_label else 1, squeeze=False)[0]
            self._draw_shares(panels[0], x, *columns[:3])
            if self.revenue_label:
                self._draw_revenue(panels[1], x, *columns[3:])
            for axes, caption_height in zip(panels, (0.96, 0.04), strict=False):
                self._draw_axes(axes, x, caption_height)

    def _draw_shares(self, axes: "Axes", x: np.ndarray, share: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        axes.yaxis.set_major_formatter(_as_percent)
        _draw_band(axes, x, share, low, high, BLUE)
        # A share that dwarfs the curve, such as that of no purchase, would flatten it.
        rivals = {name: shares for name, shares in self.rivals.items() if shares.max() < 2 * share.max()}
        above = ", ".join(label(name) for name in self.rivals if name not in rivals)
        title = f"{self.share_label} (off the scale: {above})" if above else self.share_label
        axes.set_title(textwrap.fill(title, PANEL_TITLE), loc="left", fontweight="bold")
        for shares in rivals.values():
            axes.plot(x, shares, color=GREY, linewidth=1)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        ends = [(shares[-1], name, DARK_GREY) for name, shares in rivals.items()]
        height, gap = -np.inf, 0.05 * axes.get_ylim()[1]
        for end, name, colour in sorted([*ends, (share[-1], self.whose, BLUE)]):
            height = max(end, height + gap)  # so that labels do not overlap
            weight = "bold" if colour == BLUE else "normal"
            axes.text(x[-1], height, f"  {label(name)}", color=colour, fontweight=weight, va="center")

    def _draw_revenue(self, axes: "Axes", x: np.ndarray, value: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        axes.set_title(textwrap.fill(self.revenue_label or "", PANEL_TITLE), loc="left", fontweight="bold")
        _draw_band(axes, x, value, low, high, ORANGE)
        best = int(value.argmax())
        axes.plot(x[best], value[best], "o", color=ORANGE, markeredgecolor="white", markersize=9, clip_on=False)
        text = f"highest at {x[best]:.0%}" if self.relative else f"highest at {x[best]:g}"
        side = ("left", "center", "center", "center", "right")[5 * best // len(x)]
        top = np.fmax(value, high)[best]
        backing = {"color": "white", "pad": 1}  # the line of the present value may pass behind it
        axes.annotate(text, (x[best], top), (0, 8), textcoords="offset points", ha=side, weight="bold", bbox=backing)
        axes.set_ylim(min(0, np.fmin(value, low).min()), 1.15 * max(np.fmax(value, high).max(), 1e-12))

    def _draw_axes(self, axes: "Axes", x: np.ndarray, caption_height: float) -> None:
        def caption(at: float, text: str) -> None:
            placed = axes.get_xaxis_transform()
            axes.text(at, caption_height, f" {text}", transform=placed, va="center", color=DARK_GREY, fontsize=8)

        axes.set(xlim=(x[0], x[-1]), xlabel=f"{self.x_label}, relative to now" if self.relative else self.x_label)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_axisbelow(True)
        if self.relative:
            axes.xaxis.set_major_formatter(_as_percent)
        if x[0] <= self.present <= x[-1]:
            axes.axvline(self.present, color=DARK_GREY, linewidth=0.8, linestyle=(0, (3, 3)))
            caption(self.present, "now" if self.relative else f"mean now: {self.present:.3g}")
        low, high = self.trained_range or (x[0], x[-1])
        for first, last in ((x[0], min(low, x[-1])), (max(high, x[0]), x[-1])):
            if last - first > 0.01 * (x[-1] - x[0]):
                axes.axvspan(first, last, color="#f1f1f1", zorder=0)
                caption(first, "not in training")


def _draw_band(axes: "Axes", x: np.ndarray, value: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str) -> None:
    axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.plot(x, value, color=colour, linewidth=2.4, zorder=3)


def _as_percent(value: float, _position: float) -> str:
    return f"{100 * value:g}%"
