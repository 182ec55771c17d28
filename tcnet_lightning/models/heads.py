"""Heads turn a net's utilities into a task's loss, probabilities and scores."""

import math
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from tcnet_lightning.batch import Batch
from tcnet_lightning.metrics import ChoiceScores

Utilities: TypeAlias = Callable[[Batch], Tensor]
"""Gives [M, B, L] for an ensemble of M members, which is 1 for a plain net."""


class Head(nn.Module):
    monitor: ClassVar[str] = "cross_entropy"
    """The validation score, lower is better, that picks the best epoch."""

    def loss(self, utilities: Utilities, batch: Batch) -> Tensor:
        """[B] each situation's training loss, averaged over the members."""
        raise NotImplementedError

    def probabilities(self, utilities: Utilities, batch: Batch) -> Tensor:
        """[B, L], and 0 outside the candidates."""
        raise NotImplementedError

    def predicted(self, probabilities: Tensor) -> Tensor:
        """For `multi`: which items make up the predicted basket. The probabilities may be on any device."""
        raise NotImplementedError

    def new_scores(self) -> Metric:
        raise NotImplementedError

    def score(self, scores: Metric, utilities: Utilities, batch: Batch) -> None:
        """Add a batch to a metric from `new_scores`."""
        raise NotImplementedError


class SoftmaxHead(Head):
    """One item from the candidates."""

    def __init__(self, ranking: bool = False) -> None:
        super().__init__()
        self.ranking = ranking

    def loss(self, utilities: Utilities, batch: Batch) -> Tensor:
        return -_log_softmax(utilities(batch), batch).masked_fill(~batch.chosen, 0).sum(2).mean(0)

    def log_probabilities(self, utilities: Utilities, batch: Batch) -> Tensor:
        members = _log_softmax(utilities(batch), batch)
        return members[0] if len(members) == 1 else members.logsumexp(0) - math.log(len(members))

    def probabilities(self, utilities: Utilities, batch: Batch) -> Tensor:
        return self.log_probabilities(utilities, batch).exp()

    def new_scores(self) -> Metric:
        return ChoiceScores(self.ranking)

    def score(self, scores: Metric, utilities: Utilities, batch: Batch) -> None:
        scores.update(self.log_probabilities(utilities, batch), batch)


def _log_softmax(utilities: Tensor, batch: Batch) -> Tensor:
    return utilities.masked_fill(~batch.candidates, -torch.inf).log_softmax(-1)
