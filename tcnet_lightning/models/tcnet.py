"""The default Transformer Choice Net: its settings, its recipe and the stages of its fit."""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import median
from typing import Any, Literal

import torch
from torch import Tensor, nn

from tcnet_lightning.core import console
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.history.estimation import fit_population
from tcnet_lightning.history.personal_logit import PersonalLogit
from tcnet_lightning.history.summaries import hide_some_histories, summarise
from tcnet_lightning.logit import solve
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.logit import solver_inputs
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.nets.inputs.rows import ONE_HOT_LEVELS
from tcnet_lightning.nets.tcnet.ensemble import Architecture, TCEnsemble
from tcnet_lightning.optim import laplace
from tcnet_lightning.optim.blending import blend
from tcnet_lightning.optim.boosting import boost
from tcnet_lightning.tasks.base import ChoiceTask
from tcnet_lightning.tasks.stop import StopBaskets, default_samples

MIN_STEPS = 64
COMPUTE_BUDGET = 10_000_000  # training rows × epochs
ENCODER_RATE = 0.5
LARGE_SET = 256  # with larger sets, attention is linear
LARGE_PANEL_SET = 64  # on a panel, since no two situations then share their encoding
SAMPLE_ROWS = 200_000  # the trees, the blend and the intervals see about this many rows at most
SAMPLE_CELLS = 100_000_000  # and fewer where rows are wide


