"""The matrix of elasticities, by central differences. A gradient says little where a model is piecewise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import csr_array

from tcnet_lightning.core import console
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.storage.encoding import slots
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import describes_items
from tcnet_lightning.decisions.changes import Change
from tcnet_lightning.decisions.intervals import sample_weights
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
    sample_size: float = np.inf  # the most situations in which one item is moved

    def __call__(self, market: Market) -> np.ndarray:
        """[K, rows, columns] the draws of the matrix."""
        draws = market.probabilities(market.table)
        shares = market.sales(market.table, draws)[:, 0, self.rows]
        if has_closed_form(market, self.feature):
            differences = self._logit_differences(market, draws)
        else:
            demand = self._by_situation(market.table, draws[0])
            with console.progress() as bar:
                groups = bar.track([[item] for item in self.items] or [[]], description="Elasticities")
                columns = [self._difference(market, each, demand) for each in groups]
            differences = np.stack(np.broadcast_arrays(*columns), -1)
        return differences / (2 * self.step * np.where(shares > 0, shares, np.nan)[..., None])

    def _by_situation(self, table: Table, probability: np.ndarray) -> csr_array:
        """[N, rows] from `Market.probabilities`."""
        label = np.append(table.item.codes, np.full(len(table), len(table.item.names)))
        owner = np.append(table.owner, np.arange(len(table)))
        return csr_array((probability.astype(float), (owner, label)))[:, self.rows]

    def _moved(self, table: Table, items: Sequence[str]) -> list[Table]:
        return [Change(self.feature, "*", 1 + move, items).apply(table) for move in (self.step, -self.step)]

    def _difference(self, market: Market, items: Sequence[str], demand: csr_array) -> np.ndarray:
        """[K, rows] from two predictions of the situations that offer the item, or of all for a customer feature."""
        table, correction = market.table, np.ones(len(self.rows))
        situations = table.owner[table.item.among(*items)] if items else np.arange(len(table))
        weights = table.weight[situations]
        if items and len(situations) > self.sample_size:
            weights, correction = self._sample(demand[situations], weights, self.items.index(items[0]))
        if not len(situations):  # a sample may lack the item
            return np.full((1, len(self.rows)), np.nan)
        table = replace(table.select(situations[weights > 0]), weight=weights[weights > 0])
        up, down = map(market.sales, self._moved(table, items))
        return (up - down)[:, 0, self.rows] * correction

    def _sample(self, demand: csr_array, weights: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights of a sample of an item's situations, and [rows] the factors of a ratio estimator.

        In a logit, share i responds to item j in proportion to p_i p_j, and j itself to p_j (1 − p_j). Those sums are
        known for all situations, so the sample only has to tell how strong the response is.
        """
        own = demand[:, [column]].toarray()[:, 0].clip(1e-6, 1 - 1e-6)
        spread = own * (1 - own)
        sampled = sample_weights(weights * spread, np.zeros(len(own), int), self.sample_size) / spread
        whole, part = ((each * own) @ demand for each in (weights, sampled))
        whole[column], part[column] = weights @ spread, sampled @ spread
        return sampled, np.divide(whole, part, out=np.ones(len(whole)), where=part > 0)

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

        position = np.full(len(market.labels), -1)
        position[self.rows] = np.arange(len(self.rows))
        moved = np.flatnonzero(table.item.among(*self.items))
        column, owner = position[table.item.codes[moved]], table.owner[moved]
        weight = table.weight[owner] / table.weight.sum()
        base = utilities(table)
        ups, downs = (np.exp(utilities(scenario) - base, dtype=float) for scenario in self._moved(table, self.items))

        differences = np.zeros((len(draws), len(self.rows), len(self.items)))
        for matrix, probability, up, down in zip(differences, draws, ups, downs, strict=True):
            own = probability[moved]
            scale_up, scale_down = 1 / (1 + own * (up - 1)), 1 / (1 + own * (down - 1))
            scales = csr_array((weight * (scale_up - scale_down), (owner, column)), (len(table), len(self.items)))
            matrix[:] = (self._by_situation(table, probability).T @ scales).toarray()
            gains = weight * own * (up * scale_up - down * scale_down)
            matrix[diagonal, diagonal] = np.bincount(column, gains, len(self.items))
        return differences
