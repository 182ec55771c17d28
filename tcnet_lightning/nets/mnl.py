"""The multinomial logit: item features, a constant for each item, and customer features × item."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, Schema
from tcnet_lightning.nets.logits.entries import Entries
from tcnet_lightning.nets.logits.interactions import Interactions, ItemLists

# The solver's time grows with the square of the number of terms, so each kind is capped.
# Stored checkpoints are laid out by these values, and a test pins them.
MAX_CONSTANTS = 256
MAX_CONSTANTS_WITHOUT_FEATURES = 1024
MAX_ITEM_LEVELS = 256
MAX_CUSTOMER_LEVELS = 128
MAX_TASTES = 1024
TASTE_SHARE = 0.01  # an item offered in fewer of the situations has no customer terms of its own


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
        """[B, L] from coefficients [P], or from each situation's own [B, P]."""
        slopes, constants, tastes = coefficients.split(self.sizes, -1)
        utilities = constants.expand(self.constant.shape[0], -1).gather(1, self.constant)
        if slopes.shape[-1]:
            utilities = utilities + (self.features @ slopes[..., None])[..., 0]
        if tastes.shape[-1]:
            by_entry = self.customer[:, None] @ tastes.unflatten(-1, (self.tastes, -1)).mT
            utilities = utilities + by_entry[:, 0].gather(1, self.taste)
        return utilities


def customer_columns(batch: Batch, levels: Sequence[Entries]) -> Tensor:
    """[B, Z] centred, so that a constant describes the typical customer, and its ridge means just that."""
    numbers = batch.customer_numbers
    segments = (
        each.one_hot(batch.customer_codes[:, k]).to(numbers.dtype) - each.shares for k, each in enumerate(levels)
    )
    return torch.cat([numbers, *segments], -1)


class LogitNetwork(nn.Module):
    """A net with one vector of `coefficients` [P], which `tcnet_lightning.logit` solves for."""

    coefficients: nn.Parameter
    linear: "MNLNetwork"  # its terms

    def utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, L] values whose softmax over the candidates gives the probabilities."""
        raise NotImplementedError

    def slopes(self, coefficients: Tensor) -> Tensor:
        """[K, D] the item features' slopes for each of K kinds of people."""
        return coefficients[None, : self.linear.item_width]

    def forward(self, batch: Batch) -> Tensor:
        return self.utilities(batch, self.coefficients.to(batch.item_numbers.dtype))

    def replicates(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[M, B, L] the probabilities under M sets of coefficients [M, P] close to the net's own."""
        utilities = torch.vmap(self.utilities, in_dims=(None, 0))(batch, coefficients)
        return utilities.masked_fill(~batch.candidates, -torch.inf).softmax(-1)


class MNLNetwork(LogitNetwork):
    """Utilities that are linear in the coefficients.

    Args:
        item_constants: Whether items have constants and customer terms. The no-purchase option always has both.
        by_item: Features with a slope for each item.
        only: The items for which a feature counts.
        without: Features that get no terms.
    """

    def __init__(
        self,
        schema: Schema,
        item_constants: bool = True,
        by_item: Sequence[str] = (),
        only: ItemLists | None = None,
        without: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.interactions = Interactions(schema, by_item, only or {}, without)
        self.schema = schema = self.interactions.schema
        self.item_levels = [Entries(code, MAX_ITEM_LEVELS // len(schema.item_codes)) for code in schema.item_codes]
        self.customer_levels = [
            Entries(code, MAX_CUSTOMER_LEVELS // len(schema.customer_codes)) for code in schema.customer_codes
        ]
        self.levels = nn.ModuleList(self.item_levels + self.customer_levels)  # so that they follow the device
        self.item_width = len(schema.item_numbers) + sum(levels.size for levels in self.item_levels)
        self.customer_width = len(schema.customer_numbers) + sum(levels.size for levels in self.customer_levels)

        constants = MAX_CONSTANTS if schema.has_item_features else MAX_CONSTANTS_WITHOUT_FEATURES
        constants = constants if item_constants and not schema.unlabelled else 0
        common = sum(count >= TASTE_SHARE * schema.choices for count in schema.items.counts[1:])
        tastes = min(constants, common, MAX_TASTES // self.customer_width) if self.customer_width else constants
        outside = NO_PURCHASE if schema.no_purchase else None
        self.constants = Entries(schema.items, max(constants, outside or 0), outside)
        self.tastes = Entries(schema.items, max(tastes, outside or 0), outside)
        terms = self.item_width + self.constants.size + self.tastes.size * self.customer_width
        self.coefficients = nn.Parameter(torch.zeros(terms))
        self.values_per_item = max(self.item_width, self.customer_width, 8)

    @property
    def linear(self) -> "MNLNetwork":  # type: ignore[override]
        return self

    def design(self, batch: Batch) -> Design:
        batch = self.interactions(batch)
        features = batch.item_numbers
        if self.item_levels:
            levels = torch.cat([each.one_hot(batch.item_codes[..., k]) for k, each in enumerate(self.item_levels)], -1)
            if self.schema.no_purchase:
                levels = levels & (batch.item != NO_PURCHASE)[..., None]
            features = torch.cat([features, levels.to(features.dtype)], -1)
        customer = customer_columns(batch, self.customer_levels)
        constant = self.constants(batch.item)
        taste = constant if self.tastes.size == self.constants.size else self.tastes(batch.item)
        return Design(features, constant, taste, customer, self.constants.size, self.tastes.size)

    def utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        return self.design(batch).utilities(coefficients)
