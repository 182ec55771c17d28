"""The FATENet baseline."""

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.models.baseline import Baseline
from tcnet_lightning.nets.fatenet import FATENetwork


class FATENet(Baseline):
    """The first-aggregate-then-evaluate net (Pfannschmidt et al., 2022).

    Args:
        hidden_dim: The width of every hidden layer.
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
    """

    def __init__(self, hidden_dim: int = 64, item_ids: bool | None = None) -> None:
        super().__init__()
        self.hidden_dim, self.item_ids = hidden_dim, item_ids

    def build(self, schema: Schema) -> nn.Module:
        return FATENetwork(schema, self.hidden_dim, self.architecture["item_ids"])
