"""FATENet, "first aggregate, then evaluate": U(x_i, mean over the set of φ(x_j))."""

from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.parts import Rows, layers, linear, set_mean


class FATENetwork(nn.Module):
    def __init__(self, schema: Schema, hidden_dim: int = 64, item_ids: bool | None = None) -> None:
        super().__init__()
        self.rows = Rows(schema, item_ids)
        self.phi = layers(self.rows.width, hidden_dim, hidden_dim, activation=nn.SELU).append(nn.SELU())
        # U's first layer in two halves, so that the set's half runs once for each situation.
        self.own = linear(self.rows.width, hidden_dim)
        self.context = linear(hidden_dim, hidden_dim, bias=False)
        self.utility = layers(hidden_dim, hidden_dim, 1, activation=nn.SELU)

    def forward(self, batch: Batch) -> Tensor:
        context = self.context(set_mean(self.rows.through(self.phi, batch), batch.candidates))
        return self.utility(F.selu(self.rows.through(self.own, batch) + context))[..., 0]
