"""The Transformer Choice Net exactly as in the paper."""

from typing import Any, Literal

from torch import nn

from tcnet_lightning.core.schema import Schema
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.nets.inputs.rows import uses_ids
from tcnet_lightning.nets.tcnet.kernels import prefers_bfloat16
from tcnet_lightning.nets.tcnet.paper import TCNetwork
from tcnet_lightning.tasks.base import ChoiceTask
from tcnet_lightning.tasks.stop import StopBaskets, default_samples


class PaperTCNet(ChoiceModel):
    """The Transformer Choice Net as published (Wang, Li and Talluri, 2023). `TCNet` is the more accurate default.

    Args:
        hidden_dim: The width of every layer.
        num_heads: Attention heads. They must divide the width.
        dropout: The share of each sublayer's outputs dropped in training.
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
        candidate_flag: Tell the assortment encoder which items are still candidates.
        head: For `multi`: `threshold` judges each item alone, and `stop` picks items in turn until it picks stop.
        samples: For the stop head: the baskets drawn for each situation, to estimate its items' probabilities.
            By default 64 to 256, by the size of the sets.
    """

    def __init__(
        self,
        hidden_dim: int = 32,
        num_heads: int = 4,
        dropout: float = 0.1,
        item_ids: bool | None = None,
        candidate_flag: bool = False,
        head: Literal["threshold", "stop"] = "threshold",
        samples: int | None = None,
    ) -> None:
        super().__init__()
        self.hidden_dim, self.num_heads, self.dropout = hidden_dim, num_heads, dropout
        self.item_ids, self.candidate_flag = item_ids, candidate_flag
        self.stop, self.samples = head == "stop", samples

    def resolve(self, schema: Schema) -> dict[str, Any]:
        samples = default_samples(schema) if self.samples is None else self.samples
        return {"item_ids": uses_ids(schema, self.item_ids), "samples": samples}

    def build(self, schema: Schema) -> nn.Module:
        item_ids = self.architecture["item_ids"]
        return TCNetwork(
            schema, self.hidden_dim, self.num_heads, self.dropout, item_ids, self.candidate_flag, self.stop
        )

    def build_task(self, schema: Schema) -> ChoiceTask:
        return StopBaskets(schema, self.architecture["samples"]) if self.stop else super().build_task(schema)

    def default_precision(self, device: str) -> str:
        fast = device == "cpu" and prefers_bfloat16(self.hidden_dim, self.schema.largest_set)
        return "bf16-mixed" if fast else "32-true"
