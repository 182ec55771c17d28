"""How much a model relies on each feature, and on its customers' histories."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from tcnet_lightning.analyses.view import View
from tcnet_lightning.core.figures import BLUE, GREY, figure, label
from tcnet_lightning.inference.history import uses_history, without_history

ROWS = 20_000
DRAWN_FEATURES = 30
HISTORY = "(history)"


def importance(view: View) -> pl.DataFrame:
    """Permutation importance, from the largest down. The history is taken away instead of shuffled."""
    view, random = view.sample(ROWS), np.random.default_rng(0)
    table, rows = view.table, []

    def compare(name: str, other: View) -> None:
        changes = view.distances(other), other.losses - view.losses
        rows.append((name, *(np.average(change, weights=view.store.weight) for change in changes)))

    for name in table.roles.item_features:
        shuffled = table.item_features[name][random.permutation(len(table.item))]
        compare(name, view.with_features(replace(table, item_features=table.item_features | {name: shuffled})))
    for name in table.roles.customer_features:
        shuffled = table.customer_features[name][random.permutation(len(table))]
        compare(name, view.with_features(replace(table, customer_features=table.customer_features | {name: shuffled})))
    if _has_history(view):
        compare(HISTORY, _as_newcomers(view))
    columns = {"feature": pl.String, "probability_moved": pl.Float64, "loss_increase": pl.Float64}
    frame = pl.DataFrame(rows, columns, orient="row").fill_nan(None)
    return frame.sort("probability_moved", descending=True, maintain_order=True)


def history_effect(view: View) -> pl.DataFrame:
    """The loss with and without the history, by the number of earlier situations: 0, 1, 2 to 3, 4 to 7, and so on."""
    view = view.sample(5 * ROWS)
    if not _has_history(view):
        return pl.DataFrame()
    newcomers = _as_newcomers(view)
    measures = {
        "probability_moved": view.distances(newcomers),
        "loss": view.losses,
        "loss_as_newcomer": newcomers.losses,
    }
    rows = pl.DataFrame({"earlier": view.store.earlier, "weight": view.store.weight} | measures)
    earlier, weight = pl.col("earlier"), pl.col("weight")
    bins = rows.group_by(bin=earlier.log(2).floor()).agg(
        earlier.min().alias("earlier_from"),
        earlier.max().alias("earlier_to"),
        pl.len().alias("situations"),
        *(pl.col(name).dot(weight) / weight.sum() for name in measures),
    )
    return bins.drop("bin").sort("earlier_from").fill_nan(None)


def _has_history(view: View) -> bool:
    return uses_history(view.model) and bool(view.store.earlier.any())


def _as_newcomers(view: View) -> View:
    return view.with_store(view.model.with_history(without_history(view.store)))


def draw_importance(path: Path, ranking: pl.DataFrame) -> None:
    shown = ranking.head(DRAWN_FEATURES).reverse()
    with figure(path, 6.5, 1.2 + 0.25 * len(shown)) as drawn:
        axes = drawn.subplots()
        bars = axes.barh(range(len(shown)), 100 * shown["probability_moved"], color=BLUE)
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set_yticks(range(len(shown)), [label(name) for name in shown["feature"]])
        axes.set(xlabel="Probability that moves to other items when it is shuffled or left out (%)")
        axes.set_title("Importance of each feature")


def draw_history(path: Path, bins: pl.DataFrame, headline: str) -> None:
    bounds = bins.select("earlier_from", "earlier_to").rows()
    spans = [str(low) if low == high else f"{low} to {high}" for low, high in bounds]
    ticks = [f"{span}\n({count:,})" for span, count in zip(spans, bins["situations"], strict=True)]
    with figure(path, max(5.5, len(bins)), 3.8) as drawn:
        axes = drawn.subplots()
        if bins["loss"].null_count():
            axes.plot(ticks, 100 * bins["probability_moved"], "o-", color=BLUE)
            axes.set_ylabel("Probability that the history moves (%)")
        else:
            axes.plot(ticks, bins["loss_as_newcomer"], "o--", color=GREY, label="as a newcomer")
            axes.plot(ticks, bins["loss"], "o-", color=BLUE, label="with the history")
            axes.set_ylabel(f"{headline.replace('_', ' ').capitalize()}, lower is better")
            axes.legend()
        axes.set_xlabel("The customer's earlier situations (and the situations in the bin)")
        axes.set_title("What the history adds")
