"""The optimiser of every logit: Newton's method, with BFGS updates standing in for Hessians that would cost more."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from tcnet_lightning.nets.mnl import LogitNetwork

Reduce = Callable[[Tensor], Tensor]
"""Sums a tensor over the ranks."""

MAX_STEPS = 400
MAX_BACKTRACKS = 40
TOLERANCE = 1e-7  # nats over all situations
SHORT_STEP = 0.01  # in utility


def alone(tensor: Tensor) -> Tensor:
    return tensor


@dataclass
class Point:
    """The loss around some coefficients, without the ridge."""

    coefficients: Tensor  # [P]
    loss: Tensor  # [] the weighted negative log-likelihood
    gradient: Tensor  # [P]
    hessian: Tensor  # [P, P]
    exact: bool  # the Hessian was computed here, and is no estimate

    def penalised(self, penalty: Tensor) -> Tensor:
        return self.loss + self.coefficients @ penalty @ self.coefficients / 2

    def reordered(self, order: Tensor) -> "Point":
        return Point(self.coefficients[order], self.loss, self.gradient[order], self.hessian[order][:, order], False)


class Scores(NamedTuple):
    """The loss's gradient for each of n independent observations."""

    situation: Tensor  # [n] each one's first situation, as in `Batch.index`
    rows: Tensor  # [n, P]
    frequency: Tensor  # [n] how many equal observations each row sums


@dataclass
class Objective(ABC):
    """A net's negative log-likelihood, summed over the ranks."""

    net: LogitNetwork
    _: KW_ONLY
    reduce: Reduce = alone
    unit: float = 1.0  # the weight that counts as one choice

    cheap_hessian: ClassVar[bool] = True
    """Whether `at` computes the exact Hessian, in one pass."""

    rounding: ClassVar[float] = 1e-12
    """The relative error of the loss."""

    @abstractmethod
    def at(self, coefficients: Tensor, estimate: Tensor | None = None) -> Point:
        """One pass over the data. Given an estimate of the Hessian, it saves the work of computing one."""

    @abstractmethod
    def scores(self, coefficients: Tensor, wanted: Tensor | None = None) -> Iterator[Scores]:
        """Of this rank's observations, or of those whose index is marked in `wanted` [N]."""

    def zeros(self, *shape: int) -> Tensor:
        return self.net.coefficients.new_zeros(shape, dtype=torch.float64)

    def agreed(self, value: Tensor) -> float:
        """The ranks' mean. Decisions rest on it, so that rounding on one machine cannot send its rank another way."""
        total, ranks = self.reduce(torch.stack([value, torch.ones_like(value)]))
        return float(total / ranks)


def cholesky(curvature: Tensor) -> Tensor:
    """The Cholesky factor. Directions that curve down, by rounding or far from a maximum, count as curving up."""
    factor, failed = torch.linalg.cholesky_ex(curvature)
    if not failed:
        return factor
    values, vectors = torch.linalg.eigh(curvature)
    values = values.abs().clamp(min=1e-13 * values.abs().max())
    return torch.linalg.qr((vectors * values.sqrt()).T, mode="r").R.T


def newton_step(point: Point, penalty: Tensor) -> tuple[Tensor, Tensor]:
    """The step to the minimum of the quadratic model, and twice the fall that it promises."""
    gradient, curvature = point.gradient + penalty @ point.coefficients, point.hessian + penalty
    curvature.diagonal().mul_(1 + 1e-12)  # rounding must not make a flat direction curve down
    step = -torch.cholesky_solve(gradient[:, None], cholesky(curvature))[:, 0]
    return step, -gradient @ step


def secant(old: Point, new: Point) -> Point:
    """The BFGS update of a reused Hessian, with Powell's damping. It stays fit for use with any penalty."""
    step = new.coefficients - old.coefficients
    seen, expected = new.gradient - old.gradient, old.hessian @ step
    if expected @ step <= 1e-12 * (old.hessian.diagonal() @ step**2):
        return new
    ratio = (seen @ step) / (expected @ step)
    if ratio < 0.2:
        seen = torch.lerp(expected, seen, 0.8 / (1 - ratio))
    change = seen.outer(seen / (seen @ step)) - expected.outer(expected / (expected @ step))
    return replace(new, hessian=old.hessian + change)


def descend(
    objective: Objective, point: Point, penalty: Tensor, scale: Tensor, tolerance: float, confirm: bool = False
) -> tuple[Point, bool]:
    """Step until less than `tolerance` is left to gain, and say whether it got there.

    A Hessian is reused for as long as progress is fast.

    Args:
        scale: [P] the change in utility that a unit of each coefficient ordinarily makes.
        confirm: End on an exact Hessian, where the step that remains is too short to change it, or gains nothing.
    """
    before = torch.inf
    for _ in range(MAX_STEPS):
        step, promised = newton_step(point, penalty)
        gain = objective.agreed(promised)
        move = objective.agreed((step * scale).abs().max())
        if gain < tolerance and (not confirm or (point.exact and (move < SHORT_STEP or gain < TOLERANCE))):
            return point, True
        renew = objective.cheap_hessian and (gain > before / 4 or (confirm and gain < 1000 * tolerance))
        # Where probabilities are near 0 or 1 the curvature vanishes, and a full step would leap far too far.
        reach = objective.agreed((point.coefficients * scale).abs().max().clamp(min=4))
        length = reach / max(move, reach)
        for _ in range(MAX_BACKTRACKS):
            trial = objective.at(point.coefficients + length * step, None if renew else point.hessian)
            fall = point.penalised(penalty) - trial.penalised(penalty) + objective.rounding * (1 + point.loss)
            if objective.agreed(fall) >= 1e-4 * length * gain:
                break
            length /= 4
        else:
            break
        point, before = trial if renew or gain < tolerance else secant(point, trial), gain
    return point, False


def last_step(point: Point, penalty: Tensor) -> Point:
    """A step so short that the quadratic model gives its outcome without another pass."""
    step = newton_step(point, penalty)[0]
    loss = point.loss + step @ (point.gradient + point.hessian @ step / 2)
    return replace(
        point, coefficients=point.coefficients + step, loss=loss, gradient=point.gradient + point.hessian @ step
    )
