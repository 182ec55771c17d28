"""Length-bucketed, padded minibatches, sliced from a store and shared evenly between ranks."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch, DuplicateGroups
from tcnet_lightning.core.memory import items_per_pass
from tcnet_lightning.data_modules.storage.store import Store

SMALL_SET = 8  # sets up to this size share a bucket: their padding is cheap, and mixed batches train better
TRAINING_TOKENS = 16_384
CPU = torch.device("cpu")
BATCHED = (
    *("offsets", "sizes", "item", "item_numbers", "item_remainders", "item_codes", "item_history", "chosen", "taken"),
    *("customer_numbers", "customer_codes", "customer_history", "weight", "frequency", "earlier"),
)


def _as_tensor(array: np.ndarray) -> Tensor:
    if array.flags.writeable:  # as in prediction, whose threads must leave the warning filters alone
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore"):  # about memory-mapped arrays, which are only read
        return torch.from_numpy(array)


class Slicer:
    """A store's arrays as tensors, on the device if they take under a quarter of its free memory."""

    def __init__(self, store: Store, device: torch.device = CPU) -> None:
        self.store, self.device = store, device
        tensors = {name: _as_tensor(getattr(store, name)) for name in BATCHED}
        size = sum(tensor.nbytes for tensor in tensors.values())
        self.home = device if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 4 else CPU
        self.tensors = {name: tensor.to(self.home) for name, tensor in tensors.items()}

    def batch(self, index: Tensor, width: int) -> Batch:
        def situations(name: str) -> Tensor:
            return self.tensors[name].index_select(0, index)

        slots, sizes = torch.arange(width, device=self.home), situations("sizes")[:, None]
        offered = slots < sizes
        flat = (situations("offsets")[:, None] + torch.minimum(slots, sizes - 1)).view(-1)

        def rows(name: str) -> Tensor:
            values = self.tensors[name]
            return values.index_select(0, flat).view(*offered.shape, *values.shape[1:])

        return Batch(
            item=rows("item").long(),
            item_numbers=rows("item_numbers"),
            item_codes=rows("item_codes").long(),
            customer_numbers=situations("customer_numbers"),
            customer_codes=situations("customer_codes").long(),
            offered=offered,
            candidates=offered & (rows("taken") == 0),
            chosen=offered & rows("chosen").bool(),
            weight=situations("weight"),
            index=index,
            item_history=rows("item_history"),
            customer_history=situations("customer_history"),
            earlier=situations("earlier").long(),
            frequency=situations("frequency"),
            item_remainders=rows("item_remainders"),
        )


@dataclass(eq=False)
class Batches:
    """One rank's batches of some situations. Every rank has the same number, and each situation occurs once.

    With a `batch_size`, these are training batches: reshuffled each epoch, `batch_size` situations over all ranks
    together (fewer where sets are large), and weighted so that the sum of weight × loss is the step's loss.
    """

    slicer: Slicer
    situations: np.ndarray
    batch_size: int | None = None
    leave_one_out: bool = False  # `chosen` is a basket, of which one item becomes the label and the rest are taken
    seed: int = 0
    rank: int = 0
    world_size: int = 1
    scoring_tokens: int | None = None  # in each of a rank's batches; by default, what suits the device and the net
    net: torch.nn.Module | None = None
    epoch: int = field(default=0, init=False)

    batch_sampler = None  # Lightning expects one of whatever has a sampler

    @property
    def sampler(self) -> "Batches":
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        if self.batch_size:
            self.epoch = epoch

    @cached_property
    def _buckets(self) -> np.ndarray:
        sizes = self.slicer.store.sizes[self.situations]
        return np.maximum(sizes, min(SMALL_SET, sizes.max(initial=0)))

    @cached_property
    def _cuts(self) -> list[slice]:
        """Batches as ranges of the situations, largest sets first. They are the same in every epoch."""
        most = self.batch_size or len(self.situations)
        tokens = (self.scoring_tokens or items_per_pass(self.slicer.device, self.net)) * self.world_size
        if self.batch_size:
            tokens = max(TRAINING_TOKENS, 64 * self.batch_size)
        widths, cuts, start = np.sort(self._buckets)[::-1], [], 0
        while start < len(widths):
            cost = widths[start] * max(1, widths[start] / 256)  # attention grows with the square of the size
            cuts.append(slice(start, start := start + max(1, min(most, int(tokens / cost)))))
        return cuts

    def __len__(self) -> int:
        return len(self._cuts)

    def __iter__(self) -> Iterator[Batch]:
        slicer, store = self.slicer, self.slicer.store
        random = np.random.default_rng([self.seed, self.epoch])
        ties = random.random(len(self.situations)) if self.batch_size else store.unique_index[self.situations]
        order = self.situations[np.lexsort((ties, -self._buckets))]
        steps = random.permutation(len(self)) if self.batch_size else range(len(self))
        draws = torch.from_numpy(random.random(len(store))).to(slicer.home) if self.leave_one_out else None
        # A constant divisor gives every situation the same influence, also where large sets make a batch small.
        scale = len(self) * self.world_size / store.weight[order].sum(dtype=float) if self.batch_size else 1.0
        on_device = torch.from_numpy(order).to(slicer.home)
        for step in steps:
            cut = self._cuts[step]
            share = slice(cut.start + self.rank, cut.stop, self.world_size)
            filler = not len(order[share])
            share = slice(cut.start, cut.start + 1) if filler else share
            batch = slicer.batch(on_device[share], int(store.sizes[order[share]].max()))
            batch.weight = batch.weight * (0.0 if filler else scale)
            if draws is not None:
                _leave_one_out(batch, draws[batch.index])
            if store.has_duplicates:
                batch.duplicates = _duplicate_groups(store.unique_index[order[share]], slicer.home)
            yield batch if slicer.home == slicer.device else batch.to(slicer.device)


def _leave_one_out(batch: Batch, draws: Tensor) -> None:
    count = batch.chosen.cumsum(1)
    label = batch.chosen & (count == (draws * count[:, -1]).long()[:, None] + 1)
    batch.candidates = batch.offered & (label | ~batch.chosen)
    batch.chosen = label


def _duplicate_groups(unique_index: np.ndarray, device: torch.device) -> DuplicateGroups | None:
    _, first, group = np.unique(unique_index, return_index=True, return_inverse=True)
    if len(first) > 0.75 * len(unique_index):
        return None
    return DuplicateGroups(*(torch.from_numpy(array).to(device, non_blocking=True) for array in (first, group)))
