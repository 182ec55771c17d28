"""Item rows: each item's features, its customer's features and its id, side by side as numbers."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, CategoricalFeature, NumericFeature, Schema

ONE_HOT_LEVELS = 256
EMBEDDING_WIDTH = 32


def uses_ids(schema: Schema, item_ids: bool | None) -> bool:
    """By default the id is an input, unless the catalogue is large and its items have features."""
    return len(schema.items) <= ONE_HOT_LEVELS or not schema.has_item_features if item_ids is None else item_ids


class Levels(nn.Module):
    """Codes as vectors: one-hot for up to `ONE_HOT_LEVELS` levels, and learned beyond that.

    The unknown entry is the average of the trained levels, plus a part of its own where training rows had it.
    So an unseen level acts as a typical one, and never meets weights that no gradient has reached.

    Args:
        without: A code that takes no part in that average: the no-purchase option, which is no typical item.
    """

    shares: Tensor
    table: Tensor

    def __init__(self, code: CategoricalFeature, without: int | None = None) -> None:
        super().__init__()
        counts = torch.tensor(code.counts, dtype=torch.float32)
        if without is not None:
            counts[without] = 0
        shares = counts / counts.sum().clamp(min=1)
        shares[UNKNOWN] = 0
        self.register_buffer("shares", shares, persistent=False)
        self.learned = len(code) > ONE_HOT_LEVELS
        if self.learned:
            self.table = nn.Parameter(torch.randn(len(code), EMBEDDING_WIDTH) / EMBEDDING_WIDTH**0.5)
            self.table.data[UNKNOWN] = 0
        else:
            table = torch.eye(len(code))
            table[UNKNOWN] += shares
            self.register_buffer("table", table if code.counts[UNKNOWN] else table[:, 1:].clone(), persistent=False)
        self.width = self.table.shape[1]
        columns = [f"#{k}" for k in range(self.width)] if self.learned else code.levels[len(code) - self.width :]
        self.labels = [f"{code.name}={column}" for column in columns]

    @classmethod
    def of_items(cls, schema: Schema) -> Self:
        return cls(replace(schema.items, name="(item)"), NO_PURCHASE if schema.no_purchase else None)

    def forward(self, codes: Tensor) -> Tensor:
        vectors = F.embedding(codes, self.table)
        return vectors + (codes == UNKNOWN)[..., None] * (self.shares @ self.table) if self.learned else vectors


class ItemRows(nn.Module):
    """Maps a batch to rows [B, L, width]: `item_width` columns of the item, then `customer_width` of the customer.

    Args:
        item_ids: Whether the id is an input. None uses it unless the catalogue is large and items have features.
    """

    def __init__(self, schema: Schema, item_ids: bool | None = None) -> None:
        super().__init__()
        item_ids = uses_ids(schema, item_ids)
        self.ids = Levels.of_items(schema) if item_ids else None
        self.flags_no_purchase = schema.no_purchase and not item_ids
        item_levels = [Levels(code) for code in schema.item_codes]
        customer_levels = [Levels(code) for code in schema.customer_codes]
        self.item_levels, self.customer_levels = nn.ModuleList(item_levels), nn.ModuleList(customer_levels)
        ids = self.ids.labels if self.ids else ["(no purchase)"] if self.flags_no_purchase else []
        self.item_labels = [*_labels(schema.item_numbers, item_levels), *ids]
        self.customer_labels = _labels(schema.customer_numbers, customer_levels)
        self.labels = self.item_labels + self.customer_labels
        self.item_width, self.customer_width = len(self.item_labels), len(self.customer_labels)
        self.width = len(self.labels)

    def items(self, batch: Batch) -> Tensor:
        """[B, L, item_width], starting with the item numbers."""
        parts = [batch.item_numbers, *(levels(batch.item_codes[..., k]) for k, levels in enumerate(self.item_levels))]
        if self.ids:
            parts.append(self.ids(batch.item))
        if self.flags_no_purchase:
            parts.append((batch.item == NO_PURCHASE)[..., None].to(batch.item_numbers.dtype))
        return torch.cat(parts, -1)

    def customers(self, batch: Batch) -> Tensor:
        """[B, customer_width], starting with the customer numbers."""
        codes = (levels(batch.customer_codes[:, k]) for k, levels in enumerate(self.customer_levels))
        return torch.cat([batch.customer_numbers, *codes], -1)

    def forward(self, batch: Batch) -> Tensor:
        items = self.items(batch)
        return torch.cat([items, self.customers(batch)[:, None].expand(-1, items.shape[1], -1)], -1)


def _labels(numbers: tuple[NumericFeature, ...], levels: list[Levels]) -> list[str]:
    return [*(number.label for number in numbers), *(label for each in levels for label in each.labels)]
