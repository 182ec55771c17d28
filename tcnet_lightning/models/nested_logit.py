"""The nested logit."""

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.logit.covariance import Errors
from tcnet_lightning.logit.extension import fit_extension
from tcnet_lightning.logit.fitting import Fit
from tcnet_lightning.logit.nested import NestedLikelihood
from tcnet_lightning.models.extended_logit import ExtendedLogit
from tcnet_lightning.models.logit import Items
from tcnet_lightning.nets.logits.nested import NestedLogitNetwork


class NestedLogit(ExtendedLogit):
    """The nested logit: items in one nest are closer substitutes for each other.

    Args:
        nests: The items of each nest, such as {existing: [train, car]}. Items left out stand alone.
        shared_scale: One λ for all nests.
        item_constants: Whether items have constants and customer terms. The no-purchase option always has both.
        by_item: Features with a slope for each item.
        only: For a feature, the only items for which it counts, such as {income: [air]}.
        reference: The item whose constant is 0. By default no-purchase, or else the most often chosen.
        errors: The kind of standard errors. By default, what the groups and weights call for.
    """

    net: NestedLogitNetwork

    def __init__(
        self,
        nests: Items | None = None,
        shared_scale: bool = False,
        item_constants: bool = True,
        by_item: list[str] | None = None,
        only: Items | None = None,
        reference: str | int | None = None,
        errors: Errors | None = None,
    ) -> None:
        super().__init__(item_constants, by_item, only, reference, errors)
        self.nests, self.shared_scale = nests or {}, shared_scale

    def build(self, schema: Schema) -> nn.Module:
        return NestedLogitNetwork(self.build_linear(schema), self.nests, self.shared_scale)

    def extend(self, fit: Fit, data: ChoiceData) -> Fit:
        people = self.training_people(data, chooser=None, cells=8 * len(self.nests))
        return fit_extension(NestedLikelihood(self.net, people, fit, self.seed))
