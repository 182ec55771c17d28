"""The latent class logit."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.logit.covariance import Errors
from tcnet_lightning.logit.extension import fit_extension
from tcnet_lightning.logit.fitting import Fit
from tcnet_lightning.logit.latent_class import LatentClassLikelihood, class_names
from tcnet_lightning.models.extended_logit import MixtureLogit
from tcnet_lightning.models.logit import Items, Tastes
from tcnet_lightning.nets.logits.interactions import feature_names, require_known
from tcnet_lightning.nets.logits.latent_class import LatentClassNetwork

MAX_COEFFICIENTS = 2000


class LatentClass(MixtureLogit):
    """The latent class logit: segments with coefficients of their own. With a `customer`, each person has one class.

    Args:
        classes: How many.
        membership: The customer features that explain the class. By default, all that `by_item` and `only` do not name.
        starts: The likelihood has local maxima, and the best from so many random starts is kept. Up to three
            times as many are tried until two reach it.
        item_constants: Whether items have constants and customer terms. The no-purchase option always has both.
        by_item: Features with a slope for each item.
        only: For a feature, the only items for which it counts, such as {income: [air]}.
        reference: The item whose constant is 0. By default no-purchase, or else the most often chosen.
        errors: The kind of standard errors. By default, what the groups and weights call for.
    """

    net: LatentClassNetwork

    def __init__(
        self,
        classes: int = 2,
        membership: list[str] | None = None,
        starts: int = 10,
        item_constants: bool = True,
        by_item: list[str] | None = None,
        only: Items | None = None,
        reference: str | int | None = None,
        errors: Errors | None = None,
    ) -> None:
        super().__init__(item_constants, by_item, only, reference, errors)
        if classes < 1 or starts < 1:
            raise ChoiceError(f"`classes` and `starts` must be 1 or more, not {classes} and {starts}.")
        self.classes, self.membership, self.starts = classes, membership, starts

    def build(self, schema: Schema) -> nn.Module:
        customer = feature_names(schema, "customer")
        named = {*self.by_item, *self.only}
        membership = [name for name in customer if name not in named] if self.membership is None else self.membership
        require_known("membership", membership, customer)
        linear = self.build_linear(schema, without=[name for name in membership if name not in named])
        if self.classes * len(linear.coefficients) > MAX_COEFFICIENTS:
            raise ChoiceError(
                f"{self.classes:,} classes of {len(linear.coefficients):,} coefficients pass the limit of "
                f"{MAX_COEFFICIENTS:,} in all. Use fewer classes or features, or set `item_constants` to false."
            )
        return LatentClassNetwork(linear, schema, self.classes, membership)

    def extend(self, fit: Fit, data: ChoiceData) -> Fit:
        people = self.training_people(data, data.choosers(), cells=8 * self.classes)
        return fit_extension(LatentClassLikelihood(self.net, people, fit, self.seed, self.starts))

    @property
    def class_shares(self) -> list[float]:
        """Of the people in the training rows, from the largest class down."""
        return self.estimates.class_shares

    def component_values(self) -> tuple[list[str], Tensor]:
        return class_names(self.classes), torch.eye(self.classes, dtype=torch.float64)

    def tastes(self) -> Tastes:
        return replace(super().tastes(), names=class_names(self.classes))
