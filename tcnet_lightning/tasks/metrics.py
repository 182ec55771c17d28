"""Weighted scores as torchmetrics, which count every situation once however the ranks share them."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import Metric

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE

CALIBRATION_BINS = 15
HIT_RANKS = (3, 5, 10)
OVERLAP_NAMES = ("f1_loss", "precision", "recall")
TIE = 1e-6  # log-probabilities this close are equal but for rounding


class Scores(Metric):
    """The cross-entropy: overall, and on a panel also apart for a customer's first choices and for later ones."""

    full_state_update = False
    losses: Tensor  # [2, 2]: for first and for later choices, the sums of the weights and of weight × loss

    def __init__(self, panel: bool) -> None:
        super().__init__()
        self.panel = panel
        self.add_state("losses", torch.zeros(2, 2, dtype=torch.float64), dist_reduce_fx="sum")

    @property
    def total_weight(self) -> Tensor:
        return self.losses[:, 0].sum()

    def add_losses(self, losses: Tensor, batch: Batch) -> None:
        weight = batch.weight.double()
        self.losses.index_add_(0, (batch.earlier > 0).long(), torch.stack([weight, weight * losses], 1))

    def cross_entropies(self) -> dict[str, Tensor]:
        scores = {"cross_entropy": self.losses[:, 1].sum() / self.total_weight}
        for name, (weight, loss) in zip(("first", "later"), self.losses, strict=True):
            if self.panel and weight > 0:
                scores[f"cross_entropy_{name}"] = loss / weight
        return scores


class ChoiceScores(Scores):
    """Scores for the choice of one item. Tied items share the credit.

    Args:
        ranking: Also give hit rates and the reciprocal rank.
    """

    sums: Tensor
    gaps: Tensor

    def __init__(self, ranking: bool = False, panel: bool = False) -> None:
        super().__init__(panel)
        self.ranking = ranking
        self.names = ["accuracy"]
        self.names += [*(f"hit_rate_at_{k}" for k in HIT_RANKS), "reciprocal_rank"] if ranking else []
        self.add_state("sums", torch.zeros(len(self.names), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("gaps", torch.zeros(CALIBRATION_BINS, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, log_probabilities: Tensor, batch: Batch) -> None:
        """Take log-probabilities [B, L] that are −inf outside the candidates."""
        own = log_probabilities.masked_fill(~batch.chosen, 0).sum(1)
        above = (log_probabilities > own[:, None] + TIE).sum(1)
        level = (log_probabilities >= own[:, None] - TIE).sum(1) - above  # the chosen item and its equals

        def within(rank: int) -> Tensor:
            return ((rank - above) / level).clamp(0, 1)

        accuracy = within(1)
        scores = [accuracy]
        if self.ranking:
            harmonic_gap = torch.digamma(above + level + 1.0) - torch.digamma(above + 1.0)
            scores += [*map(within, HIT_RANKS), harmonic_gap / level]
        self.add_losses(-own, batch)
        weight = batch.weight.double()
        self.sums += torch.stack(scores).double() @ weight
        confidence = log_probabilities.amax(1).exp()
        bins = (confidence * CALIBRATION_BINS + 1e-4).nan_to_num().long().clamp(max=CALIBRATION_BINS - 1)
        self.gaps.index_add_(0, bins, weight * (accuracy - confidence))

    def compute(self) -> dict[str, Tensor]:
        scores = self.cross_entropies() | dict(zip(self.names, self.sums / self.total_weight, strict=True))
        return scores | {"calibration_error": self.gaps.abs().sum() / self.total_weight}


def overlap(hits: Tensor, predicted: Tensor, true: Tensor) -> Tensor:
    """[3, ...] F1 loss, precision and recall, from the sizes of two sets and of their intersection.

    Two empty sets match perfectly. One empty set against another that is not has a precision and recall of 0.
    """
    hits, both_empty = hits.double(), predicted + true == 0
    f1 = 2 * hits / (predicted + true).clamp(min=1) + both_empty
    return torch.stack([1 - f1, hits / predicted.clamp(min=1) + both_empty, hits / true.clamp(min=1) + both_empty])


def purchasable(batch: Batch, no_purchase: bool) -> Tensor:
    """[B, L] the offered items. The no-purchase option stands for the empty basket, and is no item of one."""
    return batch.offered & ~((batch.item == NO_PURCHASE) & no_purchase)


class BasketScores(Scores):
    """Scores for whole baskets, at whichever of the thresholds has the lowest F1 loss.

    Args:
        thresholds: In rising order. With none, the cross-entropy is the only score.
        no_purchase: Whether sets hold the no-purchase option.
    """

    jumps: Tensor  # [3, T + 1]: the scores at threshold t are the sum of the columns after t

    def __init__(self, thresholds: Tensor, no_purchase: bool = False, panel: bool = False) -> None:
        super().__init__(panel)
        self.no_purchase = no_purchase
        self.thresholds = thresholds.clone()  # no buffer, which DDP would broadcast in every step
        self.add_state("jumps", torch.zeros(3, len(thresholds) + 1, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, cross_entropy: Tensor | None, probabilities: Tensor | None, batch: Batch) -> None:
        """Take each basket's cross-entropy [B], and the items' probabilities [B, L]."""
        weight = batch.weight.double()
        self.add_losses(torch.zeros_like(weight) if cross_entropy is None else cross_entropy, batch)
        if probabilities is None:
            return
        items, self.thresholds = purchasable(batch, self.no_purchase), self.thresholds.to(weight.device)
        probabilities, order = (probabilities.double() * items).sort(descending=True)
        hits = F.pad((batch.chosen & items).gather(1, order).cumsum(1), (1, 0))
        # The scores of predicting the likeliest 0, 1, 2, ... items, each of which enters below its own probability.
        scores = overlap(hits, torch.arange(hits.shape[1], device=hits.device), hits[:, -1:]) * weight[:, None]
        self.jumps[:, -1] += scores[..., 0].sum(1)
        self.jumps.index_add_(1, torch.bucketize(probabilities, self.thresholds).flatten(), scores.diff().flatten(1))

    def curve(self) -> Tensor:
        """[3, T] F1 loss, precision and recall at each threshold. Outside `compute`, use `sync_context`."""
        totals = self.jumps.cpu().flip(1).cumsum(1).flip(1)  # CUDA's cumsum is not deterministic
        return (totals[:, 1:].to(self.jumps.device) / self.total_weight).clamp(0, 1)

    def compute(self) -> dict[str, Tensor]:
        scores = self.cross_entropies()
        if not len(self.thresholds):
            return scores
        curve = self.curve()
        best = _middle_of_lowest(curve[0])
        return scores | dict(zip(OVERLAP_NAMES, curve[:, best], strict=True)) | {"threshold": self.thresholds[best]}


def _middle_of_lowest(losses: Tensor) -> int:
    """The middle of the first stretch of lowest losses. It lies clear of the probabilities at the stretch's ends."""
    lowest = (~(losses > losses.min() + 1e-10)).nonzero()[:, 0]
    stretch = lowest[lowest - lowest[0] == torch.arange(len(lowest), device=lowest.device)]
    return int(stretch[len(stretch) // 2])
