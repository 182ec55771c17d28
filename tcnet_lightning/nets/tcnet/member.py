"""One neural net of the default TCNet: an encoder, a monotone utility head, and for baskets a decoder."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.inputs.encodings import Encoded, Encodings, MonotoneFeatures
from tcnet_lightning.nets.tcnet import kernels
from tcnet_lightning.nets.tcnet.encoder import Encoder, Linear

BASKET_WIDTH = 256
INITIAL_RISE = 1.5  # in utility, over all the ramps of a feature with a direction
CONTEXT_SCALE = 0.5  # comparisons with the set start smaller, so that they do not stand in for the value itself
BIAS_GAIN = 6.0  # so that a short training can move the slopes by orders of magnitude


class MonotoneHead(nn.Module):
    """Each latent gives a utility, and a non-negative slope for each ramp of the features with a direction.

    Beyond its training range, a feature goes on to gain or lose the full rise of all its ramps per length of that
    range. That is at least the mean slope within it.
    """

    heights: Tensor  # [ramps, F] the rise of each ramp, under its feature
    unit: Tensor  # [ramps] scales the slopes
    bias_gain: Tensor

    def __init__(self, width: int, features: MonotoneFeatures) -> None:
        super().__init__()
        heights, scale = features.heights.clone(), torch.where(features.compares, CONTEXT_SCALE, 1.0)
        self.utility = Linear(width, 1, std=0)
        self.slopes = Linear(width + 1, len(heights), std=0) if len(heights) else None
        unit = scale * INITIAL_RISE / math.log(2) / (scale @ heights)[features.owner]
        for name, values in {"heights": heights, "unit": unit, "bias_gain": torch.tensor(BIAS_GAIN)}.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, latents: Tensor, inputs: Encoded) -> Tensor:
        """Utilities [L, B]."""
        utilities = self.utility(latents)[0]
        if self.slopes:
            slopes = F.softplus(self.slopes(torch.cat([latents, self.bias_gain.expand_as(latents[:1])])))
            ramps = torch.addmm(inputs.monotone.flatten(1), self.heights, inputs.excess.flatten(1))
            utilities = utilities + (self.unit @ (slopes.flatten(1) * ramps)).view_as(utilities)
        return utilities


class BasketDecoder(nn.Module):
    """The items already taken, and those that are left, shift the tastes for the candidates and for stopping."""

    def __init__(self, inputs: Encodings, width: int, dropout: float, stop: bool) -> None:
        super().__init__()
        self.columns = columns = inputs.plain
        self.taken, self.left = nn.Linear(columns + 1, BASKET_WIDTH), nn.Linear(width, BASKET_WIDTH, bias=False)
        self.output = nn.Linear(BASKET_WIDTH, columns + 1 if stop else columns)
        self.dropout = min(6.5 * dropout, 0.65)
        # Units that start switched off learn one pattern of items each, and overfit less.
        nn.init.constant_(self.taken.bias, -1.0)
        nn.init.normal_(self.taken.weight, std=0.3 / math.sqrt(inputs.items.count + 1))
        for parameter in (self.left.weight, *self.output.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, items: Tensor, latents: Tensor, batch: Batch) -> Tensor:
        """[B, L], or [B, L + 1] with stop, from plain columns and latents [B, L, ·], or [L, ·] if all share them."""
        taken, left = (
            (mask.to(items.dtype)[:, None]) for mask in (batch.offered & ~batch.candidates, batch.candidates)
        )
        basket = torch.cat([taken @ items, taken.sum(2, keepdim=True).log1p()], -1)
        hidden = self.taken(basket) + self.left(left @ latents / (left.sum(2, keepdim=True) * latents.shape[-1]))
        hidden = F.gelu(hidden)
        tastes = self.output(kernels.dropout(hidden, self.dropout) if self.training else hidden)
        return torch.cat([tastes[..., : self.columns] @ items.mT, tastes[..., self.columns :]], -1)[:, 0]


class Member(nn.Module):
    """The parts that each member of the ensemble has for itself. The arguments are those of `TCEnsemble`."""

    def __init__(
        self,
        inputs: Encodings,
        hidden_dim: int,
        num_heads: int,
        dropout: float,
        candidate_flag: bool,
        linear_attention: bool,
        baskets: bool,
        stop: bool,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(inputs, hidden_dim, num_heads, candidate_flag, linear_attention)
        self.head = MonotoneHead(hidden_dim, inputs.monotone)
        self.decoder = BasketDecoder(inputs, hidden_dim, dropout, stop) if baskets else None

    def forward(self, inputs: Encoded, batch: Batch) -> tuple[Tensor, Tensor]:
        """The utilities [B, L] before any basket, and the latents [B, L, hidden_dim]."""
        latents = self.encoder(inputs, batch).to(inputs.items.dtype)
        with full_precision(batch):
            return self.head(latents, inputs).T, latents.permute(2, 1, 0)


def full_precision(batch: Batch) -> torch.autocast:
    """For utilities, which bfloat16 would round into ties."""
    return torch.autocast("cuda" if batch.item.is_cuda else "cpu", enabled=False)
