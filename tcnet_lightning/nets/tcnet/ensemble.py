"""The default TCNet: Transformer nets, a logit and boosted trees, whose utilities are blended.

For a feature with a direction, every part's utility for an item never falls as that item's value improves, and never
rises as another item's does. Non-negative blend weights keep that, and so does averaging the members' probabilities.
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.inputs.encodings import Encoded, Encodings
from tcnet_lightning.nets.tcnet.last_layer import LastLayer
from tcnet_lightning.nets.tcnet.logit import MonotoneLogit
from tcnet_lightning.nets.tcnet.member import Member, full_precision
from tcnet_lightning.nets.tcnet.trees import Trees

LOGIT_WEIGHT = 0.5  # the nets and the trees are fitted on top of this much of the plain logit


@dataclass(frozen=True)
class Architecture:
    """The settings of `TCNet`, once those that follow from the data are resolved."""

    hidden_dim: int = 32
    num_heads: int = 4
    dropout: float = 0.1
    item_ids: bool = True
    candidate_flag: bool = False
    stop: bool = False
    members: int = 1
    linear_attention: bool = False
    ramps: bool = True
    logit: bool = True


@dataclass(frozen=True)
class Parts:
    """The unblended utilities of a batch. A part that the model lacks is 0."""

    nets: Tensor  # [M, B, L], or [M, B, L + 1] with stop
    logit: Tensor  # [B, L]
    trees: Tensor  # [B, L]

    def blended(self, weights: Tensor) -> Tensor:
        others = weights[1] * self.logit + weights[2] * self.trees
        return weights[0] * self.nets + others


class TCEnsemble(nn.Module):
    """Maps a batch to utilities [M, B, L], with one more slot for the stop head.

    Args:
        personal: For a panel: a logit that knows each customer's history, in place of the plain one. Its `item_width`
            and `customer_width` say how many columns of history the nets and the trees get.
    """

    blend_weights: Tensor  # [3] of the nets, the logit and the trees

    def __init__(self, schema: Schema, shape: Architecture, personal: nn.Module | None = None) -> None:
        super().__init__()
        if shape.members < 1:
            raise ChoiceError(f"`members` must be 1 or more, not {shape.members}.")
        if not 0 <= shape.dropout < 1:
            raise ChoiceError(f"dropout is {shape.dropout}. Set it to at least 0 and less than 1.")
        self.candidate_flag, self.stop = shape.candidate_flag, shape.stop
        self.baskets = shape.stop or schema.task == "sequential"
        history = cast(tuple[int, int], (personal.item_width, personal.customer_width)) if personal else (0, 0)
        self.encodings = inputs = Encodings(schema, shape.item_ids, shape.dropout, shape.ramps, history)
        if not (inputs.id_width or schema.has_item_features):
            raise ChoiceError("All items look alike to TCNet. Give it item_features, or set item_ids to true.")
        sizes = shape.hidden_dim, shape.num_heads, shape.dropout
        options = shape.candidate_flag, shape.linear_attention, self.baskets, shape.stop
        members = [Member(inputs, *sizes, *options) for _ in range(shape.members)]
        self.members = cast(list[Member], nn.ModuleList(members))
        self.personal = personal
        self.has_logit = shape.logit and not shape.stop and (schema.task != "multi" or personal is not None)
        self.logit = MonotoneLogit(schema, shape.item_ids) if self.has_logit and not personal else None
        self.trees = Trees(inputs)
        self.values_per_item = max(len(self.trees.low), shape.members * 3 * shape.hidden_dim)
        self.last_layer = LastLayer(schema, inputs, shape.hidden_dim)
        self.register_buffer("blend_weights", torch.tensor([1.0, 1.0 if personal else LOGIT_WEIGHT, 0.0]))

    def forward(self, batch: Batch) -> Tensor:
        return self.blended(self.parts(batch))

    def blended(self, parts: Parts) -> Tensor:
        return parts.nets if self.stop else parts.blended(self.blend_weights.clamp(min=0))

    def parts(self, batch: Batch, encoded: Tensor | None = None) -> Parts:
        """Situations with the same assortment and customer are encoded once."""
        duplicates = None if self.candidate_flag else batch.duplicates
        distinct = batch.select(duplicates.first) if duplicates else batch
        inputs = self.encodings(distinct)
        if encoded is None:
            parts, latents = self.encoded_parts(inputs, distinct)
        else:
            encoded = encoded.index_select(1, duplicates.first) if duplicates else encoded
            parts, latents = Parts(encoded[..., 0], encoded[0, ..., 1], encoded[0, ..., 2]), encoded[..., 3:]
        items = inputs.items[: self.encodings.plain].permute(2, 1, 0)
        if duplicates:
            index = duplicates.unique_index
            parts = Parts(parts.nets.index_select(1, index), parts.logit[index], parts.trees[index])
            shared = 0 if len(distinct) == 1 else index
            items, latents = items[shared], latents[:, shared]
        return self.with_baskets(parts, items, latents, batch)

    def encoded_parts(self, inputs: Encoded, batch: Batch) -> tuple[Parts, Tensor]:
        """The parts before any basket, and the latents [M, B, L, hidden_dim]."""
        nets, latents = (torch.stack(each) for each in zip(*(net(inputs, batch) for net in self.members), strict=True))
        with full_precision(batch):
            trees = self.trees(inputs) if len(self.trees) else torch.zeros_like(nets[0])
            return Parts(nets, self.logit_utilities(batch), trees), latents

    def with_baskets(self, parts: Parts, items: Tensor, latents: Tensor, batch: Batch) -> Parts:
        if not self.baskets:
            return parts
        with full_precision(batch):
            decoders = [net.decoder for net in self.members if net.decoder]
            shifts = torch.stack([decoder(items, latents[k], batch) for k, decoder in enumerate(decoders)])
        return Parts(F.pad(parts.nets, (0, int(self.stop))) + shifts, parts.logit, parts.trees)

    def logit_utilities(self, batch: Batch) -> Tensor:
        logit = self.personal or self.logit
        return logit(batch) if logit and self.has_logit else batch.item_numbers.new_zeros(batch.item.shape)

    def encode(self, batch: Batch) -> Tensor:
        """[M, B, L, 3 + hidden_dim] all that does not depend on the basket: each part's utility, and the latents."""
        parts, latents = self.encoded_parts(self.encodings(batch), batch)
        return torch.cat([torch.stack(torch.broadcast_tensors(parts.nets, parts.logit, parts.trees), -1), latents], -1)

    def decode(self, batch: Batch, encoded: Tensor) -> Tensor:
        """The utilities, given the result of `encode` for each situation."""
        return self.blended(self.parts(batch, encoded))

    def latents(self, batch: Batch) -> Tensor:
        """[M, B, L, hidden_dim] the encoder's outputs."""
        inputs = self.encodings(batch)
        return torch.stack([net(inputs, batch)[1] for net in self.members])

    def attention(self, batch: Batch) -> dict[str, Tensor]:
        """The weights [B, heads, from L, to L] of the "assortment" layer, averaged over the members."""
        inputs = self.encodings(batch)
        return {"assortment": torch.stack([net.encoder.maps(inputs, batch) for net in self.members]).mean(0)}

    def linearised(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The utilities [M, B, L], and the features [P, L, B] of the `last_layer`, from one pass."""
        inputs = self.encodings(batch)
        parts, latents = self.encoded_parts(inputs, batch)
        parts = self.with_baskets(parts, inputs.items[: self.encodings.plain].permute(2, 1, 0), latents, batch)
        each = torch.stack([parts.nets.mean(0).T, parts.logit.T, parts.trees.T])
        return self.blended(parts), self.last_layer.features(batch, inputs, latents[0].permute(2, 1, 0), each)
