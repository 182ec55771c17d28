"""Sums over the earlier situations that each situation may see. Every summary of a history is one of these."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tcnet_lightning.data_modules.storage.panel import STRANGER, count_earlier
from tcnet_lightning.data_modules.storage.store import Store

CHUNK_ROWS = 1_000_000
ROWS_PER_SITUATION = 32  # what a situation costs beside its own rows, since callers keep many numbers for each


def customer_chunks(store: Store, rows_per_situation: int = ROWS_PER_SITUATION) -> Iterator[np.ndarray]:
    """The situations of all customers who have a history, a few whole customers at a time, to bound memory."""
    situations = np.flatnonzero(np.isin(store.customer, store.customer[store.earlier > 0]))
    if not len(situations):
        return
    situations = situations[np.argsort(store.customer[situations], kind="stable")]
    starts = np.flatnonzero(changes(store.customer[situations]))
    chunk = np.cumsum(store.sizes[situations] + rows_per_situation)[starts] // CHUNK_ROWS
    yield from np.split(situations, starts[changes(chunk)][1:])


@dataclass(frozen=True)
class Timeline:
    """E events, in any order. Each sees those of its own stream that `count_earlier` counts."""

    stream: np.ndarray  # [E] a customer, or a pair of customer and item
    order: np.ndarray  # [E]
    split: np.ndarray  # [E]
    labelled: np.ndarray  # [E]

    @classmethod
    def of(cls, store: Store, situations: np.ndarray, item: np.ndarray | None = None) -> Self:
        """An event for each of the situations. With `item` [E], an event sees only those of the same item."""
        stream = store.customer[situations].astype(np.int64)
        if item is not None:
            item = item - item.min()
            stream = np.where(stream == STRANGER, STRANGER, stream * (int(item.max()) + 1) + item)
        return cls(stream, store.order[situations], store.split[situations], store.labelled[situations])

    def earlier_sums(self, values: np.ndarray, decay: float | np.ndarray = 1.0) -> np.ndarray:
        """[E, K] for each event, the sum of the `values` [E, K] of the events that it sees.

        Args:
            values: Those of unlabelled events are never read.
            decay: The factor on a value for each later moment that is seen, for all columns or for each [K].
        """
        sums = np.zeros_like(values)
        counts = count_earlier(self.stream, self.order, self.split, self.labelled)
        in_order = np.lexsort((self.order, self.stream))
        for level in np.unique(self.split[counts > 0]):
            seeing = np.flatnonzero((self.split == level) & (counts > 0))
            seen = in_order[(self.labelled & (self.split <= level))[in_order]]
            new_stream = changes(self.stream[seen])
            new_moment = new_stream | changes(self.order[seen])
            moments = values[seen] if new_moment.all() else np.add.reduceat(values[seen], np.flatnonzero(new_moment))
            _accumulate(moments, new_stream[new_moment], decay)
            latest = np.searchsorted(self.stream[seen], self.stream[seeing]) + counts[seeing] - 1
            sums[seeing] = moments[np.cumsum(new_moment)[latest] - 1]
        return sums


def changes(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts."""
    return np.append(True, values[1:] != values[:-1])


def _accumulate(values: np.ndarray, first: np.ndarray, decay: float | np.ndarray) -> None:
    """Turn values into running sums that start afresh wherever `first` is true.

    All streams take one step at a time. Differences of one cumulative sum would carry rounding between customers.
    """
    continues = np.append(~first[1:], False)
    previous = np.flatnonzero(first & continues)
    while len(previous):
        current = previous + 1
        values[current] += decay * values[previous]
        previous = current[continues[current]]
