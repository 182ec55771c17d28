"""A wide linear layer on top of the default TCNet, whose uncertainty gives its intervals. It adds no utility."""

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.inputs.encodings import Encoded, Encodings
from tcnet_lightning.nets.parts import SoftClip

DRAWS = 64
MAX_PLAIN = 320  # columns of ids, levels and gaps
MAX_PRODUCTS = 96  # columns for each kind of interaction


class LastLayer(nn.Module):
    """Features for the ways in which the fitted model may be wrong, and draws of their coefficients.

    They are the item's numbers, id and levels; the latents; each part's utility; the shape of each monotone response;
    and products that let slopes differ by item and by latent, and constants by customer.
    """

    prior_std: Tensor  # [P]
    draws: Tensor  # [DRAWS, P], scaled so that the sum of their outer products is the covariance. All 0 until fitted.

    def __init__(self, schema: Schema, inputs: Encodings, hidden_dim: int) -> None:
        super().__init__()
        self.clip = SoftClip(schema.item_numbers)
        numbers = len(schema.item_numbers)
        self.plain = min(inputs.plain, MAX_PLAIN)
        self.contexts = MAX_PRODUCTS // max(numbers, 1)
        self.ids, self.latents = min(inputs.id_width, self.contexts), min(hidden_dim, self.contexts)
        self.customers = min(inputs.history[1] + inputs.customers.plain, MAX_PRODUCTS // 4)
        self.customer_ids = min(inputs.id_width, MAX_PRODUCTS // max(self.customers, 1))
        blocks = [
            (numbers + self.plain, 10.0),
            (hidden_dim + 3, 1.0),
            (inputs.monotone.width, 0.3),
            (numbers * self.ids, 1.0),
            (numbers * self.latents, 0.1),
            (self.customers * self.customer_ids, 10.0),
        ]
        prior_std = torch.cat([torch.full((size,), std) for size, std in blocks])
        self.register_buffer("prior_std", prior_std, persistent=False)
        self.register_buffer("draws", torch.zeros(DRAWS, len(prior_std)))

    def features(self, batch: Batch, inputs: Encoded, latents: Tensor, parts: Tensor) -> Tensor:
        """[P, L, B], from the latents [hidden_dim, L, B] and the parts' utilities [3, L, B]."""
        numbers, items = self.clip(batch.item_numbers).permute(2, 1, 0).contiguous(), inputs.items
        latents = latents.contiguous()
        products = (
            numbers[:, None] * items[: self.ids],
            numbers[:, None] * latents[: self.latents],
            inputs.customers[: self.customers, None] * items[: self.customer_ids],
        )
        blocks = numbers, items[: self.plain], latents, parts, inputs.monotone
        return torch.cat([*blocks, *(product.flatten(0, 1) for product in products)])
