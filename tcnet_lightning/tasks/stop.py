"""The stop head for `multi`: the model picks one item after another, until it picks stop."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torchmetrics import Metric

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.tasks.base import Net, log_softmax
from tcnet_lightning.tasks.baskets import BasketTask
from tcnet_lightning.tasks.decoding import BasketDecoder, group_duplicates, slot_hashes
from tcnet_lightning.tasks.metrics import BasketScores

ROUGH_SITUATIONS, ROUGH_SAMPLES = 32, 16  # for the threshold after each epoch


def default_samples(schema: Schema) -> int:
    """256 for sets of up to 8 items, falling to 64 for sets of 32 or more, whose baskets cost more to draw."""
    return min(max(2048 // schema.largest_set, 64), 256)


class StopBaskets(BasketTask):
    """The net's utilities have a last slot for stop.

    Args:
        samples: The baskets drawn for each situation, to estimate its items' probabilities.
    """

    stepwise = True
    sampled = True
    extra_slots = 1

    def __init__(self, schema: Schema, samples: int) -> None:
        if schema.task != "multi":
            raise ChoiceError(f"The stop head is for the task `multi`, not `{schema.task}`. Leave out `head`.")
        if samples < 1:
            raise ChoiceError(f"`samples` must be 1 or more, not {samples}.")
        super().__init__(schema)
        self.samples = samples

    def loss(self, net: Net, batch: Batch) -> Tensor:
        """One random step of a random order stands for all of that order's steps, so a basket costs one pass."""
        steps = batch.chosen.sum(1) + 1
        done = (torch.rand_like(steps, dtype=torch.float32) * steps).long()
        taken = _places(batch, torch.rand_like(batch.chosen, dtype=torch.float32)) < done[:, None]
        # Once everything is taken stop is certain. Such a step counts for nothing, but nets need some candidate.
        left = (batch.offered & ~taken).any(1)
        candidates = batch.offered & ~(taken & left[:, None])
        members = log_softmax(self.utilities(net, replace(batch, candidates=candidates)), candidates)
        return _step_loss(members, batch.chosen & candidates).mean(0) * steps * left

    def cross_entropy(self, net: Net, batch: Batch) -> Tensor:
        """[B] the loss of all steps of one fixed, random order of each basket.

        Its mean over orders is at least −log P(basket), and equals it where the model finds all orders equally likely.
        """
        width = batch.item.shape[1]
        steps = torch.minimum(batch.chosen.sum(1) + 1, batch.offered.sum(1))
        owner, done = (torch.arange(width, device=steps.device) < steps[:, None]).nonzero(as_tuple=True)
        candidates = batch.offered[owner] & (_places(batch, slot_hashes(batch.index, width))[owner] >= done[:, None])
        log_probabilities = BasketDecoder(net, batch, self.schema.no_purchase).log_probabilities(owner, candidates)
        losses = _step_loss(log_probabilities, batch.chosen[owner] & candidates)
        return losses.new_zeros(len(batch)).index_add_(0, owner, losses)

    @torch.no_grad()
    def probabilities(self, net: Net, batch: Batch) -> Tensor:
        """Every situation uses the same draws, so its result depends on no other."""
        decoder, width = BasketDecoder(net, batch, self.schema.no_purchase, precise=True), batch.item.shape[1]
        starts = group_duplicates((slot_hashes(decoder.duplicates.unique_index, width) * batch.candidates).sum(1))
        generator, samples = torch.Generator().manual_seed(0), self.samples

        def stratified(baskets: Tensor) -> Tensor:
            strata = torch.randperm(samples, generator=generator)
            uniforms = (strata + torch.rand(samples, generator=generator, dtype=torch.float64)) / samples
            return uniforms.to(baskets.device)[baskets % samples]

        expected, picks = decoder.batch.item_numbers.new_zeros(2, len(starts.first), width + 1)
        for step in decoder.grow(starts.first.repeat_interleave(samples), stratified):
            situation = step.baskets // samples
            expected[:, :width].index_add_(0, situation, step.probabilities)
            picks.index_put_((situation, step.slot), picks.new_ones(()), accumulate=True)
        # An item's summed probabilities of being next are the steadier estimate when it is rare, and the count of
        # baskets without it is when it is common. This ratio follows whichever is better.
        return (expected / (expected + (samples - picks)))[starts.unique_index, :width].float()

    def score(self, scores: Metric, net: Net, batch: Batch) -> None:
        assert isinstance(scores, BasketScores)
        probabilities = self.probabilities(net, batch) if len(scores.thresholds) else None
        scores.update(self.cross_entropy(net, batch), probabilities, batch)

    def new_epoch_scores(self, thresholds: Sequence[float]) -> Metric:
        """Only the cross-entropy, which needs no sampling."""
        return BasketScores(torch.empty(0), self.schema.no_purchase, self.schema.panel)

    def after_epoch(
        self, net: Net, scores: dict[str, float], sample: Callable[[int], list[Batch]], thresholds: Sequence[float]
    ) -> None:
        """A rough threshold, so that the checkpoints of an unfinished run can predict."""
        rough = copy.copy(self)  # which shares the threshold
        rough.samples = ROUGH_SAMPLES
        rough.tune(net, sample(ROUGH_SITUATIONS * self.schema.smallest_set), thresholds)


def _places(batch: Batch, keys: Tensor) -> Tensor:
    """[B, L] each chosen item's place when its basket is sorted by `keys`. The other items come after."""
    return keys.double().masked_fill(~batch.chosen, torch.inf).argsort(1).argsort(1)


def _step_loss(log_probabilities: Tensor, remaining: Tensor) -> Tensor:
    """The KL divergence from a next pick that is uniform over the `remaining` items, or stop where none remains."""
    targets = torch.cat([remaining, ~remaining.any(1, keepdim=True)], 1)
    count = targets.sum(1)
    return -log_probabilities.masked_fill(~targets, 0).sum(-1) / count - count.log()
