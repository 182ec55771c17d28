"""Expected revenue of many variants of a table's situations, which are encoded once and then only gathered."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NumericFeature, Schema
from tcnet_lightning.data_modules.storage.encoding import encode, standardise
from tcnet_lightning.data_modules.storage.store import PER_ROW, PER_SITUATION, Store
from tcnet_lightning.data_modules.validation.table import Table, offsets_of
from tcnet_lightning.decisions.edits import amount
from tcnet_lightning.decisions.offers import Money, numbers
from tcnet_lightning.decisions.search import MAX_PRICES, Objective, blocks
from tcnet_lightning.inference.prediction import probabilities
from tcnet_lightning.runtime.checkpoint import Trained

REMEMBERED = 2**21  # variants


@dataclass(frozen=True)
class PriceGrid:
    """The prices that an item may have."""

    number: NumericFeature
    points: np.ndarray
    relative: bool  # the points are multiples of each row's price in the table

    @classmethod
    def between(cls, low: str | float | None, high: str | float | None, steps: int, price: str, schema: Schema) -> Self:
        bounds = [str(bound).strip() for bound in (low, high)]
        if low is None or high is None or bounds[0].endswith("%") != bounds[1].endswith("%"):
            raise ChoiceError("Give `min_price` and `max_price` together: as amounts, or as percentages (80%, 120%).")
        number = numbers(schema.item_numbers).get(price)
        if number is None or len(number.knots) == 1:
            raise ChoiceError(
                f"To pick prices, `revenue` must be a feature that varied in training, and {price!r} is not. "
                "For a margin, give the price as `revenue` and the rest as `cost`."
            )
        relative = bounds[0].endswith("%")
        first, last = (amount(bound.removesuffix("%"), bound) / (100 if relative else 1) for bound in bounds)
        if not 0 <= first < last or not 2 <= steps <= MAX_PRICES:
            raise ChoiceError(f"Prices need 0 <= `min_price` < `max_price`, and `price_steps` from 2 to {MAX_PRICES}.")
        return cls(number, np.linspace(first, last, steps).round(10), relative)

    def prices(self, table: Table, rows: np.ndarray, levels: np.ndarray) -> np.ndarray:
        now = np.asarray(table.item_features[self.number.name])
        return (self.points[levels - 1] * (now[rows] if self.relative else 1)).round(10)


class Market:
    """A variant of a situation is one level for each of its rows, as in a plan of `search`, padded with zeros."""

    def __init__(self, trained: Trained, table: Table, money: Money, grid: PriceGrid | None) -> None:
        self.trained, self.table, self.grid = trained, table, grid
        self.store, self.earned = encode(table, trained.schema), money.earned(table)
        self.position = np.arange(len(table.item)) - table.offsets[table.owner]
        # A variant's key is the sum of its rows' keys. Searches revisit variants, and situations often repeat.
        rows = pl.DataFrame(
            {"kind": self.store.unique_index[table.owner], "position": self.position, "earned": self.earned}
        )
        self.row_keys = rows.hash_rows().to_numpy()
        self._forget()

    def _forget(self) -> None:
        self.keys, self.known = np.zeros(1, np.uint64), np.zeros(1)  # an empty offer earns nothing

    def sales(self, situations: np.ndarray, variants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each offered row of the variants [V, W], in order: its probability, and what its sale earns."""
        store, schema = self.store, self.trained.schema
        which, position = variants.nonzero()
        offsets = offsets_of(np.count_nonzero(variants, axis=1) + 1)
        slots = np.arange(len(which)) + which
        source = np.repeat(store.offsets[situations + 1] - 1, np.diff(offsets))  # the no-purchase option
        source[slots] = store.offsets[situations[which]] + position
        arrays = {name: getattr(store, name)[source] for name in PER_ROW}
        arrays |= {name: getattr(store, name)[situations] for name in PER_SITUATION}
        rows = self.table.offsets[situations[which]] + position
        earned = self.earned[rows]
        if self.grid:
            number, prices = self.grid.number, self.grid.prices(self.table, rows, variants[which, position])
            arrays["item_numbers"][slots, schema.item_numbers.index(number)] = standardise(prices, number)
            earned = earned + prices - np.asarray(self.table.item_features[number.name])[rows]
        variant_store = Store(offsets=offsets, **arrays | {"unique_index": np.arange(len(situations))})
        return probabilities(self.trained.model, variant_store)[slots].astype(float), earned

    def values(self, situations: np.ndarray, variants: np.ndarray) -> np.ndarray:
        """[V] expected revenues. Only variants that are new reach the model."""
        if len(self.keys) > REMEMBERED:
            self._forget()
        which, position = variants.nonzero()
        rows = self.table.offsets[situations[which]] + position
        offers = pl.DataFrame({"row": self.row_keys[rows], "level": variants[which, position]})
        keys = np.zeros(len(situations), np.uint64)
        np.add.at(keys, which, offers.hash_rows().hash().to_numpy())  # hashed twice, so that sums share no pattern
        keys, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        places = self.keys.searchsorted(keys)
        if (new := self.keys.take(places, mode="clip") != keys).any():
            fresh = variants[first[new]]
            values = np.bincount(fresh.nonzero()[0], np.multiply(*self.sales(situations[first[new]], fresh)))
            self.keys = np.insert(self.keys, places[new], keys[new])
            self.known = np.insert(self.known, places[new], values)
        return self.known[self.keys.searchsorted(keys)][inverse]

    def variants(self, levels: np.ndarray, situations: np.ndarray) -> np.ndarray:
        """[S, W] from a level for each row of the table."""
        rows, real = self._padded(situations)
        return levels[rows] * real

    def _padded(self, situations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        position = np.arange(self.table.sizes.max())
        real = position < self.table.sizes[situations, None]
        return (self.table.offsets[situations, None] + position) * real, real

    def shared_objective(self, slot: np.ndarray) -> Objective:
        """The weighted revenue of plans for the whole table, in which each row has the given slot [R]."""
        from scipy.sparse import csr_array

        table = self.table
        holds = csr_array((np.ones(len(slot), bool), (slot, table.owner)), (slot.max() + 1, len(table)))

        def weighted(plans: np.ndarray, which: np.ndarray, situations: np.ndarray) -> np.ndarray:
            values = np.zeros(len(which))
            for pairs in blocks(np.arange(len(which)), 4 * table.sizes.max()):
                rows, real = self._padded(situations[pairs])
                values[pairs] = self.values(situations[pairs], plans[which[pairs, None], slot[rows]] * real)
            return values * table.weight[situations]

        def objective(_: np.ndarray, plans: np.ndarray) -> np.ndarray:
            # Plans come as neighbours of a usual one, and only situations with an item that differs need scoring.
            usual = np.median(plans, axis=0).astype(plans.dtype)
            base = weighted(usual[None], np.zeros(len(table), int), np.arange(len(table)))
            totals = np.full(len(plans), base.sum())
            for block in blocks(np.arange(len(plans)), len(table)):
                which, situations = (csr_array(plans[block] != usual) @ holds).nonzero()
                gains = weighted(plans[block], which, situations) - base[situations]
                totals[block] += np.bincount(which, gains, len(block))
            return totals

        return objective
