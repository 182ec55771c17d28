"""The assortment and prices with the highest expected revenue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.io.outputs import Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.validation.checks import LARGEST_SET
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import Grid, affects_choice, as_list, check_columns, rows_with
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.decisions.money import Money
from tcnet_lightning.decisions.notes import between, change_notes, plural, population, range_notes
from tcnet_lightning.decisions.objective import PlanRevenue
from tcnet_lightning.decisions.planning import Rules, plan_for_all, plan_for_each
from tcnet_lightning.decisions.reading import read_offers
from tcnet_lightning.decisions.responses import Response
from tcnet_lightning.decisions.search import blocks
from tcnet_lightning.inference.prediction import typed_ids
from tcnet_lightning.runtime.checkpoint import ModelSource, load
from tcnet_lightning.runtime.outputs import check_outputs

EXACT, LOCAL = "exact", "local search"
CHECKED_PRICES = 5  # between which demand must not rise
SHOWN = 12


def optimize(
    ckpt_path: ModelSource,
    input: Source,
    revenue: str,
    max_size: int | None = None,
    output: str | None = None,
    min_size: int = 1,
    must_carry: Sequence[str] = (),
    shared: bool = False,
    cost: str | float | None = None,
    min_price: str | float | None = None,
    max_price: str | float | None = None,
    price_steps: int = 5,
    weight: str | None = None,
    exact_up_to: int = 10_000,
    starts: int = 16,
    data: dict[str, Any] | None = None,
    own: Sequence[str] = (),
    history: Source = None,
    all_rows: bool = False,
) -> Result:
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
        cost: What a sale costs, which is taken off its revenue: a column, or one amount.
        min_price: Pick each item's price too, from this bound: an amount, or a part of its present price (80%).
        max_price: The upper bound, in the same form. The price is the `revenue` column.
        price_steps: How many evenly spaced prices there are between the bounds, with both. It is 5 by default.
        weight: A column that says how much each situation counts. By default, that of training, if the table has it.
        exact_up_to: Try every plan where there are at most this many (10,000 by default), and else search locally.
        starts: How many plans a local search starts from. It is 16 by default.
        data: Settings for reading the input where they differ from training.
        own: Your items, which alone are decided on and earn revenue. The others are rivals, and stay as they are.
        history: A table of the customers' earlier situations, with their choices.
        all_rows: Use every row, also those that `keep` and `exclude` leave out.
    """
    if min_size < 1 or starts < 1 or (max_size is not None and max_size < min_size):
        raise ChoiceError("`min_size` and `starts` must be 1 or more, and `max_size` at least `min_size`.")
    if not revenue:
        raise ChoiceError("`revenue` must name the column of what a sale brings in.")
    trained = load(ckpt_path, data)
    check_outputs(trained, [input, history], table=output)
    if not trained.model.task.single_choice:
        raise ChoiceError(
            f"`optimize` needs a model of single choices, and this one predicts baskets (`{trained.schema.task}`). "
            "`whatif` can compare assortments for it."
        )
    money = Money.of(trained, revenue, cost, as_list(own))
    table = read_offers(trained, input, money.columns, weight, None, all_rows)
    market, prices = Market.of(trained, table, money, history), None
    if min_price is not None or max_price is not None:
        prices = _price_grid(market, min_price, max_price, price_steps)
    ids = [table.roles.item] if shared else [table.roles.situation, table.roles.item]
    price = [f"{prices.column}_factor" if shared and prices.relative else prices.column] if prices else []
    expected = f"expected_{money.word}"
    columns = [*ids, *price, "probability", expected, "method", f"{expected}_low", f"{expected}_high"]
    check_columns(columns)

    plans = PlanRevenue(market, prices)
    must = rows_with(table, as_list(must_carry), "must_carry")[plans.own_rows]
    rules = Rules(min_size, max_size or LARGEST_SET, price_steps if prices else 1, exact_up_to, starts)
    levels, exact = (plan_for_all if shared else plan_for_each)(plans, must, rules)
    outcome = Outcome.of(plans, levels, exact)
    for text in _notes(outcome):
        console.note(text)
    _show_revenue(outcome)

    rows, figures = outcome.by_item() if shared else outcome.by_row()
    frame = typed_ids(table, rows, ()).select(ids)
    frame = frame.with_columns(**dict(zip(columns[len(ids) :], figures, strict=True))).fill_nan(None)
    title = f"Items kept: the first {SHOWN} of {len(frame):,} rows" if len(frame) > SHOWN else "Items kept"
    shown = frame.head(SHOWN).select(columns[:-2]).with_columns(pl.col(ids).cast(pl.String))
    console.show_table(title, shown.columns, shown.rows())
    return deliver(frame, input, output)


