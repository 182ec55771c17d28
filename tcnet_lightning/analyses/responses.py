"""Response curves: the mean probability as one feature takes each of several values, and all else stays."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tcnet_lightning.analyses.view import View
from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.figures import figure, label
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.storage.encoding import slots
from tcnet_lightning.data_modules.validation.table import Feature

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROWS = 3_000
POINTS = 9
BEST_SELLERS = 4
DRAWN_FEATURES, PANELS_ACROSS = 16, 4
OWN = "(own)"
COLUMNS = {"feature": pl.String, "value": pl.Float64, "level": pl.String, "item": pl.String, "probability": pl.Float64}

Point = tuple[str, float | None, str | None, str, float]


def responses(view: View, features: Sequence[str]) -> pl.DataFrame:
    """An item feature changes for one random item of each situation, and the curve is that item's `OWN` probability.

    A customer feature changes for everyone, and has a curve for each of the best sellers. Derived features follow.
    """
    sample, points = view.sample(ROWS), []
    table = sample.table
    offered = np.flatnonzero(table.sizes)
    focal = np.zeros(len(table.item), bool)
    focal[table.offsets[offered] + np.random.default_rng(0).integers(table.sizes[offered])] = True
    own = {OWN: slots(table, view.model.schema)[focal]}
    sellers = {
        view.items.names[int(code)]: np.flatnonzero(sample.items.codes == code)
        for code in view.best_sellers(BEST_SELLERS)
    }
    for name in features:
        changed, curves = (focal, own) if name in table.item_features else (np.ones(len(table), bool), sellers)
        try:
            points += list(_points(sample, name, changed, curves))
        except ChoiceError as error:
            console.note(f"There is no response curve for {name}. {error}")
    return pl.DataFrame(points, COLUMNS, orient="row")


def _points(view: View, name: str, changed: np.ndarray, curves: dict[str, np.ndarray]) -> Iterator[Point]:
    """`changed` marks the rows or situations of the table that change. Each curve is a mean over rows of the store."""
    weight = view.store.weight[view.owner]
    for value, level, new in _settings(derived.values(view.table, name)):
        probabilities = view.with_features(derived.change(view.table, name, new, changed)).probabilities
        for item, rows in curves.items():
            rows = rows[~np.isnan(probabilities[rows])]
            if len(rows):
                yield (
                    name,
                    value,
                    level,
                    item,
                    np.average(probabilities[rows], weights=weight[rows]),
                )


def _settings(values: Feature) -> Iterator[tuple[float | None, str | None, Feature]]:
    """The most frequent levels, or else numbers that span the middle 95%, each with a column that holds only it."""
    if isinstance(values, Labels):
        codes, counts = np.unique(values.codes, return_counts=True)
        for code in np.sort(codes[np.argsort(-counts, kind="stable")[:POINTS]]):
            yield None, values.names[int(code)] or "(empty)", Labels(np.full(len(values), code), values.names)
        return
    present = values[~np.isnan(values)]
    grid = np.unique(present)
    if len(grid) > POINTS:
        grid = np.unique(np.quantile(present, np.linspace(0.025, 0.975, POINTS), method="nearest"))
    for value in grid:
        yield float(value), None, np.full(len(values), float(value))


def draw_responses(path: Path, curves: pl.DataFrame) -> None:
    from matplotlib.lines import Line2D

    features = curves.partition_by("feature", maintain_order=True)[:DRAWN_FEATURES]
    items = pl.concat(features)["item"].unique(maintain_order=True).to_list()
    across = min(len(features), PANELS_ACROSS)
    down = -(-len(features) // across)
    with figure(path, max(3 * across, 5.5), 2.4 * down + 0.9) as drawn:
        for position, feature in enumerate(features, 1):
            _draw_feature(drawn.add_subplot(down, across, position), feature, items)
        handles = [Line2D([], [], color=f"C{colour}", marker="o") for colour in range(len(items))]
        names = ["the item whose feature changes" if item == OWN else label(item) for item in items]
        drawn.legend(handles, names, loc="outside lower center", ncols=min(len(items), across + 1))
        drawn.suptitle("Mean probability as one feature changes")


def _draw_feature(axes: "Axes", points: pl.DataFrame, items: list[str]) -> None:
    numeric = points["level"].is_null().all()
    for (item,), curve in points.group_by("item", maintain_order=True):
        colour = items.index(item)
        x = curve["value"] if numeric else np.arange(len(curve))
        axes.plot(x, curve["probability"], "o-" if numeric else "o", color=f"C{colour}", markersize=4)
        if not numeric:
            names = [label(level) for level in curve["level"]]
            slanted = sum(map(len, names)) > 24
            axes.set_xticks(x, names, rotation=40 if slanted else 0, ha="right" if slanted else "center")
    axes.set(xlabel=label(points["feature"][0]), ylabel="Probability", ylim=(0, 1.1 * axes.get_ylim()[1]))
