"""How an item's probability responds when its own value alone changes, and the refusal of unsound price answers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.lineage import is_price
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import affects_choice, describes_items
from tcnet_lightning.decisions.intervals import sample_weights
from tcnet_lightning.decisions.market import Market

SCORED_ROWS = 50_000  # in one pass over the copies, unless the table itself is larger
MIN_ROWS_OF_ITEM = 10  # with fewer to spare for each item, the sample ignores items
ROUNDING = 1e-5  # a smaller relative change of a float32 probability counts as none


@dataclass(frozen=True)
class Isolated:
    """Some rows of a table, each in a copy of its situation, so that it can change while its rivals stay."""

    table: Table  # the copies, weighted to stand for all the rows asked for
    marked: np.ndarray  # [R] the one row of each copy
    source: np.ndarray  # [R] where each row of the copies lies in the original table

    @classmethod
    def of(cls, table: Table, rows: np.ndarray) -> Self:
        """The marked rows, or where their copies would be too many, a sample that covers the items evenly."""
        at = np.flatnonzero(rows)
        items, owner = table.item.codes[at], table.owner[at]
        affordable = max(SCORED_ROWS, len(rows)) / table.sizes[owner].mean()
        by_item = len(np.unique(items)) * MIN_ROWS_OF_ITEM <= affordable < len(at)
        strata = items if by_item else np.zeros_like(items)
        weights = sample_weights(table.weight[owner], strata, affordable / len(np.unique(strata)))
        at, owner = at[weights > 0], owner[weights > 0]
        copies = replace(table.select(owner), weight=weights[weights > 0])
        source = np.arange(len(copies.item)) + (table.offsets[owner] - copies.offsets[:-1])[copies.owner]
        return cls(copies, source == at[copies.owner], source)

    def probabilities(self, market: Market, scenario: Table) -> np.ndarray:
        """[K, copies] the probability of each marked row, in a scenario of the copies."""
        return market.probabilities(scenario)[:, np.flatnonzero(self.marked)].astype(float)


@dataclass(frozen=True)
class Response:
    """What a rise in a column does to the probabilities of the rows in which it rises."""

    column: str
    falling: float = 0  # the share of the rows whose probability falls
    rising: float = 0
    gainers: tuple[str, ...] = ()  # the items whose total share rises

    @classmethod
    def to(cls, market: Market, table: Table, column: str, values: np.ndarray) -> Self:
        """The response as each row in turn moves from its value in the table to that in `values` [R]."""
        direction = np.sign(np.nan_to_num(values - np.asarray(derived.values(table, column))))
        if not (rows := (direction != 0) & (table.weight[table.owner] > 0)).any():
            return cls(column)
        isolated = Isolated.of(table, rows)
        copies, marked = isolated.table, isolated.marked
        moved = derived.change(copies, column, values[isolated.source], marked)
        before, after = (isolated.probabilities(market, scenario)[0] for scenario in (copies, moved))
        gain = (after - before) * direction[isolated.source[marked]]

        def by_item(amounts: np.ndarray) -> np.ndarray:
            return np.bincount(copies.item.codes[marked], amounts)

        noise = ROUNDING * by_item(copies.weight * before)
        if market.trained.model.task.sampled:
            noise += 4 * np.sqrt(by_item((copies.weight * gain) ** 2))
        gainers = copies.item.names.gather(np.flatnonzero(by_item(copies.weight * gain) > noise))
        return cls(column, *directions(gain, before, copies.weight), tuple(gainers))

    def __str__(self) -> str:
        text = (
            f"As an item's own {self.column} rises, its probability falls in {self.falling:.1%} of the rows "
            f"and rises in {self.rising:.1%}."
        )
        if self.gainers and is_price(self.column):
            return f"{text} The total share of {format_list(self.gainers)} rises, so this is no guide to pricing."
        return text

    def refuse_gainers(self) -> None:
        if self.gainers:
            raise rising_demand(self.column, format_list(self.gainers))


def directions(gain: np.ndarray, before: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted shares of the rows whose probability falls, and rises."""
    falling, rising = (np.average(sign * gain > ROUNDING * before, weights=weights) for sign in (-1, 1))
    return float(falling), float(rising)


def price_moved_by(market: Market, column: str) -> str | None:
    """The price that customers see change when this column does: the column itself, or one derived from it."""
    money, table = market.money, market.table
    for name in (column, *derived.followers(table, column)):
        priced = name == money.revenue or (is_price(name) and name != money.cost)
        if priced and describes_items(table, name) and affects_choice(market.schema, table, name):
            return name
    return None


def rising_demand(price: str, items: str) -> ChoiceError:
    return ChoiceError(
        f"In this model the share of {items} rises with its {price}, so it gives no sound answer about prices.\n"
        f"The price may stand in for quality or demand that the table does not record. Fit the default model, TCNet, "
        f"with `monotone: {{{price}: decreasing}}` in the data settings. `whatif` without `revenue` still gives shares."
    )
