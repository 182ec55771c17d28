"""Encoded situations, ragged: flat arrays and offsets, memory-mapped from one Arrow file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from tcnet_lightning.core.files import atomic

PER_ROW = ("item", "item_numbers", "item_codes", "chosen", "taken")
PER_SITUATION = ("customer_numbers", "customer_codes", "weight", "group", "split", "unique_index")
MATRICES = ("item_numbers", "item_codes", "customer_numbers", "customer_codes")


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
    unique_index: np.ndarray  # [N] equal for situations with the same assortment and customer, unless those are rare

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def has_duplicates(self) -> bool:
        return bool(self.unique_index.max() < 0.9 * len(self))

    def total(self, values: np.ndarray) -> np.ndarray:
        """[N] the sum of a flat array over each situation."""
        sums = np.zeros(len(self), np.result_type(values, np.int64))
        sums[self.sizes > 0] = np.add.reduceat(values, self.offsets[:-1][self.sizes > 0], dtype=sums.dtype)
        return sums

    @classmethod
    def of(cls, **arrays: np.ndarray) -> Self:
        """A store of the given arrays, whose kinds are found by hashing."""

        def hashes(*columns: np.ndarray) -> np.ndarray:
            return pl.DataFrame({str(k): column for k, column in enumerate(columns)}).hash_rows().to_numpy()

        offsets = arrays["offsets"]
        sizes, items = np.diff(offsets), (arrays["item"], *arrays["item_numbers"].T, *arrays["item_codes"].T)
        customers = hashes(sizes, *arrays["customer_numbers"].T, *arrays["customer_codes"].T)
        # In most large tables a situation's first row already sets it apart.
        first_rows = hashes(customers[sizes > 0], *(column[offsets[:-1][sizes > 0]] for column in items))
        if pl.Series(first_rows).n_unique() >= 0.9 * len(sizes):
            return cls(**arrays, unique_index=np.arange(len(sizes)))
        rows = np.arange(offsets[-1]) - np.repeat(offsets[:-1], sizes)
        for column in items:
            rows = hashes(rows, column)
        sets = np.diff(np.append(np.uint64(0), np.cumsum(rows))[offsets])
        return cls(**arrays, unique_index=np.unique(hashes(sets, customers), return_inverse=True)[1])

    def save(self, path: Path, ids: pl.Series) -> None:
        """Write one Arrow row for each situation, all in one block, so that every column maps back as one array."""
        columns = {"situation": ids.to_arrow(compat_level=pl.CompatLevel.oldest())}
        for name in PER_ROW + PER_SITUATION:
            values = getattr(self, name)
            columns[name] = pa.array(values.reshape(-1))
            if name in PER_ROW or name in MATRICES:
                starts = self.offsets if name in PER_ROW else np.arange(len(self) + 1)
                width = values.shape[1] if name in MATRICES else 1
                columns[name] = pa.LargeListArray.from_arrays(starts * width, columns[name])
        block = pa.record_batch(columns)
        with atomic(path) as scratch, pa.ipc.new_stream(str(scratch), block.schema) as writer:
            writer.write_batch(block)

    @classmethod
    def open(cls, path: Path) -> tuple[Self, Any]:
        """The store, and the `datasets.Dataset` whose memory it shares."""
        from datasets import Dataset

        dataset = Dataset.from_file(str(path))
        columns = {name: dataset.data.column(name).chunk(0) for name in PER_ROW + PER_SITUATION}
        offsets = columns["item"].offsets.to_numpy()
        arrays = {name: getattr(column, "values", column).to_numpy() for name, column in columns.items()}
        for name in MATRICES:
            length = offsets[-1] if name in PER_ROW else len(dataset)
            arrays[name] = arrays[name].reshape(length, len(arrays[name]) // length)
        return cls(offsets=offsets, **arrays), dataset
