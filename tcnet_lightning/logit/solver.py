"""Newton's method with few passes over the data, and the choice of the ridge."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.logit.likelihood import Likelihood, Point, Reduce, alone
from tcnet_lightning.logit.ridge import Ridge, Strengths
from tcnet_lightning.nets.mnl import MNLNetwork

SAMPLE = 16_000  # situations that give a table of twice as many or more its starting point, and its ridge
MAX_STEPS = 200
TOLERANCE = 1e-7  # nats over all situations
SHORT_STEP = 0.01  # in utility
RIDGE_ROUNDS = 5
RIDGE_FACTORS = (0.01, 0.1, 0.3, 3.0, 10.0, 100.0)
RIDGE_RANGE = (0.01, 1e6)
RIDGE_GAIN = 0.05  # nats over the validation rows, below which a ridge is not worth changing


@dataclass
class Solution:
    likelihood: Likelihood  # of the training rows
    point: Point
    ridge: Ridge
    strengths: Strengths
    uniform_hessian: Tensor  # [P, P] where all coefficients are zero, from the sample
    situations: int
    weighted: bool  # the weights differ
    converged: bool


def newton_step(point: Point, penalty: Tensor) -> tuple[Tensor, Tensor]:
    """The step to the minimum of the quadratic model, and twice the fall that it promises."""
    gradient, curvature = point.gradient + penalty @ point.coefficients, point.hessian + penalty
    curvature.diagonal().mul_(1 + 1e-12)  # rounding must not make a flat direction curve down
    step = -torch.cholesky_solve(gradient[:, None], torch.linalg.cholesky(curvature))[:, 0]
    return step, -gradient @ step


def secant(old: Point, new: Point, penalty: Tensor) -> Point:
    """The BFGS correction of a reused Hessian."""
    step = new.coefficients - old.coefficients
    seen, expected = new.gradient - old.gradient + penalty @ step, old.hessian @ step + penalty @ step
    return replace(
        new, hessian=old.hessian + seen.outer(seen / (seen @ step)) - expected.outer(expected / (expected @ step))
    )


def descend(
    likelihood: Likelihood, point: Point, penalty: Tensor, scale: Tensor, tolerance: float, confirm: bool = False
) -> tuple[Point, bool]:
    """Steps until less than `tolerance` is left to gain, and says whether it got there.

    A Hessian is reused for as long as progress is fast. With `confirm`, the last one is exact, and the step that
    remains is too short to change it, or gains nothing.
    """

    def objective(at: Point) -> Tensor:
        return at.loss + at.coefficients @ penalty @ at.coefficients / 2

    before = torch.inf
    for _ in range(MAX_STEPS):
        step, promised = newton_step(point, penalty)
        gain = likelihood.agreed(promised)
        move = likelihood.agreed((step * scale).abs().max())
        if gain < tolerance and (not confirm or (point.exact and (move < SHORT_STEP or gain < TOLERANCE))):
            return point, True
        renew = gain > before / 4 or (confirm and gain < 1000 * tolerance)
        # Where probabilities are near 0 or 1 the curvature vanishes, and a full step would leap far too far.
        reach = likelihood.agreed((point.coefficients * scale).abs().max().clamp(min=4))
        length = reach / max(move, reach)
        for _ in range(MAX_STEPS):
            trial = likelihood.at(point.coefficients + length * step, None if renew else point.hessian)
            fall = likelihood.agreed(objective(point) - objective(trial) + 1e-12 * (1 + point.loss))
            if fall >= 1e-4 * length * gain:
                break
            length /= 4
        point, before = trial if renew or gain < tolerance else secant(point, trial, penalty), gain
    return point, False


def better_strengths(validation: Likelihood, point: Point, ridge: Ridge, strengths: Strengths) -> Strengths:
    """Tries each kind of ridge stronger and weaker. One Newton step stands in for each refit, and reads no data."""
    low, high = RIDGE_RANGE
    changes = [{name: min(max(now * by, low), high)} for name, now in strengths.items() for by in RIDGE_FACTORS]
    fits = [point.coefficients + newton_step(point, ridge(strengths | change))[0] for change in [{}, *changes]]
    losses = validation.losses(fits)
    gains, best = (losses[0] - losses[1:]).view(len(strengths), -1).max(1)
    better = dict(strengths)
    for kind in (gains > RIDGE_GAIN).nonzero()[:, 0].tolist():
        better |= changes[kind * len(RIDGE_FACTORS) + int(best[kind])]
    return better


def subsample(whole: Likelihood, stride: int) -> tuple[Likelihood, int, Tensor]:
    """About one situation in `stride`, held in memory; the number of all; and their weights' mean and variance."""
    sample, sums = [], whole.zeros(3)
    for batch in whole:
        weight = batch.weight.double()
        sums += torch.stack([(weight**power).sum() for power in range(3)])
        # A hash of the index picks the same situations on any number of ranks, and follows no pattern in the table.
        sample.append(batch if stride == 1 else batch.select((batch.index * 2654435761 >> 12) % stride == 0))
    count, total, squares = whole.reduce(sums)
    mean = total / count.clamp(min=1)
    return replace(whole, batches=sample, unit=float(mean)), int(count), squares / count - mean**2


