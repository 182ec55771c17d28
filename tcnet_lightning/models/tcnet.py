"""The Transformer Choice Net."""

import math
from statistics import median
from typing import Any, Literal

import torch
from torch import nn

from tcnet_lightning.core import console
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.logit import solve
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.mnl import solver_inputs
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.nets.inputs.rows import ONE_HOT_LEVELS
from tcnet_lightning.nets.tcnet.ensemble import TCEnsemble
from tcnet_lightning.nets.tcnet.paper import prefers_bfloat16
from tcnet_lightning.optim.blending import blend
from tcnet_lightning.optim.boosting import boost
from tcnet_lightning.optim.muon import Muon
from tcnet_lightning.tasks.base import ChoiceTask
from tcnet_lightning.tasks.stop import StopBaskets, default_samples

COMPUTE_BUDGET = 9_000_000  # training rows × members × epochs, about a minute on two cores
MAX_MEMBERS = 4
SAMPLE_ROWS = 200_000  # the trees and the blend see about so many rows at most
SAMPLE_CELLS = 200_000_000  # and fewer where rows are wide


class TCNet(ChoiceModel):
    """The Transformer Choice Net (Wang, Li and Talluri, 2023).

    Args:
        hidden_dim: The width of every layer.
        num_heads: Attention heads. They must divide the width.
        dropout: The share of each sublayer's outputs dropped in training. Features drop out too.
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
        candidate_flag: Tell the assortment encoder which items are still candidates.
        head: For `multi`: `threshold` judges each item alone, and `stop` picks items in turn until it picks stop.
        samples: For the stop head: the baskets drawn for each situation, to estimate its items' probabilities.
            By default 64 to 256, by the size of the sets.
        members: The size of the ensemble. By default it is larger on small tables.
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
        members: int | None = None,
    ) -> None:
        super().__init__()
        self.hidden_dim, self.num_heads, self.dropout = hidden_dim, num_heads, dropout
        self.item_ids, self.candidate_flag = item_ids, candidate_flag
        self.stop, self.samples = head == "stop", samples
        self.members = members

    def resolve(self, schema: Schema) -> dict[str, Any]:
        return {
            "item_ids": _ids_help(schema) if self.item_ids is None else self.item_ids,
            "members": self._members(schema),
            "samples": default_samples(schema) if self.samples is None else self.samples,
        }

    def build(self, schema: Schema) -> nn.Module:
        shape = schema, self.hidden_dim, self.num_heads, self.dropout
        resolved = self.architecture
        return TCEnsemble(*shape, resolved["item_ids"], self.candidate_flag, self.stop, resolved["members"])

    def _members(self, schema: Schema) -> int:
        return (
            _between(1, COMPUTE_BUDGET // (25 * _rows(schema)), MAX_MEMBERS) if self.members is None else self.members
        )

    def build_task(self, schema: Schema) -> ChoiceTask:
        return StopBaskets(schema, self.architecture["samples"]) if self.stop else super().build_task(schema)

    def default_recipe(self, schema: Schema) -> Recipe:
        situations = max(schema.situations, 1)
        batch_size = max(_between(32, situations // 8, 128), min(2 ** int(math.log2(situations) - 6), 1024))
        steps = math.ceil(situations / batch_size)
        # Where each epoch hides another item of a basket, epochs differ more, and it takes more of them to see it all.
        redrawn = self.stop or schema.task == "sequential"
        return Recipe(
            batch_size=batch_size,
            max_epochs=_between(
                10, COMPUTE_BUDGET * (3 if redrawn else 1) // (_rows(schema) * self._members(schema)), 60
            ),
            learning_rate=8e-3 if redrawn else 4e-3,
            weight_decay=0.05 if redrawn else min(50 / steps, 1.0),  # which takes five epochs or more to forget a step
            patience=_between(6, 150 // steps, 12),
            averaging=4 if redrawn else 1.5,
        )

    def default_precision(self, device: str) -> str:
        fast = device == "cpu" and prefers_bfloat16(self.hidden_dim, self.schema.largest_set)
        return "bf16-mixed" if fast else "32-true"

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if not isinstance(self.net, TCEnsemble):
            return super().configure_optimizers()
        matrices = set(self.net.matrices())
        trained = [each for each in self.parameters() if each.requires_grad]
        groups = ([each for each in trained if (each in matrices) == wanted] for wanted in (True, False))
        return Muon(next(groups), next(groups), self.recipe.learning_rate, self.recipe.weight_decay)

    def before_training(self, data: Any) -> None:
        if isinstance(self.net, TCEnsemble) and self.net.logit:
            solve(self.net.logit, **solver_inputs(data, self.sum_over_ranks))

    def after_training(self, data: Any) -> None:
        if not (isinstance(self.net, TCEnsemble) and self.net.logit):
            return
        rows = min(SAMPLE_ROWS, SAMPLE_CELLS // (self.net.encodings.item_width + self.net.encodings.customer_width))
        if self.trainer.is_global_zero and (validation := data.sample("val", rows)):
            with console.progress() as bar:
                bar.add_task("Blending the model's parts", total=None)
                if self.schema.task == "single" and _rows(self.schema) <= 10 * SAMPLE_ROWS:
                    boost(self.net, data.sample("train", rows), validation, data.seed)
                blend(self.net, validation)
        weights = {name: value.cpu() for name, value in self.net.state_dict().items()}
        self.net.load_state_dict(self.trainer.strategy.broadcast(weights))


def _rows(schema: Schema) -> int:
    return max(sum(schema.items.counts), 1)


def _ids_help(schema: Schema) -> bool:
    """Whether ids are all there is, or few, or mostly seen often enough to be learnt."""
    items = schema.items
    return not schema.has_item_features or len(items) <= ONE_HOT_LEVELS or median(items.counts) >= 100


def _between(least: int, value: int, most: int) -> int:
    return max(least, min(value, most))
