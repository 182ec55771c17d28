"""Fits a logit that extends the multinomial one, from that one's solution and a likelihood for each person."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from tcnet_lightning.logit.covariance import score_products
from tcnet_lightning.logit.diagnosis import FLAT, NO_CURVATURE, Curvature
from tcnet_lightning.logit.fitting import Fit, name_flaw
from tcnet_lightning.logit.newton import Objective, Point, Scores, descend, newton_step
from tcnet_lightning.logit.people import People
from tcnet_lightning.logit.ridge import FLOOR, Strengths
from tcnet_lightning.logit.terms import Terms

NEAR = 1e-3  # nats, like the next; so close to the maximum, the Hessian is that of the maximum
TOLERANCE = 1e-6
HESSIANS = 4
MAX_TASTE_RIDGE = 1.0


@dataclass
class Extension(Objective):
    """A subclass gives `log_likelihoods`, `start`, `terms` and `review`.

    The net's coefficients begin with `copies` sets of those of its multinomial logit.
    """

    people: list[People]  # this rank's share
    base: Fit  # of the multinomial logit with the same terms
    seed: int

    cheap_hessian = False
    difference_step: ClassVar[float] = 1e-5
    """For the Hessian, in standard errors."""

    flat: ClassVar[float] = FLAT
    """The curvature below which a direction counts as flat."""

    def __post_init__(self) -> None:
        self.reduce, self.unit = self.base.objective.reduce, self.base.objective.unit

    @abstractmethod
    def log_likelihoods(self, coefficients: Tensor, people: People) -> Tensor:
        """[n] of each person's choices. Each has a copy of the coefficients [n, P], whose gradient is their score."""

    @abstractmethod
    def start(self, penalty: Tensor) -> Point:
        """From where to descend to the maximum."""

    @abstractmethod
    def terms(self, coefficients: Tensor) -> tuple[list[str], Tensor]:
        """The names and values that users read. The values are differentiable."""

    @abstractmethod
    def review(self, fit: Fit) -> Fit:
        """The fit, with notes on the flaws that are particular to this model."""

    @property
    def copies(self) -> int:
        return 1

    def order(self, coefficients: Tensor) -> Tensor:
        """[P] the order in which to put the coefficients, among those that give the same model."""
        return torch.arange(len(coefficients), device=coefficients.device)

    def scale(self) -> Tensor:
        """[P] the change in utility that a unit of each coefficient ordinarily makes."""
        linear = self.base.linear.ridge.scale.repeat(self.copies)
        return torch.cat([linear, linear.new_ones(len(self.net.coefficients) - len(linear))])

    def strengths(self) -> Strengths:
        """The multinomial logit's. But tastes for an item or level may be strong even where they cancel on average."""
        return {
            kind: min(strength, MAX_TASTE_RIDGE) if kind in ("constants", "item levels") else strength
            for kind, strength in self.base.ridge.items()
        }

    def penalty(self) -> Tensor:
        return self._extended(self.base.linear.ridge(self.strengths()), FLOOR)

    def at(self, coefficients: Tensor, estimate: Tensor | None = None) -> Point:
        """Without an estimate of the Hessian, it takes that of BHHH: the sum of score × scoreᵀ."""
        terms = len(coefficients)
        loss, gradient = self.zeros(), self.zeros(terms)
        hessian = self.zeros(terms, terms) if estimate is None else estimate
        for people in self.people:
            part, scores = self._differentiate(coefficients, people)
            loss += part
            gradient += scores.rows.sum(0)
            if estimate is None:
                # A sum of squares of weighted scores would count each weight twice.
                score_products([scores._replace(frequency=people.weight / self.unit)], hessian)
        if estimate is None:  # it has no full rank where people are few
            hessian = self.reduce(hessian) + self._extended(self.base.point.hessian / 100, 1.0)
        return Point(coefficients, self.reduce(loss), self.reduce(gradient), hessian, exact=False)

    def scores(self, coefficients: Tensor, wanted: Tensor | None = None) -> Iterator[Scores]:
        for whole in self.people:
            people = whole if wanted is None else whole.select(wanted[whole.index])
            if len(people):
                yield self._differentiate(coefficients, people)[1]

    def with_hessian(self, point: Point, penalty: Tensor) -> Point:
        """By differences of the gradient, along the axes of the point's estimate. Null axes are skipped."""
        scale = self.scale()
        values, axes = torch.linalg.eigh(point.hessian / scale.outer(scale))
        axes = axes[:, values.abs() > NO_CURVATURE].T
        directions = axes / scale
        lengths = self.difference_step * ((directions @ (point.hessian + penalty)) * directions).sum(1).abs().rsqrt()
        steps = lengths[:, None] * directions
        changes = (
            torch.stack([self.at(point.coefficients + step, point.hessian).gradient for step in steps]) - point.gradient
        )
        products = changes @ steps.T / lengths.outer(lengths)
        return replace(point, hessian=(axes * scale).T @ (products + products.T) @ (axes * scale) / 2, exact=True)

    def _differentiate(self, coefficients: Tensor, people: People) -> tuple[Tensor, Scores]:
        with torch.enable_grad():
            copies = coefficients.expand(len(people), -1).requires_grad_()
            loss = -(people.weight / self.unit) @ self.log_likelihoods(copies, people)
            (rows,) = torch.autograd.grad(loss, copies)
        return loss.detach(), Scores(people.index, rows, people.frequency)

    def _extended(self, linear: Tensor, curvature: float) -> Tensor:
        """[P, P] from a matrix of the multinomial logit, and a curvature for the other coefficients."""
        others = self.scale()[self.copies * len(linear) :]
        return torch.block_diag(*[linear] * self.copies, torch.diag(curvature * others**2))


