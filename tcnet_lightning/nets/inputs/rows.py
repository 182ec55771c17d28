"""Item rows: each item's features, its customer's features and its id, side by side as numbers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, CategoricalFeature, Schema

ONE_HOT_LEVELS = 256
EMBEDDING_WIDTH = 32


class Levels(nn.Module):
    """Codes as vectors: one-hot for up to `ONE_HOT_LEVELS` levels, and learned beyond that.

    The unknown entry is the average of the trained levels, plus a part of its own where training rows had it.
    So an unseen level acts as a typical one, and never meets weights that no gradient has reached.
    """

    shares: Tensor
    table: Tensor

    def __init__(self, code: CategoricalFeature) -> None:
        super().__init__()
        counts = torch.tensor(code.counts, dtype=torch.float32)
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
        if item_ids is None:
            item_ids = len(schema.items) <= ONE_HOT_LEVELS or not schema.has_item_features
        self.ids = Levels(schema.items) if item_ids else None
        self.flags_no_purchase = schema.no_purchase and not item_ids
        self.item_levels = nn.ModuleList(item_levels := [Levels(code) for code in schema.item_codes])
        self.customer_levels = nn.ModuleList(customer_levels := [Levels(code) for code in schema.customer_codes])
        id_width = self.ids.width if self.ids else self.flags_no_purchase
        self.item_width = len(schema.item_numbers) + sum(levels.width for levels in item_levels) + id_width
        self.customer_width = len(schema.customer_numbers) + sum(levels.width for levels in customer_levels)
        self.width = self.item_width + self.customer_width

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
