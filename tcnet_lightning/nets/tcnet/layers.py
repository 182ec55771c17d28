"""The Transformer's sublayers. Each is LN(x + drop(f(x))), as in Vaswani et al. (2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.nets.tcnet.kernels import attend, attend_subsets, attention_weights, dropout, linear, worth_tuning


class Linear(nn.Linear):
    """A linear layer with Xavier-uniform weights."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Residual(nn.LayerNorm):
    def __init__(self, width: int, rate: float) -> None:
        super().__init__(width)
        self.rate = rate

    def add(self, x: Tensor, update: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return self(x + update)
        dropped = dropout(update, self.rate)
        return self(dropped.add_(x) if dropped.dtype == x.dtype else x + dropped)


class FeedForward(nn.Module):
    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.inner, self.output, self.residual = Linear(width, width), Linear(width, width), Residual(width, rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.residual.add(x, self.output(self.inner(x).relu()))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.head_shape = heads, width // heads
        self.scale = (width // heads) ** -0.5
        self.output, self.residual = Linear(width, width), Residual(width, rate)

    def split(self, projected: Tensor) -> tuple[Tensor, ...]:
        """[B, L, n × width] as n tensors [B, L, heads, d]."""
        return projected.unflatten(-1, (-1, *self.head_shape)).unbind(-3)

    def output_of(self, values: Tensor) -> Tensor:
        """The output weights [width, heads × n] of each head's n values, given as [heads, d, n]."""
        return torch.einsum("ohd,hdn->ohn", self.output.weight.unflatten(1, self.head_shape), values).flatten(1)


class SelfAttention(Attention):
    """A linear embedding of rows [B, L, row_width], then attention among those that are `present` [B, L].

    Nothing lies between the embedding and the projections, so for narrow rows their weights are multiplied out first.
    """

    def __init__(self, row_width: int, width: int, heads: int, rate: float) -> None:
        super().__init__(width, heads, rate)
        self.embed, self.project = Linear(row_width, width), Linear(width, 3 * width)

    def forward(self, rows: Tensor, present: Tensor) -> Tensor:
        """`rows` may be [1, L, row_width], for B subsets of one set."""
        embedded, shared = self.embed(rows), len(rows) < len(present)
        folds = worth_tuning(rows) and not shared
        if folds and rows.shape[-1] <= max(16, 1.5 * self.head_shape[1]):
            return self.residual.add(embedded, self._attend_to_rows(rows, present))
        narrow = folds and rows.shape[-1] < embedded.shape[-1]
        query, key, value = self.split(linear(rows, *self._folded()) if narrow else self.project(embedded))
        mixed = (attend_subsets if shared else attend)(query, key, value, present, self.scale)
        return self.residual.add(embedded, self.output(mixed.flatten(2)))

    def weights(self, rows: Tensor, present: Tensor) -> Tensor:
        query, key, _ = self.split(self.project(self.embed(rows)))
        return attention_weights(query, key, present, self.scale)

    def _folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that map rows straight to queries, keys and values."""
        return self.project.weight @ self.embed.weight, self.project(self.embed.bias)

    def _attend_to_rows(self, rows: Tensor, present: Tensor) -> Tensor:
        """Attention whose keys and values are the rows themselves, for all heads at once.

        The key weights move into the queries, and the value weights into the output. The key bias cancels.
        """
        weight, bias = self._folded()
        padding = 0, -rows.shape[-1] % 8  # products are faster on whole vector registers
        rows, weight = F.pad(rows, padding), F.pad(weight, padding)
        to_query, to_key, to_value = weight.view(3, *self.head_shape, -1)
        query_bias, _, value_bias = bias.view(3, *self.head_shape, 1)
        query = linear(rows, (to_key.mT @ to_query).flatten(0, 1), (to_key.mT @ query_bias).flatten())
        items = rows[:, :, None]
        mixed = attend(query.reshape(len(rows), -1, *items.shape[2:]), items, items, present, self.scale)
        return linear(mixed.reshape(query.shape), self.output_of(to_value), self.output(value_bias.flatten()))


class CrossAttention(Attention):
    """Attention from x [B, M, width] to the items of `memory` [B, L, width] that are `present` [B, L]."""

    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__(width, heads, rate)
        self.query, self.project = Linear(width, width), Linear(width, 2 * width)

    def forward(self, x: Tensor, memory: Tensor, present: Tensor, unique_index: Tensor | None = None) -> Tensor:
        """With `unique_index` [B], situation b attends to row unique_index[b] of `memory` and `present`."""
        projected, (heads, _) = self.project(memory), self.head_shape
        if len(memory) == 1 and worth_tuning(x) and heads * memory.shape[1] <= 2 * x.shape[-1]:
            return self.residual.add(x, self._attend_to_one(x, *self.split(projected[present])))
        if unique_index is not None and len(memory) > 1:
            projected, present = projected.index_select(0, unique_index), present[unique_index]
        key, value = self.split(projected)
        query = self.query(x).reshape(len(key), -1, *self.head_shape)  # a lone memory serves the batch as one group
        return self.residual.add(x, self.output(attend(query, key, value, present, self.scale).reshape(x.shape)))

    def weights(self, x: Tensor, memory: Tensor, present: Tensor) -> Tensor:
        (query,), (key, _) = self.split(self.query(x)), self.split(self.project(memory))
        return attention_weights(query, key, present, self.scale)

    def _attend_to_one(self, x: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attention to one short memory [L, heads, d], whose keys and values become the weights of two linear maps."""
        key = key.transpose(0, 1) * self.scale
        weight, bias = (key @ part.view(*self.head_shape, -1) for part in (self.query.weight, self.query.bias))
        scores = linear(x, weight.flatten(0, 1), bias.flatten()).unflatten(-1, key.shape[:2])
        weights = scores.softmax(-1, dtype=self.output.weight.dtype).flatten(2)  # very slow in bfloat16
        return linear(weights, self.output_of(value.permute(1, 2, 0)), self.output.bias)
