"""The uncertainty of the default TCNet's last layer: a Laplace approximation with a clustered sandwich covariance."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.tcnet.ensemble import TCEnsemble
from tcnet_lightning.tasks.base import ChoiceTask


@torch.no_grad()
def draw_last_layer(
    net: TCEnsemble, task: ChoiceTask, train: Sequence[Batch], clusters: Tensor | None, seed: int = 0
) -> None:
    """Draw coefficients with the covariance H⁻¹ (G + Λ) H⁻¹, by a multiplier bootstrap of the scores.

    H is the log-posterior's curvature, G the covariance of the clusters' scores, and Λ the prior's precision.

    Args:
        clusters: Each situation's cluster, by its `index`. Without it, situations are independent.
    """
    layer, random = net.last_layer, torch.Generator().manual_seed(seed)
    count, size = layer.draws.shape
    index = torch.cat([batch.index for batch in train]).cpu()
    groups, group = (index if clusters is None else clusters.cpu()[index]).unique(return_inverse=True)
    multipliers = torch.randn(len(groups), count, generator=random)[group].to(layer.draws)
    unit = sum(batch.weight.sum() for batch in train) / sum(batch.frequency.sum() for batch in train)

    prior_root = 1 / layer.prior_std.double()
    hessian = torch.diag(prior_root**2)
    noise = prior_root[:, None] * torch.randn(size, count, generator=random).to(prior_root)
    for batch, multiplier in zip(train, multipliers.split([len(batch) for batch in train]), strict=True):
        utilities, features = net.linearised(batch)
        p, weight = _probabilities(task, utilities, batch).T, batch.weight / unit
        if task.whole_basket:
            variance = p * (1 - p)
        else:
            variance, features = p, features - (features * p).sum(1, keepdim=True)
        scores = (features * (batch.chosen.T.to(p.dtype) - p)).sum(1) * weight
        noise += (scores / batch.frequency.sqrt() if clusters is None else scores) @ multiplier
        rows = features.mul_((variance * weight).sqrt()).flatten(1)
        hessian += rows @ rows.T
    hessian.diagonal().mul_(1 + 1e-5)  # the products were in float32, and their rounding must not make it indefinite
    layer.draws.copy_(torch.linalg.solve(hessian, noise).T / math.sqrt(count))


def replicates(net: TCEnsemble, task: ChoiceTask, batch: Batch) -> Tensor:
    """[D, B, L] the probabilities under each draw of the last layer."""
    utilities, features = net.linearised(batch)
    p = _probabilities(task, utilities, batch)
    shifts = (net.last_layer.draws @ features.flatten(1)).unflatten(1, features.shape[1:])
    if task.whole_basket:
        return (p.T.logit() + shifts).sigmoid().mT
    return (p.T.log() + shifts).softmax(1).mT


def _probabilities(task: ChoiceTask, utilities: Tensor, batch: Batch) -> Tensor:
    """Without the batch's duplicate groups, so that the task expects the utilities of every situation."""
    return task.probabilities(lambda _: utilities, batch.select(slice(None)))
