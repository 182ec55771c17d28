"""The mixed logit's simulated likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from tcnet_lightning.logit.extension import Extension
from tcnet_lightning.logit.fitting import Fit, name_flaw
from tcnet_lightning.logit.newton import Point, cholesky, descend, newton_step
from tcnet_lightning.logit.people import People
from tcnet_lightning.logit.posterior import Posteriors
from tcnet_lightning.logit.ridge import FLOOR
from tcnet_lightning.logit.simulation import Simulation
from tcnet_lightning.nets.logits.mixed import MixedLogitNetwork
from tcnet_lightning.nets.logits.random_terms import standard_draws

POOL = 2**20  # draws of each term held at once; with more people than that serves, some share theirs
MANY_CHOICES = 300  # of one person, whose log-likelihood then needs float64
ROUGH_DRAWS = 128  # on the way to the maximum
ROUGH_TOLERANCE = 0.1  # nats
MAX_ROUNDS = 8  # of adapting the draws and descending
STRETCH = 0.5  # of the tails of a person's own draws
NO_SPREAD = 0.1  # classical standard errors
PERFECT_CORRELATION = 0.99
DRAWS_SHIFT = 0.5  # standard errors by which other draws may move an estimate


@dataclass(frozen=True)
class Anchor:
    """Where the people's posteriors were last approximated."""

    coefficients: Tensor  # [P]
    centres: Tensor  # [people, K, 1] the posterior means of the standard draws, by `People.number`


