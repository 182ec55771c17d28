"""The logits that start from the multinomial one, and among them the mixtures, which learn from a customer's past."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.storage.batching import Slicer
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.history.visibility import Timeline, customer_chunks
from tcnet_lightning.logit.people import People, group_people
from tcnet_lightning.models.logit import Logit
from tcnet_lightning.nets.logits.mixture import MixtureNetwork

GROUP_CELLS = 2**22  # numbers that the situations in one step of a pass may need


class ExtendedLogit(Logit):
    tasks = ("single",)

    def training_people(self, data: ChoiceData, chooser: np.ndarray | None, cells: int) -> list[People]:
        """This rank's share of the training rows.

        Args:
            chooser: [N] equal for the situations of one person. Without it, each situation stands alone.
            cells: How many numbers the likelihood holds for each item on offer.
        """
        batches, store = data.batches("train"), data.store
        situations = batches.situations[store.weight[batches.situations] > 0]
        cost = self.schema.largest_set * (cells + self.net.linear.item_width) + len(self.net.coefficients)
        people = group_people(
            lambda index: _fetch(batches.slicer, index).double(),
            situations,
            situations if chooser is None else chooser[situations],
            size=GROUP_CELLS // cost,
            panel=chooser is not None and self.schema.panel,
            share=slice(batches.rank, None, batches.world_size),
        )
        return list(people)


class MixtureLogit(ExtendedLogit):
    """With `customer`, a person keeps one draw or class, so their earlier choices say which is likely."""

    net: MixtureNetwork

    def with_history(self, store: Store) -> Store:
        if self._estimates is None or not store.earlier.any():
            return store
        net = self.net
        blank = net.as_history(torch.zeros(1, net.components)).numpy()
        history = np.zeros((len(store), net.components), blank.dtype)
        for situations in customer_chunks(store, rows_per_situation=32 + net.components // 8):
            seen = Timeline.of(store, situations).earlier_sums(self.choice_log_likelihoods(store, situations))
            history[situations] = net.as_history(torch.from_numpy(seen)).numpy()
        return replace(store, customer_history=history)

    def component_values(self) -> tuple[list[str], Tensor]:
        """What differs between the draws or classes: names, and their values [names, R] on the CPU."""
        raise NotImplementedError

    @torch.no_grad()
    def log_weights(self, store: Store, situations: np.ndarray, with_history: bool) -> np.ndarray:
        """[len(situations), R] of the draws or classes, up to a constant for each situation."""
        weigh = self.net.log_weights if with_history else self.net.component_logits
        return torch.cat(
            [weigh(batch, self.net.coefficients).cpu() for batch in self._batches(store, situations)]
        ).numpy()

    @torch.no_grad()
    def taste_shares(self, store: Store) -> Tensor:
        """[1 + D, R] each draw's or class's share of some situations' choosers, given their features and history."""
        replicates = self.replicated_coefficients()
        totals = replicates.new_zeros(len(replicates), self.net.components)
        for batch in self._batches(store, np.arange(len(store))):
            totals += self.net.component_totals(batch.double(), replicates)
        return totals / totals.sum(1, keepdim=True)

    @torch.no_grad()
    def choice_log_likelihoods(self, store: Store, situations: np.ndarray) -> np.ndarray:
        """[len(situations), R] of each one's choices, under each draw or class."""

        def of(batch: Batch) -> Tensor:
            coefficients = self.net.coefficients.to(batch.item_numbers.dtype)
            return (self.net.component_log_likelihoods(batch, coefficients) * batch.frequency[:, None]).float().cpu()

        return torch.cat([of(batch.exact()) for batch in self._batches(store, situations)]).numpy()

    def _batches(self, store: Store, situations: np.ndarray) -> Iterator[Batch]:
        """The situations in order, so few at a time that a value for each item and component fits in memory."""
        slicer = Slicer(store, self.device)
        size = max(GROUP_CELLS // (int(store.sizes[situations].max()) * max(self.net.components, 64)), 1)
        return (_fetch(slicer, situations[start : start + size]) for start in range(0, len(situations), size))


def _fetch(slicer: Slicer, situations: np.ndarray) -> Batch:
    width = int(slicer.store.sizes[situations].max())
    return slicer.batch(torch.from_numpy(situations).to(slicer.home), width).to(slicer.device)
