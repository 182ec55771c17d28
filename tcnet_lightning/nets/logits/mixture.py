"""What the mixed and the latent class logit share: a mean of logits, weighted by what is known of the customer."""

from typing import ClassVar

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.mnl import LogitNetwork


class MixtureNetwork(LogitNetwork):
    """A mixture of R components, which are draws or classes.

    `Batch.customer_history` is empty, or holds for each component how far the log-likelihood of the customer's earlier
    choices falls short of the best component's, in steps of `history_step`.
    """

    components: int
    history_step: ClassVar[float] = 1.0

    def component_utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, L, R]"""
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

    def component_log_probabilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, L, R], and a large negative number outside the candidates."""
        utilities = self.component_utilities(batch, coefficients)
        return utilities.masked_fill(~batch.candidates[..., None], -1e30).log_softmax(1)

    def component_log_likelihoods(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, R] of each situation's choice."""
        choice = batch.chosen.max(1).indices[:, None, None]
        return self.component_log_probabilities(batch, coefficients).take_along_dim(choice, 1)[:, 0]

    def utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        weights = self.log_weights(batch, coefficients)[:, None]
        return torch.logsumexp(self.component_log_probabilities(batch, coefficients) + weights, 2)
