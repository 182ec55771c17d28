"""The situations that an analysis reads, with their ids and their items' names as typed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import torch

from tcnet_lightning.callbacks.attention_maps import AttentionMap, attention_maps
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import encode, slots
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.inference.history import encode_with_history, read_history
from tcnet_lightning.inference.prediction import read_input
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.checkpoint import Trained

SAMPLING_COST = 10  # a task that samples baskets is given this many times fewer rows
MIN_SITUATIONS = 10


@dataclass(frozen=True)
class View:
    model: ChoiceModel
    table: Table  # in the order of the batches' store
    batches: Batches
    split: str | None = None  # None for a table without labels

    @classmethod
    def of_run(cls, trained: Trained) -> Self:
        """The run's test situations, or failing those its validation or training ones."""
        data = trained.prepare_data()
        split = next(name for name in ("test", "val", "train") if data.summary["splits"][name])
        return cls(trained.model, data.table(), data.batches(split, device=trained.model.device), split)

    @classmethod
    def of_input(cls, trained: Trained, source: Source, taken: str | None = None, history: Source = None) -> Self:
        table = read_input(trained, source, taken)
        store = encode_with_history(trained, table, read_history(trained, history, table))
        with_candidates = np.flatnonzero(store.sizes > store.total(store.taken))
        return cls(trained.model, table, Batches(Slicer(store, trained.model.device), with_candidates))

    @property
    def store(self) -> Store:
        return self.batches.slicer.store

    @cached_property
    def items(self) -> Labels:
        """The item in each row of the store."""
        names = self.table.item.names.clone().append(pl.Series([self.model.schema.no_purchase_name]))
        codes = np.full(self.store.offsets[-1], len(names) - 1)
        codes[slots(self.table, self.model.schema)] = self.table.item.codes
        return Labels(codes, names)

    def rows(self, batch: Batch) -> np.ndarray:
        """[B, L] each offered slot's row in the store."""
        return self.store.offsets[batch.index.cpu().numpy(), None] + np.arange(batch.item.shape[1])

    def sample(self, rows: int) -> Self:
        """A view of a seeded random part of the situations, with about so many rows."""
        situations = np.random.default_rng(0).permutation(self.batches.situations)
        situations = situations[self.store.weight[situations] > 0]
        rows = rows // SAMPLING_COST if self.model.task.sampled else rows
        count = max(int(self.store.sizes[situations].cumsum().searchsorted(rows)), MIN_SITUATIONS)
        situations = np.sort(situations[:count])
        return replace(self.with_store(self.store.select(situations)), table=self.table.select(situations))

    def with_store(self, store: Store) -> Self:
        """A view of all the situations of another store."""
        slicer = Slicer(store, self.model.device)
        return replace(self, batches=replace(self.batches, slicer=slicer, situations=np.arange(len(store))))

    def with_features(self, table: Table) -> Self:
        """A `sample` with the features of an edited copy of its table. Histories stay as they are."""
        fixed = {name: getattr(self.store, name) for name in ("item_history", "customer_history", "earlier")}
        return replace(self.with_store(replace(encode(table, self.model.schema), **fixed)), table=table)

    @cached_property
    def owner(self) -> np.ndarray:
        """[R] each row's situation."""
        return np.repeat(np.arange(len(self.store)), self.store.sizes)

    @cached_property
    @torch.no_grad()
    def probabilities(self) -> np.ndarray:
        """[R] of each candidate, and NaN in the other rows."""
        flat = np.full(len(self.store.item), np.nan)
        for batch in self.batches:
            candidates = batch.candidates.cpu().numpy()
            flat[self.rows(batch)[candidates]] = self.model.probabilities(batch).cpu().numpy()[candidates]
        return flat

    @cached_property
    @torch.no_grad()
    def losses(self) -> np.ndarray:
        """[N] each situation's headline score, or NaN without labels."""
        losses = np.full(len(self.store), np.nan)
        for batch in self.batches if self.split else ():
            losses[batch.index.cpu().numpy()] = self.model.task.headline_losses(self.model.net, batch).cpu().numpy()
        return losses

    @cached_property
    def sales(self) -> np.ndarray:
        """For each of `items.names`: how often it was chosen in any split, or without labels is expected to be."""
        chosen = self.store.chosen if self.split else np.nan_to_num(self.probabilities)
        return np.bincount(self.items.codes, chosen * self.store.weight[self.owner], len(self.items.names))

    def best_sellers(self, count: int) -> np.ndarray:
        """The codes in `items` of the items that sell most, from the best down."""
        offered = np.unique(self.items.codes)
        return offered[np.argsort(-self.sales[offered], kind="stable")[:count]]

    def distances(self, other: "View") -> np.ndarray:
        """[N] the share of each situation's probability that another view of it gives to other items."""
        own, others = np.nan_to_num(self.probabilities), np.nan_to_num(other.probabilities)
        return self.store.total(np.abs(own - others)) / self.store.total(own + others).clip(min=1e-12)

    def some_batches(self, most: int) -> Iterator[Batch]:
        """The batches of at most so many situations, evenly spread."""
        situations = self.batches.situations
        return iter(replace(self.batches, situations=situations[:: max(1, -(-len(situations) // most))]))

    def find(self, ids: Sequence[object]) -> list[int]:
        """The positions of the situations with these ids, in any split."""
        known, store = self.table.situation.text(), self.store
        found = {str(wanted): known.index_of(str(wanted)) for wanted in ids}
        if absent := [repr(wanted) for wanted, position in found.items() if position is None]:
            raise ChoiceError(
                f"{self.table.name} has no situation {format_list(absent)}. "
                f"It has {format_list(known[:5].to_list(), len(known))}."
            )
        open_items = store.sizes - store.total(store.taken)
        if spent := [repr(wanted) for wanted, position in found.items() if not open_items[position]]:
            raise ChoiceError(f"{self.table.name}: situation {format_list(spent)} has no candidate left.")
        return [position for position in found.values() if position is not None]

    def situation_id(self, position: int) -> str:
        return self.table.situation[np.array([position])].text()[0]

    def batch(self, position: int) -> Batch:
        (batch,) = replace(self.batches, situations=np.array([position]))
        return batch

    def attention(self, position: int) -> dict[str, AttentionMap]:
        batch = self.batch(position)
        return attention_maps(self.model, batch, self.items[self.rows(batch)[0]].text().to_list())
