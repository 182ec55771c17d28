"""SDANet, set-dependent aggregation: the set decides how much each score counts, and what it is compared with."""

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.parts import Rows, layers, linear, set_mean

SCORES = 24
LOSS_AVERSION = 1.5  # falling short of the reference counts this much more than passing it


class SDANetwork(nn.Module):
    def __init__(self, schema: Schema, hidden_dim: int = 16, item_ids: bool | None = None) -> None:
        super().__init__()
        self.values_per_item = SCORES * hidden_dim
        self.rows = Rows(schema, item_ids)
        self.scores = linear(self.rows.width, SCORES)
        self.weight = layers(1, hidden_dim, hidden_dim, 1, activation=nn.Tanh)
        self.reference = layers(1, hidden_dim, hidden_dim, 1, activation=nn.Tanh)

    def _per_item(self, rows: Tensor) -> Tensor:
        scores = self.scores(rows)[..., None]
        return torch.cat([scores, self.weight(scores), self.reference(scores)], -2)[..., 0]

    def forward(self, batch: Batch) -> Tensor:
        scores, votes = self.rows.through(self._per_item, batch).split([SCORES, 2 * SCORES], -1)
        weights, references = set_mean(votes, batch.candidates).chunk(2, -1)
        return (weights * nn.functional.leaky_relu((scores - references).tanh(), LOSS_AVERSION)).sum(-1)
