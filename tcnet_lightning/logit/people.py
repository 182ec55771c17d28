"""Situations laid out person by person, for likelihoods in which a person's choices share one draw or class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch


@dataclass
class People:
    """n people with up to T situations each. Those with fewer are padded with situations that repeat 0 times."""

    batch: Batch  # the n × T situations, one person after another
    number: Tensor  # [n] each one's place among all people, which is the same on any number of ranks
    repeats: Tensor  # [n, T] the power of each choice's probability in its person's likelihood
    weight: Tensor  # [n] includes `frequency`
    frequency: Tensor  # [n] how many separate people each one stands for

    def __len__(self) -> int:
        return len(self.number)

    @property
    def index(self) -> Tensor:
        """[n] each one's first situation, as in `Batch.index`."""
        return self.batch.index.view_as(self.repeats)[:, 0]

    def select(self, marked: Tensor) -> Self:
        batch = self.batch.select(marked.repeat_interleave(self.repeats.shape[1]))
        return type(self)(batch, self.number[marked], self.repeats[marked], self.weight[marked], self.frequency[marked])

    def per_situation(self, values: Tensor) -> Tensor:
        """[n × T, ·] from values [n, ·]."""
        return values[:, None].expand(-1, self.repeats.shape[1], -1).flatten(0, 1)

    def total(self, values: Tensor) -> Tensor:
        """[n, ·] each one's sum of values [n × T, ·], which count as often as their situations repeat."""
        return (values.unflatten(0, self.repeats.shape) * self.repeats[..., None]).sum(1)

    def mean(self, values: Tensor) -> Tensor:
        return self.total(values) / self.repeats.sum(1, keepdim=True)


def group_people(
    fetch: Callable[[np.ndarray], Batch],
    situations: np.ndarray,
    chooser: np.ndarray,
    size: int,
    panel: bool,
    share: slice = slice(None),
) -> Iterator[People]:
    """Groups of whole people, with similar numbers of situations.

    Args:
        fetch: Makes a batch of some situations.
        situations: [N] those to use. Each has a weight above 0.
        chooser: [N] equal for the situations of one person.
        size: The most situations in a group, unless one person has more.
        panel: Whether one person made all the choices that a situation with a frequency stands for.
        share: This rank's share of the people.
    """
    situations = situations[np.argsort(chooser, kind="stable")]
    counts = np.unique(chooser, return_counts=True)[1]
    starts = counts.cumsum() - counts
    waiting = np.argsort(-counts, kind="stable")[share]
    while len(waiting):
        longest = counts[waiting[0]]
        group = waiting[: max(size // longest, 1)]
        group = group[counts[group] > 0.75 * longest]
        waiting, steps = waiting[len(group) :], np.arange(longest)
        batch = fetch(situations[starts[group, None] + np.minimum(steps, counts[group, None] - 1)].ravel())

        real = torch.from_numpy(steps < counts[group, None]).to(batch.weight.device)
        weights, frequencies = (values.double().view_as(real) * real for values in (batch.weight, batch.frequency))
        frequency = torch.ones_like(frequencies[:, 0]) if panel else frequencies[:, 0]
        weight = frequency * weights.sum(1) / frequencies.sum(1)
        yield People(batch, torch.from_numpy(group).to(real.device), weights / weight[:, None], weight, frequency)
