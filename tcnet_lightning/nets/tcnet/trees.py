"""Soft oblivious decision trees on the default TCNet's encodings."""

from typing import Any

import torch
from torch import Tensor, nn

from tcnet_lightning.nets.inputs.encodings import Encoded, Encodings

DEPTH = 4
MAX_IDS = 32  # up to this many items, a tree can split on which of them are on offer
CELLS = {"cpu": 2**15, "cuda": 2**23}  # trees × rows evaluated at a time


def bilinear_weights(sides: Tensor) -> Tensor:
    """[..., 4, R] each row's weight in the four nodes of two splits, from its `sides` [..., 2, R] of them."""
    first, second = sides.unbind(-2)
    both = first * second
    only_second = second - both
    return torch.stack([1 - first - only_second, first - both, only_second, both], -2)


def leaf_values(leaves: Tensor, sides: Tensor) -> Tensor:
    """[T, R] the value of each of T trees, from their `leaves` [T, 16] and the rows' `sides` [T, DEPTH, R]."""
    values = leaves.view(-1, 4, 4) @ bilinear_weights(sides[:, :2])
    values = values[:, :2].lerp(values[:, 2:], sides[:, 3:])
    return values[:, 0].lerp(values[:, 1], sides[:, 2])


def monotone_leaves(leaves: Tensor, rising: Tensor) -> Tensor:
    """The leaves [T, 16], raised where they would fall across a split that is `rising` [T, DEPTH]."""
    for level in range(DEPTH):
        left, right = leaves.view(-1, 2 ** (DEPTH - 1 - level), 2, 2**level).unbind(2)
        right = torch.where(rising[:, level, None, None], right.maximum(left), right)
        leaves = torch.stack([left, right], 2).flatten(1)
    return leaves


class Trees(nn.Module):
    """T trees, each of which splits all its nodes of a level on the same column. There are none until boosting.

    A column is scaled to run from 0 to 1, and a row goes that far to the right side. So on a ramp it goes both ways,
    and utilities are continuous in every number. The last columns are the monotone ramps, in which leaves only rise.
    """

    low: Tensor  # [C] each column's value at the left side
    span: Tensor  # [C] and its distance to the right side
    split_columns: Tensor  # [T, DEPTH]
    leaves: Tensor  # [T, 2 ** DEPTH]: the side of split d is bit d of a leaf's position
    tails: Tensor  # [F] the slope beyond the training range of each feature with a direction, per length of the range

    def __init__(self, encodings: Encodings) -> None:
        super().__init__()
        self.set_width = encodings.id_width if encodings.id_width <= MAX_IDS else 0
        self.free_width = encodings.item_width + encodings.customer_width + self.set_width
        width = self.free_width + encodings.monotone.width
        self.register_buffer("low", torch.zeros(width))
        self.register_buffer("span", torch.ones(width))
        self.register_buffer("split_columns", torch.empty(0, DEPTH, dtype=torch.long))
        self.register_buffer("leaves", torch.empty(0, 2**DEPTH))
        self.register_buffer("tails", torch.zeros(encodings.monotone.count))

    def __len__(self) -> int:
        return len(self.leaves)

    def columns(self, inputs: Encoded) -> Tensor:
        """[C, L, B] what a tree may split on: the item, the customer, the ids on offer, and the monotone ramps."""
        on_offer = inputs.items[: self.set_width].masked_fill(~inputs.offered, -torch.inf).amax(1, keepdim=True)
        shared = torch.cat([inputs.customers, on_offer]).expand(-1, inputs.items.shape[1], -1)
        return torch.cat([inputs.items, shared, inputs.monotone])

    def sides(self, columns: Tensor) -> Tensor:
        """Columns [C, R] scaled from 0 to 1, in place."""
        return columns.sub_(self.low[:, None]).div_(self.span[:, None]).clamp_(0, 1)

    def total(self, sides: Tensor) -> Tensor:
        """[R] the sum of all trees, from `sides` [C, R]."""
        at_once = len(self) if torch.compiler.is_exporting() else max(CELLS[sides.device.type] // sides.shape[1], 1)
        all_leaves = monotone_leaves(self.leaves, self.split_columns >= self.free_width)
        total = torch.zeros_like(sides[0])
        for columns, leaves in zip(self.split_columns.split(at_once), all_leaves.split(at_once), strict=True):
            chosen = sides.index_select(0, columns.flatten()).unflatten(0, (-1, DEPTH))
            total = total + leaf_values(leaves, chosen).sum(0)
        return total

    def forward(self, inputs: Encoded) -> Tensor:
        """Utilities [B, L]."""
        within = self.total(self.sides(self.columns(inputs).flatten(1)))
        return (within + self.tails.clamp(min=0) @ inputs.excess.flatten(1)).view(inputs.items.shape[1:]).T

    def _load_from_state_dict(self, saved: dict[str, Any], prefix: str, *others: Any) -> None:
        count = len(saved.get(prefix + "leaves", ()))  # the number of trees comes with the weights
        self.split_columns = self.split_columns.new_empty(count, DEPTH)
        self.leaves = self.leaves.new_empty(count, 2**DEPTH)
        super()._load_from_state_dict(saved, prefix, *others)
