"""How much an item's utility moves with its own features, on average over a table, for any model.

A logit states its utilities, for each of its tastes: one, its classes, or draws from its distribution. For any other
model, the log-odds of the item's probability serve. Rows count by p (1 − p), which is how much their share responds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.storage.encoding import slots
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import numeric_features
from tcnet_lightning.decisions.changes import Change
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.decisions.responses import Isolated
from tcnet_lightning.models.extended_logit import MixtureLogit
from tcnet_lightning.models.logit import Logit, Tastes

MAX_ITEMS = 20  # that get a figure of their own
STEP = 0.1  # of the interquartile range
CERTAIN = 1e-7  # a float32 probability this close to 0 or 1 has no usable log-odds


@dataclass(frozen=True)
class Utility:
    """Results are draws [K, tastes, groups]. The first group is all rows, and each of `items` is another."""

    market: Market
    isolated: Isolated
    items: Sequence[str]
    means: csr_array  # [groups, copies] takes each group's weighted mean
    tastes: Tastes | None
    shares: np.ndarray  # [K or 1, tastes] of the table's people with each taste

    @classmethod
    def of(cls, market: Market, rows: np.ndarray, columns: Sequence[str]) -> Self:
        """Over the marked rows, which have values in the given columns."""
        table, model = market.table, market.trained.model
        has_choice = (table.sizes > 1) | market.schema.no_purchase | model.task.whole_basket
        if not (rows := rows & (has_choice & (table.weight > 0))[table.owner]).any():
            raise ChoiceError(f"No item of {table.name} has both an alternative and values of {' and '.join(columns)}.")
        isolated = Isolated.of(table, rows)
        copies = isolated.table
        probability = isolated.probabilities(market, copies)[0].clip(CERTAIN, 1 - CERTAIN)
        weight, codes = copies.weight * probability * (1 - probability), copies.item.codes[isolated.marked]
        totals = np.bincount(codes, weight)
        items = np.sort(np.argsort(-totals, kind="stable")[: min(MAX_ITEMS, np.count_nonzero(totals))])
        weights = np.vstack([weight, weight * (codes == items[:, None])])
        means = csr_array(weights / weights.sum(1, keepdims=True))
        tastes = model.tastes() if isinstance(model, Logit) else None
        shares = model.taste_shares(market.encode(table)).cpu().numpy() if isinstance(model, MixtureLogit) else [[1.0]]
        return cls(market, isolated, copies.item.names.gather(items).to_list(), means, tastes, np.asarray(shares))

    @property
    def classes(self) -> Sequence[str]:
        return (self.tastes and self.tastes.names) or []

    def slope(self, column: str) -> np.ndarray:
        """The gain in utility for one more unit of a numeric column."""
        low, high = self._steps(column)
        moved = np.subtract(*(np.asarray(derived.values(t, column))[self.isolated.marked] for t in (high, low)))
        per_unit = np.divide(1, moved, out=np.zeros(len(moved)), where=moved > 0)
        movable = self.means @ (moved > 0).astype(float)  # a derived value may be stuck, such as a free fare
        gain = self._average((self._values(high) - self._values(low)) * per_unit)
        return gain / np.where(movable > 0, movable, np.nan)

    def level_gains(self, column: str, reference: str, levels: Sequence[str]) -> list[np.ndarray]:
        """The gain in utility for each level in place of the reference."""

        def utility(level: str) -> np.ndarray:
            return self._values(Change(column, "=", level).apply(self.isolated.table, self.isolated.marked))

        base = utility(reference)
        return [self._average(utility(level) - base) for level in levels]

    def reaches_zero(self, column: str) -> bool:
        """Whether a coefficient that acts on this column varies over people, with a density at 0."""
        if self.tastes is None or not self.tastes.reaches_zero.any():
            return False
        low, high = map(self._values, self._steps(column))
        return bool(((low != high).any(1) & self.tastes.reaches_zero.cpu().numpy()).any())

    def _steps(self, column: str) -> tuple[Table, Table]:
        """The copies with the column a step down and up, but no further outside the range of training."""
        copies, spec = self.isolated.table, numeric_features(self.market.schema).get(column)
        values = np.asarray(derived.values(copies, column))
        known = spec.centre + spec.scale * np.array(spec.knots) if spec else np.unique(values[~np.isnan(values)])
        if len(known) == 1:
            known = known + np.array([-STEP, STEP]) * (np.abs(known) or 1)
        # A feature with few values moves at least to the next one.
        step = max(STEP * np.subtract(*np.quantile(known, [0.75, 0.25])), np.diff(known).min())
        low = np.maximum(values - step, np.minimum(values, known[0]))
        high = np.minimum(values + step, np.maximum(values, known[-1]))
        marked = self.isolated.marked
        return derived.change(copies, column, low, marked), derived.change(copies, column, high, marked)

    def _values(self, scenario: Table) -> np.ndarray:
        """For each marked row: a logit's feature columns [F, copies], or else the log-odds [K, copies]."""
        market, model = self.market, self.market.trained.model
        if not isinstance(model, Logit):
            return logit(self.isolated.probabilities(market, scenario).clip(CERTAIN, 1 - CERTAIN))
        columns = market.over_rows(market.encode(scenario), lambda batch: model.feature_columns(batch).movedim(-1, 0))
        return columns[:, slots(scenario, market.schema)[self.isolated.marked]].astype(float)

    def _average(self, values: np.ndarray) -> np.ndarray:
        means = (self.means @ values.T).T
        return means[:, None] if self.tastes is None else self.tastes.slopes.cpu().numpy() @ means
