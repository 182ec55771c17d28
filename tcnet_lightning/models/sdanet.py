"""The SDANet baseline."""

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.models.baseline import Baseline
from tcnet_lightning.nets.sdanet import SDANetwork


class SDANet(Baseline):
    """The set-dependent aggregation net (Rosenfeld et al., 2020).

    Args:
        hidden_dim: The width of the networks that give the set's weights and references.
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
    """

    def __init__(self, hidden_dim: int = 16, item_ids: bool | None = None) -> None:
        super().__init__()
        self.hidden_dim, self.item_ids = hidden_dim, item_ids

    def build(self, schema: Schema) -> nn.Module:
        return SDANetwork(schema, self.hidden_dim, self.architecture["item_ids"])
