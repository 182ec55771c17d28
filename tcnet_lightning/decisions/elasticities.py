"""Elasticities: by how many percent shares move when a feature moves by one percent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.outputs import Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.decisions import plots
from tcnet_lightning.decisions.arguments import (
    as_list,
    check_columns,
    describes_items,
    numeric_features,
    numeric_values,
    rows_with,
)
from tcnet_lightning.decisions.differences import Elasticities, has_closed_form
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.decisions.money import Money
from tcnet_lightning.decisions.notes import between, change_notes, population, range_notes
from tcnet_lightning.decisions.reading import read_offers, refuse_sampled
from tcnet_lightning.decisions.responses import Response
from tcnet_lightning.runtime.checkpoint import ModelSource, load
from tcnet_lightning.runtime.outputs import check_outputs

MAX_ITEMS = 100
DRAWN, SHOWN = 15, 6  # items in the heat map, and in the printed matrix
FEW_VALUES = 12
MAX_SCORED_ROWS, MIN_SITUATIONS = 2_000_000, 100


def elasticity(
    ckpt_path: ModelSource,
    input: Source,
    feature: str,
    only: Sequence[str] = (),
    step: float = 0.05,
    weight: str | None = None,
    taken: str | None = None,
    output: str | None = None,
    plot: str | None = None,
    data: dict[str, Any] | None = None,
    intervals: bool = False,
    history: Source = None,
    all_rows: bool = False,
) -> Result:
    """Give the elasticity of each row's share to the feature of each column's item, as a data frame.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training. It needs no labels.
        feature: A numeric item feature, or a customer feature, which gives a single column.
        only: The items of the matrix. By default all, or the 100 with the largest shares.
        step: The feature is moved up and down by this fraction of its value.
        weight: A column that says how much each situation counts. By default, that of training, if the table has it.
        taken: For `sequential`: the column that marks the items already taken.
        output: A .csv or .parquet file to write.
        plot: A .png file to draw the heat map in.
        data: Settings for reading the input where they differ from training.
        intervals: Give one row for each pair of items, with the bounds of its 95% interval, in place of the matrix.
        history: A table of the customers' earlier situations, with their choices.
        all_rows: Use every row, also those that `keep` and `exclude` leave out.
    """
    if not 0.001 <= step < 1:
        raise ChoiceError(f"`step` is a fraction from 0.001 to below 1, such as 0.05 for 5%. It cannot be {step:g}.")
    trained = load(ckpt_path, data)
    check_outputs(trained, [input, history], table=output, plot=plot)
    refuse_sampled(trained, "an elasticity")
    table = read_offers(trained, input, [], weight, taken, all_rows)
    values, of_items = numeric_values(trained.schema, table, feature), describes_items(table, feature)
    market = Market.of(trained, table, Money(), history)
    shares = market.sales(table)[0, 0]
    items = _items(market, shares, as_list(only))
    rows = np.append(items, [len(shares) - 1]) if trained.schema.no_purchase else items
    labels = market.labels.gather(rows).to_list()
    columns = labels[: len(items)] if of_items else [feature]
    check_columns([table.roles.item, *(["changed", "elasticity", "low", "high"] if intervals else columns)])

    moved = np.isin(table.item.codes, items)
    draws = _estimate(market, Elasticities(feature, step, columns if of_items else [], rows), moved)
    matrix, low, high = market.interval(draws)
    for text in _notes(market, feature, values):
        console.note(text)

    def largest(count: int) -> tuple[str, list[str], list[str], np.ndarray]:
        top = np.sort(np.argsort(-shares[items], kind="stable")[:count])
        down, across = np.append(top, np.arange(len(items), len(rows))), top if of_items else np.arange(1)
        title = f"Elasticities of shares to {feature}, over {population(table)}"
        if len(items) > count:
            title += f": the {count} largest of {len(items):,} items"
        return title, [labels[k] for k in down], [columns[k] for k in across], matrix[np.ix_(down, across)]

    if of_items:
        _show_matrix(feature, *largest(SHOWN))
    own = [np.diagonal(each) if of_items else each[:, 0] for each in (matrix, low, high)]
    cells = [(labels[k], f"{own[0][k]:.3f}", between(own[1][k], own[2][k], ".3f")) for k in range(len(own[0]))]
    title, shown, *_ = largest(DRAWN)
    header = ["share of", "elasticity", "95% interval"]
    console.show_table("Own elasticities" if of_items else title, header, [row for row in cells if row[0] in shown])
    if of_items:
        raised = np.where(moved, values * (1 + step), values)
        console.out.print(str(Response.to(market, table, feature, raised)), soft_wrap=True)
    if plot is not None:
        plots.draw_matrix(plot, *largest(DRAWN), f"{feature} of" if of_items else "")

    if intervals:
        pairs = {table.roles.item: np.repeat(labels, len(columns)), "changed": columns * len(labels)}
        frame = pl.DataFrame(pairs | {"elasticity": matrix.ravel(), "low": low.ravel(), "high": high.ravel()})
    else:
        frame = pl.DataFrame({table.roles.item: labels} | dict(zip(columns, matrix.T, strict=True)))
    return deliver(frame.fill_nan(None), input, output)


def _estimate(market: Market, statistic: Elasticities, moved: np.ndarray) -> np.ndarray:
    """The draws of the matrix."""
    table = market.table
    if has_closed_form(market, statistic.feature) or not statistic.items:
        return market.estimate(statistic, 4, moved)
    size = max(MIN_SITUATIONS, int(MAX_SCORED_ROWS / (2 * len(statistic.items) * table.sizes.mean())))
    if np.bincount(table.item.codes[moved]).max() > size:
        console.note(
            f"Each item takes two predictions, so its response is measured in a random {size:,} of its situations. "
            "With fewer items in `only`, more situations are used."
        )
    passes = 1 + 2 * np.average(table.count(moved), weights=table.sizes)
    return market.estimate(replace(statistic, sample_size=size), passes, moved)


def _items(market: Market, shares: np.ndarray, only: Sequence[str]) -> np.ndarray:
    """The codes of the matrix's items."""
    table = market.table
    if only:
        return np.unique(table.item.codes[rows_with(table, only, "only")])
    items = np.unique(table.item.codes)
    if len(items) > MAX_ITEMS:
        console.note(f"Of {len(items):,} items, the {MAX_ITEMS} with the largest shares are used. `only` picks others.")
    return np.sort(items[np.argsort(-shares[items], kind="stable")[:MAX_ITEMS]])


def _notes(market: Market, feature: str, values: np.ndarray) -> Iterator[str]:
    yield from range_notes(market.table, market.schema)
    yield from change_notes(market.trained, market.table, [feature])
    spec = numeric_features(market.schema).get(feature)
    if spec and len(spec.knots) <= FEW_VALUES:
        yield (
            f"In training, {feature} took few values, so a small step rests on how the model fills the gaps. "
            "`whatif` can move it from one value to another."
        )
    if (values < 0).any():
        yield f"{feature} has negative values, which a rise in percent lowers. `whatif` can add an amount instead."


def _show_matrix(feature: str, title: str, rows: Sequence[str], columns: Sequence[str], matrix: np.ndarray) -> None:
    cells = ([name, *(f"{value:.3f}" for value in row)] for name, row in zip(rows, matrix, strict=True))
    console.show_table(title, ["share of", *(f"{feature}\nof {name}" for name in columns)], cells)
