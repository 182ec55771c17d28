"""The latent class logit's likelihood."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tcnet_lightning.logit.extension import Extension
from tcnet_lightning.logit.fitting import Fit, name_flaw
from tcnet_lightning.logit.newton import Point, descend
from tcnet_lightning.logit.people import People
from tcnet_lightning.logit.solver import one_in
from tcnet_lightning.logit.terms import inputs
from tcnet_lightning.nets.logits.latent_class import LatentClassNetwork

MEMBERSHIP_RIDGE = 1.0  # where validation rows show that the aim is to predict
EMPTY_SHARE = 0.01
SEARCH_SAMPLE = 8_000  # situations on which starts are compared, in a table of twice as many or more
SEARCH_TOLERANCE = 0.02  # nats, like the next
SAME_MAXIMUM = 0.5
SEARCH_ROUNDS = 3


def class_names(classes: int) -> list[str]:
    return [f"class {k}" for k in range(1, classes + 1)]


@dataclass
class LatentClassLikelihood(Extension):
    net: LatentClassNetwork
    start_count: int
    reached_twice: bool = True  # the best maximum, from different starts

    def log_likelihoods(self, coefficients: Tensor, people: People) -> Tensor:
        by_class = self.net.component_log_likelihoods(people.batch, people.per_situation(coefficients))
        return torch.logsumexp(self._log_priors(coefficients, people) + people.total(by_class), 1)

    @property
    def copies(self) -> int:
        return self.net.components

    def start(self, penalty: Tensor) -> Point:
        """The best of the maxima that several starts lead to. While only one has reached it, as many more follow."""
        generator = torch.Generator().manual_seed(self.seed)
        if self.start_count == 1 or self.copies == 1:
            return self.at(self._starts(generator)[0])
        people = int(self.reduce(self.zeros() + sum(map(len, self.people))))
        stride = max(min(self.net.linear.schema.situations // SEARCH_SAMPLE, people // 1000), 1)
        groups = (each.select(one_in(stride, each.number)) for each in self.people)
        sample, ends = replace(self, people=[each for each in groups if len(each)]), []
        for _ in range(SEARCH_ROUNDS):
            for start in self._starts(generator):
                end = descend(sample, sample.at(start), penalty, self.scale(), SEARCH_TOLERANCE)[0]
                ends.append((self.agreed(end.penalised(penalty)), end.coefficients))
            (best, coefficients), (second, _), *_ = sorted(ends, key=lambda end: end[0])
            self.reached_twice = second - best < SAME_MAXIMUM
            if self.reached_twice:
                break
        return self.at(coefficients)

    def _starts(self, generator: torch.Generator) -> list[Tensor]:
        """Classes of equal size, scattered around the multinomial logit by more and more."""
        pooled, scale = self.base.point.coefficients, self.base.linear.ridge.scale
        noise = torch.randn(self.start_count, self.copies, len(pooled), generator=generator).to(pooled)
        widths = torch.linspace(0.3, 1.0, self.start_count).to(pooled)[:, None, None]
        utilities = pooled + widths * noise * (pooled.abs() + 0.5 / scale).clamp(max=3 / scale)
        return [torch.cat([each.flatten(), self.zeros(self.net.sizes[1])]) for each in utilities]

    def penalty(self) -> Tensor:
        penalty = super().penalty()
        if self.base.ridge:
            self.net.by_class(penalty.diagonal())[1][:, 1:] += MEMBERSHIP_RIDGE
        return penalty

    def order(self, coefficients: Tensor) -> Tensor:
        """The largest class first."""
        order = self._shares(coefficients).argsort(descending=True, stable=True)
        return torch.cat([part[order].flatten() for part in self.net.by_class(super().order(coefficients))])

    def terms(self, coefficients: Tensor) -> tuple[list[str], Tensor]:
        utility, membership = self.net.by_class(coefficients)
        customer, origin = inputs(self.net.numbers, self.net.customer_levels, centred=True)
        log_odds = membership[1:] - membership[0]
        constants, slopes = log_odds[:, :1], log_odds[:, 1:]
        log_odds = torch.cat([constants + slopes @ origin.to(slopes)[:, None], slopes @ customer.map.to(slopes).T], 1)
        classes = class_names(self.copies)
        names = [f"{each}: {name}" for each in classes for name in self.base.terms.names]
        names += [f"membership of {each}: {name}" for each in classes[1:] for name in ("constant", *customer.names)]
        return names, torch.cat([(utility @ self.base.terms.map.T).flatten(), log_odds.flatten()])

    def review(self, fit: Fit) -> Fit:
        shares = self._shares(fit.point.coefficients)
        empty = f"All but empty, with under {EMPTY_SHARE:.0%} of people, so try fewer classes"
        notes = name_flaw(empty, class_names(self.copies), shares < EMPTY_SHARE)
        if not self.reached_twice:
            notes.append("Only one start reached this maximum, so there may be a higher one. Raise `starts`.")
        varies = self.zeros()
        for people in self.people:
            columns = self.net.membership_columns(people.batch).unflatten(0, people.repeats.shape)
            varies += (columns != columns[:, :1]).any()
        if self.reduce(varies):
            notes.append(
                "Some features that explain membership vary within a customer, so the fit used each one's mean. "
                "List only those that do not in `membership`."
            )
        references = [each.level_name(each.reference) for each in self.net.customer_levels]
        references = list(dict.fromkeys(fit.references + references))
        return replace(fit, notes=fit.notes + notes, references=references, class_shares=shares.tolist())

    def _log_priors(self, coefficients: Tensor, people: People) -> Tensor:
        """[n, classes]"""
        columns = people.mean(self.net.membership_columns(people.batch))
        return (columns[:, None] * self.net.by_class(coefficients)[1]).sum(2).log_softmax(1)

    def _shares(self, coefficients: Tensor) -> Tensor:
        parts = (people.weight @ self._log_priors(coefficients, people).exp() for people in self.people)
        totals = self.reduce(sum(parts, self.zeros(self.copies)))
        return totals / totals.sum()
