"""The multinomial logit: item features, a constant for each item, and customer features × item."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, CategoricalFeature, Schema

# The solver's time grows with the square of the number of terms, so each kind is capped.
MAX_CONSTANTS = 256
MAX_CONSTANTS_WITHOUT_FEATURES = 1024
MAX_ITEM_LEVELS = 256
MAX_CUSTOMER_LEVELS = 128
MAX_TASTES = 1024
TASTE_SHARE = 0.01  # an item offered in fewer of the situations has no customer terms of its own


class Entries(nn.Module):
    """The most frequent codes, an entry each. All others share entry 0, `UNKNOWN`."""

    shares: Tensor  # [size] each entry's part of the training rows

    def __init__(self, code: CategoricalFeature, most: int, without: int | None = None) -> None:
        super().__init__()
        self.code = code
        self.size = min(len(code), most + 1)
        self.counts = [code.counts[UNKNOWN] + sum(code.counts[self.size :]), *code.counts[1 : self.size]]
        counts = torch.tensor([0.0 if entry == without else float(count) for entry, count in enumerate(self.counts)])
        self.register_buffer("shares", counts / counts.sum().clamp(min=1), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        return codes if self.size == len(self.code) else codes * (codes < self.size)

    def one_hot(self, codes: Tensor) -> Tensor:
        return self(codes)[..., None] == torch.arange(self.size, device=codes.device)


@dataclass
class Design:
    """A batch as a logit sees it. The coefficients are one vector: D slopes, C constants, then T × Z tastes."""

    features: Tensor  # [B, L, D] item numbers, then item levels one-hot
    constant: Tensor  # [B, L] long: which of the C constants each item takes
    taste: Tensor  # [B, L] long: which of the T rows of customer terms each item takes
    customer: Tensor  # [B, Z] customer numbers, then customer levels one-hot and centred
    constants: int  # C
    tastes: int  # T

    @property
    def sizes(self) -> list[int]:
        return [self.features.shape[-1], self.constants, self.tastes * self.customer.shape[-1]]

    def utilities(self, coefficients: Tensor) -> Tensor:
        slopes, constants, tastes = coefficients.split(self.sizes)
        utilities = self.features @ slopes + constants.expand(len(self.constant), -1).gather(1, self.constant)
        if len(tastes):
            utilities = utilities + (self.customer @ tastes.view(self.tastes, -1).T).gather(1, self.taste)
        return utilities


class MNLNetwork(nn.Module):
    """Utilities [B, L] that are linear in `coefficients`, which `tcnet_lightning.logit` solves for.

    Args:
        item_constants: Whether items have constants and customer terms. The no-purchase option always has both.
    """

    def __init__(self, schema: Schema, item_constants: bool = True) -> None:
        super().__init__()
        self.schema = schema
        self.item_levels = [Entries(code, MAX_ITEM_LEVELS // len(schema.item_codes)) for code in schema.item_codes]
        self.customer_levels = [
            Entries(code, MAX_CUSTOMER_LEVELS // len(schema.customer_codes)) for code in schema.customer_codes
        ]
        self.levels = nn.ModuleList(self.item_levels + self.customer_levels)  # so that they follow the device
        self.item_width = len(schema.item_numbers) + sum(levels.size for levels in self.item_levels)
        self.customer_width = len(schema.customer_numbers) + sum(levels.size for levels in self.customer_levels)

        constants = item_constants * (MAX_CONSTANTS if schema.has_item_features else MAX_CONSTANTS_WITHOUT_FEATURES)
        common = sum(count >= TASTE_SHARE * schema.situations for count in schema.items.counts[1:])
        tastes = min(constants, common, MAX_TASTES // self.customer_width) if self.customer_width else constants
        outside = NO_PURCHASE if schema.no_purchase else None
        self.constants = Entries(schema.items, max(constants, outside or 0), without=outside)
        self.tastes = Entries(schema.items, max(tastes, outside or 0), without=outside)
        terms = self.item_width + self.constants.size + self.tastes.size * self.customer_width
        self.coefficients = nn.Parameter(torch.zeros(terms))

    def design(self, batch: Batch) -> Design:
        features = batch.item_numbers
        if self.item_levels:
            levels = torch.cat([each.one_hot(batch.item_codes[..., k]) for k, each in enumerate(self.item_levels)], -1)
            if self.schema.no_purchase:
                levels &= (batch.item != NO_PURCHASE)[..., None]
            features = torch.cat([features, levels], -1)
        # Centred, so that a constant is an item's appeal to the typical customer, and its ridge means just that.
        segments = (
            each.one_hot(batch.customer_codes[:, k]).to(features.dtype) - each.shares
            for k, each in enumerate(self.customer_levels)
        )
        customer = torch.cat([batch.customer_numbers, *segments], -1)
        constant, taste = self.constants(batch.item), self.tastes(batch.item)
        return Design(features, constant, taste, customer, self.constants.size, self.tastes.size)

    def forward(self, batch: Batch) -> Tensor:
        return self.design(batch).utilities(self.coefficients)
