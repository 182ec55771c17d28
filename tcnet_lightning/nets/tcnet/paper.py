"""The Transformer Choice Net: an assortment encoder, a candidates encoder and a linear utility."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch, DuplicateGroups
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.inputs.rows import ItemRows
from tcnet_lightning.nets.tcnet.layers import CrossAttention, FeedForward, Linear, SelfAttention


class ChoiceTransformer(nn.Module):
    """TCNet's layers, on rows [B, L, row_width] however they were made, and the masks and duplicates of a `Batch`.

    Duplicate situations must have equal rows. They share the work, and dropout, that their candidates do not affect.
    """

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
        if min(hidden_dim, num_heads) < 1 or hidden_dim % num_heads:
            raise ChoiceError(
                f"hidden_dim is {hidden_dim} and num_heads is {num_heads}, but the heads share the width equally.\n"
                "Set hidden_dim to a positive multiple of num_heads."
            )
        if not row_width:
            raise ChoiceError("TCNet has no inputs. Name some feature columns, or let it use the item ids.")
        if not 0 <= dropout < 1:
            raise ChoiceError(f"dropout is {dropout}. Set it to at least 0 and less than 1.")
        self.candidate_flag, self.stop = candidate_flag, stop
        self.assortment = SelfAttention(row_width + candidate_flag, hidden_dim, num_heads, dropout)
        self.assortment_ffn = FeedForward(hidden_dim, dropout)
        self.candidates = SelfAttention(row_width + stop, hidden_dim, num_heads, dropout)
        self.cross = CrossAttention(hidden_dim, num_heads, dropout)
        self.candidates_ffn = FeedForward(hidden_dim, dropout)
        self.head = Linear(hidden_dim, 1)

    def forward(
        self, rows: Tensor, offered: Tensor, candidates: Tensor, duplicates: DuplicateGroups | None = None
    ) -> Tensor:
        return self.utilities(self.latents(rows, offered, candidates, duplicates))

    def encode(self, rows: Tensor, offered: Tensor, candidates: Tensor) -> Tensor:
        return self.assortment_ffn(self.assortment(self._flagged(rows, candidates), offered))

    def latents(
        self,
        rows: Tensor,
        offered: Tensor,
        candidates: Tensor,
        duplicates: DuplicateGroups | None = None,
        encoded: Tensor | None = None,
    ) -> Tensor:
        if not rows.is_cpu:  # sharing work takes masks that a GPU would have to send to the host
            duplicates = None
        first, unique_index = (
            (duplicates.first, duplicates.unique_index)
            if duplicates and not self.candidate_flag
            else (slice(None), None)
        )
        memory = self.encode(rows[first], offered[first], candidates[first]) if encoded is None else encoded[first]
        x = self.candidates(
            *self._with_stop(rows[:1] if duplicates and len(duplicates.first) == 1 else rows, candidates)
        )
        return self.candidates_ffn(self.cross(x, memory, offered[first], unique_index))

    def utilities(self, latents: Tensor) -> Tensor:
        """In the weights' precision even under autocast, because bfloat16 would round close utilities into ties."""
        with torch.autocast("cuda" if latents.is_cuda else "cpu", enabled=False):
            return latents.to(self.head.weight.dtype) @ self.head.weight[0] + self.head.bias

    def attention(self, rows: Tensor, offered: Tensor, candidates: Tensor) -> dict[str, Tensor]:
        inputs = self._with_stop(rows, candidates)
        return {
            "assortment": self.assortment.weights(self._flagged(rows, candidates), offered),
            "candidates": self.candidates.weights(*inputs),
            "cross": self.cross.weights(self.candidates(*inputs), self.encode(rows, offered, candidates), offered),
        }

    def _flagged(self, rows: Tensor, candidates: Tensor) -> Tensor:
        return torch.cat([rows, candidates[..., None].to(rows.dtype)], -1) if self.candidate_flag else rows

    def _with_stop(self, rows: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Stop is one more candidate, whose row is 1 in a column of its own."""
        if self.stop:
            rows, candidates = F.pad(rows, (0, 1, 0, 1)), F.pad(candidates, (0, 1), value=True)
            rows[:, -1, -1].fill_(1)
        return rows, candidates


class TCNetwork(nn.Module):
    """The paper's TCNet.

    Args:
        item_ids: Whether the id is an input. None decides as `ItemRows` does.
        candidate_flag: Whether the assortment encoder sees which items are still candidates (Appendix A).
        stop: Whether a learned stop candidate follows the items. It adds a last slot to the utilities, the latents
            and the candidates' axes of the attention maps.
    """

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
        self.candidate_flag, self.values_per_item = candidate_flag, 3 * hidden_dim
        self.rows = ItemRows(schema, item_ids)
        self.body = ChoiceTransformer(self.rows.width, hidden_dim, num_heads, dropout, candidate_flag, stop)

    def forward(self, batch: Batch) -> Tensor:
        """Utilities [B, L]. Those outside the candidates are finite and mean nothing."""
        return self.body.utilities(self.latents(batch))

    def encode(self, batch: Batch) -> Tensor:
        """The encoded assortments [B, L, hidden_dim]. They depend on the candidates only with `candidate_flag`."""
        return self.body.encode(self.rows(batch), batch.offered, batch.candidates)

    def decode(self, batch: Batch, encoded: Tensor) -> Tensor:
        """Utilities [B, L], given each situation's encoded assortment."""
        return self.body.utilities(self.latents(batch, encoded))

    def latents(self, batch: Batch, encoded: Tensor | None = None) -> Tensor:
        """The vectors [B, L, hidden_dim] of which the utilities are a linear function."""
        return self.body.latents(self.rows(batch), batch.offered, batch.candidates, batch.duplicates, encoded)

    def attention(self, batch: Batch) -> dict[str, Tensor]:
        """The weights [B, heads, from L, to L] of the "assortment", "candidates" and "cross" layers."""
        return self.body.attention(self.rows(batch), batch.offered, batch.candidates)
