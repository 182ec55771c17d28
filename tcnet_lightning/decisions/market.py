"""A table of offers with the model that predicts it: the one way from a scenario to shares and revenue."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tcnet_lightning.core import console
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import encode, slots
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions import intervals
from tcnet_lightning.decisions.money import Money
from tcnet_lightning.decisions.notes import with_interval
from tcnet_lightning.inference.history import encode_with_history, read_history, uses_history
from tcnet_lightning.inference.prediction import probabilities
from tcnet_lightning.runtime.checkpoint import Trained

INTERVAL_ROWS = 300_000  # that the replicates score for one command
MIN_SAMPLE = 25  # situations


@dataclass(frozen=True)
class FixedHistory:
    """What the model takes from customers' earlier choices, found once and reused in every scenario."""

    table: Table
    store: Store

    def attach(self, scenario: Table, store: Store, schema: Schema) -> Store:
        """Give the store of a scenario the history of the same situations and items."""

        def keys(table: Table) -> np.ndarray:
            return table.situation.codes[table.owner].astype(np.int64) * len(table.item.names) + table.item.codes

        situations = self.table.situation.codes.searchsorted(scenario.situation.codes)
        source = np.repeat(self.store.offsets[situations + 1] - 1, store.sizes)  # right for the no-purchase option
        source[slots(scenario, schema)] = slots(self.table, schema)[keys(self.table).searchsorted(keys(scenario))]
        return replace(
            store,
            item_history=self.store.item_history[source],
            customer_history=self.store.customer_history[situations],
            earlier=self.store.earlier[situations],
        )


@dataclass(frozen=True)
class Market:
    """A scenario is any table made from `table` by selecting situations and rows, and by changing columns.

    Results are `draws` (see `intervals`): K is 1 unless the market is `replicated`.
    """

    trained: Trained
    table: Table
    money: Money
    history: FixedHistory | None = None
    replicated: bool = False
    find_duplicates: bool = True  # to score equal situations once

    @classmethod
    def of(cls, trained: Trained, table: Table, money: Money, history: Source, as_read: Table | None = None) -> Self:
        """`as_read` is the table before any items were added to it."""
        money.check_rivals(trained, table)
        earlier = read_history(trained, history, as_read or table)
        if not uses_history(trained.model):
            return cls(trained, table, money)
        if history is None:
            console.note("Without `history`, every customer is taken to be a newcomer.")
        return cls(trained, table, money, FixedHistory(table, encode_with_history(trained, table, earlier)))

    @property
    def schema(self) -> Schema:
        return self.trained.schema

    @property
    def labels(self) -> pl.Series:
        """[C + 1] the ids of the table's C items, and then that of the no-purchase option."""
        return pl.concat([self.table.item.names, pl.Series([self.schema.no_purchase_name])])

    def with_replicates(self) -> Self:
        """The market that gives the draws of intervals. Where the model has no method for them, say why."""
        if reason := self.trained.model.why_no_intervals():
            console.note(f"The intervals are empty. {reason}")
        return replace(self, replicated=not reason)

    def encode(self, scenario: Table) -> Store:
        store = encode(scenario, self.schema, self.find_duplicates)
        return self.history.attach(scenario, store, self.schema) if self.history else store

    def probabilities(self, scenario: Table) -> np.ndarray:
        """[K, R + N] the probability of each row, and then of buying nothing in each situation."""
        model, store = self.trained.model, self.encode(scenario)
        draws = probabilities(model, store)[None]
        if self.replicated and draws.any():
            draws = np.vstack([draws, self.over_rows(store, model.replicates)])
        nothing = draws[:, store.offsets[1:] - 1] if self.schema.no_purchase else np.zeros((len(draws), len(store)))
        return np.hstack([draws[:, slots(scenario, self.schema)], nothing], dtype=np.float32)

    @torch.no_grad()
    def over_rows(self, store: Store, function: Callable[[Batch], Tensor]) -> np.ndarray:
        """[F, rows of the store] from a function of the model that gives [F, B, L] for a batch."""
        situations = np.flatnonzero(store.sizes > store.total(store.taken))
        result = np.zeros((0, len(store.item)), np.float32)
        for batch in Batches(Slicer(store, self.trained.model.device), situations):
            offered, values = batch.offered.cpu().numpy(), function(batch).float().cpu().numpy()
            rows = store.offsets[batch.index.cpu().numpy(), None] + np.arange(offered.shape[1])
            if not len(result):
                result = np.zeros((len(values), len(store.item)), np.float32)
            result[:, rows[offered]] = values[:, offered]
        return result

    def sales(self, scenario: Table, draws: np.ndarray | None = None) -> np.ndarray:
        """[K, 2, C + 1] the share and the revenue of each of `labels`, as weighted means over `table`."""
        draws = self.probabilities(scenario) if draws is None else draws
        count, rows = len(scenario.item.names) + 1, np.arange(draws.shape[1])
        label = np.append(scenario.item.codes, np.full(len(scenario), count - 1))
        weight = np.append(scenario.weight[scenario.owner], scenario.weight) / self.table.weight.sum()
        earned = np.append(self.money.earned(scenario), np.zeros(len(scenario)))
        sums = [csr_array((factor, (label, rows)), (count, len(rows))) for factor in (weight, weight * earned)]
        return np.stack([(matrix @ draws.T).T for matrix in sums], 1)

    def estimate(
        self, statistic: Callable[[Self], np.ndarray], passes: float, focus: np.ndarray | None = None
    ) -> np.ndarray:
        """The draws of a statistic that predicts the table `passes` times, and depends most on the rows in `focus`.

        Its value comes from the whole table. In a large one, the replicates' deviations come from a sample.
        """
        replicated = self.with_replicates()
        size = max(MIN_SAMPLE, INTERVAL_ROWS / (passes * max(1, self.table.sizes.mean())))
        if not replicated.replicated or len(self.table) <= 2 * size:
            return statistic(replicated)
        sample = intervals.subsample(self.table, size, focus)
        console.note(f"The widths of the intervals come from {len(sample):,} of the {len(self.table):,} situations.")
        value, draws = statistic(self), statistic(replace(replicated, table=sample))
        return np.vstack([value, value + draws[1:] - draws[0]])

    def interval(self, draws: np.ndarray) -> np.ndarray:
        """[3, ...] the value, and the bounds of its 95% interval."""
        return intervals.interval(draws, self.trained.model.replicate_scale)

    def describe_gain(self, old: np.ndarray, new: np.ndarray) -> str:
        """The change between two revenues, from their draws."""
        gain, low, high = self.interval(new - old)
        relative = f" ({gain / abs(old[0]):+.1%})" if old[0] else ""
        return f"Change: {gain:+,.4f}{relative}{with_interval(low, high, '+,.4f')}."
