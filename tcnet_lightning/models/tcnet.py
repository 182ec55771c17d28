"""The Transformer Choice Net."""

from typing import Literal

from torch import nn

from tcnet_lightning.errors import ChoiceError
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.basket_heads import StopHead
from tcnet_lightning.models.heads import Head
from tcnet_lightning.nets.tcnet import TCNetwork, prefers_bfloat16
from tcnet_lightning.schema import Schema


class TCNet(ChoiceModel):
    """The Transformer Choice Net (Wang, Li and Talluri, 2023).

    Args:
        hidden_dim: The width of every layer.
        num_heads: Attention heads. They must divide the width.
        dropout: The share of each sublayer's outputs dropped in training.
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
        candidate_flag: Tell the assortment encoder which items are still candidates.
        head: For `multi`: `threshold` judges each item alone, and `stop` picks items in turn until it picks stop.
        samples: For the stop head: the baskets drawn for each situation, to estimate its items' probabilities.
    """

    def __init__(
        self,
        hidden_dim: int = 32,
        num_heads: int = 4,
        dropout: float = 0.1,
        item_ids: bool | None = None,
        candidate_flag: bool = False,
        head: Literal["threshold", "stop"] = "threshold",
        samples: int = 256,
    ) -> None:
        super().__init__()
        self.hidden_dim, self.num_heads, self.dropout = hidden_dim, num_heads, dropout
        self.item_ids, self.candidate_flag = item_ids, candidate_flag
        self.stop, self.samples = head == "stop", samples

    def build(self, schema: Schema) -> nn.Module:
        if self.stop and schema.task != "multi":
            raise ChoiceError(f"The stop head is for the task `multi`, not `{schema.task}`. Leave out `head`.")
        return TCNetwork(
            schema, self.hidden_dim, self.num_heads, self.dropout, self.item_ids, self.candidate_flag, self.stop
        )

    def build_head(self, schema: Schema) -> Head:
        return StopHead(self.samples) if self.stop else super().build_head(schema)

    def default_precision(self, device: str) -> str:
        return "bf16-mixed" if device == "cpu" and prefers_bfloat16(self.hidden_dim) else "32-true"
