"""The DeepMNL baseline."""

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.models.baseline import Baseline
from tcnet_lightning.nets.deep_mnl import DeepMNLNetwork


class DeepMNL(Baseline):
    """A two-layer network of each item's row (Wang et al., 2020; Sifringer et al., 2020).

    Args:
        hidden_dim: The width of the hidden layer.
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
    """

    def __init__(self, hidden_dim: int = 128, item_ids: bool | None = None) -> None:
        super().__init__()
        self.hidden_dim, self.item_ids = hidden_dim, item_ids

    def build(self, schema: Schema) -> nn.Module:
        return DeepMNLNetwork(schema, self.hidden_dim, self.architecture["item_ids"])
