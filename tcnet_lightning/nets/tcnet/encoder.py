"""The default TCNet's Transformer encoder. Like its inputs, all its tensors are laid out [width, L, B]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.nets.inputs.encodings import Encoded, Encodings

SCALE_GAIN = 2.0  # so that the customer's scales are learnt as fast as their shifts
SMALL_SET = 16  # up to this many items, products along the situations are faster than the fused attention kernel


class Linear(nn.Module):
    """A linear layer on the first axis. Its weights start normal, by default with Xavier's standard deviation."""

    def __init__(self, inputs: int, outputs: int, std: float | None = None) -> None:
        super().__init__()
        std = math.sqrt(2 / (inputs + outputs)) if std is None else std
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * std)
        self.bias = nn.Parameter(torch.zeros(outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.weight, x.flatten(1)).unflatten(1, x.shape[1:])


class ReGLU(nn.Module):
    """A gated activation (Shazeer, 2020). Products of features are what a choice model most often needs."""

    def forward(self, x: Tensor) -> Tensor:
        gate, value = x.chunk(2)
        return gate.relu() * value


class Attention(nn.Module):
    """Multi-head softmax attention among the offered items."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if min(width, heads) < 1 or width % heads:
            raise ChoiceError(
                f"hidden_dim is {width} and num_heads is {heads}, but the heads share the width equally.\n"
                "Set hidden_dim to a positive multiple of num_heads."
            )
        self.shape = 3, heads, width // heads
        self.project, self.output = Linear(width, 3 * width), Linear(width, width)

    def forward(self, x: Tensor, offered: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(0, self.shape)
        return self.output(self.attend(query, key, value, offered).flatten(0, 1))

    def maps(self, x: Tensor, offered: Tensor) -> Tensor:
        """[B, heads, from L, to L]."""
        query, key, _ = self.project(x).unflatten(0, self.shape)
        return self.weights(query, key, offered).movedim(-1, 0)

    def weights(self, query: Tensor, key: Tensor, offered: Tensor) -> Tensor:
        """[heads, from L, to L, B], from queries and keys [heads, d, L, B] and the mask [L, B]."""
        scores = (query[:, :, :, None] * key[:, :, None]).sum(1)
        return torch.add(torch.where(offered, 0.0, -torch.inf), scores, alpha=self.shape[2] ** -0.5).softmax(2)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, offered: Tensor) -> Tensor:
        if not torch.compiler.is_exporting() and len(offered) <= SMALL_SET:
            return (self.weights(query, key, offered)[:, None] * value[:, :, None]).sum(3)
        query, key, value = (each.permute(3, 0, 2, 1).contiguous() for each in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value, offered.T[:, None, None]).permute(1, 3, 2, 0)


class LinearAttention(Attention):
    """Efficient attention (Shen et al., 2021), whose cost grows with the size of a set and not with its square.

    Each of a head's d keys pools the set, and each item reads a mixture of those pools.
    """

    def weights(self, query: Tensor, key: Tensor, offered: Tensor) -> Tensor:
        return torch.einsum("hpib,hpjb->hijb", query.softmax(1), key.masked_fill(~offered, -torch.inf).softmax(2))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, offered: Tensor) -> Tensor:
        query, key, value = (each.movedim(-1, 0).contiguous() for each in (query, key, value))
        pools = value @ key.masked_fill(~offered.T[:, None, None], -torch.inf).softmax(3).mT
        return (pools @ query.softmax(2)).movedim(0, -1)


class Encoder(nn.Module):
    """Embeds each item with its customer, and applies one Transformer layer. It never sees a feature with a direction.

    The customer scales and shifts the item's embedding (Perez et al., 2018), so tastes can differ from the first step.

    Args:
        candidate_flag: Whether it sees which items are still candidates.
        linear_attention: Whether to use `LinearAttention`.
    """

    def __init__(self, inputs: Encodings, width: int, heads: int, candidate_flag: bool, linear_attention: bool) -> None:
        super().__init__()
        self.attention = (LinearAttention if linear_attention else Attention)(width, heads)
        std = 0.15 / math.sqrt(inputs.items.count + inputs.customers.count + 1)
        self.items = Linear(inputs.item_width, width, std)
        # Large random vectors for the ids would drown the features.
        nn.init.normal_(self.items.weight.data[:, : inputs.id_width], std=0.1 if inputs.items.count else 0.5)
        self.customers = Linear(inputs.customer_width, 2 * width, std) if inputs.customer_width else None
        if self.customers:
            nn.init.zeros_(self.customers.weight[:width])
        self.flag = nn.Parameter(torch.randn(width, 1, 1) * 0.5) if candidate_flag else None
        self.feed_forward = nn.Sequential(Linear(width, 2 * width), ReGLU(), Linear(width, width))

    def forward(self, inputs: Encoded, batch: Batch) -> Tensor:
        """The latents [width, L, B]."""
        x = self._embedded(inputs, batch)
        x = _normalised(x + self.attention(x, inputs.offered))
        return _normalised(x + self.feed_forward(x))

    def maps(self, inputs: Encoded, batch: Batch) -> Tensor:
        """The attention weights [B, heads, from L, to L]."""
        return self.attention.maps(self._embedded(inputs, batch), inputs.offered)

    def _embedded(self, inputs: Encoded, batch: Batch) -> Tensor:
        x = self.items(inputs.items)
        if self.customers:
            scale, shift = self.customers(inputs.customers).chunk(2)
            x = torch.addcmul(shift, x, 1 + SCALE_GAIN * scale)
        if self.flag is not None:
            x = x + self.flag * batch.candidates.T
        return x


def _normalised(x: Tensor) -> Tensor:
    """RMSNorm (Zhang and Sennrich, 2019) on the first axis, without a gain."""
    return x * ((x * x).mean(0) + 1e-5).rsqrt()
