"""Baskets grown one item at a time, many at once."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch, DuplicateGroups
from tcnet_lightning.core.memory import items_per_pass
from tcnet_lightning.core.schema import NO_PURCHASE
from tcnet_lightning.tasks.base import Net, as_members, log_softmax, mix

type Uniforms = Callable[[Tensor], Tensor]
"""Called once for each step, it gives a number from [0, 1) for each of the given baskets."""


@runtime_checkable
class EncoderDecoder(Protocol):
    """A net that can encode an assortment once, and then score many sets of candidates from it."""

    candidate_flag: bool  # if true, the encoding depends on the candidates after all

    def encode(self, batch: Batch) -> Tensor:
        """[..., B, L, width]"""

    def decode(self, batch: Batch, encoded: Tensor) -> Tensor: ...


class Step(NamedTuple):
    baskets: Tensor  # [G] the baskets that are still growing
    probabilities: Tensor  # [G, L] each item's probability of being next
    slot: Tensor  # [G] the item that each one took, or L for stop


class BasketDecoder:
    """The next item's probabilities, for any partial baskets of a batch's situations.

    Each distinct assortment is encoded once, where the net allows it, and each distinct partial basket scored once.

    Args:
        precise: Work in float64. In float32, rounding that varies with the batch would now and then change a draw.
    """

    def __init__(self, net: Net, batch: Batch, no_purchase: bool, precise: bool = False) -> None:
        self.net = copy.deepcopy(net).double() if precise and isinstance(net, nn.Module) else net
        self.batch, self.no_purchase = batch.double() if precise else batch, no_purchase
        every = torch.arange(len(batch), device=batch.item.device)
        self.duplicates = batch.duplicates or DuplicateGroups(every, every)
        self.encoded: Tensor | None = None
        if isinstance(self.net, EncoderDecoder) and not self.net.candidate_flag:
            self.encoded = self.net.encode(self.batch.select(self.duplicates.first))

    def log_probabilities(self, owner: Tensor, candidates: Tensor) -> Tensor:
        """[R, L], or [R, L + 1] with stop, for R sets of candidates from the situations `owner`."""
        assortment, width = self.duplicates.unique_index[owner], candidates.shape[1]
        states = group_duplicates((slot_hashes(self.duplicates.first, width)[assortment] * candidates).sum(1))
        order = assortment[states.first].argsort()  # keeps an assortment's baskets together, where they share work
        parts = states.first[order].split(
            max(1, items_per_pass(owner.device, self.net) // (width * max(1, width // 256)))
        )
        scored = torch.cat([self._score(owner[part], candidates[part]) for part in parts])
        return scored[order.argsort()[states.unique_index]]

    def _score(self, owner: Tensor, candidates: Tensor) -> Tensor:
        assortment = self.duplicates.unique_index[owner]
        batch = replace(self.batch.select(owner), candidates=candidates, duplicates=group_duplicates(assortment))
        if self.encoded is not None and isinstance(self.net, EncoderDecoder):
            utilities = self.net.decode(batch, self.encoded.index_select(-3, assortment))
        else:
            utilities = self.net(batch)
        return mix(log_softmax(as_members(utilities), candidates))

    def grow(self, owner: Tensor, uniforms: Uniforms | None = None) -> Iterator[Step]:
        """Grow one basket for each situation in `owner`, until it takes stop, no-purchase or its last candidate.

        Without `uniforms`, each step takes the likeliest option.
        """
        candidates, items = self.batch.candidates[owner], self.batch.item
        baskets, width = torch.arange(len(owner), device=owner.device), items.shape[1]
        # Draws run through the items by id, so that their slots do not matter. Stop comes last.
        by_id = nn.functional.pad(items.argsort(dim=1, stable=True), (0, 1), value=width)
        while len(baskets):
            probabilities = self.log_probabilities(owner[baskets], candidates[baskets]).exp()
            order = by_id[owner[baskets], : probabilities.shape[1]]
            slot = order.gather(1, _pick(probabilities.gather(1, order), uniforms(baskets) if uniforms else None))[:, 0]
            yield Step(baskets, probabilities[:, :width], slot)
            baskets, slot = baskets[slot < width], slot[slot < width]
            candidates[baskets, slot] = False
            leaves = (items[owner[baskets], slot] == NO_PURCHASE) & self.no_purchase
            baskets = baskets[candidates[baskets].any(1) & ~leaves]


def _pick(probabilities: Tensor, uniforms: Tensor | None) -> Tensor:
    if uniforms is None:
        return probabilities.argmax(1, keepdim=True)
    cumulative = (probabilities.double() * 2**52).long().cumsum(1)  # on CUDA, only an integer cumsum is deterministic
    return (cumulative <= uniforms[:, None] * cumulative[:, -1:]).sum(1, keepdim=True)


def group_duplicates(keys: Tensor) -> DuplicateGroups:
    distinct, unique_index = keys.unique(return_inverse=True)
    positions = torch.arange(len(keys), device=keys.device)
    first = torch.empty_like(distinct).scatter_reduce_(0, unique_index, positions, "amin", include_self=False)
    return DuplicateGroups(first, unique_index)


def slot_hashes(situations: Tensor, width: int) -> Tensor:
    """[B, width] 64-bit hashes of each situation's number and each slot."""
    keys = (situations[:, None] << 20) + torch.arange(1, width + 1, device=situations.device)
    for factor in (0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35, 0x3C79AC492BA7B653):
        keys = keys * factor
        keys ^= keys >> 31 & (1 << 33) - 1
    return keys
