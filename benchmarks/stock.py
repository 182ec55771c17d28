"""The stock baseline: TCNet as a user would write it from PyTorch's own layers, run in a bare loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BATCH_SIZE = 256


@dataclass
class Padded:
    """N situations in memory. Each set fills the first slots of its L."""

    rows: Tensor  # [N, L, width] float32
    offered: Tensor  # [N, L] bool
    candidates: Tensor  # [N, L] bool
    label: Tensor  # [N] long: the chosen slot

    def batches(self, order: Tensor) -> Iterator[Self]:
        """The situations in `order`, each batch padded to its own longest set."""
        for picked in order.split(BATCH_SIZE):
            longest = int(self.offered[picked].sum(1).max())
            slots = (values[picked, :longest] for values in (self.rows, self.offered, self.candidates))
            yield type(self)(*slots, self.label[picked])


class StockTCNet(nn.Module):
    def __init__(self, row_width: int, hidden_dim: int, num_heads: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.embed_assortment = nn.Linear(row_width, hidden_dim)
        self.embed_candidates = nn.Linear(row_width, hidden_dim)
        self.encoder = nn.TransformerEncoderLayer(hidden_dim, num_heads, hidden_dim, dropout, batch_first=True)
        self.decoder = nn.TransformerDecoderLayer(hidden_dim, num_heads, hidden_dim, dropout, batch_first=True)
        self.head = nn.Linear(hidden_dim, 1)

    def forward(self, rows: Tensor, offered: Tensor, candidates: Tensor) -> Tensor:
        """Utilities [B, L], which are −inf outside the candidates."""
        encoded = self.encoder(self.embed_assortment(rows), src_key_padding_mask=~offered)
        latents = self.decoder(
            self.embed_candidates(rows), encoded, tgt_key_padding_mask=~candidates, memory_key_padding_mask=~offered
        )
        return self.head(latents)[..., 0].masked_fill(~candidates, -torch.inf)


def train_epoch(model: StockTCNet, optimizer: torch.optim.Adam, data: Padded) -> float:
    """One pass over random batches. Returns the mean cross-entropy."""
    model.train()
    total = data.rows.new_zeros(())
    for batch in data.batches(torch.randperm(len(data.label))):
        loss = F.cross_entropy(model(batch.rows, batch.offered, batch.candidates), batch.label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach() * len(batch.label)
    return float(total) / len(data.label)


@torch.inference_mode()
def predict(model: StockTCNet, data: Padded) -> list[Tensor]:
    """Each batch's choice probabilities, in the order of the situations."""
    model.eval()
    batches = data.batches(torch.arange(len(data.label)))
    return [model(batch.rows, batch.offered, batch.candidates).softmax(1) for batch in batches]
