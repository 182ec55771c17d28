"""SDANet, set-dependent aggregation: the set decides how much each score counts, and what it is compared with."""

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.parts import Rows, layers, linear, set_mean

SCORES = 24
GRID_POINTS = 2048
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
        scores = self.scores(rows)
        interpolate = self.training and scores.numel() > 4 * GRID_POINTS
        weights, references = self._interpolated(scores) if interpolate else self._weights_and_references(scores)
        return torch.cat([scores, weights, references], -1)

    def _weights_and_references(self, scores: Tensor) -> list[Tensor]:
        return [network(scores[..., None])[..., 0] for network in (self.weight, self.reference)]

    def _interpolated(self, scores: Tensor) -> list[Tensor]:
        """The same from a fine grid. Both networks are smooth functions of one number, and costly to run."""
        low, high = scores.detach().float().aminmax()
        step = (high - low).clamp(min=1e-3) / (GRID_POINTS - 1)
        position = (scores.flatten().float() - low) / step
        left = position.detach().nan_to_num().long().clamp(0, GRID_POINTS - 2)
        with torch.autocast("cuda" if scores.is_cuda else "cpu", enabled=False):
            tables = self._weights_and_references(low + step * torch.arange(GRID_POINTS, device=scores.device))
        fraction = position - left
        return [
            (table.index_select(0, left) + table.diff().index_select(0, left) * fraction).view(scores.shape)
            for table in tables
        ]

    def forward(self, batch: Batch) -> Tensor:
        scores, per_item = self.rows.through(self._per_item, batch).split([SCORES, 2 * SCORES], -1)
        weights, references = set_mean(per_item, batch.candidates).chunk(2, -1)
        return (weights * nn.functional.leaky_relu((scores - references).tanh(), LOSS_AVERSION)).sum(-1)
