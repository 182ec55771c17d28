"""Elasticities: by how many percent shares move when a feature moves by one percent."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.core.schema import NumericFeature, Schema
from tcnet_lightning.data_modules.io.sources import Source, deliver
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions import plots
from tcnet_lightning.decisions.edits import Change
from tcnet_lightning.decisions.offers import (
    Money,
    as_list,
    by_item,
    check_columns,
    demand,
    derived_notes,
    fixed_notes,
    item_names,
    numbers,
    population,
    range_notes,
    read_offers,
    rows_with,
    wrong_sign,
)
from tcnet_lightning.runtime.checkpoint import Trained, load

MAX_ITEMS, DRAWN, SHOWN = 100, 15, 6
FEW_VALUES = 12
NOISE = 1e-3  # of an elasticity, from float32 probabilities


def elasticity(
    ckpt_path: Any,
    input: Source,
    feature: str,
    only: Sequence[str] = (),
    step: float = 0.05,
    weight: str | None = None,
    taken: str | None = None,
    output: str | None = None,
    plot: str | None = None,
    data: dict[str, Any] | None = None,
) -> Any:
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
    """
    if not 0.001 <= step < 1:
        raise ChoiceError(f"`step` is a fraction from 0.001 to below 1, such as 0.05 for 5%. It cannot be {step:g}.")
    plots.check_paths(output, plot)
    trained = load(ckpt_path, data)
    number = _number(trained.schema, feature)
    if getattr(trained.model.head, "sampled", False):
        raise ChoiceError(
            "The stop head's chances come from sampled baskets, whose noise would swamp an elasticity. "
            "Use `whatif` with a large change, or a model with the threshold head."
        )
    table = read_offers(trained, input, Money(), weight, taken)
    base, names = by_item(table, *demand(trained, table)), item_names(table)
    items = _items(table, base, as_list(only))
    rows = np.append(items, len(base) - 1) if trained.schema.no_purchase else items
    labels, of_item = names.gather(rows), feature in table.item_features
    columns = labels[: len(items)].to_list() if of_item else [feature]
    check_columns([labels.name, *columns])

    with console.progress() as bar:
        moved = bar.track(columns, description="Elasticities")
        slopes = [_slope(trained, table, feature, [name] if of_item else [], step)[rows] for name in moved]
    matrix = np.array(slopes).T / np.where(base[rows] > 0, base[rows], np.nan)[:, None]
    for text in _notes(trained, number, table, labels, matrix):
        console.note(text)

    def leading(count: int) -> tuple[str, list[str], list[str], np.ndarray]:
        top = np.sort(np.argsort(-base[items], kind="stable")[:count])
        down, across = np.append(top, np.arange(len(items), len(rows))), top if of_item else np.arange(1)
        title = f"Elasticities of shares to {feature}, over {population(table)}"
        title += f": the {count} largest of {len(items):,} items" * (len(items) > count)
        return title, labels.gather(down).to_list(), [columns[k] for k in across], matrix[np.ix_(down, across)]

    title, down, across, part = leading(SHOWN if of_item else DRAWN)
    cells = ([name, *(f"{value:.3f}" for value in row)] for name, row in zip(down, part, strict=True))
    console.show_table(title, ["share of", *(f"{feature}\nof {name}" if of_item else name for name in across)], cells)
    if plot is not None:
        plots.draw_matrix(plot, *leading(DRAWN), f"{feature} of" if of_item else "")
    frame = pl.DataFrame([labels, *map(pl.Series, columns, matrix.T)]).fill_nan(None)
    return deliver(frame, input, output)


def _number(schema: Schema, feature: str) -> NumericFeature:
    known = numbers((*schema.item_numbers, *schema.customer_numbers))
    if feature in [code.name for code in (*schema.item_codes, *schema.customer_codes)]:
        raise ChoiceError(f"{feature!r} is categorical, so it has no elasticity. `whatif` can set it to another level.")
    if feature not in known:
        hint = f"Nearest: {nearest(feature, known)}." if known else "It has none."
        raise ChoiceError(f"{feature!r} is not a numeric feature of this model. {hint}")
    if len(known[feature].knots) == 1:
        raise ChoiceError(f"{feature!r} was constant in the training rows, so the model knows nothing of its effect.")
    return known[feature]


def _items(table: Table, base: np.ndarray, only: Sequence[str]) -> np.ndarray:
    """The codes of the matrix's items."""
    if only:
        return np.unique(table.item.codes[rows_with(table, only, "only")])
    items = np.unique(table.item.codes)
    if not len(items):
        raise ChoiceError(f"{table.name} has no available item.")
    if len(items) > MAX_ITEMS:
        console.note(f"Of {len(items):,} items, the {MAX_ITEMS} with the largest shares are used. `only` picks others.")
    return np.sort(items[np.argsort(-base[items], kind="stable")[:MAX_ITEMS]])


def _slope(trained: Trained, table: Table, feature: str, items: Sequence[str], step: float) -> np.ndarray:
    """[C + 1] the change in demand for a relative change of the feature.

    A finite step, since the gradient at a point says little where a model encodes numbers piecewise.
    """
    if items:
        table = table.select(table.owner[table.item.among(*items)])
    up, down = (Change(feature, "*", 1 + move, items).apply(table) for move in (step, -step))
    return (by_item(up, *demand(trained, up)) - by_item(down, *demand(trained, down))) / (2 * step)


def _notes(
    trained: Trained, number: NumericFeature, table: Table, labels: pl.Series, matrix: np.ndarray
) -> Iterator[str]:
    yield from range_notes(table, trained.schema)
    yield from derived_notes(trained, table, [number.name])
    yield from fixed_notes(trained, [number.name])
    if len(number.knots) <= FEW_VALUES:
        yield (
            f"In training, {number.name} took few values, so a small step rests on how the model fills the gaps. "
            "`whatif` can move it from one value to another."
        )
    if (np.asarray((table.item_features | table.customer_features)[number.name]) < 0).any():
        yield f"{number.name} has negative values, which a rise in percent lowers. `whatif` can add an amount instead."
    elif number.name in table.item_features and len(rising := np.flatnonzero(matrix.diagonal() > NOISE)):
        yield wrong_sign(number.name, format_list(labels.gather(rising).to_list()))
