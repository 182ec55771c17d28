"""Weighs the default TCNet's parts against each other, on validation rows. That also sets its temperature."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.tcnet.ensemble import TCEnsemble, weighted_sum
from tcnet_lightning.tasks.base import log_softmax, mix

PRIOR_STD = 0.25  # the prior's standard deviation for each share, which keeps them steady on few rows


@torch.no_grad()
def blend(net: TCEnsemble, validation: Sequence[Batch]) -> None:
    """Set `net.shares` to their posterior mode, under a normal prior around what they are."""
    prior = net.shares.double()
    parts = [[part.double() for part in net.parts(batch)] for batch in validation]
    weights = torch.cat([batch.weight for batch in validation]).double()
    weights *= weights.sum() / weights.square().sum()  # they now add up to the effective number of situations
    shares = prior.clone().requires_grad_()
    solver = torch.optim.LBFGS([shares], max_iter=30, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def chosen(utilities: list[Tensor], batch: Batch) -> Tensor:
        return mix(log_softmax(weighted_sum(shares, utilities), batch.candidates).masked_fill(~batch.chosen, 0).sum(2))

    def loss() -> Tensor:
        solver.zero_grad()
        value = ((shares - prior) / PRIOR_STD).square().sum() / 2 - torch.cat(
            [*map(chosen, parts, validation)]
        ) @ weights
        value.backward()
        return value

    solver.step(loss)
    net.shares.copy_(shares)
