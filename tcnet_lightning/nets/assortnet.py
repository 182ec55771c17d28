"""AssortNet: one layer from what is on offer, and with features from every item's score, to all the utilities."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, Schema
from tcnet_lightning.nets.inputs.rows import ONE_HOT_LEVELS, Levels
from tcnet_lightning.nets.parts import Rows, layers, linear

SITUATIONS_PER_WEIGHT = 20


class Scores(nn.Module):
    """The dot product of the encoded item and the encoded customer: [B, L]."""

    def __init__(self, rows: Rows, hidden_dim: int) -> None:
        super().__init__()
        self.rows = rows
        self.item = layers(rows.item_width, hidden_dim, hidden_dim)
        self.customer = layers(rows.customer_width + 1, hidden_dim, hidden_dim)

    def forward(self, batch: Batch) -> Tensor:
        # The column of ones gives a table without customer features one learned customer.
        customer = self.customer(F.pad(self.rows.customers(batch), (0, 1), value=1))
        scale = customer.shape[-1] ** -0.5
        customer = scale * (1 + scale * customer)  # all customers start with nearly the same vector
        return (self.item(self.rows.items(batch)) @ customer[..., None])[..., 0]


class AssortNetwork(nn.Module):
    """The assortment layer has a place for each catalogue item or, for a large catalogue, for each slot of a set."""

    table: Tensor  # [codes or slots, places]
    gain: Tensor

    def __init__(self, schema: Schema, hidden_dim: int = 64, item_ids: bool | None = None) -> None:
        super().__init__()
        rows = Rows(schema, item_ids)
        self.no_purchase = schema.no_purchase
        self.by_item = len(schema.items) <= ONE_HOT_LEVELS
        self.scores = None if self.by_item and rows.only_ids else Scores(rows, hidden_dim)
        # The slots' last row is zero: it takes those beyond the largest training set, which keep their own score.
        table = Levels.of_items(schema).table if self.by_item else torch.eye(schema.largest_set + 1)[:, :-1]
        self.register_buffer("table", table, persistent=False)
        places = table.shape[1]
        self.assortment = linear(2 * places if self.scores else places, places)
        # A layer with more weights than there are situations would overfit before the scores are learnt.
        # A constant factor slows its learning, without limiting what it can express.
        gain = min(schema.situations / (SITUATIONS_PER_WEIGHT * places**2), 1.0)
        self.register_buffer("gain", torch.tensor(gain), persistent=False)
        self.place_labels = Levels.of_items(schema).labels if self.by_item else [f"slot {k}" for k in range(places)]

    def _index(self, batch: Batch) -> Tensor:
        if self.by_item:
            return batch.item
        slot = batch.offered.cumsum(1) - 1
        if self.no_purchase:  # it ends each set, and needs a place that does not move with the set's size
            slot = (slot + 1) * (batch.item != NO_PURCHASE)
        return slot.clamp(0, len(self.table) - 1)

    def forward(self, batch: Batch) -> Tensor:
        index = self._index(batch)

        def by_place(values: Tensor) -> Tensor:
            placed = self.table.new_zeros(len(batch), len(self.table))
            return placed.scatter_add(1, index, (values * batch.candidates).to(placed.dtype)) @ self.table

        def layer(*inputs: Tensor) -> Tensor:
            return (self.assortment(torch.cat([by_place(each) for each in inputs], 1)) @ self.table.T).gather(1, index)

        if self.scores is None:
            return layer(batch.candidates)
        scores = self.scores(batch)
        return scores + self.gain * layer(batch.candidates, scores)