def _price_grid(market: Market, low: str | float | None, high: str | float | None, steps: int) -> Grid:
    """The prices to pick from. They are refused where an item's demand rises from one to the next."""
    table, price = market.table, str(market.money.revenue)
    grid = Grid.between(price, low, high, steps, ("min_price", "max_price", "price_steps"))
    if grid.points[0] < 0:
        raise ChoiceError("`min_price` must be 0 or more.")
    if not affects_choice(market.schema, table, price):
        raise ChoiceError(
            f"To pick prices, `revenue` must be a feature that varied in training, and {price!r} is not. "
            "For a margin, give the price as `revenue` and the rest as `cost`."
        )
    owned, checked = market.money.owned(table), np.unique(np.linspace(0, steps - 1, CHECKED_PRICES).round().astype(int))
    for lower, higher in pairwise(grid.apply(table, position, owned) for position in checked):
        Response.to(market, lower, price, np.asarray(derived.values(higher, price))).refuse_gainers()
    return grid


@dataclass(frozen=True)
class Outcome:
    """What the model expects of the plans that were picked."""

    plans: PlanRevenue
    levels: np.ndarray  # of each own row
    exact: np.ndarray  # [N] whether each situation's plan is sure to be the best
    table: Table  # as the plans leave it, with the rivals
    probability: np.ndarray  # of each row of `kept`
    revenue: np.ndarray  # [3, rows of `kept`] with the bounds of its interval
    sales: np.ndarray  # `Market.sales` of `table`
    present: np.ndarray  # [K] the revenue of the table as it was given

    @classmethod
    def of(cls, plans: PlanRevenue, levels: np.ndarray, exact: np.ndarray) -> Self:
        market, everyone = plans.market.with_replicates(), np.arange(len(plans.own))
        rows, real = plans.padded_rows(everyone)
        table = plans.scenario(everyone, levels[rows] * real)
        probability, revenue, sales, present = [], [], np.zeros(1), np.zeros(1)
        for part in blocks(everyone, 32 * market.table.sizes.max()):  # which bounds the replicates' memory
            scenario = table.select(part)
            draws, owned = market.probabilities(scenario), np.flatnonzero(market.money.owned(scenario))
            probability.append(draws[0, owned].astype(float))
            revenue.append(market.interval(draws[:, owned] * market.money.earned(scenario)[owned]))
            sales = sales + market.sales(scenario, draws)
            present = present + market.sales(market.table.select(part))[:, 1].sum(-1)
        return cls(plans, levels, exact, table, np.concatenate(probability), np.hstack(revenue), sales, present)

    @cached_property
    def kept(self) -> Table:
        """The own rows of `table`."""
        return self.table.keep_rows(self.plans.market.money.owned(self.table))

    def by_row(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The input rows that are kept, in order, and the columns of the result after their ids."""
        kept, prices, (earned, low, high) = self.kept, self.plans.prices, self.revenue
        price = [np.asarray(kept.item_features[prices.column])] if prices else []
        figures = *price, self.probability, earned, np.where(self.exact[kept.owner], EXACT, LOCAL), low, high
        order = np.argsort(kept.row)
        return kept.row[order], [values[order] for values in figures]

    def by_item(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """As `by_row`, with one row for each item, and weighted means over the situations."""
        kept, prices = self.kept, self.plans.prices
        items, first = np.unique(kept.item.codes, return_index=True)
        price = [prices.points[self.levels[self.levels > 0][first] - 1]] if prices else []
        earned, low, high = self.plans.market.interval(self.sales[:, 1, items])
        method = np.where(self.exact[kept.owner[first]], EXACT, LOCAL)
        return kept.row[first], [*price, self.sales[0, 0, items], earned, method, low, high]


def _notes(outcome: Outcome) -> Iterator[str]:
    market, prices, planned = outcome.plans.market, outcome.plans.prices, outcome.table
    levels, exact, total = outcome.levels, outcome.exact, len(planned)
    if exact.all():
        yield "Exact: every allowed plan was tried."
    else:
        where = f" in {plural(np.count_nonzero(~exact), 'situation')} of {total:,}" if exact.any() else ""
        yield f"Local search{where}: there are too many plans to try them all, so a better one may exist."
    if count := np.count_nonzero(planned.sizes == 0):
        yield f"Nothing is on offer in {plural(count, 'situation')} of {total:,}."
    yield from range_notes(planned, market.schema)
    if prices:
        yield from change_notes(market.trained, market.table, [prices.column])
        if bound := np.isin(levels[levels > 0], (1, len(prices.points))).mean():
            yield f"{bound:.0%} of the prices lie on a bound, so the bounds decide them as much as the model does."


def _show_revenue(outcome: Outcome) -> None:
    market, own, best = outcome.plans.market, outcome.plans.own, outcome.sales[:, 1].sum(-1)
    rows = []
    for name, offered, draws in (("As in the table", own, outcome.present), ("Optimised", outcome.kept, best)):
        value, low, high = market.interval(draws).tolist()
        rows.append((name, f"{offered.sizes.mean():.2f}", value, between(low, high, ",.4f")))
    title = f"{market.money.title}, over {population(market.table)}"
    console.show_table(title, ["", "items on offer", market.money.word, "95% interval"], rows)
    console.out.print(market.describe_gain(outcome.present, best), soft_wrap=True)
