"""The matrix of elasticities, by central differences. A gradient says little where a model is piecewise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array

from tcnet_lightning.core import console
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.storage.encoding import slots
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import describes_items
from tcnet_lightning.decisions.changes import Change
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.models.mnl import MNL


def has_closed_form(market: Market, feature: str) -> bool:
    """Whether a change of one item's feature moves only that item's utility, in a plain softmax."""
    table = market.table
    may_cross_items = table.roles.parts and derived.followers(table, feature)  # formulas of a wide table
    return isinstance(market.trained.model, MNL) and describes_items(table, feature) and not may_cross_items


@dataclass(frozen=True)
class Elasticities:
    """A statistic for `Market.estimate`."""

    feature: str
    step: float
    items: Sequence[str]  # whose feature moves, in turn; none for a customer feature
    rows: np.ndarray  # the positions in `Market.labels` of the shares that respond, which begin with those of `items`

    def __call__(self, market: Market) -> np.ndarray:
        """[K, rows, columns] the draws of the matrix."""
        draws = market.probabilities(market.table)
        shares = market.sales(market.table, draws)[:, 0, self.rows]
        if has_closed_form(market, self.feature):
            differences = self._logit_differences(market, draws)
        else:
            with console.progress() as bar:
                groups = bar.track([[item] for item in self.items] or [[]], description="Elasticities")
                differences = np.stack(np.broadcast_arrays(*(self._difference(market, each) for each in groups)), -1)
        return differences / (2 * self.step * np.where(shares > 0, shares, np.nan)[..., None])

    def _moved(self, table: Table, items: Sequence[str]) -> list[Table]:
        return [Change(self.feature, "*", 1 + move, items).apply(table) for move in (self.step, -self.step)]

    def _difference(self, market: Market, items: Sequence[str]) -> np.ndarray:
        """[K, rows] from two predictions of the situations that offer the items."""
        table = market.table.select(market.table.owner[market.table.item.among(*items)]) if items else market.table
        if not len(table):  # a sample may lack them
            return np.full((1, len(self.rows)), np.nan)
        up, down = map(market.sales, self._moved(table, items))
        return (up - down)[:, 0, self.rows]

    def _logit_differences(self, market: Market, draws: np.ndarray) -> np.ndarray:
        """[K, rows, items] as `_difference` gives for each item, from three passes in all.

        Where item j's odds are multiplied by r, every probability of its situation is divided by 1 + p_j (r − 1).
        """
        table, model, diagonal = market.table, market.trained.model, np.arange(len(self.items))
        assert isinstance(model, MNL)
        slopes = model.tastes().slopes[: len(draws), 0]

        def utilities(scenario: Table) -> np.ndarray:
            values = market.over_rows(
                market.encode(scenario),
                lambda batch: torch.einsum("kf,blf->kbl", slopes, model.feature_columns(batch).to(slopes)),
            )
            return values[:, slots(scenario, market.schema)[moved]]

        label = np.append(table.item.codes, np.full(len(table), len(table.item.names)))
        owner = np.append(table.owner, np.arange(len(table)))
        position = np.full(len(market.labels), -1)
        position[self.rows] = np.arange(len(self.rows))
        responding, moved = np.flatnonzero(position[label] >= 0), np.flatnonzero(table.item.among(*self.items))
        column, weight = position[label[moved]], table.weight / table.weight.sum()
        base = utilities(table)
        ups, downs = (np.exp(utilities(scenario) - base, dtype=float) for scenario in self._moved(table, self.items))

        differences = np.zeros((len(draws), len(self.rows), len(self.items)))
        for matrix, probability, up, down in zip(differences, draws, ups, downs, strict=True):
            own, demand = probability[moved], probability * weight[owner]
            scale_up, scale_down = 1 / (1 + own * (up - 1)), 1 / (1 + own * (down - 1))
            places = position[label[responding]], owner[responding]
            demands = csr_array((demand[responding], places), (len(self.rows), len(table)))
            scales = csr_array((scale_up - scale_down, (owner[moved], column)), (len(table), len(self.items)))
            matrix[:] = (demands @ scales).toarray()
            gains = demand[moved] * (up * scale_up - down * scale_down)
            matrix[diagonal, diagonal] = np.bincount(column, gains, len(self.items))
        return differences
