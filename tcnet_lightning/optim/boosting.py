"""Grows the default TCNet's trees by gradient boosting, with a softmax over each situation as the loss."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.tcnet.ensemble import TCEnsemble
from tcnet_lightning.nets.tcnet.trees import DEPTH, column_chances, columns

MAX_TREES = 500
PATIENCE = 50
RATE = 0.1
RIDGE = 3.0  # on each leaf's value, in units of the loss's curvature
TRIED_COLUMNS = 64
SITUATION_SHARE = 0.7  # that each tree sees


class Candidates:
    """The R candidates of N situations, flat, with the utilities that the trees so far give them."""

    def __init__(self, net: TCEnsemble, batches: Sequence[Batch]) -> None:
        sizes = torch.cat([batch.candidates.sum(1) for batch in batches])
        self.owner = torch.repeat_interleave(sizes)  # [R]
        self.chosen = torch.cat([batch.chosen[batch.candidates] for batch in batches])  # [R]
        self.logit = torch.cat([net.logit_utilities(batch)[batch.candidates] for batch in batches])  # [R]
        self.utilities = torch.zeros_like(self.logit)
        self.weight = torch.cat([batch.weight for batch in batches])  # [N]
        self.weight /= self.weight[self.weight > 0].mean()
        rows = [columns(net.encodings, batch)[batch.candidates].half().T for batch in batches]
        self.columns = torch.cat(rows, 1)  # [C, R]

    def add(self, column: Tensor, leaves: Tensor) -> None:
        self.utilities += leaves @ reduce(branch, self.columns[column].float(), torch.ones_like(self.logit[None]))

    def log_probabilities(self) -> Tensor:
        most = torch.zeros_like(self.weight).scatter_reduce_(0, self.owner, self.utilities, "amax", include_self=False)
        shifted = self.utilities - most[self.owner]
        return shifted - torch.zeros_like(most).index_add_(0, self.owner, shifted.exp()).log()[self.owner]

    def loss(self) -> float:
        return -float(self.log_probabilities()[self.chosen] @ self.weight)


def branch(shares: Tensor, answers: Tensor) -> Tensor:
    """Rows' shares [2n, R] of the next level's nodes, from their shares [n, R] of this one's."""
    right = shares * answers
    return torch.cat([shares - right, right])


def grow(answers: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """The best `DEPTH` of the questions [K, R], and their tree's leaves, from the loss's two derivatives [2, R]."""
    shares, picks = torch.ones_like(slopes[:1]), []
    for _ in range(DEPTH):
        in_nodes = slopes[:, None] * shares
        right = in_nodes @ answers.T
        pull, curvature = torch.cat([in_nodes.sum(2, keepdim=True) - right, right], 1)
        picks.append((pull**2 / (curvature + RIDGE)).sum(0).argmax())
        shares = branch(shares, answers[picks[-1]])
    pull, curvature = slopes @ shares.T
    return torch.stack(picks), RATE * pull / (curvature + RIDGE)


def grow_trees(rows: Candidates, held_out: Candidates, chances: Tensor, seed: int) -> tuple[float, Tensor, Tensor]:
    """The lowest loss of the held-out rows, and the columns and leaves of the trees up to there."""
    random = torch.Generator().manual_seed(seed)
    tried = min(TRIED_COLUMNS, math.ceil(7 * int(chances.count_nonzero()) / 10))  # a part, so that trees differ
    trees: list[tuple[Tensor, Tensor]] = []
    losses, best, device = [held_out.loss()], 0, rows.weight.device
    while len(trees) < min(best + PATIENCE, MAX_TREES):
        questions = chances.multinomial(tried, generator=random).to(device)
        seen = (torch.rand(len(rows.weight), generator=random) < SITUATION_SHARE).to(device)
        p = rows.log_probabilities().exp()
        slopes = torch.stack([rows.chosen.float() - p, p * (1 - p)]) * (rows.weight * seen)[rows.owner]
        picks, leaves = grow(rows.columns.index_select(0, questions).float(), slopes)
        trees.append((questions[picks], leaves))
        for each in (rows, held_out):
            each.add(*trees[-1])
        losses.append(held_out.loss())
        best = len(trees) if losses[-1] < losses[best] else best
    column, leaves = (torch.stack(parts)[:best] for parts in zip(*trees, strict=True))
    return losses[best], column, leaves


@torch.no_grad()
def boost(net: TCEnsemble, train: Sequence[Batch], validation: Sequence[Batch], seed: int = 0) -> None:
    """Give the net its trees, grown from nothing or from the logit as validates better, and half of the say."""
    both = rows, held_out = Candidates(net, train), Candidates(net, validation)
    low, high = (bound.float() for bound in rows.columns.aminmax(dim=1))
    chances = (column_chances(net.encodings) * (high - low > 1e-2)).cpu()
    if not chances.any():
        return
    for each in both:
        each.columns.sub_(low[:, None]).div_((high - low)[:, None]).clamp_(0, 1)
    grown = {}
    for logit_share in (0.0, 1.0):
        for each in both:
            each.utilities = each.logit * logit_share
        grown[logit_share] = grow_trees(rows, held_out, chances, seed)
    logit_share, (_, column, leaves) = min(grown.items(), key=lambda pair: pair[1][0])
    net.trees.load_state_dict({"column": column, "low": low[column], "high": high[column], "leaves": leaves})
    if len(leaves) or logit_share:  # otherwise their half would go to a uniform guess
        net.shares.lerp_(net.shares.new_tensor([0, logit_share, 1]), 0.5)
