"""The expected revenue of many plans for a table's situations: the objective that `search` maximises."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.table import Feature, Table, offsets_of, rows_of
from tcnet_lightning.decisions.arguments import Grid
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.decisions.search import Objective, blocks

CACHE_SIZE = 2**21  # plans


class PlanRevenue:
    """A plan for a situation has a level for each own row, as in `search`, and is padded with zeros to [W]."""

    def __init__(self, market: Market, prices: Grid | None) -> None:
        self.market, self.prices, table = replace(market, find_duplicates=False), prices, market.table
        owned = market.money.owned(table)
        self.own = table.keep_rows(owned)
        self.own_rows, self.rival_rows = np.flatnonzero(owned), np.flatnonzero(~owned)
        self.rival_offsets = offsets_of(table.count(~owned))
        self.situation_keys = _situation_keys(market)
        self._clear_cache()

    def _clear_cache(self) -> None:
        self.keys, self.cached = np.zeros(1, np.uint64), np.zeros(1)  # the empty plan earns nothing

    def scenario(self, situations: np.ndarray, plans: np.ndarray) -> Table:
        """The situations [V] under their plans [V, W], with all their rivals."""
        table, (plan, position) = self.market.table, plans.nonzero()
        own = self.own_rows[self.own.offsets[situations[plan]] + position]
        rivals = self.rival_rows[rows_of(self.rival_offsets, situations)]
        owner = np.append(plan, np.arange(len(plans)).repeat(np.diff(self.rival_offsets)[situations]))
        rows = np.append(own, rivals)
        order = np.argsort(owner * len(table.item) + rows, kind="stable")
        scenario = table.select(situations, rows[order], np.bincount(owner, minlength=len(plans)))
        levels = np.append(plans[plan, position], np.zeros(len(rivals), plans.dtype))[order]
        return self.prices.apply(scenario, levels - 1, levels > 0) if self.prices else scenario

    def revenues(self, situations: np.ndarray, plans: np.ndarray) -> np.ndarray:
        """[V] expected revenues. Searches revisit plans and situations repeat, so only new ones reach the model."""
        if len(self.keys) > CACHE_SIZE:
            self._clear_cache()
        plan, position = plans.nonzero()
        offers = _hashes(self.situation_keys[situations[plan]], position, plans[plan, position])
        keys, first, inverse = np.unique(_sums(offers, plan, len(plans)), return_index=True, return_inverse=True)
        places = self.keys.searchsorted(keys)
        if (new := self.keys.take(places, mode="clip") != keys).any():
            parts = blocks(first[new], 4 * self.market.table.sizes[situations].max())
            revenues = np.concatenate([self._predict(situations[part], plans[part]) for part in parts])
            self.keys = np.insert(self.keys, places[new], keys[new])
            self.cached = np.insert(self.cached, places[new], revenues)
        return self.cached[self.keys.searchsorted(keys)][inverse]

    def _predict(self, situations: np.ndarray, plans: np.ndarray) -> np.ndarray:
        scenario = self.scenario(situations, plans)
        probability = self.market.probabilities(scenario)[0, : len(scenario.item)]
        return np.bincount(scenario.owner, probability * self.market.money.earned(scenario), len(scenario))

    def padded_rows(self, situations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[V, W] the rows of `own` in these situations, and which of them are not padding."""
        position = np.arange(self.own.sizes.max())
        real = position < self.own.sizes[situations, None]
        return (self.own.offsets[situations, None] + position) * real, real

    def shared_objective(self, slot: np.ndarray) -> Objective:
        """The weighted revenue of plans for the whole table, in which each own row has the given slot."""
        table = self.own
        holds = csr_array((np.ones(len(slot), bool), (slot, table.owner)), (slot.max() + 1, len(table)))

        def weighted(plans: np.ndarray, which: np.ndarray, situations: np.ndarray) -> np.ndarray:
            values = np.zeros(len(which))
            for pairs in blocks(np.arange(len(which)), 4 * table.sizes.max()):
                rows, real = self.padded_rows(situations[pairs])
                values[pairs] = self.revenues(situations[pairs], plans[which[pairs, None], slot[rows]] * real)
            return values * table.weight[situations]

        def objective(_: np.ndarray, plans: np.ndarray) -> np.ndarray:
            # Plans come as neighbours of their median, and only situations with an item that differs need scoring.
            median = np.median(plans, axis=0).astype(plans.dtype)
            base = weighted(median[None], np.zeros(len(table), int), np.arange(len(table)))
            totals = np.full(len(plans), base.sum())
            for block in blocks(np.arange(len(plans)), len(table)):
                which, situations = (csr_array(plans[block] != median) @ holds).nonzero()
                gains = weighted(plans[block], which, situations) - base[situations]
                totals[block] += np.bincount(which, gains, len(block))
            return totals

        return objective


def _situation_keys(market: Market) -> np.ndarray:
    """[N] equal for situations in which every plan earns the same."""
    table = market.table
    rows = _hashes(table.item, *table.item_features.values())
    inputs = market.encode(table).unique_index
    return _hashes(inputs, _sums(rows, table.owner, len(table)), *table.customer_features.values())


def _hashes(*columns: Feature) -> np.ndarray:
    """A 64-bit hash of each row, by SplitMix64's mixer, so that sums of hashes share no pattern."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        values = column.codes if isinstance(column, Labels) else column
        hashes += values.astype(float).view(np.uint64) if values.dtype.kind == "f" else values.astype(np.uint64)
        hashes += np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
    return hashes


def _sums(hashes: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    sums = np.zeros(groups, np.uint64)
    np.add.at(sums, group, hashes)
    return sums
