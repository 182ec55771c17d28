"""Solves a multinomial logit in few passes over the data, and chooses its ridge."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.logit.likelihood import Likelihood
from tcnet_lightning.logit.newton import TOLERANCE, Point, Reduce, alone, descend, last_step, newton_step
from tcnet_lightning.logit.ridge import Ridge, Strengths
from tcnet_lightning.nets.mnl import MNLNetwork

SAMPLE = 16_000  # situations that give a table of twice as many or more its starting point, and its ridge
RIDGE_ROUNDS = 5
RIDGE_FACTORS = (0.01, 0.1, 0.3, 3.0, 10.0, 100.0)
RIDGE_RANGE = (0.01, 1e6)
RIDGE_GAIN = 0.05  # nats over the validation rows, below which a ridge is not worth changing


class Size(NamedTuple):
    choices: int  # the situations that have weight, each as often as its frequency
    weighted: bool  # the weights of those choices differ


@dataclass
class Solution:
    likelihood: Likelihood  # of the training rows
    point: Point
    ridge: Ridge
    strengths: Strengths
    uniform_hessian: Tensor  # [P, P] where all coefficients are zero, from the sample
    size: Size
    converged: bool


def better_strengths(validation: Likelihood, point: Point, ridge: Ridge, strengths: Strengths) -> Strengths:
    """Try each kind of ridge stronger and weaker. One Newton step stands in for each refit, and reads no data."""
    low, high = RIDGE_RANGE
    changes = [{name: min(max(now * by, low), high)} for name, now in strengths.items() for by in RIDGE_FACTORS]
    fits = [point.coefficients + newton_step(point, ridge(strengths | change))[0] for change in [{}, *changes]]
    losses = validation.losses(fits)
    gains, best = (losses[0] - losses[1:]).view(len(strengths), -1).max(1)
    better = dict(strengths)
    for kind in (gains > RIDGE_GAIN).nonzero()[:, 0].tolist():
        better |= changes[kind * len(RIDGE_FACTORS) + int(best[kind])]
    return better


def one_in(stride: int, index: Tensor) -> Tensor:
    """Marks about one index in `stride`: the same on any number of ranks, and by no pattern in the table."""
    return (index * 2654435761 >> 12) % stride == 0


def joined(batches: list[Batch]) -> Iterator[Batch]:
    """One batch for each run of batches of equal width."""
    names = [field.name for field in fields(Batch) if field.name != "duplicates"]
    for _, group in groupby(batches, lambda batch: batch.item.shape[1]):
        run = list(group)
        yield Batch(**{name: torch.cat([getattr(each, name) for each in run]) for name in names}, duplicates=None)


def subsample(whole: Likelihood, stride: int, visit: Callable[[Batch], None] | None = None) -> tuple[Likelihood, Size]:
    """About one situation in `stride`, held in memory, and the size of the whole."""
    sample, sums = [], whole.zeros(3)
    for batch in whole:
        frequency = batch.frequency.double()
        sums += torch.stack([frequency @ (batch.weight / frequency) ** power for power in range(3)])
        sample.append(batch if stride == 1 else batch.select(one_in(stride, batch.index)))
        if visit:
            visit(batch)
    count, total, squares = whole.reduce(sums).tolist()
    mean = total / count if count else 1.0
    sample = sample if stride == 1 else list(joined(sample))
    return replace(whole, batches=sample, unit=mean), Size(round(count), squares > (1 + 1e-9) * count * mean**2)


@torch.no_grad()
def solve(
    net: MNLNetwork,
    train: Iterable[Batch],
    validation: Iterable[Batch] = (),
    reduce: Reduce = alone,
    plain: bool = False,
    visit: Callable[[Batch], None] | None = None,
) -> Solution:
    """Set the net's coefficients to the maximum of the penalised likelihood. Every rank must call it.

    Args:
        train: This rank's batches, with the same situations and labels on every pass. Large batches are faster.
        validation: Batches that choose the ridge. Without any on any rank, the ridge is negligible.
        reduce: Sums a tensor over the ranks.
        plain: Without validation rows, do not shrink the terms of rare ids and levels either.
        visit: Is shown each training situation once, which saves its caller a pass over the data.
    """
    stride = max(net.schema.situations // SAMPLE, 1)
    sample, size = subsample(Likelihood(net, train, reduce=reduce), stride, visit)
    if not size.choices:
        raise ChoiceError("No training situation has a weight above 0, so there is nothing to fit.")
    # A split is smaller than the training rows as a rule, so it is thinned less.
    held_out, held_out_size = subsample(Likelihood(net, validation, reduce=reduce), -(-stride // 3))
    ridge = Ridge(net, plain and not held_out_size.choices)
    strengths = dict.fromkeys(ridge.kinds, 3.0) if held_out_size.choices else {}

    likelihood, point = sample, sample.at(sample.zeros(len(net.coefficients)))
    uniform_hessian = point.hessian
    if stride > 1:
        # The firm ridge keeps what is rare in the sample from running off.
        point, _ = descend(sample, point, ridge(strengths) + torch.diag(ridge.scale**2), ridge.scale, 0.1, True)
        likelihood = replace(sample, batches=train)
        point = likelihood.at(point.coefficients, point.hessian * stride)
    for _ in range(RIDGE_ROUNDS if strengths else 0):
        point, _ = descend(likelihood, point, ridge(strengths), ridge.scale, 1e-5 * size.choices)
        tried, strengths = strengths, better_strengths(held_out, point, ridge, strengths)
        if strengths == tried:
            break
    penalty = ridge(strengths)
    # In a large table `last_step` can finish from further off, and few terms make an early Hessian cheap.
    tolerance = max(0.1, 40 / len(ridge.scale)) if stride > 1 else TOLERANCE
    point, converged = descend(likelihood, point, penalty, ridge.scale, tolerance, confirm=True)
    point = last_step(point, penalty) if converged else point
    net.coefficients.copy_(point.coefficients)
    return Solution(likelihood, point, ridge, strengths, uniform_hessian, size, converged)
