"""A padded minibatch of situations: the only thing that a net sees of the data."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class DuplicateGroups:
    """Which situations of a batch have the same assortment and customer, slot for slot."""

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
    weight: Tensor  # [B] float: 0 for the filler that stands in for a rank's empty share
    index: Tensor  # [B] long: each situation's position in its store
    duplicates: DuplicateGroups | None = None  # set only where enough situations repeat for sharing their work to pay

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

    def double(self) -> Self:
        return replace(self, item_numbers=self.item_numbers.double(), customer_numbers=self.customer_numbers.double())
