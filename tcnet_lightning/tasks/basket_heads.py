"""The two heads for whole baskets."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.tasks.heads import Head, Utilities, log_softmax, mix
from tcnet_lightning.tasks.metrics import BasketScores, overlap, purchasable
from tcnet_lightning.tasks.steps import Steps, group_duplicates, scramble


class BasketHead(Head):
    """Predicts the items whose probability is above a threshold, which is saved with the weights."""

    headline = "f1_loss"
    threshold: Tensor

    def __init__(self, threshold: float = 0.5) -> None:
        super().__init__()
        self.register_buffer("threshold", torch.tensor(threshold, dtype=torch.float64))

    def predicted(self, probabilities: Tensor) -> Tensor:
        return probabilities.double() > self.threshold.to(probabilities.device)

    def new_scores(self, thresholds: Tensor | None = None) -> BasketScores:
        """Scores at the best of the given thresholds. By default that is the head's own."""
        return BasketScores(self.threshold[None] if thresholds is None else thresholds, self.no_purchase)

    def headline_losses(self, utilities: Utilities, batch: Batch) -> Tensor:
        items = purchasable(batch, self.no_purchase)
        predicted, true = self.predicted(self.probabilities(utilities, batch)) & items, batch.chosen & items
        return overlap((predicted & true).sum(1), predicted.sum(1), true.sum(1))[0]

    def uniform(self) -> Head:
        """Every subset is as likely as any other, and the predicted basket holds all that is offered."""
        head = ThresholdHead(0.0)
        head.no_purchase = self.no_purchase
        return head


class ThresholdHead(BasketHead):
    """A sigmoid for each item."""

    def loss(self, utilities: Utilities, batch: Batch) -> Tensor:
        return -_log_likelihoods(utilities(batch), batch).sum(2).mean(0)

    def probabilities(self, utilities: Utilities, batch: Batch) -> Tensor:
        return utilities(batch).sigmoid().mean(0) * batch.candidates

    def score(self, scores: Any, utilities: Utilities, batch: Batch) -> None:
        members = utilities(batch)
        cross_entropy = -(mix(_log_likelihoods(members, batch)) * purchasable(batch, self.no_purchase)).sum(1)
        scores.update(cross_entropy, self.probabilities(lambda _: members, batch), batch)


def _log_likelihoods(members: Tensor, batch: Batch) -> Tensor:
    return F.logsigmoid(torch.where(batch.chosen, members, -members)).masked_fill(~batch.candidates, 0)


class StopHead(BasketHead):
    """Picks one candidate after another, until it picks stop. The net's utilities have a last slot for stop.

    Args:
        samples: The baskets drawn for each situation, to estimate its items' probabilities. By default 256 for
            sets of up to 8 items, falling to 64 for sets of 32 or more, whose baskets are dearer and seldom repeat.
    """

    sampled = True

    def __init__(self, samples: int | None = None) -> None:
        super().__init__()
        if samples is not None and samples < 1:
            raise ChoiceError(f"`samples` must be 1 or more, not {samples}.")
        self.samples = samples

    def loss(self, utilities: Utilities, batch: Batch) -> Tensor:
        """One random step of a random order stands for all of that order's steps, so a basket costs one pass."""
        steps = batch.chosen.sum(1) + 1
        done = (torch.rand_like(steps, dtype=torch.float32) * steps).long()
        taken = _places(batch, torch.rand_like(batch.chosen, dtype=torch.float32)) < done[:, None]
        # Once everything is taken stop is certain. Such a step counts for nothing, but nets need some candidate.
        left = (batch.offered & ~taken).any(1)
        candidates = batch.offered & ~(taken & left[:, None])
        members = log_softmax(utilities(replace(batch, candidates=candidates)), candidates)
        return _step_loss(members, batch.chosen & candidates).mean(0) * steps * left

    def cross_entropy(self, model: Any, batch: Batch) -> Tensor:
        """[B] the loss of all steps of one fixed, random order of each basket.

        Its mean over orders is at least −log P(basket), and equals it where the model finds all orders equally likely.
        """
        width = batch.item.shape[1]
        steps = torch.minimum(batch.chosen.sum(1) + 1, batch.offered.sum(1))
        owner, done = (torch.arange(width, device=steps.device) < steps[:, None]).nonzero(as_tuple=True)
        candidates = batch.offered[owner] & (_places(batch, scramble(batch.index, width))[owner] >= done[:, None])
        losses = _step_loss(Steps(model, batch).log_probabilities(owner, candidates), batch.chosen[owner] & candidates)
        return losses.new_zeros(len(batch)).index_add_(0, owner, losses)

    @torch.no_grad()
    def probabilities(self, utilities: Any, batch: Batch) -> Tensor:
        """Every situation uses the same draws, so its result depends on no other. `utilities` must be the model."""
        steps, width = Steps(utilities, batch, precise=True), batch.item.shape[1]
        samples = self.samples or min(max(2048 // utilities.schema.largest_set, 64), 256)
        alike = group_duplicates((scramble(steps.duplicates.unique_index, width) * batch.candidates).sum(1))
        generator = torch.Generator().manual_seed(0)

        def stratified(baskets: Tensor) -> Tensor:
            strata = torch.randperm(samples, generator=generator)
            uniforms = (strata + torch.rand(samples, generator=generator, dtype=torch.float64)) / samples
            return uniforms.to(baskets.device)[baskets % samples]

        chances, picks = steps.batch.item_numbers.new_zeros(2, len(alike.first), width + 1)
        for step in steps.grow(alike.first.repeat_interleave(samples), stratified):
            situation = step.baskets // samples
            chances[:, :width].index_add_(0, situation, step.probabilities)
            picks.index_put_((situation, step.slot), picks.new_ones(()), accumulate=True)
        # An item's summed chances of being next are the steadier estimate when it is rare, and the count of baskets
        # without it is when it is common. Their ratio takes the better of each.
        return (chances / (chances + (samples - picks)))[alike.unique_index, :width].float()

    def score(self, scores: Any, utilities: Any, batch: Batch) -> None:
        probabilities = self.probabilities(utilities, batch) if len(scores.thresholds) else None
        scores.update(self.cross_entropy(utilities, batch), probabilities, batch)


def _places(batch: Batch, keys: Tensor) -> Tensor:
    """[B, L] each chosen item's place when its basket is sorted by `keys`. The other items come after."""
    return keys.double().masked_fill(~batch.chosen, torch.inf).argsort(1).argsort(1)


def _step_loss(log_probabilities: Tensor, remaining: Tensor) -> Tensor:
    """The divergence from a next pick that is any `remaining` item alike, or stop where none remains."""
    targets = torch.cat([remaining, ~remaining.any(1, keepdim=True)], 1)
    count = targets.sum(1)
    return -log_probabilities.masked_fill(~targets, 0).sum(-1) / count - count.log()
