"""A normal approximation to each person's posterior, which tells the mixed logit where to draw their tastes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tcnet_lightning.nets.logits.mixed import MAX_EXPONENT, MixedLogitNetwork

# The part of a person's information that narrows their draws, which leaves a margin for long tails. The likelihood
# levels off where a lognormal coefficient nears 0, so that tail is longer.
TEMPERING, LOGNORMAL_TEMPERING = 0.5, 0.05
MODE_STEPS = 20
STEP_LENGTHS = (0.0, 0.01, 0.1, 0.3, 0.6, 1.0)


@dataclass(frozen=True)
class Posteriors:
    """Of n people's standard draws, under some coefficients [P]. The other fields are those of `simulate`."""

    net: MixedLogitNetwork
    coefficients: Tensor
    gaps: Tensor
    columns: Tensor
    repeats: Tensor

    def modes(self, centres: Tensor) -> Tensor:
        """[n, K, 1] by Newton's method from `centres`. Here and below, a bounded term's draw counts as normal."""
        factor, identity = self.net.factor(self.coefficients), torch.eye(centres.shape[1]).to(centres)
        for _ in range(MODE_STEPS):
            score, information, _, _ = self._expansion(centres)
            gradient = factor.T @ score - centres
            step = torch.linalg.solve_ex(identity + factor.T @ information @ factor, gradient).result.nan_to_num()
            if (step * gradient).sum(1).max() < 0.01:
                break
            trials = centres + step * step.new_tensor(STEP_LENGTHS)
            log_likelihoods = (self.repeats[..., None] * self._log_probabilities(trials)[:, :, 0]).sum(1)
            best = (log_likelihoods - trials.square().sum(1) / 2).nan_to_num(-torch.inf).argmax(1)
            centres = trials.take_along_dim(best[:, None, None], 2)
        return centres

    def moved(self, centres: Tensor, coefficients: Tensor, changes: Tensor) -> tuple[Tensor, Tensor]:
        """The means [n, K, 1] and the Cholesky factors [n, K, K] of the covariances, under other coefficients [n, P].

        Both are differentiable, so draws from them stay on the tastes that a person's choices pin down.
        Bounded terms keep the population's draws.

        Args:
            centres: [n, K, 1] the means under this object's coefficients.
            changes: [n, T, J] what the other coefficients add to the gaps.
        """
        net, (_, information, slopes, weighted) = self.net, self._expansion(centres)
        factor, identity = net.factor(coefficients), torch.eye(centres.shape[1]).to(centres)
        shift = (factor - net.factor(self.coefficients)) @ centres
        if net.lognormal.any():  # a change of the median is one of the logarithm, and none of the gaps
            places, lognormal = net.places, net.lognormal[:, None]
            shift = shift + (coefficients - self.coefficients)[:, places, None] * lognormal
            medians = (net.medians(coefficients) - net.medians(self.coefficients))[:, None, places, None]
            changes = changes - (self.columns @ (medians * lognormal))[..., 0]
        pull = slopes * (weighted @ changes.flatten(1)[..., None]) + information @ shift
        precision = factor.mT @ information @ factor
        means = centres - torch.linalg.solve_ex(identity + precision, factor.mT @ pull).result
        normal = identity.new_tensor([[not term.bounded] for term in net.terms])
        tempered = factor * torch.where(net.lognormal, LOGNORMAL_TEMPERING, TEMPERING).sqrt()[:, None]
        covariances = torch.linalg.inv_ex(identity + tempered.mT @ information @ tempered).inverse
        return means * normal, torch.linalg.cholesky_ex(covariances * normal * normal.T + identity * (1 - normal)).L

    def _log_probabilities(self, draws: Tensor) -> Tensor:
        """[n, T, 1 + J, R] with the chosen item first."""
        random = self.columns @ self.net.deviations(self.coefficients, draws)[:, None]
        return F.pad(self.gaps[..., None] + random, (0, 0, 1, 0)).log_softmax(2)

    def _expansion(self, centres: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Derivatives by the random coefficients, or for lognormal ones by their logarithms.

        Returns:
            The log-likelihood's gradient [n, K, 1], and its negative Hessian [n, K, K]. Then the coefficients' own
            derivatives [n, K, 1], and those of the negative gradient by the gaps [n, K, T × J], before that factor.
        """
        net, lognormal = self.net, self.net.lognormal[:, None]
        probabilities = self._log_probabilities(centres)[:, :, 1:].exp()
        mean_columns = (probabilities * self.columns).sum(2, keepdim=True)
        weighted = (self.repeats[..., None, None] * probabilities * (self.columns - mean_columns)).flatten(1, 2).mT
        spread = (net.factor(self.coefficients) @ centres).clamp(max=MAX_EXPONENT)
        slopes = torch.where(lognormal, net.medians(self.coefficients)[net.places, None] * spread.exp(), 1.0)
        score = -slopes * (mean_columns[:, :, 0].mT @ self.repeats[..., None])
        bend = torch.diag_embed((-score * lognormal).relu()[..., 0])  # left out where it would curve the wrong way
        return score, slopes * (weighted @ self.columns.flatten(1, 2)) * slopes.mT + bend, slopes, weighted
