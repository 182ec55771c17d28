"""The multinomial logit."""

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.logit.covariance import Errors
from tcnet_lightning.models.logit import SOLVER_TOKENS, Items, Logit, solver_inputs

__all__ = ["MNL", "SOLVER_TOKENS", "solver_inputs"]


class MNL(Logit):
    """The multinomial logit: item features, item constants, and customer features × item.

    Args:
        item_constants: Whether items have constants and customer terms. The no-purchase option always has both.
        by_item: Features with a slope for each item.
        only: For a feature, the only items for which it counts, such as {income: [air]}.
        reference: The item whose constant is 0. By default no-purchase, or else the most often chosen.
        errors: The kind of standard errors. By default, what the groups and weights call for.
    """

    tasks = ("single", "sequential")

    def __init__(
        self,
        item_constants: bool = True,
        by_item: list[str] | None = None,
        only: Items | None = None,
        reference: str | int | None = None,
        errors: Errors | None = None,
    ) -> None:
        super().__init__(item_constants, by_item, only, reference, errors)

    def build(self, schema: Schema) -> nn.Module:
        return self.build_linear(schema)
