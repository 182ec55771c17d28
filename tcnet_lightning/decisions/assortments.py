"""The assortment and prices with the highest expected revenue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.sources import Source, check_output, deliver
from tcnet_lightning.data_modules.validation.checks import LARGEST_SET
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.market import Market, PriceGrid
from tcnet_lightning.decisions.offers import (
    Money,
    check_columns,
    demand,
    derived_notes,
    fixed_notes,
    plural,
    population,
    range_notes,
    read_offers,
    rows_with,
    situations,
    wrong_sign,
)
from tcnet_lightning.decisions.search import Objective, Space, blocks, enumerate_plans, local_search
from tcnet_lightning.runtime.checkpoint import load

EXACT, LOCAL = "exact", "local search"
AT_ONCE = 64  # situations: enough to fill the model's batches, and few enough to keep the progress bar moving
SHOWN = 12


def optimize(
    ckpt_path: Any,
    input: Source,
    revenue: str,
    max_size: int | None = None,
    output: str | None = None,
    min_size: int = 1,
    must_carry: Sequence[str] = (),
    shared: bool = False,
    cost: str | None = None,
    min_price: str | float | None = None,
    max_price: str | float | None = None,
    price_steps: int = 5,
    weight: str | None = None,
    exact_up_to: int = 10_000,
    starts: int = 16,
    data: dict[str, Any] | None = None,
) -> Any:
    """Give the subset of each situation with the highest expected revenue, as a data frame of the items kept.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training, with the items that could be offered. It needs no labels.
        revenue: The column of what a sale brings in.
        max_size: The most items to keep. By default there is no limit.
        output: A .csv or .parquet file to write.
        min_size: The fewest items to keep, where there are that many. It is 1 by default.
        must_carry: Items to keep wherever they are on offer. They count towards the size.
        shared: Find one assortment for the whole table, of which each situation sees the items that it has.
        cost: A column of what a sale costs, which is taken off its revenue.
        min_price: Pick each item's price too, from this bound: an amount, or a part of its present price (80%).
        max_price: The upper bound, in the same form. The price is the `revenue` column.
        price_steps: How many evenly spaced prices there are between the bounds, with both. It is 5 by default.
        weight: A column that says how much each situation counts. By default, that of training, if the table has it.
        exact_up_to: Try every plan where there are at most this many (10,000 by default), and else search locally.
        starts: How many plans a local search starts from. It is 16 by default.
        data: Settings for reading the input where they differ from training.
    """
    if min_size < 1 or starts < 1 or (max_size is not None and max_size < min_size):
        raise ChoiceError("`min_size` and `starts` must be 1 or more, and `max_size` at least `min_size`.")
    if not revenue:
        raise ChoiceError("`revenue` must name the column of what a sale brings in.")
    if output is not None:
        check_output(output)
    trained = load(ckpt_path, data)
    money = Money.of(trained, revenue, cost)
    revenue = str(money.revenue)
    if trained.schema.task != "single":
        raise ChoiceError(
            f"`optimize` needs a model of single choices, and this one predicts baskets (`{trained.schema.task}`). "
            "`whatif` can compare assortments for it."
        )
    table, grid = read_offers(trained, input, money, weight), None
    if not len(table.item):
        raise ChoiceError(f"{table.name} has no available item.")
    if min_price is not None or max_price is not None:
        grid = PriceGrid.between(min_price, max_price, price_steps, revenue, trained.schema)
        if stale := " ".join(derived_notes(trained, table, [revenue])):
            raise ChoiceError(f"{stale} So prices cannot be picked with this model.")
    ids = [table.roles.item] if shared else [table.roles.situation, table.roles.item]
    price = [f"{revenue}_factor" if shared and grid.relative else revenue] if grid else []
    check_columns([*ids, *price, "probability", f"expected_{money.word}", "method"])

    market, must = Market(trained, table, money, grid), rows_with(table, must_carry, "must_carry")
    rules = _Rules(min_size, max_size or LARGEST_SET, price_steps if grid else 1, exact_up_to, starts)
    levels, exact = (_for_all if shared else _for_each)(market, must, rules)

    kept = np.flatnonzero(levels)
    parts = blocks(np.arange(len(table)), table.sizes.max())
    probability, earned = np.hstack([market.sales(part, market.variants(levels, part)) for part in parts])
    weights = table.weight[table.owner[kept]] / table.weight.sum()
    for text in _notes(market, levels, exact):
        console.note(text)
    _show(market, money, len(kept), (weights * probability) @ earned)

    frame = table.typed[table.row[kept]].with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String)).select(ids)
    if grid:
        prices = grid.points[levels[kept] - 1] if shared else grid.prices(table, kept, levels[kept])
        frame = frame.with_columns(pl.Series(price[0], prices))
    probability = probability * weights if shared else probability
    results = {"probability": probability, f"expected_{money.word}": probability * earned}
    frame = frame.with_columns(**results, method=pl.Series(np.where(exact[table.owner[kept]], EXACT, LOCAL)))
    frame = _by_item(frame, table.item.codes[kept], list(results)) if shared else frame[np.argsort(table.row[kept])]
    title = f"Items kept: the first {SHOWN} of {len(frame):,} rows" if len(frame) > SHOWN else "Items kept"
    shown = frame.head(SHOWN).with_columns(pl.col(ids).cast(pl.String))
    console.show_table(title, frame.columns, shown.rows())
    return deliver(frame, input, output)


@dataclass(frozen=True)
class _Rules:
    smallest: int
    largest: int
    prices: int
    exact_up_to: int
    starts: int

    def solve(self, objective: Objective, slots: int, musts: int, problems: np.ndarray) -> tuple[np.ndarray, bool]:
        """The problems' best plans, and whether they are sure to be the best."""
        space = Space(slots, musts, min(max(self.smallest, musts), slots), min(self.largest, slots), self.prices)
        if space.count() <= self.exact_up_to:
            return enumerate_plans(objective, space, problems), True
        return local_search(objective, space, problems, self.starts), False


