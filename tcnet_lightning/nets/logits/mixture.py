"""What the mixed and the latent class logit share: a mean of logits, weighted by what is known of the customer."""

from typing import ClassVar

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.mnl import LogitNetwork

CLOSED = -1e30  # the utility of a slot that cannot be chosen
LOWEST_LOG_ODDS = -70.0  # below this, float32 would round a probability to 0


class MixtureNetwork(LogitNetwork):
    """A mixture of R components, which are draws or classes.

    `Batch.customer_history` is empty, or holds for each component how far the log-likelihood of the customer's earlier
    choices falls short of the best component's, in steps of `history_step`.
    """

    components: int
    history_step: ClassVar[float] = 1.0

    def component_utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, L, R], and `CLOSED` outside the candidates."""
        raise NotImplementedError

    def component_logits(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, R] the log-odds of the components before any choice is seen."""
        return coefficients.new_zeros(batch.item.shape[0], self.components)

    def as_history(self, log_likelihoods: Tensor) -> Tensor:
        """[B, R] the `customer_history` for the log-likelihoods of earlier choices."""
        return (log_likelihoods.amax(1, keepdim=True) - log_likelihoods) / self.history_step

    def log_weights(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, R]"""
        logits = self.component_logits(batch, coefficients)
        if batch.customer_history.shape[1]:
            logits = logits - self.history_step * batch.customer_history
        return logits.log_softmax(1)

    def component_totals(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[M, R] each component's part of the situations' weight, under M sets of coefficients [M, P]."""
        return torch.stack([batch.weight.to(each) @ self.log_weights(batch, each).exp() for each in coefficients])

    def component_odds(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, L, R] each item's probability over that of the best one. Working in place saves most of the time."""
        utilities = self.component_utilities(batch, coefficients)
        return utilities.sub_(utilities.detach().amax(1, keepdim=True)).clamp_min_(LOWEST_LOG_ODDS).exp_()

    def component_log_likelihoods(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, R] of each situation's choice."""
        utilities = self.component_utilities(batch, coefficients)
        return utilities.take_along_dim(batch.chosen.max(1).indices[:, None, None], 1)[:, 0] - utilities.logsumexp(1)

    def utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        odds = self.component_odds(batch, coefficients)
        weights = self.log_weights(batch, coefficients).exp() / odds.sum(1)
        return (odds @ weights[..., None])[..., 0].log()
