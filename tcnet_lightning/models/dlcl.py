"""The DLCL baseline."""

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.models.mixed_mnl import MixedMNL
from tcnet_lightning.nets.mixtures import DLCLNetwork


class DLCL(MixedMNL):
    """The decomposed linear context logit (Tomlinson and Benson, 2021).

    Args:
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
        warm_start: Start the classes around the solved MNL, and not around zero.
    """

    def build(self, schema: Schema) -> nn.Module:
        return DLCLNetwork(schema, self.architecture["item_ids"], self.item_ids is not False)
