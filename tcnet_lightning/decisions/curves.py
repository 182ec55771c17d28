"""Demand curves: share and revenue along a range of a feature."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.io.outputs import Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.lineage import is_price
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions import plots
from tcnet_lightning.decisions.arguments import (
    Bound,
    Grid,
    as_list,
    changed_rows,
    check_columns,
    describes_items,
    numeric_features,
    numeric_values,
    rows_with,
)
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.decisions.money import Money, why_no_revenue
from tcnet_lightning.decisions.notes import between, change_notes, population, range_notes, with_interval
from tcnet_lightning.decisions.reading import read_offers
from tcnet_lightning.decisions.responses import ROUNDING, Response, price_moved_by, rising_demand
from tcnet_lightning.runtime.checkpoint import ModelSource, Trained, load
from tcnet_lightning.runtime.outputs import check_outputs

STEPS = 21
RANGE_ARGUMENTS = "start", "stop", "steps"
USUAL_VALUES = 0.01, 0.99  # the quantiles between which the curve runs by default
RELATIVE_RANGE = "70%", "130%"
RIVALS_DRAWN = 4


def curve(
    ckpt_path: ModelSource,
    input: Source,
    feature: str,
    only: Sequence[str] = (),
    own: Sequence[str] = (),
    start: str | float | None = None,
    stop: str | float | None = None,
    steps: int | None = None,
    revenue: str | None = None,
    cost: str | float | None = None,
    weight: str | None = None,
    taken: str | None = None,
    history: Source = None,
    all_rows: bool = False,
    output: str | None = None,
    plot: str | None = None,
    data: dict[str, Any] | None = None,
) -> Result:
    """Give the share and revenue of some items along a range of a feature, with 95% bands, as a data frame.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training. It needs no labels.
        feature: A numeric feature of the items, or of the customers.
        only: The items whose feature moves and whose joint share is given. By default those of `own`, or else all.
        own: Your items, which alone earn revenue. By default, those of `only`.
        start: The first value: an amount, or a percentage of each row's present value (80%).
        stop: The last value, in the same form. By default the curve spans the item's values in the table.
        steps: The number of evenly spaced values, with both ends. By default, about 20 round ones.
        revenue: The column of what a sale brings in. By default the feature itself, if it is named like a price.
        cost: What a sale costs, which is taken off its revenue: a column, or one amount.
        weight: A column that says how much each situation counts. By default, that of training, if the table has it.
        taken: For `sequential`: the column that marks the items already taken.
        history: A table of the customers' earlier situations, with their choices.
        all_rows: Use every row, also those that `keep` and `exclude` leave out.
        output: A .csv or .parquet file to write.
        plot: A .png file to draw the curves in.
        data: Settings for reading the input where they differ from training.
    """
    only, own = as_list(only) or as_list(own), as_list(own) or as_list(only)
    trained = load(ckpt_path, data)
    check_outputs(trained, [input, history], table=output, plot=plot)
    money = Money.of(trained, revenue or _implied_revenue(trained, feature, own), cost, own)
    table = read_offers(trained, input, money.columns, weight, taken, all_rows)
    values, of_items = numeric_values(trained.schema, table, feature), describes_items(table, feature)
    if not (only or trained.schema.no_purchase or trained.model.task.whole_basket):
        raise ChoiceError("All items together always have the whole market. Name those of the curve with `only`.")
    rows = rows_with(table, only, "only") if only else np.ones(len(table.item), bool)
    market = Market.of(trained, table, money, history)

    present = values[rows & ~derived.stuck_rows(table, feature)] if of_items else values
    if np.isnan(present).all():
        raise ChoiceError(f"{feature!r} is empty or waived for {format_list(only) or 'every item'} in {table.name}.")
    grid = _grid(feature, present[~np.isnan(present)], len(only) == 1 or not of_items, start, stop, steps)
    sweep = Sweep.of(market, grid, only)
    passes = 1 + len(grid.points) * max(0.5, sweep.affected(table).mean())  # a sample favours the affected ones
    shares, revenues, *rivals = np.moveaxis(market.estimate(sweep.figures, passes, rows), -1, 0)
    responses = list(_responses(market, sweep, shares[0, 1:]))

    frame = _as_frame(market, grid, shares[:, 1:], revenues[:, 1:])
    for text in _notes(market, sweep):
        console.note(text)
    whose = format_list(only) or "all items"
    title = f"Demand for {whose} as {feature} changes"
    subtitle = f"Over {population(table)}, with everything else as in the table"
    _show(f"{title}\n{subtitle}", frame)
    for text in (*responses, *_summary(market, grid, shares, revenues)):
        console.out.print(text, soft_wrap=True)
    if plot is not None:
        spec = None if grid.relative else numeric_features(trained.schema).get(feature)
        picture = plots.CurvePlot(
            title=title,
            subtitle=subtitle,
            x_label=f"{feature} of {whose}" if of_items else feature,
            share_label=trained.model.task.shares_title,
            whose=whose,
            revenue_label=money.title if money.revenue else None,
            rivals={name: draws[0, 1:] for name, draws in zip(market.labels.gather(sweep.rivals), rivals, strict=True)},
            present=1.0 if grid.relative else float(np.nanmean(present)),
            relative=grid.relative,
            trained_range=spec.range if spec else None,
        )
        picture.draw(plot, frame)
    return deliver(frame, input, output)


@dataclass(frozen=True)
class Sweep:
    """Gives the items each of the grid's values in turn."""

    grid: Grid
    items: Sequence[str]  # all of them, if empty
    codes: np.ndarray  # their positions in `Market.labels`
    rivals: np.ndarray  # and those of the largest other shares

    @classmethod
    def of(cls, market: Market, grid: Grid, items: Sequence[str]) -> Self:
        table, shares = market.table, market.sales(market.table)[0, 0]
        codes = np.unique(table.item.codes[table.item.among(*items)] if items else table.item.codes)
        others = np.setdiff1d(np.flatnonzero(shares), codes)
        return cls(grid, items, codes, others[np.argsort(-shares[others], kind="stable")[:RIVALS_DRAWN]])

    def affected(self, table: Table) -> np.ndarray:
        """[N] marks the situations in which a value moves."""
        if self.items and describes_items(table, self.grid.column):
            return table.count(table.item.among(*self.items)) > 0
        return np.ones(len(table), bool)

    def at(self, table: Table, position: int) -> Table:
        return self.grid.apply(table, position, changed_rows(table, self.grid.column, self.items))

    def figures(self, market: Market) -> np.ndarray:
        """[K, 1 + points, 2 + rivals] as the table is and at each point: share, revenue, and each rival's share."""

        def of(scenario: Table) -> np.ndarray:
            shares, revenues = np.moveaxis(market.sales(scenario), 1, 0)
            return np.column_stack([shares[:, self.codes].sum(1), revenues.sum(1), shares[:, self.rivals]])

        affected = self.affected(market.table)
        table = market.table.select(np.flatnonzero(affected))
        rest = 0 if affected.all() else of(market.table.select(np.flatnonzero(~affected)))
        with console.progress() as bar:
            points = [of(self.at(table, k)) for k in bar.track(range(len(self.grid.points)), description="Curve")]
        return np.stack([rest + figures for figures in (of(table), *points)], 1)


