"""Which items and levels have terms of their own."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.core.schema import UNKNOWN, CategoricalFeature, Schema

EMPTY_LEVEL = ""


class Entries(nn.Module):
    """An entry for each of the `most` most frequent codes, in that order. All others share entry 0, `UNKNOWN`.

    Args:
        outside: The code of the no-purchase option, which comes first and has no share.
    """

    shares: Tensor  # [size] each entry's part of the training rows
    lookup: Tensor  # [codes] each code's entry

    def __init__(self, code: CategoricalFeature, most: int, outside: int | None = None) -> None:
        super().__init__()
        kept = sorted(range(1, len(code)), key=lambda k: (k != outside, -code.counts[k]))[:most]
        self.name, self.size = code.name, 1 + len(kept)
        self.levels = [code.levels[k] for k in (UNKNOWN, *kept)]
        self.counts = [sum(code.counts) - sum(code.counts[k] for k in kept), *(code.counts[k] for k in kept)]
        counts = torch.tensor([0.0 if entry == outside else float(count) for entry, count in enumerate(self.counts)])
        lookup = torch.zeros(len(code), dtype=torch.long)
        lookup[kept] = torch.arange(1, self.size)
        self.register_buffer("shares", counts / counts.sum().clamp(min=1), persistent=False)
        self.register_buffer("lookup", lookup, persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        if self.size == 1:
            return torch.zeros_like(codes)
        return self.lookup.index_select(0, codes.flatten()).view_as(codes)

    def one_hot(self, codes: Tensor) -> Tensor:
        return self(codes)[..., None] == torch.arange(self.size, device=codes.device)

    @property
    def reference(self) -> int:
        """The most frequent level that is not an empty cell."""
        return next((entry for entry in range(1, self.size) if self.levels[entry] != EMPTY_LEVEL), self.size - 1)

    def others(self, reference: int) -> list[int]:
        """The entries seen in training besides the reference."""
        return [entry for entry in [*range(1, self.size), UNKNOWN] if entry != reference and self.counts[entry]]

    def item_name(self, entry: int) -> str:
        return "(other items)" if entry == UNKNOWN else self.levels[entry]

    def level_name(self, entry: int) -> str:
        return f"{self.name}={'(other)' if entry == UNKNOWN else self.levels[entry] or '(empty)'}"


def item_codes(schema: Schema, items: Iterable[object], setting: str) -> list[int]:
    """The codes of the items that a setting names."""
    known, names = schema.items.levels[1:], [str(item) for item in items]
    for name in names:
        if name not in known:
            raise ChoiceError(
                f"`{setting}` names the item {name!r}, which the training rows do not offer at least twice. "
                f"The nearest are {nearest(name, known)}."
            )
    return [1 + known.index(name) for name in names]
