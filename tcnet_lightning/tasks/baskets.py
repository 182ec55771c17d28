"""The task `multi`, which predicts a whole basket, and its threshold head."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import Metric

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.tasks.base import ChoiceTask, Net, mix
from tcnet_lightning.tasks.metrics import BasketScores, overlap, purchasable

ALL_THRESHOLDS = torch.linspace(-20, 20, 2**16 + 1, dtype=torch.float64).sigmoid()
"""Evenly spaced in log-odds, so that neighbours differ by 0.06% however small they are."""


class BasketTask(ChoiceTask):
    """Predicts the items whose probability is above a threshold, which is saved with the weights."""

    whole_basket = True
    headline = "f1_loss"
    shares_title = "Probabilities of being in the basket"
    threshold: Tensor

    def __init__(self, schema: Schema, threshold: float = 0.5) -> None:
        super().__init__(schema)
        self.register_buffer("threshold", torch.tensor(threshold, dtype=torch.float64))
        self.curve: Tensor | None = None
        """[4, T] after `tune`: the thresholds, and the validation F1 loss, precision and recall at each."""

    def predicted(self, probabilities: Tensor) -> Tensor:
        """Which items make up the predicted basket. The probabilities may be on any device."""
        return probabilities.double() > self.threshold.to(probabilities.device)

    def new_scores(self) -> BasketScores:
        return BasketScores(self.threshold[None], self.schema.no_purchase, self.schema.panel)

    def new_search(self, thresholds: Sequence[float]) -> BasketScores:
        """Scores at the best of the given thresholds, or of all if none is given."""
        grid = torch.tensor(sorted(set(thresholds)), dtype=torch.float64) if thresholds else ALL_THRESHOLDS
        return BasketScores(grid, self.schema.no_purchase, self.schema.panel).to(self.threshold.device)

    @torch.no_grad()
    def tune(self, net: Net, validation: Iterable[Batch], thresholds: Sequence[float]) -> None:
        search = self.new_search(thresholds)
        for batch in validation:
            search.update(None, self.probabilities(net, batch), batch)
        self.threshold.copy_(search.compute()["threshold"])
        with search.sync_context():
            self.curve = torch.cat([search.thresholds[None], search.curve()]).cpu()

    def headline_losses(self, net: Net, batch: Batch) -> Tensor:
        items = purchasable(batch, self.schema.no_purchase)
        predicted, true = self.predicted(self.probabilities(net, batch)) & items, batch.chosen & items
        return overlap((predicted & true).sum(1), predicted.sum(1), true.sum(1))[0]

    def uniform(self) -> ChoiceTask:
        """Every subset is as likely as any other, and the predicted basket holds all that is offered."""
        return ThresholdBaskets(self.schema, threshold=0.0)


class ThresholdBaskets(BasketTask):
    """The threshold head: a sigmoid for each item."""

    def loss(self, net: Net, batch: Batch) -> Tensor:
        return -_log_likelihoods(self.utilities(net, batch), batch).sum(2).mean(0)

    def probabilities(self, net: Net, batch: Batch) -> Tensor:
        return _probabilities(self.utilities(net, batch), batch)

    def score(self, scores: Metric, net: Net, batch: Batch) -> None:
        members = self.utilities(net, batch)
        cross_entropy = -(mix(_log_likelihoods(members, batch)) * purchasable(batch, self.schema.no_purchase)).sum(1)
        scores.update(cross_entropy, _probabilities(members, batch), batch)

    def new_epoch_scores(self, thresholds: Sequence[float]) -> Metric:
        return self.new_search(thresholds)

    def after_epoch(
        self, net: Net, scores: dict[str, float], sample: Callable[[int], list[Batch]], thresholds: Sequence[float]
    ) -> None:
        self.threshold.fill_(scores["threshold"])


def _probabilities(members: Tensor, batch: Batch) -> Tensor:
    return members.sigmoid().mean(0) * batch.candidates


def _log_likelihoods(members: Tensor, batch: Batch) -> Tensor:
    return F.logsigmoid(torch.where(batch.chosen, members, -members)).masked_fill(~batch.candidates, 0)
