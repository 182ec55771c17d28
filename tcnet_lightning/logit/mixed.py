"""The mixed logit's simulated likelihood."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from tcnet_lightning.logit.extension import Extension
from tcnet_lightning.logit.fitting import Fit, name_flaw
from tcnet_lightning.logit.newton import cholesky, newton_step
from tcnet_lightning.logit.people import People
from tcnet_lightning.nets.logits.mixed import MixedLogitNetwork
from tcnet_lightning.nets.logits.random_terms import standard_draws

POOL = 2**20  # draws of each term held at once; with more people than that serves, some share theirs
CACHE_CELLS = 2**18  # the utilities of so many items × draws are worked through at a time
LOG_ODDS_RANGE = (-60.0, 80.0)  # where float32 neither overflows nor slows down
NO_SPREAD = 0.1  # classical standard errors
PERFECT_CORRELATION = 0.99
DRAWS_SHIFT = 0.5  # standard errors by which other draws may move an estimate


def simulate(
    gaps: Tensor, columns: Tensor, deviations: Tensor, log_weights: Tensor, repeats: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """[n] the log of each person's weighted sum of likelihoods over R draws, and its analytic gradients.

    Args:
        gaps: [n, T, J] the fixed utilities of the items not chosen, less that of the chosen one.
        columns: [n, T, J, K] likewise, what the random coefficients multiply.
        deviations: [n, K, R] of the random coefficients.
        log_weights: [n, R] of the draws.
        repeats: [n, T] as in `People`.

    Returns:
        The logs, then their gradients by `gaps`, `deviations` and `log_weights`. The last are the posterior weights.
    """
    odds = torch.baddbmm(gaps.flatten(1)[..., None], columns.flatten(1, 2), deviations)
    odds = odds.clamp_(*LOG_ODDS_RANGE).exp_().unflatten(1, gaps.shape[1:])
    totals = odds.sum(2).add_(1)
    by_draw = torch.baddbmm(log_weights[:, None], repeats[:, None], totals.log(), alpha=-1)
    best = by_draw.amax(2, keepdim=True)
    posterior = by_draw.sub_(best).clamp_(min=-30).exp_()
    mass = posterior.sum(2, keepdim=True)
    # Each rival's probability, times its draw's posterior weight.
    odds.mul_(torch.div(posterior.div_(mass), totals, out=totals)[:, :, None])
    by_deviation = (columns * -repeats[..., None, None]).flatten(1, 2).mT @ odds.flatten(1, 2)
    log_sums = (best.double() + mass.double().log()).flatten()
    return log_sums, odds.sum(3) * -repeats[..., None], by_deviation, posterior[:, 0]


class Simulation(torch.autograd.Function):
    """Runs `simulate` on a few people at a time, so nothing with a value for each item and draw leaves the cache."""

    @staticmethod
    def forward(ctx: FunctionCtx, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        gaps, _, deviations, *_ = inputs
        size = max(CACHE_CELLS // max(gaps[0].numel() * deviations.shape[2], 1), 1)
        parts = [simulate(*part) for part in zip(*(each.split(size) for each in inputs), strict=True)]
        log_sums, by_gap, by_deviation, posterior = map(torch.cat, zip(*parts, strict=True))
        ctx.save_for_backward(by_gap, by_deviation)
        ctx.mark_non_differentiable(posterior)
        return log_sums, posterior

    @staticmethod
    def backward(ctx: FunctionCtx, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        by_gap, by_deviation = ctx.saved_tensors  # type: ignore[attr-defined]
        gradient = gradients[0].to(by_gap.dtype)[:, None, None]
        return by_gap * gradient, None, by_deviation * gradient, None, None


@dataclass
class MixedLikelihood(Extension):
    """A person's normal draws are centred on that person's posterior mean, and weighted to undo that shift.

    Such importance sampling reaches the people far out in a tail, who cause most of the simulation error.
    """

    net: MixedLogitNetwork
    draws: int
    centres: Tensor | None = None  # [people, K], by `People.number`

    rounding = 1e-7
    difference_step = 5e-3

    def log_likelihoods(self, coefficients: Tensor, people: People) -> Tensor:
        return self._simulate(coefficients, people, *self._draws(people))[0] - math.log(self.draws)

    @property
    def adaptations(self) -> tuple[float, ...]:
        """A single choice says too little of its person to be worth a shift."""
        panel = self.reduce(self.zeros() + sum(bool(people.repeats.sum(1).max() > 1.5) for people in self.people))
        return (3.0, 0.1) if panel else ()

    def adapt(self, coefficients: Tensor) -> None:
        centres = self.pool.new_zeros(self.count, len(self.net.terms))
        normal = centres.new_tensor([not term.bounded for term in self.net.terms])
        for people in self.people:
            draws, log_weights = self._draws(people)
            _, posterior = self._simulate(coefficients.expand(len(people), -1), people, draws, log_weights)
            centres[people.number] = normal * (draws @ posterior[..., None])[..., 0]
        self.centres = centres

    def _draws(self, people: People) -> tuple[Tensor, Tensor]:
        """[n, K, R], and the logarithms of their weights [n, R]."""
        draws = self.pool[people.number % len(self.pool)]
        if self.centres is None:
            return draws, draws.new_zeros(len(people), 1)
        centres = self.centres[people.number, None]
        log_weights = -(centres @ draws + centres @ centres.mT / 2)[:, 0]
        return draws.add_(centres.mT), log_weights

    def _simulate(
        self, coefficients: Tensor, people: People, draws: Tensor, log_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        net, batch, shape = self.net, people.batch, people.repeats.shape
        design = net.linear.design(batch)
        slots = batch.chosen.argsort(dim=1, descending=True, stable=True)

        def from_chosen(values: Tensor) -> Tensor:
            ordered = values.take_along_dim(slots[..., None], 1)
            return (ordered[:, 1:] - ordered[:, :1]).float().unflatten(0, shape)

        utilities = design.utilities(people.per_situation(net.medians(coefficients)))
        gaps = from_chosen(utilities.masked_fill(~batch.candidates, -torch.inf)[..., None])[..., 0]
        columns, deviations = from_chosen(net.columns(design)), net.deviations(coefficients, draws)
        return Simulation.apply(gaps, columns, deviations, log_weights, people.repeats.float())

    @property
    def count(self) -> int:
        """Enough to cover the numbers of this rank's people."""
        return max((int(people.number.max()) + 1 for people in self.people), default=1)

    @cached_property
    def pool(self) -> Tensor:
        """[sets, K, R]"""
        sets = max(min(self.count, POOL // self.draws), 1)
        return standard_draws(self.net.terms, self.draws, sets, self.seed).to(self.net.coefficients.device)

    def scale(self) -> Tensor:
        scale, terms = super().scale(), self.net.terms
        scale[: self.net.sizes[0]][self.net.signs != 0] = 1
        rows = scale.new_tensor([1.0 if term.number is None else scale[term.number] for term in terms])
        scale[self.net.sizes[0] :] = torch.cat([rows, rows[[second for _, second in self.net.pairs]]])
        return scale

    def starts(self) -> list[Tensor]:
        """The multinomial logit, with some spread: none at all would be a stationary point."""
        net, scale, linear = self.net, self.scale(), self.base.point.coefficients
        logarithms = linear.abs().maximum(0.05 / self.base.linear.ridge.scale).log()
        spreads = 0.5 / scale[net.sizes[0] :][: len(net.terms)]
        for k, term in enumerate(net.terms):
            if term.number is not None and not term.sign:
                spreads[k] += linear[term.number].abs() / 2
        return [torch.cat([torch.where(net.signs == 0, linear, logarithms), spreads, self.zeros(len(net.pairs))])]

    def terms(self, coefficients: Tensor) -> tuple[list[str], Tensor]:
        net, names = self.net, list(self.base.terms.names)
        means = list(self.base.terms.map @ net.medians(coefficients))
        covariance = net.factor(coefficients) @ net.factor(coefficients).T
        spreads = covariance.diagonal().sqrt()
        for term, spread in zip(net.terms, spreads, strict=True):
            if term.sign:
                row = names.index(term.name)
                names[row], means[row] = f"mean of log: {term.name}", means[row].abs().log()
            names.append(f"{'sd of log' if term.sign else 'spread' if term.bounded else 'sd'}: {term.name}")
            means.append(spread if term.sign else spread / term.unit)
        for first, second in net.pairs:
            names.append(f"correlation: {net.terms[first].name}, {net.terms[second].name}")
            means.append(covariance[first, second] / (spreads[first] * spreads[second]))
        return names, torch.stack(means)

    def review(self, fit: Fit) -> Fit:
        net, names, linear = self.net, fit.terms.names, self.base.point.coefficients
        factor = cholesky(fit.point.hessian + fit.penalty)
        errors = torch.linalg.solve_triangular(factor, fit.terms.map.T, upper=False).norm(dim=0)
        errors = errors.masked_fill(fit.undetermined, torch.nan)
        correlations = slice(len(names) - len(net.pairs), None)
        spreads = slice(len(self.base.values), correlations.start)

        # One Newton step shows where twice as many other draws would put the estimates.
        other = replace(self, draws=2 * self.draws, seed=self.seed + 1).at(fit.point.coefficients, fit.point.hessian)
        shifts = fit.terms.map @ newton_step(other, fit.penalty)[0]
        notes = name_flaw(
            f"Too few draws: other ones move these estimates by over {DRAWS_SHIFT} standard errors, so raise `draws`",
            names,
            shifts.abs() > DRAWS_SHIFT * errors,
        )
        notes += name_flaw(
            "The data favours the other sign than the distribution allows (see `lognormal` and `negative_lognormal`)",
            [term.name for term in net.terms if term.sign and term.sign * linear[term.number] < 0],
        )
        notes += name_flaw(
            "No spread is found, so the coefficient may as well be fixed, and this term's error is unreliable",
            names[spreads],
            fit.values[spreads] < NO_SPREAD * errors[spreads],
        )
        notes += name_flaw(
            "A correlation of almost ±1 means that one taste determines another, and its error is unreliable",
            names[correlations],
            fit.values[correlations].abs() > PERFECT_CORRELATION,
        )
        return replace(fit, notes=fit.notes + notes)
