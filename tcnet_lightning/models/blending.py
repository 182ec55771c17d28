"""Weighs an ensemble's own utilities against its logit's, on validation rows. That also sets its temperature."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from tcnet_lightning.batch import Batch
from tcnet_lightning.models.heads import log_softmax, mix
from tcnet_lightning.nets.ensemble import TCEnsemble

STEPS = torch.linspace(0, 1.3, 14)
MOST_TOKENS = 200_000  # two numbers need no more validation rows than this


@torch.no_grad()
def blend(net: TCEnsemble, batches: Iterable[Batch], reduce: Callable[[Tensor], Tensor], stride: int = 1) -> None:
    """Set `net.shares` to their posterior mean over a grid, which is steadier than its best point on few rows.

    Args:
        reduce: Sums a tensor over the ranks.
        stride: Use one situation in so many.
    """
    grid = torch.cartesian_prod(STEPS, STEPS).to(net.shares)
    sums = net.shares.new_zeros(len(grid) + 2, dtype=torch.float64)
    for whole in batches:
        batch = whole.select(whole.index % stride == 0) if stride > 1 else whole
        if not len(batch):
            continue
        own, logit = net.own_utilities(batch), net.logit_utilities(batch)
        logs = (log_softmax(own * first + logit * second, batch.candidates) for first, second in grid)
        chosen = torch.stack([mix(each.masked_fill(~batch.chosen, 0).sum(2)) for each in logs]).double()
        weight = batch.weight.double()
        sums += torch.cat([chosen @ weight, weight.sum()[None], weight.square().sum()[None]])
    sums = reduce(sums)
    likelihoods, total, squares = sums[:-2], sums[-2], sums[-1]
    if total > 0:  # total / squares turns the weights into an effective number of situations
        net.shares.copy_((likelihoods * total / squares).softmax(0) @ grid.double())