@torch.no_grad()
def solve(
    net: MNLNetwork, train: Iterable[Batch], validation: Iterable[Batch] = (), reduce: Reduce = alone
) -> Solution:
    """Sets the net's coefficients to the maximum of the penalised likelihood. Every rank must call it.

    Args:
        train: This rank's batches, with the same situations and labels on every pass. Large batches are faster.
        validation: Batches that choose the ridge. Without any on any rank, the ridge is negligible.
        reduce: Sums a tensor over the ranks.
    """
    stride = max(net.schema.situations // SAMPLE, 1)
    sample, situations, variance = subsample(Likelihood(net, train, reduce), stride)
    if not situations:
        raise ChoiceError("No training situation has a weight above 0, so there is nothing to fit.")
    ridge = Ridge(net)
    # A split is smaller than the training rows as a rule, so it is thinned less.
    held_out, held_out_situations, _ = subsample(
        Likelihood(net, validation if ridge.kinds else (), reduce), -(-stride // 3)
    )
    strengths = dict.fromkeys(ridge.kinds, 3.0) if held_out_situations else {}

    likelihood, point = sample, sample.at(sample.zeros(len(net.coefficients)))
    uniform_hessian = point.hessian
    if stride > 1:
        # The firm ridge keeps what is rare in the sample from running off.
        point, _ = descend(
            sample, point, ridge(strengths) + torch.diag(ridge.scale**2), ridge.scale, TOLERANCE, confirm=True
        )
        likelihood = replace(sample, batches=train)
        point = likelihood.at(point.coefficients, point.hessian * stride)
    for _ in range(RIDGE_ROUNDS if strengths else 0):
        point, _ = descend(likelihood, point, ridge(strengths), ridge.scale, 1e-5 * situations)
        tried, strengths = strengths, better_strengths(held_out, point, ridge, strengths)
        if strengths == tried:
            break
    penalty = ridge(strengths)
    point, converged = descend(likelihood, point, penalty, ridge.scale, 0.1 if stride > 1 else TOLERANCE, confirm=True)
    # The last step is so short that the quadratic model gives its outcome without another pass.
    step = newton_step(point, penalty)[0] * converged
    loss = point.loss + step @ (point.gradient + point.hessian @ step / 2)
    point = replace(point, coefficients=point.coefficients + step, loss=loss)
    net.coefficients.copy_(point.coefficients)
    weighted = bool(variance > 1e-9 * sample.unit**2)
    return Solution(likelihood, point, ridge, strengths, uniform_hessian, situations, weighted, converged)
