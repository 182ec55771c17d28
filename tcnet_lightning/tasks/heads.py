"""Heads turn a net's utilities into a task's loss, probabilities and scores."""

import math
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.tasks.metrics import ChoiceScores

Utilities: TypeAlias = Callable[[Batch], Tensor]
"""Gives [M, B, L] for an ensemble of M members, which is 1 for a plain net."""


class Head(nn.Module):
    monitor: ClassVar[str] = "cross_entropy"
    """The validation score, lower is better, that picks the best epoch."""

    headline: ClassVar[str] = "cross_entropy"
    """The score, lower is better, by which models are compared."""

    sampled: ClassVar[bool] = False
    """Whether the probabilities come from sampled baskets. They are then slow, and have no gradient."""

    no_purchase = False
    """Whether each set ends in the no-purchase option."""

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

    def headline_losses(self, utilities: Utilities, batch: Batch) -> Tensor:
        """[B] the values whose weighted mean is the headline score."""
        raise NotImplementedError

    def uniform(self) -> "Head":
        """The head with which utilities of zero are a uniform guess."""
        return self


class SoftmaxHead(Head):
    """One item from the candidates."""

    def __init__(self, ranking: bool = False) -> None:
        super().__init__()
        self.ranking = ranking

    def loss(self, utilities: Utilities, batch: Batch) -> Tensor:
        return -log_softmax(utilities(batch), batch.candidates).masked_fill(~batch.chosen, 0).sum(2).mean(0)

    def log_probabilities(self, utilities: Utilities, batch: Batch) -> Tensor:
        return mix(log_softmax(utilities(batch), batch.candidates))

    def probabilities(self, utilities: Utilities, batch: Batch) -> Tensor:
        return self.log_probabilities(utilities, batch).exp()

    def new_scores(self) -> Metric:
        return ChoiceScores(self.ranking)

    def score(self, scores: Metric, utilities: Utilities, batch: Batch) -> None:
        scores.update(self.log_probabilities(utilities, batch), batch)

    def headline_losses(self, utilities: Utilities, batch: Batch) -> Tensor:
        return -self.log_probabilities(utilities, batch).masked_fill(~batch.chosen, 0).sum(1)


def as_members(utilities: Tensor) -> Tensor:
    """A net's output as [M, B, L], in at least float32."""
    utilities = utilities if utilities.dim() == 3 else utilities[None]
    return utilities.to(torch.promote_types(utilities.dtype, torch.float32))


def log_softmax(utilities: Tensor, candidates: Tensor) -> Tensor:
    """Over the candidates, and over stop where the utilities have a last slot for it."""
    if utilities.shape[-1] > candidates.shape[-1]:
        candidates = nn.functional.pad(candidates, (0, 1), value=True)
    return utilities.masked_fill(~candidates, -torch.inf).log_softmax(-1)


def mix(members: Tensor) -> Tensor:
    """The log of the members' mean probability, from their log-probabilities [M, ...]."""
    return members[0] if len(members) == 1 else members.logsumexp(0) - math.log(len(members))