def maximise(model: Extension, scale: Tensor) -> tuple[Point, Tensor, bool]:
    """The maximum with its exact Hessian, the penalty that it needs, and whether it was reached."""
    penalty = ridge = model.penalty()
    point = model.start(ridge)
    point, _ = descend(model, point, ridge, scale, NEAR / 10)
    for _ in range(HESSIANS):
        exact = model.with_hessian(point.reordered(model.order(point.coefficients)), penalty)
        penalty = Curvature(exact.hessian + ridge, scale, model.flat).without_floor(ridge)
        values, axes = torch.linalg.eigh(exact.hessian)  # BFGS must start from a Hessian that curves up
        point, converged = descend(
            model, replace(exact, hessian=axes * values.abs() @ axes.T), penalty, scale, TOLERANCE
        )
        if model.agreed(exact.penalised(penalty) - point.penalised(penalty)) < NEAR:
            break
    point = replace(point, hessian=exact.hessian, exact=True)
    lowest = torch.linalg.eigvalsh((point.hessian + penalty) / scale.outer(scale))[0]
    near = model.agreed(newton_step(point, penalty)[1]) < NEAR
    return point, penalty, (converged or near) and model.agreed(lowest) > -FLAT


@torch.no_grad()
def fit_extension(model: Extension) -> Fit:
    """Set the net's coefficients to the maximum of the penalised likelihood. Every rank must call it."""
    base, scale = model.base, model.scale()
    point, penalty, converged = maximise(model, scale)
    model.net.coefficients.copy_(point.coefficients)
    if base.rare_separated:
        linear = point.coefficients[: model.copies * len(base.penalty)].view(model.copies, -1)
        model.net.coefficients[: linear.numel()] = base.linear.ridge.make_typical(linear).flatten()

    names, values = model.terms(point.coefficients)
    derivatives = torch.func.jacrev(lambda coefficients: model.terms(coefficients)[1])(point.coefficients)
    terms = Terms(names, derivatives, 1 / (derivatives / scale).norm(dim=1))
    curvature = Curvature(point.hessian + penalty, scale, model.flat)
    undetermined = curvature.swamped(terms, curvature.flat)
    explained = torch.zeros_like(undetermined)
    explained[: model.copies * len(base.values)] = base.undetermined.repeat(model.copies)
    flat = "The likelihood is flat in these terms, so they have no standard error"
    fit = replace(
        base,
        objective=model,
        point=point,
        penalty=penalty,
        ridge=model.strengths(),
        converged=converged,
        terms=terms,
        values=values,
        undetermined=undetermined | explained,
        redundant=base.redundant * model.copies,
        notes=base.notes + name_flaw(flat, names, undetermined & ~explained),
    )
    return model.review(fit)
