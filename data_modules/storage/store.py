"""Encoded situations, ragged: flat arrays and offsets, memory-mapped from one Arrow file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl
import pyarrow as pa

from tcnet_lightning.core.files import atomic
from tcnet_lightning.data_modules.storage.panel import STRANGER, count_earlier
from tcnet_lightning.data_modules.validation.table import offsets_of, rows_of

if TYPE_CHECKING:
    from datasets import Dataset

PER_ROW = ("item", "item_numbers", "item_codes", "chosen", "taken", "item_id", "item_history")
PER_SITUATION = (
    *("customer_numbers", "customer_codes", "weight", "group", "split", "unique_index"),
    *("frequency", "customer", "order", "labelled", "earlier", "customer_history"),
)
MATRICES = ("item_numbers", "item_codes", "item_history", "customer_numbers", "customer_codes", "customer_history")
MOSTLY_DISTINCT = 0.9  # with this share of distinct situations, sharing the work on duplicates does not pay
MAX_HASHED_COLUMNS = 64


def _not_given() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True)
class Store:
    """N situations with R rows in all. The arrays mean what they do in `Batch` and `Table`."""

    offsets: np.ndarray  # [N + 1]
    item: np.ndarray  # [R]
    item_numbers: np.ndarray  # [R, ·]
    item_codes: np.ndarray  # [R, ·]
    chosen: np.ndarray  # [R] uint8
    taken: np.ndarray  # [R] uint8
    customer_numbers: np.ndarray  # [N, ·]
    customer_codes: np.ndarray  # [N, ·]
    weight: np.ndarray  # [N]
    group: np.ndarray  # [N]
    split: np.ndarray  # [N]
    unique_index: np.ndarray = field(default_factory=_not_given)  # [N] equal only for situations with the same inputs
    item_id: np.ndarray = field(default_factory=_not_given)  # [R] as `Table.item.codes`; −1 for no purchase
    frequency: np.ndarray = field(default_factory=_not_given)  # [N] float32
    customer: np.ndarray = field(default_factory=_not_given)  # [N] codes, or `STRANGER`
    order: np.ndarray = field(default_factory=_not_given)  # [N] float64; equal values are simultaneous
    labelled: np.ndarray = field(default_factory=_not_given)  # [N] bool: later situations may see its choice
    earlier: np.ndarray = field(default_factory=_not_given)  # [N] by default, from `count_earlier`
    item_history: np.ndarray = field(default_factory=_not_given)  # [R, ·] float32
    customer_history: np.ndarray = field(default_factory=_not_given)  # [N, ·] float32
    item_remainders: np.ndarray = field(default_factory=_not_given)  # [R, ·] only in a table to predict on; not saved

    def __post_init__(self) -> None:
        """Fill in the optional arrays, and tell apart duplicates whose histories differ."""
        defaults = {
            "unique_index": np.arange(len(self)),
            "item_id": self.item,
            "frequency": np.ones(len(self), np.float32),
            "customer": np.full(len(self), STRANGER, np.int32),
            "order": np.zeros(len(self)),
            "labelled": np.ones(len(self), bool),
            "item_history": np.empty((len(self.item), 0), np.float32),
            "item_remainders": np.empty((len(self.item), 0)),
            "customer_history": np.empty((len(self), 0), np.float32),
        }
        arrays = vars(self)  # the class is frozen for everyone else
        arrays.update({name: default for name, default in defaults.items() if not arrays[name].size})
        if not self.earlier.size:
            arrays["earlier"] = count_earlier(self.customer, self.order, self.split, self.labelled)
        history_width = self.item_history.shape[1] + self.customer_history.shape[1]
        if history_width > MAX_HASHED_COLUMNS:
            arrays["unique_index"] = np.arange(len(self))
        elif history_width:
            per_situation = self.unique_index, self.earlier, *self.customer_history.T
            arrays["unique_index"] = _unique_index(self.offsets, list(self.item_history.T), per_situation)

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def has_duplicates(self) -> bool:
        return len(self) > 1 and bool(self.unique_index.max() < MOSTLY_DISTINCT * len(self))

    def total(self, values: np.ndarray) -> np.ndarray:
        """[N] the sum of a flat array over each situation."""
        sums = np.zeros(len(self), np.result_type(values, np.int64))
        sums[self.sizes > 0] = np.add.reduceat(values, self.offsets[:-1][self.sizes > 0], dtype=sums.dtype)
        return sums

    def select(self, situations: np.ndarray) -> Self:
        """The given situations, which may repeat. They keep their histories and their counts of `earlier` ones."""
        rows = rows_of(self.offsets, situations)
        arrays = {name: getattr(self, name)[rows] for name in (*PER_ROW, "item_remainders")}
        arrays |= {name: getattr(self, name)[situations] for name in PER_SITUATION}
        arrays["unique_index"] = np.unique(arrays["unique_index"], return_inverse=True)[1]
        return type(self)(offsets=offsets_of(self.sizes[situations]), **arrays)

    @classmethod
    def of(cls, **arrays: np.ndarray) -> Self:
        """A store of the given arrays, with its duplicate situations found, unless they are rare."""
        per_row = (
            arrays["item"],
            *arrays["item_numbers"].T,
            *arrays["item_codes"].T,
            *arrays.get("item_remainders", _not_given()).T,
        )
        per_situation = *arrays["customer_numbers"].T, *arrays["customer_codes"].T
        return cls(**arrays, unique_index=_unique_index(arrays["offsets"], per_row, per_situation))

    def save(self, path: Path, ids: pl.Series) -> None:
        """Write one Arrow row for each situation, all in one block, so that every column maps back as one array."""
        columns = {"situation": ids.to_arrow(compat_level=pl.CompatLevel.oldest())}
        for name in PER_ROW + PER_SITUATION:
            values = getattr(self, name)
            columns[name] = pa.array(values.reshape(-1).view(np.uint8) if name == "labelled" else values.reshape(-1))
            if name in PER_ROW or name in MATRICES:
                starts = self.offsets if name in PER_ROW else np.arange(len(self) + 1)
                width = values.shape[1] if name in MATRICES else 1
                columns[name] = pa.LargeListArray.from_arrays(starts * width, columns[name])
        block = pa.record_batch(columns)
        # Arrow does not close a file that it opens by name, and Windows cannot rename an open file.
        with atomic(path) as scratch, scratch.open("wb") as file, pa.ipc.new_stream(file, block.schema) as writer:
            writer.write_batch(block)

    @classmethod
    def open(cls, path: Path) -> tuple[Self, "Dataset"]:
        """The store, and the `datasets.Dataset` whose memory it shares."""
        from datasets import Dataset

        dataset = Dataset.from_file(str(path))
        columns = {name: dataset.data.column(name).chunk(0) for name in PER_ROW + PER_SITUATION}
        offsets = columns["item"].offsets.to_numpy()
        arrays = {name: getattr(column, "values", column).to_numpy() for name, column in columns.items()}
        for name in MATRICES:
            length = offsets[-1] if name in PER_ROW else len(dataset)
            arrays[name] = arrays[name].reshape(length, len(arrays[name]) // length)
        arrays["labelled"] = arrays["labelled"].view(bool)  # Arrow would pack it into bits
        return cls(offsets=offsets, **arrays), dataset


def _unique_index(
    offsets: np.ndarray, per_row: Sequence[np.ndarray], per_situation: Sequence[np.ndarray]
) -> np.ndarray:
    """[N] numbers that are equal for situations that agree in all these columns, found by hashing."""

    def hashes(*columns: np.ndarray) -> np.ndarray:
        return pl.DataFrame({str(k): column for k, column in enumerate(columns)}).hash_rows().to_numpy()

    sizes = np.diff(offsets)
    if len(sizes) < 2:
        return np.arange(len(sizes))
    situations = hashes(sizes, *per_situation)
    # In most large tables a situation's first row already sets it apart.
    first_rows = hashes(situations[sizes > 0], *(column[offsets[:-1][sizes > 0]] for column in per_row))
    if pl.Series(first_rows).n_unique() >= MOSTLY_DISTINCT * len(sizes):
        return np.arange(len(sizes))
    rows = hashes(np.arange(offsets[-1]) - np.repeat(offsets[:-1], sizes))
    for column in per_row:
        rows = hashes(rows, column)
    sets = np.diff(np.append(np.uint64(0), np.cumsum(rows))[offsets])
    return np.unique(hashes(sets, situations), return_inverse=True)[1]
