"""Fits the default TCNet's trees by gradient boosting, with a softmax over each situation as the loss."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle, pairwise

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.nets.inputs.encodings import Encodings
from tcnet_lightning.nets.tcnet.ensemble import TCEnsemble
from tcnet_lightning.nets.tcnet.trees import DEPTH, Trees, bilinear_weights, leaf_values, monotone_leaves
from tcnet_lightning.tasks.base import log_softmax

MAX_TREES = 400
PATIENCE = 40  # trees without a gain, or half of those so far
RATE = 0.1
RIDGE = 1.5  # on each leaf's value, in units of the loss's curvature
MAX_TRIED_COLUMNS = 48
BLOCK_ROWS = 16_000  # a tree chooses its splits on at most so many rows, and fits its leaves on all
TAIL_ROWS = 1000


class Rows:
    """The R candidates of N situations, flat and in a random order of situations, with their utilities so far."""

    def __init__(self, net: TCEnsemble, batches: Sequence[Batch]) -> None:
        def start(batch: Batch) -> Tensor:
            return log_softmax(net.blend_weights[1] * net.logit_utilities(batch), batch.candidates)

        def flat(values: Callable[[Batch], Tensor]) -> Tensor:
            return torch.cat([values(batch)[batch.candidates] for batch in batches])

        def columns(batch: Batch) -> Tensor:
            situation, slot = batch.candidates.nonzero(as_tuple=True)
            return net.trees.columns(net.encodings(batch)).flatten(1).index_select(1, slot * len(batch) + situation)

        owner = torch.repeat_interleave(torch.cat([batch.candidates.sum(1) for batch in batches]))
        weight = torch.cat([batch.weight for batch in batches])
        frequency = torch.cat([batch.frequency for batch in batches])
        order = torch.randperm(len(weight), generator=torch.Generator().manual_seed(0)).to(owner.device)[owner]
        self.owner, order = order.sort(stable=True)  # [R]
        self.weight = (weight * frequency.sum() / weight.sum())[owner][order]  # [R]
        self.chosen = flat(lambda batch: batch.chosen)[order].float()  # [R]
        self.utilities = flat(start)[order]  # [R]
        self.sides = torch.cat([columns(batch) for batch in batches], 1).index_select(1, order)  # [C, R]

    def probabilities(self) -> Tensor:
        odds = self.utilities.clamp(-60, 60).exp_()
        return odds / torch.zeros_like(odds).scatter_add_(0, self.owner, odds).index_select(0, self.owner)

    def derivatives(self) -> Tensor:
        """[2, R] the log-likelihood's gradient and curvature in each utility."""
        p = self.probabilities()
        return torch.stack([self.chosen - p, p * (1 - p)]).mul_(self.weight)

    def loss(self) -> float:
        return -float(self.probabilities().clamp_(min=1e-30).log_() @ (self.chosen * self.weight))


def choose_splits(sides: Tensor, rising: Tensor, derivatives: Tensor) -> Tensor:
    """The best `DEPTH` of the columns [K, R], level by level. A `rising` [K] one gains nothing where it would fall."""
    nodes, picks = derivatives, []  # [2 × nodes, R], gradients and curvatures in turn
    while True:
        right = (nodes @ sides.T).view(-1, 2, len(sides))
        whole = nodes.sum(1).view(-1, 2, 1)
        gradient, curvature = torch.stack([whole - right, right, whole.expand_as(right)]).unbind(2)
        values = gradient / (curvature + RIDGE)
        left, right, whole = values * gradient
        picks.append(torch.where(rising & (values[1] < values[0]), whole, left + right).sum(0).argmax())
        if len(picks) == DEPTH:
            return torch.stack(picks)
        right = nodes * sides[picks[-1]]
        nodes = torch.cat([nodes - right, right])