def _implied_revenue(trained: Trained, feature: str, own: Sequence[str]) -> str | None:
    """The feature itself, if it is an item's price and the model gives sound revenue."""
    schema, is_wide = trained.schema, bool(trained.data.facts.parts)
    of_items, of_customers = ([spec.name for spec in specs] for specs in (schema.item_numbers, schema.customer_numbers))
    if not is_price(feature) or feature in of_customers or (is_wide and feature not in of_items):
        return None
    if reason := why_no_revenue(trained, has_rivals=bool(own)):
        console.note(f"The curve has shares only. {reason}")
        return None
    return feature


def _grid(feature: str, present: np.ndarray, one_level: bool, start: Bound, stop: Bound, steps: int | None) -> Grid:
    """By default, round values across the usual present ones. Items with different levels move in proportion."""
    from matplotlib.ticker import MaxNLocator

    if start is not None or stop is not None:
        return Grid.between(feature, start, stop, steps or STEPS, RANGE_ARGUMENTS)
    low, high = np.quantile(present, USUAL_VALUES)
    if low == high:
        low, high = present.min(), present.max()
    distinct = np.unique(present)
    if len(distinct) == 2 and not distinct[0] and steps is None:  # a flag
        return Grid(feature, distinct, relative=False)
    if low == high == 0:
        raise ChoiceError(f"{feature!r} is 0 for these items throughout the table, so give `start` and `stop`.")
    if not one_level:
        return Grid.between(feature, *RELATIVE_RANGE, steps or 13, RANGE_ARGUMENTS)
    if low == high:
        low, high = sorted([0.7 * low, 1.3 * high])
    if steps is not None:
        return Grid.between(feature, low, high, steps, RANGE_ARGUMENTS)
    whole = len(distinct) > 2 and bool((distinct % 1 == 0).all())  # such as nights or stars
    points = np.round(MaxNLocator(STEPS + 4, steps=[1, 2, 2.5, 5, 10], integer=whole).tick_values(low, high), 10)
    return Grid(feature, points[(low <= points) & (points <= high)], relative=False)


