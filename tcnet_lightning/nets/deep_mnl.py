"""DeepMNL: an item's utility is a two-layer network of its own row, whatever else is on offer."""

from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.parts import Rows, layers


class DeepMNLNetwork(nn.Module):
    def __init__(self, schema: Schema, hidden_dim: int = 128, item_ids: bool | None = None) -> None:
        super().__init__()
        self.rows = Rows(schema, item_ids)
        self.utility = layers(self.rows.width, hidden_dim, 1)

    def forward(self, batch: Batch) -> Tensor:
        return self.rows.through(self.utility, batch)[..., 0]
