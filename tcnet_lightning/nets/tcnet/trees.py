"""Soft, symmetric decision trees on the default TCNet's encodings."""

from typing import Any

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.inputs.encodings import Encodings

DEPTH = 4
MAX_IDS = 32  # up to this many, a tree can ask which other items are on offer
CELLS = {"cpu": 2**17, "cuda": 2**23}  # trees × rows at a time


def _set_width(encodings: Encodings) -> int:
    """How many id columns also describe the whole set."""
    return encodings.id_width if encodings.id_width <= MAX_IDS else 0


def columns(encodings: Encodings, batch: Batch) -> Tensor:
    """[B, L, C] what a tree may split on: the item, the customer, and the ids in the set."""
    items, customers = encodings(batch)
    ids = items[..., : _set_width(encodings)]
    on_offer = ids.masked_fill(~batch.offered[..., None], -torch.inf).amax(1, keepdim=True)
    return torch.cat([items, torch.cat([customers, on_offer], -1).expand(-1, items.shape[1], -1)], -1)


def column_chances(encodings: Encodings) -> Tensor:
    """[C] how often each column is tried. A feature with many columns must not crowd out one with few."""
    ids = encodings.items.owner.new_zeros(encodings.id_width)
    owners = ids, encodings.items.owner, encodings.customers.owner, ids[: _set_width(encodings)]
    return torch.cat([owner.bincount()[owner] for owner in owners]).float().rsqrt()


class Trees(nn.Module):
    """T trees, each of which asks every row the same `DEPTH` questions. There are none until they are boosted.

    A question is a column scaled to run from 0 to 1, and a row goes that far to the right. So on a ramp it goes both
    ways, and utilities are continuous in every number.
    """

    column: Tensor  # [T, DEPTH]
    low: Tensor  # [T, DEPTH] where the answer is 0
    high: Tensor  # [T, DEPTH] where it is 1
    leaves: Tensor  # [T, 2 ** DEPTH]: answer d is bit d of a leaf's position

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("column", torch.empty(0, DEPTH, dtype=torch.long))
        for name, width in {"low": DEPTH, "high": DEPTH, "leaves": 2**DEPTH}.items():
            self.register_buffer(name, torch.empty(0, width))

    def __len__(self) -> int:
        return len(self.leaves)

    def forward(self, rows: Tensor) -> Tensor:
        """Utilities [B, L] from `columns`."""
        flat, total = rows.flatten(0, 1).T.contiguous(), rows.new_zeros(rows.shape[:2].numel())
        at_once = max(CELLS[rows.device.type] // len(total), 1)
        for column, low, high, leaves in zip(*(each.split(at_once) for each in self.buffers()), strict=True):
            answers = flat[column].sub_(low[..., None]).div_((high - low)[..., None]).clamp_(0, 1)
            values = leaves[..., None]
            for level in reversed(range(DEPTH)):
                left, right = values.chunk(2, 1)
                values = left.lerp(right, answers[:, level, None])
            total = total + values.sum((0, 1))
        return total.view(rows.shape[:2])

    def _load_from_state_dict(self, saved: dict[str, Any], prefix: str, *others: Any) -> None:
        for name, buffer in list(self.named_buffers()):  # the number of trees comes with the weights
            setattr(self, name, buffer.new_empty(len(saved.get(prefix + name, ())), buffer.shape[1]))
        super()._load_from_state_dict(saved, prefix, *others)
