"""The MixedMNL baseline."""

from dataclasses import replace

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.logit import solve
from tcnet_lightning.models.baseline import LINEAR_RATE, Baseline
from tcnet_lightning.models.mnl import solver_inputs
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.nets.mixtures import MixedMNLNetwork


class MixedMNL(Baseline):
    """A mixture of linear logits (McFadden and Train, 2000).

    Args:
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
        warm_start: Start the classes around the solved MNL, and not around zero.
    """

    tasks = ("single", "sequential")
    net: MixedMNLNetwork

    def __init__(self, item_ids: bool | None = None, warm_start: bool = True) -> None:
        super().__init__()
        self.item_ids, self.warm_start = item_ids, warm_start

    def build(self, schema: Schema) -> nn.Module:
        return MixedMNLNetwork(schema, self.architecture["item_ids"], self.item_ids is not False)

    def default_recipe(self, schema: Schema) -> Recipe:
        """No weight decay: it would undo the warm start, and a linear model hardly overfits."""
        return replace(super().default_recipe(schema), learning_rate=LINEAR_RATE, weight_decay=0.0)

    def before_training(self, data: ChoiceData) -> None:
        if self.warm_start:
            solve(self.net.shared, **solver_inputs(data, self.sum_over_ranks))
