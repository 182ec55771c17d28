"""Finds the terms that the data cannot pin down: constant, collinear or separated ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.logit.likelihood import by_entry, entry_totals
from tcnet_lightning.logit.newton import Reduce
from tcnet_lightning.logit.ridge import FLOOR
from tcnet_lightning.logit.solver import Solution
from tcnet_lightning.logit.terms import Terms
from tcnet_lightning.nets.mnl import MNLNetwork

FLAT = 200 * FLOOR  # a separated term stops where its curvature is about FLOOR times its value
NO_CURVATURE = FLOOR / 100


class Tally:
    """How often each item and item level was on offer and was chosen; for items, also within each customer segment.

    Counting finds separation that a ridge would hide from the curvature.
    """

    def __init__(self, net: MNLNetwork) -> None:
        self.net, numbers = net, net.schema.customer_numbers
        self.flags = [k for k, number in enumerate(numbers) if len(number.knots) == 2]
        self.segments = [
            *(f"{numbers[k].label} {sign} {round(numbers[k].range[0], 5) + 0:g}" for sign in "=>" for k in self.flags),
            *(each.level_name(entry) for each in net.customer_levels for entry in range(each.size)),
        ]
        self.levels = [each.level_name(entry) for each in net.item_levels for entry in range(each.size)]
        new = net.coefficients.detach().double()
        self.cuts = new.new_tensor([0.999 * numbers[k].knots[0] + 0.001 * numbers[k].knots[1] for k in self.flags])
        self.by_item = new.new_zeros(2, net.constants.size)
        self.by_level = new.new_zeros(2, len(self.levels))
        self.by_segment = new.new_zeros(2, net.tastes.size, len(self.segments))

    def add(self, batch: Batch) -> None:
        design, schema = self.net.design(batch), self.net.schema
        raised = design.customer[:, self.flags] > self.cuts
        segments = torch.cat([~raised, raised, design.customer[:, len(schema.customer_numbers) :] > 0], 1).double()
        real_choices = batch.frequency.double() * (batch.candidates.sum(1) > 1)
        for k, mask in enumerate([batch.candidates, batch.chosen]):
            rows = mask * real_choices[:, None]
            self.by_item[k] += entry_totals(rows[..., None], design.constant, design.constants)[:, 0]
            if self.levels:
                self.by_level[k] += rows.flatten() @ design.features[..., -len(self.levels) :].flatten(0, 1).double()
            if self.segments:
                self.by_segment[k] += by_entry(rows, design.taste, design.tastes).T @ segments

    def sum_over_ranks(self, reduce: Reduce) -> None:
        for counts in (self.by_item, self.by_level, self.by_segment):
            if counts.numel():
                counts.copy_(reduce(counts))

    def most_chosen(self) -> int:
        """Among the items with terms of their own."""
        chosen = self.by_item[1, 1 : self.net.tastes.size]
        return 1 + int(chosen.argmax()) if len(chosen) else 0

    def one_sided(self) -> list[str]:
        """What was never chosen, or always, from the most often offered down."""
        items = [self.net.constants.item_name(entry) for entry in range(self.net.constants.size)]
        cells = [f"{item} with {segment}" for item in items[: self.net.tastes.size] for segment in self.segments]
        names = [*items, *self.levels, *cells]
        offered, chosen = torch.cat([self.by_item, self.by_level, self.by_segment.flatten(1)], 1).tolist()
        return [
            f"{names[k]} ({'always' if chosen[k] else 'never'} chosen in {offered[k]:,.0f} offers)"
            for k in sorted(range(len(names)), key=lambda k: -offered[k])
            if offered[k] and chosen[k] in (0, offered[k])
        ]


class Curvature:
    """The directions of the coefficients in which the loss is flat at a solution, and those in which it is not."""

    def __init__(self, hessian: Tensor, scale: Tensor, threshold: float = FLAT) -> None:
        values, vectors = torch.linalg.eigh(hessian / scale.outer(scale))
        flat, directions = values < threshold, vectors / scale[:, None]
        self.flat = directions[:, flat]  # [P, n]
        self.sound = directions[:, ~flat] / values[~flat].sqrt()  # the root of the covariance in the others
        self.curved = vectors[:, ~flat] * scale[:, None]

    def without_floor(self, penalty: Tensor) -> Tensor:
        """The penalty with its floor taken off the directions that need none, so that it biases no estimate."""
        return penalty - FLOOR * self.curved @ self.curved.T

    def swamped(self, terms: Terms, directions: Tensor) -> Tensor:
        """Marks the terms whose variance comes mostly from some flat directions."""
        sound = (terms.map @ self.sound).square().sum(1)
        return (terms.map @ directions).square().sum(1) / FLOOR > sound + 1e-9 / terms.size**2


@dataclass
class Flaws:
    """Masks over the terms."""

    collinear: Tensor  # no choices whatever could tell the term apart from others
    unbounded: Tensor  # separation leaves it without a standard error
    separating: Tensor  # the unbounded terms that have run off furthest
    redundant: int  # how many of the collinear terms could go


class Diagnosis(Curvature):
    """A multinomial logit's flat directions. Those flat at zero too are collinearity, and the others separation."""

    def __init__(self, solution: Solution) -> None:
        self.point, self.scale = solution.point, solution.ridge.scale
        super().__init__(self.point.hessian, self.scale)
        at_zero, rotation = torch.linalg.eigh(self.flat.T @ solution.uniform_hessian @ self.flat)
        directions = self.flat @ rotation
        now = (directions * (self.point.hessian @ directions)).sum(0)
        null = (at_zero < NO_CURVATURE) & (now < NO_CURVATURE)
        # What is rare may be missing from the sample that gave the curvature at zero.
        flattened = (at_zero > 5 * now) | (at_zero < NO_CURVATURE)
        self.null, self.separated = directions[:, null], directions[:, flattened & ~null]

    def flaws(self, terms: Terms) -> Flaws:
        separated_part = self.separated @ (self.separated.T @ (self.point.coefficients * self.scale**2))
        run = (terms.map @ separated_part * terms.size).abs()
        collinear = self.swamped(terms, self.null)
        unbounded = self.swamped(terms, self.separated) & ~collinear
        furthest = torch.cat([run * unbounded, run.new_zeros(1)]).max()
        moves = terms.map[collinear] @ self.null
        redundant = int(torch.linalg.matrix_rank(moves / moves.norm(dim=1, keepdim=True), atol=1e-4))
        return Flaws(collinear, unbounded, unbounded & (run > 2) & (run > furthest / 4), redundant)