@dataclass
class MixedLikelihood(Extension):
    """In a panel, each person's normal draws come from near their posterior, and are weighted to undo that.

    Such importance sampling reaches people far out in a tail, and those whose many choices leave few tastes likely.
    """

    net: MixedLogitNetwork
    draws: int
    anchor: Anchor | None = None

    rounding = 1e-7
    difference_step = 5e-3
    flat = 20 * FLOOR  # the scale of utility can be weakly identified, and separation has been found before

    def log_likelihoods(self, coefficients: Tensor, people: People) -> Tensor:
        return self._simulate(coefficients, people)[0] - math.log(self.draws)

    def start(self, penalty: Tensor) -> Point:
        """The maximum with few draws. A single choice says too little of its person for the draws to adapt."""
        panel = self.reduce(self.zeros() + sum(bool(people.repeats.sum(1).max() > 1.5) for people in self.people))
        rough, coefficients = replace(self, draws=min(self.draws, ROUGH_DRAWS)), self._first_guess()
        for _ in range(MAX_ROUNDS):
            if panel:
                rough.adapt(coefficients)
            before = rough.at(coefficients)
            after = descend(rough, before, penalty, self.scale(), ROUGH_TOLERANCE)[0]
            coefficients = after.coefficients
            if not panel or self.agreed(before.penalised(penalty) - after.penalised(penalty)) < 10 * ROUGH_TOLERANCE:
                break
        if panel:
            self.anchor = rough.anchor
            self.adapt(coefficients)
        return self.at(coefficients)

    def adapt(self, coefficients: Tensor) -> None:
        """Find each person's posterior mode, and from draws around it the posterior mean."""
        centres = self.zeros(self.count, len(self.net.terms), 1) if self.anchor is None else self.anchor.centres.clone()
        self.anchor = Anchor(coefficients, centres)
        for people in self.people:
            posteriors = self._posteriors(coefficients, people)[0]
            centres[people.number] = posteriors.modes(centres[people.number])
            _, weights, draws = self._simulate(coefficients.expand(len(people), -1), people)
            centres[people.number] = (draws @ weights[..., None]).double()

    def _posteriors(self, coefficients: Tensor, people: People) -> tuple[Posteriors, Callable[[Tensor], Tensor]]:
        """Under coefficients [P]; and the function that gives what each person's other ones [n, P] add to the gaps."""
        net, batch = self.net, people.batch
        design, medians = net.linear.design(batch), net.medians(coefficients)
        slots = batch.chosen.argsort(dim=1, descending=True, stable=True)

        def from_chosen(values: Tensor) -> Tensor:
            ordered = values.gather(1, slots[..., None].expand_as(values))
            return (ordered[:, 1:] - ordered[:, :1]).unflatten(0, people.repeats.shape)

        def changes(others: Tensor) -> Tensor:
            return from_chosen(design.utilities(people.per_situation(net.medians(others) - medians))[..., None])[..., 0]

        gaps = from_chosen(design.utilities(medians).masked_fill(~batch.candidates, -torch.inf)[..., None])[..., 0]
        return Posteriors(net, coefficients, gaps, from_chosen(net.columns(design)), people.repeats), changes

    def _simulate(self, coefficients: Tensor, people: People) -> tuple[Tensor, Tensor, Tensor]:
        """The first and the last result of `simulate`, and the standard draws [n, K, R] that it used."""
        anchor = self.anchor
        before, changes = self._posteriors(anchor.coefficients if anchor else coefficients[0].detach(), people)
        change = changes(coefficients)
        dtype = torch.float64 if people.repeats.sum(1).max() > MANY_CHOICES else torch.float32
        draws, log_weights = (each[people.number % len(each)].to(dtype) for each in self.pool)
        if anchor:
            means, roots = before.moved(anchor.centres[people.number], coefficients, change)
            draws = torch.baddbmm(means.to(dtype), roots.to(dtype), draws)
            log_volume = roots.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True).to(dtype)
            log_weights = log_weights + log_volume - (draws * draws).sum(1) / 2
        gaps, columns, repeats = (each.to(dtype) for each in (before.gaps + change, before.columns, people.repeats))
        deviations = self.net.deviations(coefficients, draws)
        log_sums, posterior = Simulation.apply(gaps, columns, deviations, log_weights, repeats)
        return log_sums, posterior, draws

    @property
    def count(self) -> int:
        """Enough to cover the numbers of this rank's people."""
        return max((int(people.number.max()) + 1 for people in self.people), default=1)

    @cached_property
    def pool(self) -> tuple[Tensor, Tensor]:
        """Standard draws [sets, K, R]. With an anchor they have longer tails, and −log of their density [sets, R]."""
        sets = max(min(self.count, POOL // self.draws), 1)
        draws = standard_draws(self.net.terms, self.draws, sets, self.seed).to(self.net.coefficients.device)
        if self.anchor is None:
            return draws, draws.new_zeros(sets, 1)
        normal = draws.new_tensor([[not term.bounded] for term in self.net.terms], dtype=torch.bool)
        stretched = STRETCH * draws * normal
        log_weights = (draws.square() / 2 + stretched.cosh().log()).sum(1)
        return torch.where(normal, stretched.sinh() / STRETCH, draws), log_weights

    def scale(self) -> Tensor:
        scale, terms = super().scale(), self.net.terms
        scale[: self.net.sizes[0]][self.net.signs != 0] = 1
        rows = scale.new_tensor([1.0 if term.number is None else scale[term.number] for term in terms])
        scale[self.net.sizes[0] :] = torch.cat([rows, rows[[second for _, second in self.net.pairs]]])
        return scale

    def _first_guess(self) -> Tensor:
        """The multinomial logit, with some spread: none at all would be a stationary point."""
        net, scale, linear = self.net, self.scale(), self.base.point.coefficients
        logarithms = linear.abs().maximum(0.05 / self.base.linear.ridge.scale).log()
        spreads = 0.5 / scale[net.sizes[0] :][: len(net.terms)]
        for k, term in enumerate(net.terms):
            if term.number is not None and not term.sign:
                spreads[k] += linear[term.number].abs() / 2
        return torch.cat([torch.where(net.signs == 0, linear, logarithms), spreads, self.zeros(len(net.pairs))])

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
