"""Situations to look at, with their ids and their items' names as typed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from tcnet_lightning.callbacks.attention_maps import AttentionMap, attention_maps
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import NO_PURCHASE_NAME
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import encode, slots
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.inference.prediction import read_input
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.checkpoint import Trained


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
    def of_input(cls, trained: Trained, source: Source, taken: str | None = None) -> Self:
        store = encode(table := read_input(trained, source, taken), trained.schema)
        with_candidates = np.flatnonzero(store.sizes > store.total(store.taken))
        return cls(trained.model, table, Batches(Slicer(store, trained.model.device), with_candidates))

    @cached_property
    def items(self) -> Labels:
        """The item in each row of the store."""
        names = self.table.item.names.clone().append(pl.Series([NO_PURCHASE_NAME]))
        codes = np.full(self.batches.slicer.store.offsets[-1], len(names) - 1)
        codes[slots(self.table, self.model.schema)] = self.table.item.codes
        return Labels(codes, names)

    def rows(self, batch: Batch) -> np.ndarray:
        """[B, L] each offered slot's row in the store."""
        return self.batches.slicer.store.offsets[batch.index.cpu().numpy(), None] + np.arange(batch.item.shape[1])

    def some_batches(self, most: int) -> Iterator[Batch]:
        """Of at most so many situations, evenly spread."""
        situations = self.batches.situations
        return iter(replace(self.batches, situations=situations[:: max(1, -(-len(situations) // most))]))

    def find(self, ids: Sequence[object]) -> list[int]:
        """The positions of the situations with these ids, in any split."""
        known, store = self.table.situation.text(), self.batches.slicer.store
        found = {str(wanted): known.index_of(str(wanted)) for wanted in ids}
        if absent := [repr(wanted) for wanted, position in found.items() if position is None]:
            raise ChoiceError(
                f"{self.table.name} has no situation {format_list(absent)}. "
                f"It has {format_list(known[:5].to_list(), len(known))}."
            )
        open_items = store.sizes - store.total(store.taken)
        if spent := [repr(wanted) for wanted, position in found.items() if not open_items[position]]:
            raise ChoiceError(f"{self.table.name}: situation {format_list(spent)} has no candidate left to look at.")
        return [position for position in found.values() if position is not None]

    def situation_id(self, position: int) -> str:
        return self.table.situation[np.array([position])].text()[0]

    def batch(self, position: int) -> Batch:
        (batch,) = replace(self.batches, situations=np.array([position]))
        return batch

    def attention(self, position: int) -> dict[str, AttentionMap]:
        batch = self.batch(position)
        return attention_maps(self.model, batch, self.items[self.rows(batch)[0]].text().to_list())
