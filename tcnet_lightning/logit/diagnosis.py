"""Finds the terms that the data cannot pin down: constant, collinear or separated ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.logit.likelihood import Likelihood, by_entry
from tcnet_lightning.logit.ridge import FLOOR
from tcnet_lightning.logit.solver import Solution
from tcnet_lightning.logit.terms import Terms, item_name, level_name
from tcnet_lightning.nets.mnl import MNLNetwork

FLAT = 200 * FLOOR  # a separated term stops where its curvature is about FLOOR times its value


class Tally:
    """How often each item and item level was on offer and was chosen; for items, also within each customer segment.

    Counting finds separation that a ridge would hide from the curvature.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.net = net = likelihood.net
        numbers = net.schema.customer_numbers
        self.flags = [k for k, number in enumerate(numbers) if len(number.knots) == 2]
        self.cuts = likelihood.zeros(len(self.flags))
        self.cuts[:] = torch.tensor([0.999 * numbers[k].knots[0] + 0.001 * numbers[k].knots[1] for k in self.flags])
        self.segments = [
            *(f"{numbers[k].label} {sign} {round(numbers[k].range[0], 5) + 0:g}" for sign in "=>" for k in self.flags),
            *(level_name(each, entry) for each in net.customer_levels for entry in range(each.size)),
        ]
        self.levels = [level_name(each, entry) for each in net.item_levels for entry in range(each.size)]
        self.by_item = likelihood.zeros(2, net.constants.size)
        self.by_level = likelihood.zeros(2, len(self.levels))
        self.by_segment = likelihood.zeros(2, net.tastes.size, len(self.segments))
        for batch in likelihood:
            self._add(net, batch)
        for counts in (self.by_item, self.by_level, self.by_segment):
            if counts.numel():
                counts.copy_(likelihood.reduce(counts))

    def _add(self, net: MNLNetwork, batch: Batch) -> None:
        design, schema = net.design(batch), net.schema
        raised = batch.customer_numbers[:, self.flags] > self.cuts
        segments = torch.cat([~raised, raised, design.customer[:, len(schema.customer_numbers) :] > 0], 1).double()
        real_choice = batch.candidates.sum(1, keepdim=True) > 1
        for k, mask in enumerate([batch.candidates, batch.chosen]):
            rows = (mask & real_choice).double()
            self.by_item[k].index_add_(0, design.constant.flatten(), rows.flatten())
            self.by_level[k] += rows.flatten() @ design.features[..., len(schema.item_numbers) :].flatten(0, 1).double()
            if self.segments:
                self.by_segment[k] += by_entry(rows, design.taste, design.tastes).T @ segments

    def most_chosen(self) -> int:
        """Among the items with terms of their own."""
        chosen = self.by_item[1, 1 : self.net.tastes.size]
        return 1 + int(chosen.argmax()) if len(chosen) else 0

    def one_sided(self) -> list[str]:
        """What was never chosen, or always, from the most often offered down."""
        items = [item_name(self.net.constants, entry) for entry in range(self.net.constants.size)]
        cells = [f"{item} with {segment}" for item in items[: self.net.tastes.size] for segment in self.segments]
        names = [*items, *self.levels, *cells]
        offered, chosen = torch.cat([self.by_item, self.by_level, self.by_segment.flatten(1)], 1).tolist()
        return [
            f"{names[k]} ({'always' if chosen[k] else 'never'} chosen in {offered[k]:,.0f} offers)"
            for k in sorted(range(len(names)), key=lambda k: -offered[k])
            if offered[k] and chosen[k] in (0, offered[k])
        ]


@dataclass
class Flaws:
    """Masks over the terms."""

    collinear: Tensor  # no choices whatever could tell the term apart from others
    unbounded: Tensor  # separation leaves it without a standard error
    separating: Tensor  # the unbounded terms that have run off furthest


def flaws(solution: Solution, terms: Terms) -> Flaws:
    """Reads the directions in which the likelihood is flat at the solution.

    Those that were flat at zero too are collinearity. Those that have become flat are separation.
    """
    scale = solution.ridge.scale
    curvatures, directions = torch.linalg.eigh(solution.point.hessian / scale.outer(scale))
    flat = curvatures < FLAT
    sound_variance = (terms.map / scale @ directions[:, ~flat]).square() @ (1 / curvatures[~flat])
    directions = directions[:, flat] / scale[:, None]
    at_zero, rotation = torch.linalg.eigh(directions.T @ solution.uniform_hessian @ directions)
    directions = directions @ rotation

    def swamped(by: Tensor) -> Tensor:
        return (terms.map @ by).square().sum(1) / FLOOR > sound_variance + 1e-9 / terms.size**2

    collinear, separated = directions[:, at_zero < FLOOR / 100], directions[:, at_zero > 5 * FLAT]
    run = (terms.map @ separated @ (separated.T @ (solution.point.coefficients * scale**2)) * terms.size).abs()
    unidentified = swamped(collinear)
    unbounded = swamped(separated) & ~unidentified
    furthest = torch.cat([run * unbounded, run.new_zeros(1)]).max()
    return Flaws(unidentified, unbounded, unbounded & (run > 2) & (run > furthest / 4))