def _responses(market: Market, sweep: Sweep, shares: np.ndarray) -> Iterator[str]:
    """How the rows respond over the whole range. Revenue is refused where demand rises with price anywhere in it."""
    feature = sweep.grid.column
    price = price_moved_by(market, feature)
    if not describes_items(market.table, column := price or feature):
        return
    first, last = sweep.at(market.table, 0), sweep.at(market.table, -1)
    response = Response.to(market, first, column, np.asarray(derived.values(last, column)))
    if price and market.money.revenue:
        response.refuse_gainers()
        if price == feature and not market.trained.model.task.sampled and (np.diff(shares) > ROUNDING).any():
            raise rising_demand(price, format_list(sweep.items) or "all items")
    yield str(response)


def _as_frame(market: Market, grid: Grid, shares: np.ndarray, revenues: np.ndarray) -> pl.DataFrame:
    most = np.inf if market.trained.model.task.whole_basket else 1
    figures = {"share": market.interval(shares).clip(0, most)}
    if market.money.revenue:
        figures[market.money.word] = market.interval(revenues).clip(min=-np.inf if revenues[0].min() < 0 else 0)
    columns: dict[str, np.ndarray] = {}
    for name, (value, low, high) in figures.items():
        columns |= {name: value, f"{name}_low": low, f"{name}_high": high}
    first = f"{grid.column}_factor" if grid.relative else grid.column
    check_columns([first, *columns])
    return pl.DataFrame({first: grid.points} | columns).fill_nan(None)


def _notes(market: Market, sweep: Sweep) -> Iterator[str]:
    ends = (text for position in (0, -1) for text in range_notes(sweep.at(market.table, position), market.schema))
    yield from dict.fromkeys(ends)
    yield from change_notes(market.trained, market.table, [sweep.grid.column])


def _show(title: str, frame: pl.DataFrame) -> None:
    header = [frame.columns[0], "share (%)", "95% interval"]
    rows = []
    for value, share, low, high, *money in frame.to_numpy():
        rows.append([f"{value:g}", f"{100 * share:.2f}", between(100 * low, 100 * high, ".2f")])
        if money:
            rows[-1] += [f"{money[0]:,.3f}", between(money[1], money[2], ",.3f")]
    console.show_table(title, [*header, frame.columns[4], "95% interval"] if frame.width > 4 else header, rows)


def _summary(market: Market, grid: Grid, shares: np.ndarray, revenues: np.ndarray) -> Iterator[str]:
    share, low, high = market.interval(shares[:, 0])
    yield f"Share with the table as it is: {share:.2%}{with_interval(low, high, '.2%')}."
    if market.money.revenue:
        best = int(revenues[0, 1:].argmax())
        where = f"{grid.points[best]:.0%} of the present {grid.column}" if grid.relative else f"{grid.points[best]:g}"
        now, most = revenues[:, 0], revenues[:, 1 + best]
        yield f"{market.money.title}: {now[0]:,.4f} as it is, and at most {most[0]:,.4f}, at {where}."
        yield market.describe_gain(now, most)
        if best in (0, len(grid.points) - 1):
            yield "That is an end of the range, so the best value may lie beyond it."
