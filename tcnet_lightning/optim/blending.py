"""Fits the blend weights of the default TCNet's parts on validation rows, which also sets its temperature."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.tcnet.ensemble import Parts, TCEnsemble
from tcnet_lightning.tasks.base import log_softmax, mix

PRIOR_STD = 0.5  # of each weight. Any tighter, and where the logit is right, the other parts dilute its slopes.


@torch.no_grad()
def blend(net: TCEnsemble, validation: Sequence[Batch]) -> None:
    """Set the blend weights to their non-negative posterior mode, under a normal prior around their present values."""
    prior = net.blend_weights.clone()
    parts = [net.parts(batch) for batch in validation]
    weights = torch.cat([batch.weight for batch in validation]).double()
    frequency = torch.cat([batch.frequency for batch in validation])
    weights *= weights.sum() / (weights.square() / frequency).sum()  # they now sum to the effective number of choices
    roots = prior.sqrt().requires_grad_()
    solver = torch.optim.LBFGS([roots], max_iter=15, tolerance_change=1e-3, line_search_fn="strong_wolfe")

    def log_likelihoods(part: Parts, batch: Batch) -> Tensor:
        members = log_softmax(part.blended(roots.square()), batch.candidates)
        return mix(members.masked_fill(~batch.chosen, 0).sum(2))

    def loss() -> Tensor:
        solver.zero_grad()
        log_prior = -((roots.square() - prior) / PRIOR_STD).square().sum() / 2
        value = -log_prior - torch.cat([*map(log_likelihoods, parts, validation)]).double() @ weights
        value.backward()
        return value

    solver.step(loss)
    net.blend_weights.copy_(roots.square())
