"""The latent class logit: a few classes with coefficients of their own, and a logit for who belongs to which."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.logits.entries import Entries
from tcnet_lightning.nets.logits.interactions import Interactions, feature_names
from tcnet_lightning.nets.logits.mixture import CLOSED, MixtureNetwork
from tcnet_lightning.nets.mnl import MAX_CUSTOMER_LEVELS, MNLNetwork, customer_columns


class LatentClassNetwork(MixtureNetwork):
    """The coefficients are those of `linear` for each class, then each class's for a 1 and the customer's columns.

    Args:
        membership: The customer features that explain the class.
    """

    def __init__(self, linear: MNLNetwork, schema: Schema, classes: int, membership: Sequence[str]) -> None:
        super().__init__()
        self.linear, self.components = linear, classes
        others = [name for name in feature_names(schema) if name not in membership]
        self.selection = Interactions(schema, (), {}, without=others)
        self.numbers, codes = self.selection.schema.customer_numbers, self.selection.schema.customer_codes
        self.customer_levels = [Entries(code, MAX_CUSTOMER_LEVELS // len(codes)) for code in codes]
        self.levels = nn.ModuleList(self.customer_levels)  # so that they follow the device
        width = 1 + len(self.numbers) + sum(levels.size for levels in self.customer_levels)
        self.sizes = [classes * len(linear.coefficients), classes * width]
        self.coefficients = nn.Parameter(torch.zeros(sum(self.sizes)))

    def by_class(self, coefficients: Tensor) -> list[Tensor]:
        """Those of utility [..., classes, P], and those of membership [..., classes, 1 + Z]."""
        return [part.unflatten(-1, (self.components, -1)) for part in coefficients.split(self.sizes, -1)]

    def membership_columns(self, batch: Batch) -> Tensor:
        """[B, 1 + Z]"""
        return F.pad(customer_columns(self.selection(batch), self.customer_levels), (1, 0), value=1.0)

    def component_logits(self, batch: Batch, coefficients: Tensor) -> Tensor:
        return (self.membership_columns(batch)[:, None] * self.by_class(coefficients)[1]).sum(2)

    def component_utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        design = self.linear.design(batch)
        utilities = torch.stack([design.utilities(each) for each in self.by_class(coefficients)[0].unbind(-2)], 2)
        return utilities.masked_fill(~batch.candidates[..., None], CLOSED)

    def slopes(self, coefficients: Tensor) -> Tensor:
        return self.by_class(coefficients)[0][:, : self.linear.item_width]
