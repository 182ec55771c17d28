"""The Transformer Choice Net: an assortment encoder, a candidates encoder and a linear utility."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.batch import Batch, Twins
from tcnet_lightning.errors import ChoiceError
from tcnet_lightning.nets.rows import ItemRows
from tcnet_lightning.schema import Schema


def prefers_bfloat16(hidden_dim: int) -> bool:
    """Whether bfloat16 autocast trains a net of this width faster on this processor."""
    return hidden_dim >= 64 and torch.cpu._is_avx512_bf16_supported()


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def weights(self, x: Tensor, memory: Tensor, present: Tensor) -> Tensor:
        query, key = self.split(self.query(x)), self.split(self.key(memory))
        return (query @ key.mT / key.shape[-1] ** 0.5).masked_fill(~present[:, None, None], -torch.inf).softmax(-1)

    def forward(self, x: Tensor, memory: Tensor, present: Tensor) -> Tensor:
        mixed = (self.weights(x, memory, present) @ self.split(self.value(memory))).transpose(1, 2).flatten(2)
        return self.norm(x + F.dropout(self.output(mixed), self.dropout, self.training))


class FeedForward(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.inner, self.output, self.norm = nn.Linear(width, width), nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + F.dropout(self.output(self.inner(x).relu()), self.dropout, self.training))


class ChoiceTransformer(nn.Module):
    """TCNet's layers, on rows [B, L, row_width] however they were made."""

    def __init__(
        self,
        row_width: int,
        hidden_dim: int,
        num_heads: int,
        dropout: float = 0.1,
        candidate_flag: bool = False,
        stop: bool = False,
    ) -> None:
        super().__init__()
        if hidden_dim < 1 or num_heads < 1 or hidden_dim % num_heads:
            raise ChoiceError(f"hidden_dim ({hidden_dim}) must be a positive multiple of num_heads ({num_heads}).")
        self.candidate_flag, self.stop = candidate_flag, stop
        self.embed_s = nn.Linear(row_width + candidate_flag, hidden_dim)
        self.embed_c = nn.Linear(row_width + stop, hidden_dim)
        self.assortment, self.candidates, self.cross = (Attention(hidden_dim, num_heads, dropout) for _ in range(3))
        self.assortment_ffn, self.candidates_ffn = FeedForward(hidden_dim, dropout), FeedForward(hidden_dim, dropout)
        self.head = nn.Linear(hidden_dim, 1)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    def _s(self, rows: Tensor, candidates: Tensor) -> Tensor:
        return self.embed_s(torch.cat([rows, candidates[..., None]], -1) if self.candidate_flag else rows)

    def _c(self, rows: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        if self.stop:
            rows, candidates = F.pad(rows, (0, 1, 0, 1)), F.pad(candidates, (0, 1), value=True)
            rows[:, -1, -1] = 1
        return self.embed_c(rows), candidates

    def encode(self, rows: Tensor, offered: Tensor, candidates: Tensor, twins: Twins | None = None) -> Tensor:
        x = self._s(rows, candidates)
        return self.assortment_ffn(self.assortment(x, x, offered))

    def latents(self, rows: Tensor, offered: Tensor, candidates: Tensor, encoded: Tensor) -> Tensor:
        x, candidates = self._c(rows, candidates)
        return self.candidates_ffn(self.cross(self.candidates(x, x, candidates), encoded, offered))

    def attention(self, rows: Tensor, offered: Tensor, candidates: Tensor) -> dict[str, Tensor]:
        s, encoded = self._s(rows, candidates), self.encode(rows, offered, candidates)
        c, candidates = self._c(rows, candidates)
        return {
            "assortment": self.assortment.weights(s, s, offered),
            "candidates": self.candidates.weights(c, c, candidates),
            "cross": self.cross.weights(self.candidates(c, c, candidates), encoded, offered),
        }


class TCNetwork(nn.Module):
    """The paper's TCNet. With `stop`, a learned last candidate makes the utilities [B, L + 1]."""

    def __init__(
        self,
        schema: Schema,
        hidden_dim: int,
        num_heads: int,
        dropout: float = 0.1,
        item_ids: bool | None = None,
        candidate_flag: bool = False,
        stop: bool = False,
    ) -> None:
        super().__init__()
        self.rows = ItemRows(schema, item_ids)
        self.body = ChoiceTransformer(self.rows.width, hidden_dim, num_heads, dropout, candidate_flag, stop)

    def encode(self, batch: Batch) -> Tensor:
        return self.body.encode(self.rows(batch), batch.offered, batch.candidates)

    def decode(self, batch: Batch, encoded: Tensor) -> Tensor:
        latents = self.body.latents(self.rows(batch), batch.offered, batch.candidates, encoded)
        with torch.autocast(latents.device.type, enabled=False):
            return self.body.head(latents.to(self.body.head.weight.dtype))[..., 0]

    def forward(self, batch: Batch) -> Tensor:
        return self.decode(batch, self.encode(batch))

    def latents(self, batch: Batch) -> Tensor:
        return self.body.latents(self.rows(batch), batch.offered, batch.candidates, self.encode(batch))

    def attention(self, batch: Batch) -> dict[str, Tensor]:
        return self.body.attention(self.rows(batch), batch.offered, batch.candidates)
