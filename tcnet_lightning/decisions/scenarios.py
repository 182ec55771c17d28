"""What if: shares and revenue before and after a change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.io.outputs import Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.profiling.summary import missing_notes, unseen_notes
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions import plots
from tcnet_lightning.decisions.additions import add_items, open_items
from tcnet_lightning.decisions.arguments import affects_choice, as_list, check_columns, describes_items, rows_with
from tcnet_lightning.decisions.changes import Change
from tcnet_lightning.decisions.intervals import subsample
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.decisions.money import Money
from tcnet_lightning.decisions.notes import between, change_notes, plural, population, range_notes
from tcnet_lightning.decisions.reading import read_offers
from tcnet_lightning.decisions.responses import SCORED_ROWS, Response, directions, price_moved_by
from tcnet_lightning.runtime.checkpoint import ModelSource, load
from tcnet_lightning.runtime.outputs import check_outputs

SHOWN = 12
MIN_LOSS = 1e-6  # any smaller loss of share is rounding, and has no diversion


def whatif(
    ckpt_path: ModelSource,
    input: Source,
    remove: Sequence[str] = (),
    add: Sequence[str] = (),
    new_items: Source = None,
    change: Sequence[str] = (),
    only: Sequence[str] = (),
    revenue: str | None = None,
    cost: str | float | None = None,
    weight: str | None = None,
    taken: str | None = None,
    output: str | None = None,
    plot: str | None = None,
    data: dict[str, Any] | None = None,
    own: Sequence[str] = (),
    history: Source = None,
    all_rows: bool = False,
) -> Result:
    """Give each item's share and revenue before and after a change, with 95% intervals, as a data frame.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training. It needs no labels.
        remove: Items to take off offer.
        add: Items to offer also where the table marks them as unavailable.
        new_items: A table of items to offer in every situation: one row each, with its id and item features.
        change: Changes of item or customer features, such as price+10% price-5 price=120 H07:price+10% purpose=work.
        only: The items that the changes apply to. By default those of `own`, or else all.
        revenue: The column of what a sale brings in. If it is changed, the revenue changes with it.
        cost: What a sale costs, which is taken off its revenue: a column, or one amount.
        weight: A column that says how much each situation counts. By default, that of training, if the table has it.
        taken: For `sequential`: the column that marks the items already taken.
        output: A .csv or .parquet file to write.
        plot: A .png file to draw the changes in.
        data: Settings for reading the input where they differ from training.
        own: Your items, which alone earn revenue. The others are rivals.
        history: A table of the customers' earlier situations, with their choices.
        all_rows: Use every row, also those that `keep` and `exclude` leave out.
    """
    remove, add, only, own = map(as_list, (remove, add, only, own))
    texts = [change] if isinstance(change, str) else change or ()
    if not (remove or add or texts or new_items is not None):
        raise ChoiceError("Say what changes: give `remove`, `add`, `new_items` or `change`.")
    trained = load(ckpt_path, data)
    check_outputs(trained, [input, new_items, history], table=output, plot=plot)
    money = Money.of(trained, revenue, cost, own)
    present = table = read_offers(trained, input, money.columns, weight, taken, all_rows)
    if add:
        table = open_items(trained, input, table, add, all_rows)
    if new_items is not None:
        table = add_items(trained, table, new_items)
    remaining = table.keep_rows(~rows_with(table, remove, "remove") | table.taken)
    changes = [Change.parse(text, remaining, only or own) for text in texts]
    if only and not any(edit.items == only for edit in changes):
        raise ChoiceError("`only` says which items a `change` of an item feature applies to, and there is none.")
    market, scenario = Market.of(trained, table, money, history, present), Scenario(present.row, remove, changes)

    responses = list(_responses(market, scenario))
    draws = market.estimate(scenario.sales, passes=2, focus=scenario.touched(table))
    frame = _as_frame(market, scenario, draws)
    for text in _notes(market, scenario):
        console.note(text)
    title = f"What if: {scenario.describe(table)}"
    subtitle = f"{trained.model.task.shares_title} over {population(table)}"
    largest = frame.sort(pl.col("change").abs(), descending=True, maintain_order=True).head(SHOWN)
    largest = largest.sort(pl.col("change") >= 0, maintain_order=True)
    if len(frame) > SHOWN:
        subtitle += f": the {SHOWN} largest of {len(frame):,} changes"
    _show(f"{title}\n{subtitle}", largest)
    for text in (*responses, *_revenue_lines(market, draws)):
        console.out.print(text, soft_wrap=True)
    if plot is not None:
        plots.draw_changes(plot, title, subtitle, largest)
    return deliver(frame, input, output)


@dataclass(frozen=True)
class Scenario:
    """It applies to a table that holds both the present rows and those to be added, or to a sample of that table."""

    present: np.ndarray  # the `Table.row` of each row that is on offer now
    removed: Sequence[str]
    changes: Sequence[Change]

    def is_present(self, table: Table) -> np.ndarray:
        return np.isin(table.row, self.present)

    def remains(self, table: Table) -> np.ndarray:
        return ~table.item.among(*self.removed) | table.taken  # an item that was taken already stays in the basket

    def before(self, table: Table) -> Table:
        return table.keep_rows(self.is_present(table))

    def after(self, table: Table) -> Table:
        table = table.keep_rows(self.remains(table))
        for change in self.changes:
            table = change.apply(table)
        return table

    def touched(self, table: Table) -> np.ndarray:
        """[R] the rows that are added, removed, or named by a change."""
        named = [item for change in self.changes for item in change.items]
        return ~self.is_present(table) | table.item.among(*self.removed, *named)

    def sales(self, market: Market) -> np.ndarray:
        """[K, 2, 2, C + 1] `Market.sales`, before and after."""
        sides = [market.sales(side(market.table)) for side in (self.before, self.after)]
        return np.stack(np.broadcast_arrays(*sides), 1)  # with nothing on offer, there are no replicates

    def describe(self, table: Table) -> str:
        added = table.item.names.gather(np.unique(table.item.codes[~self.is_present(table)])).to_list()
        parts = [f"{verb} {format_list(items)}" for verb, items in (("add", added), ("remove", self.removed)) if items]
        return "; ".join([*parts, *map(str, self.changes)])


def _responses(market: Market, scenario: Scenario) -> Iterator[str]:
    """How many rows respond in each direction. A revenue forecast is refused where demand rises with a price."""
    table, after = market.table.keep_rows(scenario.remains(market.table)), scenario.after(market.table)
    prices = {edit.column: price_moved_by(market, edit.column) for edit in scenario.changes}
    columns = [
        column
        for column in dict.fromkeys(price or column for column, price in prices.items())
        if describes_items(table, column)
        and affects_choice(market.schema, table, column)
        and isinstance(derived.values(table, column), np.ndarray)
    ]
    for column in columns:
        response = Response.to(market, table, column, np.asarray(derived.values(after, column)))
        if market.money.revenue and column in prices.values():
            response.refuse_gainers()
        yield str(response)
    if not columns:
        yield from _overall_response(market, scenario)


def _overall_response(market: Market, scenario: Scenario) -> Iterator[str]:
    table = subsample(market.table, SCORED_ROWS / market.table.sizes.mean())
    present, remains = scenario.is_present(table), scenario.remains(table)
    before = market.probabilities(scenario.before(table))[0, np.flatnonzero(remains[present])]
    after = market.probabilities(scenario.after(table))[0, np.flatnonzero(present[remains])]
    if (weights := table.weight[table.owner[present & remains]]).any():
        falling, rising = directions(after - before, before, weights)
        yield f"Of the rows that stay on offer, the probability falls in {falling:.1%} and rises in {rising:.1%}."


def _as_frame(market: Market, scenario: Scenario, draws: np.ndarray) -> pl.DataFrame:
    table, word = market.table, market.money.word
    (share_before, revenue_before), (share_after, revenue_after) = draws[0]
    changes, lows, highs = market.interval(draws[:, 1] - draws[:, 0])
    # No more is lost than was there, nor gained than ends up there. So a new item can only gain.
    most_before, most_after = market.interval(draws[:, :, 0])[2].clip(max=1)
    lows[0], highs[0] = np.maximum(lows[0], 0 - most_before), np.minimum(highs[0], most_after)
    lost = -changes[0].clip(max=0).sum()
    diversion = np.where((changes[0] > 0) & (lost > MIN_LOSS), changes[0] / max(lost, MIN_LOSS), np.nan)
    columns = {"share_before": share_before, "share_after": share_after, "change": changes[0], "diversion": diversion}
    if market.money.revenue:
        columns |= {f"{word}_before": revenue_before, f"{word}_after": revenue_after}
    columns |= {"change_low": lows[0], "change_high": highs[0]}
    if market.money.revenue:
        columns |= {f"{word}_change": changes[1], f"{word}_change_low": lows[1], f"{word}_change_high": highs[1]}
    check_columns([table.roles.item, *columns])
    offered = np.unique(table.item.codes[scenario.is_present(table) | scenario.remains(table)])
    rows = np.append(offered, [len(table.item.names)]) if market.schema.no_purchase else offered
    return pl.DataFrame({table.roles.item: market.labels} | columns).fill_nan(None)[rows]


def _notes(market: Market, scenario: Scenario) -> Iterator[str]:
    schema, money = market.schema, market.money
    before, after = scenario.before(market.table), scenario.after(market.table)
    said = {*missing_notes(before), *unseen_notes(before, schema)}
    for text in (*missing_notes(after), *unseen_notes(after, schema)):
        if text not in said:
            yield f"After the change: {text}"
    yield from range_notes(after, schema)
    changed = list(dict.fromkeys(edit.column for edit in scenario.changes))
    yield from change_notes(market.trained, after, changed)
    for name in changed:
        if name in money.columns and not affects_choice(schema, after, name):
            yield f"{name} is no feature of the model, so its change moves the {money.word} and no share."
    if not schema.no_purchase and (count := np.count_nonzero(after.count(~after.taken) == 0)):
        yield f"Nothing is left to choose in {plural(count, 'situation')}, so the shares lack their demand."
    if schema.copied_no_purchases:
        yield "The no-purchases were copied from purchases: their share is an assumption, and so is its response."
    if market.trained.model.task.sampled:
        yield "This model's probabilities are estimated from sampled baskets, so small changes may be noise."


def _show(title: str, frame: pl.DataFrame) -> None:
    header = [frame.columns[0], "before\n(%)", "after\n(%)", "change\n(points)", "95% interval", "diversion\n(%)"]
    figures = frame.select(pl.col("share_before", "share_after", "change", "change_low", "change_high", "diversion"))
    rows = []
    for item, (old, new, change, low, high, diversion) in zip(frame[:, 0], 100 * figures.to_numpy(), strict=True):
        diverted = "" if np.isnan(diversion) else f"{diversion:.1f}"
        rows.append([item, f"{old:.2f}", f"{new:.2f}", f"{change:+z.2f}", between(low, high, "+z.2f"), diverted])
    console.show_table(title, header, rows)


def _revenue_lines(market: Market, draws: np.ndarray) -> Iterator[str]:
    if market.money.revenue:
        old, new = draws[:, :, 1].sum(-1).T
        yield f"{market.money.title}: {old[0]:,.4f} before, {new[0]:,.4f} after."
        yield market.describe_gain(old, new)