def fit_leaves(sides: Tensor, rising: Tensor, derivatives: Tensor) -> Tensor:
    """[1, 16] Newton's step for each leaf of the splits [DEPTH, R]. Pairs that would fall where `rising` are pooled."""
    inner, outer = bilinear_weights(sides.view(2, 2, -1))
    gradient, curvature = ((derivatives[:, None] * outer) @ inner.T).flatten(1)
    curvature = curvature + RIDGE
    leaves = gradient / curvature
    levels = rising.nonzero()[:, 0].tolist()
    for level in levels * min(len(levels), 2):
        pairs, weights = leaves.view(-1, 2, 2**level), curvature.view(-1, 2, 2**level)
        pooled = (pairs * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
        leaves = torch.where(pairs[:, 1:] < pairs[:, :1], pooled, pairs).flatten()
    leaves = RATE * leaves[None]
    return monotone_leaves(leaves, rising[None]) if len(levels) > 1 else leaves


def column_weights(trees: Trees, encodings: Encodings) -> Tensor:
    """[C] how often each column is tried. A feature with many columns must not crowd out one with few."""
    owner = encodings.items.owner
    ids, history = owner.new_zeros(encodings.id_width), torch.arange(encodings.history[1]).to(owner)
    context = torch.arange(encodings.item_width - len(ids) - len(owner)).to(owner)
    owners = ids, context, owner, history, encodings.customers.owner, ids[: trees.set_width]
    return torch.cat([each.bincount()[each] for each in (*owners, encodings.monotone.owner)]).float().rsqrt()


def tail_slopes(trees: Trees, encodings: Encodings, sides: Tensor) -> Tensor:
    """[F] the most that any of the rows [C, R] gains from the worst to the best value of each directed feature."""
    slopes = torch.zeros_like(trees.tails)
    for feature in range(len(slopes)):
        ramps = trees.free_width + (encodings.monotone.owner == feature).nonzero()[:, 0]
        slopes[feature] = (
            trees.total(sides.index_fill(0, ramps, 1)) - trees.total(sides.index_fill(0, ramps, 0))
        ).max()
    return slopes.clamp(min=0)


@torch.no_grad()
def boost(net: TCEnsemble, train: Sequence[Batch], validation: Sequence[Batch], seed: int = 0) -> None:
    """Fit as many trees as give the lowest validation loss, and move half of the nets' blend weight to them."""
    trees, encodings = net.trees, net.encodings
    rows, held_out = Rows(net, train), Rows(net, validation)
    low, high = rows.sides.aminmax(dim=1)
    trees.low, trees.span = low, (high - low).clamp(min=1e-2)
    trees.sides(rows.sides), trees.sides(held_out.sides)
    weights = (column_weights(trees, encodings) * (high - low > 1e-2)).cpu()
    if not weights.any():
        return
    features = encodings.items.count + encodings.customers.count + encodings.monotone.count
    tried = min(8 + 2 * features, MAX_TRIED_COLUMNS, math.ceil(0.7 * int(weights.count_nonzero())))
    count = len(rows.owner)
    bounds = torch.linspace(0, count, max(math.ceil(count / BLOCK_ROWS), 2) + 1).long().tolist()
    random, blocks = torch.Generator().manual_seed(seed), cycle(slice(*pair) for pair in pairwise(bounds))
    split_columns: list[Tensor] = []
    leaves: list[Tensor] = []
    losses, best = [held_out.loss()], 0
    while len(leaves) < min(best + max(PATIENCE, best // 2), MAX_TREES):
        columns, block = weights.multinomial(tried, generator=random).to(low.device), next(blocks)
        derivatives = rows.derivatives()
        sides = rows.sides[:, block].index_select(0, columns)
        columns = columns[choose_splits(sides, columns >= trees.free_width, derivatives[:, block].contiguous())]
        split_columns.append(columns)
        sides = rows.sides.index_select(0, columns)
        leaves.append(fit_leaves(sides, columns >= trees.free_width, derivatives))
        rows.utilities += leaf_values(leaves[-1], sides[None])[0]
        held_out.utilities += leaf_values(leaves[-1], held_out.sides.index_select(0, columns)[None])[0]
        losses.append(held_out.loss())
        best = len(leaves) if losses[-1] < losses[best] else best
    trees.split_columns, trees.leaves = torch.stack(split_columns)[:best], torch.cat(leaves)[:best]
    if best:
        trees.tails = tail_slopes(trees, encodings, rows.sides[:, :TAIL_ROWS].contiguous())
        net.blend_weights[[0, 2]] = net.blend_weights[0] / 2