def _for_each(market: Market, must: np.ndarray, rules: _Rules) -> tuple[np.ndarray, np.ndarray]:
    """A level for each row, and whether each situation's are exact."""
    table = market.table
    musts = table.count(must)
    if len(over := np.flatnonzero(musts > rules.largest)):
        raise ChoiceError(f"`must_carry` alone is more than `max_size` items in {situations(table, over)}.")
    slot = np.argsort(np.lexsort((-market.earned, ~must, table.owner))) - table.offsets[table.owner]

    def rows_in(problems: np.ndarray) -> np.ndarray:
        return table.offsets[problems, None] + np.arange(table.sizes[problems[0]])

    def objective(problems: np.ndarray, plans: np.ndarray) -> np.ndarray:
        return market.values(problems, np.take_along_axis(plans, slot[rows_in(problems)], 1))

    levels, exact = np.zeros(len(must), np.int8), np.ones(len(table), bool)
    with console.progress() as bar:
        task = bar.add_task("Searching", total=len(must))
        for size, count in np.unique([table.sizes, musts], axis=1).T.tolist():
            alike = np.flatnonzero((table.sizes == size) & (musts == count) & (size > 0))
            for problems in (alike[start : start + AT_ONCE] for start in range(0, len(alike), AT_ONCE)):
                plans, exact[problems] = rules.solve(objective, size, count, problems)
                rows = rows_in(problems)
                levels[rows] = np.take_along_axis(plans, slot[rows], 1)
                bar.advance(task, rows.size)
    return levels, exact


def _for_all(market: Market, must: np.ndarray, rules: _Rules) -> tuple[np.ndarray, np.ndarray]:
    """As `_for_each`, with one level for each item."""
    table = market.table
    _, first, item = np.unique(table.item.codes, return_index=True, return_inverse=True)
    if len(first) > LARGEST_SET:
        raise ChoiceError(f"{table.name} has {len(first):,} items. `shared` chooses among at most {LARGEST_SET:,}.")
    if (musts := int(must[first].sum())) > rules.largest:
        raise ChoiceError(f"`must_carry` names {musts} items, which is more than `max_size`.")
    slot = np.argsort(np.lexsort((-np.bincount(item, market.earned) / np.bincount(item), ~must[first])))[item]
    with console.progress() as bar:
        bar.add_task("Searching", total=None)
        plans, exact = rules.solve(market.shared_objective(slot), len(first), musts, np.zeros(1, int))
    return plans[0, slot], np.full(len(table), exact)


def _by_item(frame: pl.DataFrame, codes: np.ndarray, summed: list[str]) -> pl.DataFrame:
    _, first, item = np.unique(codes, return_index=True, return_inverse=True)
    return frame[first].with_columns(pl.Series(name, np.bincount(item, frame[name])) for name in summed)


def _priced(table: Table, grid: PriceGrid, levels: np.ndarray) -> Table:
    prices = grid.prices(table, np.arange(len(levels)), levels)
    return replace(table, item_features=table.item_features | {grid.number.name: prices})


def _notes(market: Market, levels: np.ndarray, exact: np.ndarray) -> Iterator[str]:
    table, grid, kept = market.table, market.grid, levels > 0
    if exact.all():
        yield "Exact: every allowed plan was tried."
    else:
        where = f" in {plural(np.count_nonzero(~exact), 'situation')} of {len(table):,}" * bool(exact.any())
        yield f"Local search{where}: there are too many plans to try them all, so a better one may exist."
    if count := np.count_nonzero(table.count(kept) == 0):
        yield f"Nothing is on offer in {plural(count, 'situation')} of {len(table):,}."
    yield from range_notes((_priced(table, grid, levels) if grid else table).keep_rows(kept), market.trained.schema)
    if grid:
        yield from fixed_notes(market.trained, [grid.number.name])
        steps = len(grid.points)
        if bound := np.isin(levels[kept], (1, steps)).mean():
            yield f"{bound:.0%} of the prices lie on a bound, so the bounds decide them as much as the model does."
        ends = (_priced(table, grid, np.full(len(levels), level)).keep_rows(kept) for level in (1, steps))
        cheap, dear = (demand(market.trained, end)[0].sum() for end in ends)
        if dear > cheap:
            yield wrong_sign(grid.number.name, "the items kept")


def _show(market: Market, money: Money, kept: int, best: float) -> None:
    table = market.table
    now = demand(market.trained, table)[0] @ market.earned / table.weight.sum()
    rows = [("As in the table", table.sizes.mean(), now), ("Optimised", kept / len(table), best)]
    title = f"The model's expected {money.word} of a situation, over {population(table)}"
    console.show_table(title, ["", "items on offer", money.word], rows)
