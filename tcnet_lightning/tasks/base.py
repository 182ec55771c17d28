"""A task turns a net's utilities into a loss, probabilities and scores."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema

type Net = Callable[[Batch], Tensor]
"""Maps a batch to utilities [B, L], or to [M, B, L] for an ensemble of M members."""


class ChoiceTask(nn.Module):
    """Everything that differs between tasks. Other code asks this object, and never tests the task's name."""

    single_choice: ClassVar[bool] = False
    """Whether a situation ends after one choice."""

    whole_basket: ClassVar[bool] = False
    """Whether the probabilities are those of being in the basket, which need not sum to 1."""

    stepwise: ClassVar[bool] = False
    """Whether the model picks a next item, given those already taken."""

    sampled: ClassVar[bool] = False
    """Whether the probabilities come from sampled baskets. They are then slow and noisy, and have no gradient."""

    headline: ClassVar[str] = "cross_entropy"
    """The score, lower is better, by which models are compared."""

    shares_title: ClassVar[str] = "Shares"
    """What tables and plots call the mean probabilities."""

    extra_slots: ClassVar[int] = 0
    """How many utilities the net gives beyond those of the items."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema = schema

    def utilities(self, net: Net, batch: Batch) -> Tensor:
        """[M, B, L], where M is 1 unless the net is an ensemble. Identical situations are scored once."""
        duplicates = None if self.stepwise else batch.duplicates  # duplicates may differ in what they have taken
        distinct = batch.select(duplicates.first) if duplicates else batch
        output = net(replace(distinct, chosen=distinct.candidates))  # no net gets to see the labels
        utilities, shape = as_members(output), (distinct.item.shape[0], distinct.item.shape[1] + self.extra_slots)
        if utilities.shape[1:] != shape:
            raise ChoiceError(
                f"{type(net).__name__} returned the shape {list(output.shape)}. "
                f"It must return one utility for each slot: {list(shape)}."
            )
        return utilities.index_select(1, duplicates.unique_index) if duplicates else utilities

    def loss(self, net: Net, batch: Batch) -> Tensor:
        """[B] each situation's training loss, averaged over the members."""
        raise NotImplementedError

    def probabilities(self, net: Net, batch: Batch) -> Tensor:
        """[B, L], and 0 outside the candidates."""
        raise NotImplementedError

    def new_scores(self) -> Metric:
        raise NotImplementedError

    def score(self, scores: Metric, net: Net, batch: Batch) -> None:
        """Add a batch to a metric from `new_scores` or `new_epoch_scores`."""
        raise NotImplementedError

    def headline_losses(self, net: Net, batch: Batch) -> Tensor:
        """[B] the values whose weighted mean is the headline score."""
        raise NotImplementedError

    def uniform(self) -> "ChoiceTask":
        """The task for which utilities of zero are a uniform guess."""
        return self

    # The methods below are for tasks with a decision threshold, which is tuned on validation rows.

    def new_epoch_scores(self, thresholds: Sequence[float]) -> Metric:
        """The metric of a validation pass during training."""
        return self.new_scores()

    def after_epoch(
        self, net: Net, scores: dict[str, float], sample: Callable[[int], list[Batch]], thresholds: Sequence[float]
    ) -> None:
        """Follow the weights after a validation pass. `sample(n)` gives validation batches of about n rows."""

    def tune(self, net: Net, validation: Iterable[Batch], thresholds: Sequence[float]) -> None:
        """Tune the finished model. Call this on every rank, with that rank's batches."""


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
