"""Baskets grown one item at a time, many at once."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch, DuplicateGroups
from tcnet_lightning.core.schema import NO_PURCHASE
from tcnet_lightning.tasks.heads import as_members, log_softmax, mix

TOKENS = {"cpu": 8_192, "cuda": 262_144}

Uniforms: TypeAlias = Callable[[Tensor], Tensor]
"""Called once for each step, it gives a number from [0, 1) for each of the given baskets."""


class Step(NamedTuple):
    baskets: Tensor  # [G] the baskets that are still growing
    probabilities: Tensor  # [G, L] each item's chance of being next
    slot: Tensor  # [G] the item that each one took, or L for stop


class Steps:
    """The next item's probabilities, for any partial baskets of a batch's situations.

    Each distinct assortment is encoded once, where the net allows it, and each distinct partial basket scored once.

    Args:
        precise: Work in float64. In float32, rounding that varies with the batch would now and then turn a draw.
    """

    def __init__(self, model: Any, batch: Batch, precise: bool = False) -> None:
        self.net = copy.deepcopy(model.net).double() if precise else model.net
        self.batch, self.no_purchase = batch.double() if precise else batch, model.schema.no_purchase
        every = torch.arange(len(batch), device=batch.item.device)
        self.duplicates = batch.duplicates or DuplicateGroups(every, every)
        encodes_once = hasattr(self.net, "encode") and not model.hparams.get("candidate_flag")
        self.encoded = self.net.encode(self.batch.select(self.duplicates.first)) if encodes_once else None

    def log_probabilities(self, owner: Tensor, candidates: Tensor) -> Tensor:
        """[R, L], or [R, L + 1] with stop, for R sets of candidates from the situations `owner`."""
        kind, width = self.duplicates.unique_index[owner], candidates.shape[1]
        states = group_duplicates((scramble(self.duplicates.first, width)[kind] * candidates).sum(1))
        order = kind[states.first].argsort()  # keeps an assortment's baskets together, where they share work
        parts = states.first[order].split(max(1, TOKENS[owner.device.type] // (width * max(1, width // 256))))
        return torch.cat([self._score(owner[part], candidates[part]) for part in parts])[
            order.argsort()[states.unique_index]
        ]

    def _score(self, owner: Tensor, candidates: Tensor) -> Tensor:
        kind = self.duplicates.unique_index[owner]
        batch = replace(self.batch.select(owner), candidates=candidates, duplicates=group_duplicates(kind))
        if self.encoded is None:
            return mix(log_softmax(as_members(self.net(batch)), candidates))
        return mix(log_softmax(as_members(self.net.decode(batch, self.encoded.index_select(-3, kind))), candidates))

    def grow(self, owner: Tensor, uniforms: Uniforms | None = None) -> Iterator[Step]:
        """Grow one basket for each situation in `owner`, until it takes stop, no-purchase or its last candidate.

        Without `uniforms`, each step takes the likeliest option.
        """
        candidates, items = self.batch.candidates[owner], self.batch.item
        baskets, width = torch.arange(len(owner), device=owner.device), items.shape[1]
        # Draws run through the items by id, so that their slots do not matter. Stop comes last.
        by_id = torch.nn.functional.pad(items.argsort(dim=1, stable=True), (0, 1), value=width)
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
    upto = probabilities.cumsum(1)
    return (upto <= uniforms[:, None] * upto[:, -1:]).sum(1, keepdim=True)


def group_duplicates(keys: Tensor) -> DuplicateGroups:
    distinct, kind = keys.unique(return_inverse=True)
    positions = torch.arange(len(keys), device=keys.device)
    return DuplicateGroups(
        torch.empty_like(distinct).scatter_reduce_(0, kind, positions, "amin", include_self=False), kind
    )


def scramble(situations: Tensor, width: int) -> Tensor:
    """[B, width] 64-bit hashes of each situation's number and each slot."""
    keys = (situations[:, None] << 20) + torch.arange(1, width + 1, device=situations.device)
    for factor in (0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35, 0x3C79AC492BA7B653):
        keys = keys * factor
        keys ^= keys >> 31 & (1 << 33) - 1
    return keys