class TCNet(ChoiceModel):
    """The Transformer Choice Net (Wang, Li and Talluri, 2023), blended with a logit and with boosted trees.

    An item's probability never moves against the direction of one of its features, such as its price.

    Args:
        hidden_dim: The width of the Transformer layer.
        num_heads: Attention heads. They must divide the width.
        dropout: The share of item features that a situation loses in training. Other rates follow from it.
        item_ids: Whether the item's id is an input. By default it is, unless a large catalogue has features.
        candidate_flag: Tell the encoder which items are still candidates.
        head: For `multi`: `threshold` judges each item alone, and `stop` picks items in turn until it picks stop.
        samples: For the stop head: the baskets drawn for each situation, to estimate its items' probabilities.
            By default 64 to 256, by the size of the sets.
        members: How many nets to train and average. By default one.
        logit: Whether a logit is part of the blend, for `single`, `sequential`, and a panel's threshold head.
        trees: Whether boosted trees are part of the blend, for `single`.
        ramps: Whether numbers without a direction get piecewise-linear encodings.
        history: Whether to use each customer's earlier choices, where the data names a `customer`.
    """

    net: TCEnsemble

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
        logit: bool = True,
        trees: bool = True,
        ramps: bool = True,
        history: bool = True,
    ) -> None:
        super().__init__()
        self.item_ids, self.samples, self.uses_trees, self.uses_history = item_ids, samples, trees, history
        self.shape = Architecture(
            hidden_dim=hidden_dim,
            num_heads=num_heads,
            dropout=dropout,
            candidate_flag=candidate_flag,
            stop=head == "stop",
            members=1 if members is None else members,
            ramps=ramps,
            logit=logit,
        )

    def resolve(self, schema: Schema) -> dict[str, Any]:
        return {
            "item_ids": _ids_help(schema) if self.item_ids is None else self.item_ids,
            "linear_attention": schema.largest_set > (LARGE_PANEL_SET if schema.panel else LARGE_SET),
            "samples": default_samples(schema) if self.samples is None else self.samples,
        }

    def build(self, schema: Schema) -> nn.Module:
        if schema.monotone_conflicts:
            raise ChoiceError("\n".join(schema.monotone_conflicts))
        resolved = {name: self.architecture[name] for name in ("item_ids", "linear_attention")}
        personal = PersonalLogit(schema, resolved["item_ids"]) if schema.panel and self.uses_history else None
        return TCEnsemble(schema, replace(self.shape, **resolved), personal)

    def build_task(self, schema: Schema) -> ChoiceTask:
        return StopBaskets(schema, self.architecture["samples"]) if self.shape.stop else super().build_task(schema)

    def default_recipe(self, schema: Schema) -> Recipe:
        situations = max(schema.situations, 1)
        usual = _between(32, situations // 16, 256 if situations < 65_536 else 512)
        batch_size = self.recipe_changes.get("batch_size", usual)
        steps = math.ceil(situations / batch_size)
        if self.task.stepwise:  # each epoch hides another item of a basket, so it takes more of them to see it all
            epochs = _between(3, 1500 // steps, 40)
            return Recipe(batch_size, epochs, learning_rate=0.02, weight_decay=0.05, patience=8, averaging=epochs / 10)
        if self.task.whole_basket:
            epochs = _between(3, 600 // steps, 30)
        else:
            epochs = max(6, math.ceil(MIN_STEPS / steps))
            epochs = _between(2, COMPUTE_BUDGET // max(sum(schema.items.counts), 1), epochs)
        decay = min(15 / steps, 0.3)
        return Recipe(batch_size, epochs, learning_rate=0.012, weight_decay=decay, patience=4, averaging=epochs / 10)

    def rate_factor(self, epoch: int) -> float:
        """The rate falls linearly over the default number of epochs, or a lower limit, and then stays where it is."""
        epochs = min(self.recipe.max_epochs, self.default_recipe(self.schema).max_epochs)
        return super().rate_factor(epoch) * max(epochs - epoch, 1) / epochs

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """The encoder's matrices learn more slowly than the rest, and the utility head has no weight decay."""
        settings = defaultdict(list)
        for name, parameter in self.net.named_parameters():
            if parameter.requires_grad:
                decayed = name.endswith("weight") and ".head." not in name
                rate = self.recipe.learning_rate * (ENCODER_RATE if decayed and ".encoder." in name else 1)
                settings[rate, self.recipe.weight_decay if decayed else 0].append(parameter)
        groups = [{"params": params, "lr": rate, "weight_decay": decay} for (rate, decay), params in settings.items()]
        fused = not self.trainer.gradient_clip_val
        return torch.optim.AdamW(groups, self.recipe.learning_rate, betas=(0.9, 0.99), fused=fused)

    def before_training(self, data: ChoiceData) -> None:
        """Solve the logit. Terms whose slope goes against their direction are dropped, and it is solved again."""
        if self.trainer.is_global_zero and data.summary.get("directions"):
            console.note(data.summary["directions"])
        if isinstance(self.net.personal, PersonalLogit):
            fit_population(self.net.personal, data.store, self.seed)
        while logit := self.net.logit:
            solve(logit, **solver_inputs(data, self.sum_over_ranks))
            wrong = self.sum_over_ranks(logit.wrong_signs().float()) > 0
            if not wrong.any():
                break
            logit.active[wrong] = 0

    def training_step(self, batch: Batch) -> Tensor:
        return super().training_step(hide_some_histories(batch))

    def after_training(self, data: ChoiceData) -> None:
        """Fit the trees and the blend, and draw the last layer. The first rank does it for all."""
        if self.task.sampled:
            return
        if self.trainer.is_global_zero:
            with console.progress() as bar:
                bar.add_task("Blending the model's parts", total=None)
                self._finish_on_sample(data)
        weights = {name: value.cpu() for name, value in self.net.state_dict().items()}
        self.net.load_state_dict(self.trainer.strategy.broadcast(weights))

    def with_history(self, store: Store) -> Store:
        return summarise(self.net.personal, store) if isinstance(self.net.personal, PersonalLogit) else store

    def why_no_intervals(self) -> str | None:
        if self.task.sampled:
            return "The stop head's probabilities come from sampled baskets, for which there are no intervals."
        if not self.net.last_layer.draws.any():
            return "This checkpoint is from before the end of training. The run's best checkpoint has intervals."
        return None

    @torch.no_grad()
    def replicates(self, batch: Batch) -> Tensor:
        if reason := self.why_no_intervals():
            raise ChoiceError(reason)
        return laplace.replicates(self.net, self.task, batch)

    def _finish_on_sample(self, data: ChoiceData) -> None:
        net = self.net
        rows = min(SAMPLE_ROWS, SAMPLE_CELLS // len(net.trees.low))
        random, within_range = torch.Generator().manual_seed(self.seed), net.encodings.monotone.within_range
        # One mistyped price must not decide the number of trees, the blend or the intervals.
        train, validation = (
            [hide_some_histories(within_range(batch), random) for batch in data.sample(split, rows)]
            for split in ("train", "val")
        )
        if validation and self.uses_trees and self.task.single_choice:
            boost(net, train, validation, self.seed)
        if validation and not self.task.whole_basket:
            blend(net, validation)
        laplace.draw_last_layer(net, self.task, train, data.clusters(), self.seed)


def _ids_help(schema: Schema) -> bool:
    """Whether ids are all there is, or few, or mostly seen often enough to be learnt."""
    items = schema.items
    return not schema.has_item_features or len(items) <= ONE_HOT_LEVELS or median(items.counts) >= 100


def _between(least: int, value: int, most: int) -> int:
    return max(least, min(value, most))
