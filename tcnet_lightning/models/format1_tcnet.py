"""The default TCNet of release 0.1.0, as its checkpoints are loaded."""

from typing import Any

from torch import nn

from tcnet_lightning.checkpoints.format1_net import Format1Network
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.models.paper_tcnet import PaperTCNet


class Format1TCNet(PaperTCNet):
    """It predicts as it did, and can start today's `TCNet` with `init_from`. It has no guarantee on prices."""

    def __init__(self, members: int | None = None, **settings: Any) -> None:
        super().__init__(**settings)

    def build(self, schema: Schema) -> nn.Module:
        item_ids, members = self.architecture["item_ids"], self.architecture["members"]
        return Format1Network(
            schema, self.hidden_dim, self.num_heads, item_ids, self.candidate_flag, self.stop, members
        )

    def build_for(self, data: ChoiceData) -> None:
        raise ChoiceError("A TCNet of release 0.1.0 trains on as today's: `tc.TCNet().init_from(old_model)`.")

    def why_no_intervals(self) -> str:
        return "A TCNet of release 0.1.0 has no method for intervals. Fit it again."
