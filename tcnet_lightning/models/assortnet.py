"""The AssortNet baseline."""

from dataclasses import replace

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.models.baseline import LINEAR_RATE, Baseline
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.nets.assortnet import AssortNetwork


class AssortNet(Baseline):
    """One layer from the offer vector, and the items' scores if there are features, to utilities (Wang et al., 2023).

    Args:
        hidden_dim: The width of the item and customer encoders.
        item_ids: Whether the item encoder sees the id. By default it does, unless a large catalogue has features.
    """

    net: AssortNetwork

    def __init__(self, hidden_dim: int = 64, item_ids: bool | None = None) -> None:
        super().__init__()
        self.hidden_dim, self.item_ids = hidden_dim, item_ids

    def build(self, schema: Schema) -> nn.Module:
        return AssortNetwork(schema, self.hidden_dim, self.architecture["item_ids"])

    def default_recipe(self, schema: Schema) -> Recipe:
        recipe = super().default_recipe(schema)
        return recipe if self.net.scores else replace(recipe, learning_rate=LINEAR_RATE)
