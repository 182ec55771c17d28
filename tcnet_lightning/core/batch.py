"""A padded minibatch of situations: the only thing that a net sees of the data."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

DEFAULT = torch.empty(0)
"""Stands for an optional field of a `Batch` that was not given."""


@dataclass(frozen=True)
class DuplicateGroups:
    """Which situations of a batch have the same assortment, customer features and history, slot for slot."""

    first: Tensor  # [U] one situation of each of the U groups
    unique_index: Tensor  # [B] each situation's position in `first`


@dataclass
class Batch:
    """B situations of up to L items. Slots that are not `offered` hold finite values that mean nothing."""

    item: Tensor  # [B, L] long: codes of `Schema.items`
    item_numbers: Tensor  # [B, L, len(Schema.item_numbers)] float, standardised
    item_codes: Tensor  # [B, L, len(Schema.item_codes)] long
    customer_numbers: Tensor  # [B, len(Schema.customer_numbers)] float, standardised
    customer_codes: Tensor  # [B, len(Schema.customer_codes)] long
    offered: Tensor  # [B, L] bool: the assortment S. Never empty.
    candidates: Tensor  # [B, L] bool: C, the part of S not yet taken. Never empty.
    chosen: Tensor  # [B, L] bool: one candidate, or for `multi` the whole basket
    weight: Tensor  # [B] float: includes `frequency`; 0 for the filler that stands in for a rank's empty share
    index: Tensor  # [B] long: each situation's position in its store
    duplicates: DuplicateGroups | None = None  # set only where enough situations repeat for sharing their work to pay
    item_history: Tensor = DEFAULT  # [B, L, a] float: from `ChoiceModel.with_history`; by default a = 0
    customer_history: Tensor = DEFAULT  # [B, b] float: likewise
    earlier: Tensor = DEFAULT  # [B] long: how many of its customer's situations each one sees; by default 0
    frequency: Tensor = DEFAULT  # [B] float: how many separate choices each situation stands for; by default 1
    item_remainders: Tensor = DEFAULT  # [B, L, ·] double: see `exact`; of width 0 unless some value is far out

    def __post_init__(self) -> None:
        if not self.item_history.shape[-1]:
            self.item_history = self.item_numbers.new_empty((*self.item.shape, 0))
        if not self.customer_history.shape[-1]:
            self.customer_history = self.item_numbers.new_empty((self.item.shape[0], 0))
        if not self.item_remainders.shape[-1]:
            self.item_remainders = self.item_numbers.new_empty((*self.item.shape, 0))
        if self.earlier is DEFAULT:
            self.earlier = torch.zeros_like(self.index)
        if self.frequency is DEFAULT:
            self.frequency = torch.ones_like(self.weight)

    def __len__(self) -> int:
        return len(self.item)

    def _tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "duplicates"}

    def select(self, situations: Tensor | slice) -> Self:
        """The given situations, which may repeat."""
        return type(self)(**{name: value[situations] for name, value in self._tensors().items()}, duplicates=None)

    def to(self, device: torch.device | str) -> Self:
        moved = {name: value.to(device) for name, value in self._tensors().items()}
        return type(self)(
            **moved,
            duplicates=self.duplicates
            and DuplicateGroups(self.duplicates.first.to(device), self.duplicates.unique_index.to(device)),
        )

    def exact(self) -> Self:
        """The batch itself, or in double precision if some item number lies far outside the training range.

        Single precision cannot tell such values apart, so what rounding and clipping took from them is added back.
        Call this before any change to `item_numbers`.
        """
        if not self.item_remainders.shape[-1]:
            return self
        double = self.double()
        return replace(double, item_numbers=double.item_numbers + self.item_remainders, item_remainders=DEFAULT)

    def double(self) -> Self:
        """With the numeric inputs in double precision."""
        return replace(
            self,
            item_numbers=self.item_numbers.double(),
            customer_numbers=self.customer_numbers.double(),
            item_history=self.item_history.double(),
            customer_history=self.customer_history.double(),
        )
