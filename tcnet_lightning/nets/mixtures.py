"""Mixtures of logits: MixedMNL, and DLCL, the decomposed linear context logit."""

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.inputs.rows import ItemRows
from tcnet_lightning.nets.mnl import MNLNetwork
from tcnet_lightning.nets.parts import linear, require_inputs, set_mean

MAX_CLASSES = 64  # one-hot ids and levels can make a row hundreds wide


class MixedMNLNetwork(nn.Module):
    """Log-probabilities [B, L] of a mixture with one linear logit for each column of the item rows.

    A class's coefficients are those of a shared logit plus its own. The shared one holds the customer × item terms,
    without which a linear class would be blind to the customer.
    """

    def __init__(self, schema: Schema, item_ids: bool | None = None, item_constants: bool = True) -> None:
        super().__init__()
        self.rows = ItemRows(schema, item_ids)
        require_inputs(schema, self.rows)
        self.classes = min(self.rows.width, MAX_CLASSES)
        self.shared = MNLNetwork(schema, item_constants)
        self.slopes = linear(self.rows.item_width, self.classes, bias=False)
        self.class_logits = nn.Parameter(torch.zeros(self.classes))

    def class_utilities(self, batch: Batch) -> Tensor:
        """[B, classes, L], without the shared logit."""
        return self.slopes.weight @ self.rows.items(batch).mT

    def forward(self, batch: Batch) -> Tensor:
        utilities = self.shared(batch)[:, None] + self.class_utilities(batch)
        closed = ~batch.candidates[:, None]
        # Closed slots leave the softmax as −inf, and are made finite before a sum whose gradient would be NaN there.
        by_class = utilities.masked_fill(closed, -torch.inf).log_softmax(-1).masked_fill(closed, 0)
        return (by_class + self.class_logits.log_softmax(0)[:, None]).logsumexp(1)


class DLCLNetwork(MixedMNLNetwork):
    """Class k's coefficients also move with the set's mean of column k."""

    def __init__(self, schema: Schema, item_ids: bool | None = None, item_constants: bool = True) -> None:
        super().__init__(schema, item_ids, item_constants)
        self.context = linear(self.rows.item_width, self.classes, bias=False)

    def class_utilities(self, batch: Batch) -> Tensor:
        items = self.rows.items(batch)
        means = torch.cat([set_mean(items, batch.candidates)[:, 0], self.rows.customers(batch)], 1)
        return (self.slopes.weight + self.context.weight * means[:, : self.classes, None]) @ items.mT
