"""The nested logit's likelihood."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tcnet_lightning.logit.extension import Extension
from tcnet_lightning.logit.fitting import Fit, name_flaw
from tcnet_lightning.logit.newton import Point
from tcnet_lightning.logit.people import People
from tcnet_lightning.logit.ridge import FLOOR
from tcnet_lightning.nets.logits.nested import NestedLogitNetwork

LOW_LAMBDA = 0.02


@dataclass
class NestedLikelihood(Extension):
    net: NestedLogitNetwork

    flat = 5 * FLOOR  # λ and the scale of utility can be weakly identified, and separation has been found before

    def log_likelihoods(self, coefficients: Tensor, people: People) -> Tensor:
        batch = people.batch
        utilities = self.net.utilities(batch, people.per_situation(coefficients))
        log_probabilities = utilities.masked_fill(~batch.candidates, -torch.inf).log_softmax(1)
        return people.total(log_probabilities.gather(1, batch.chosen.max(1, keepdim=True).indices))[:, 0]

    def start(self, penalty: Tensor) -> Point:
        return self.at(torch.cat([self.base.point.coefficients, self.zeros(len(self.net.names))]))

    def terms(self, coefficients: Tensor) -> tuple[list[str], Tensor]:
        linear, log_lambdas = coefficients.split(self.net.sizes)
        return self.base.terms.names + self.net.names, torch.cat([self.base.terms.map @ linear, log_lambdas.exp()])

    def review(self, fit: Fit) -> Fit:
        lambdas = fit.values[len(self.base.values) :]
        names = [f"{name} ({value:.4g})" for name, value in zip(self.net.names, lambdas.tolist(), strict=True)]
        above = "A nest's λ is above 1, which random utility does not allow, so try other nests"
        low = "A nest's λ has fallen to about 0, so its best item takes all of its choices"
        notes = name_flaw(above, names, lambdas > 1.0001) + name_flaw(low, names, lambdas < LOW_LAMBDA)
        return replace(fit, notes=fit.notes + notes)
