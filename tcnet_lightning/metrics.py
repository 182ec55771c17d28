"""Weighted scores as torchmetrics, which count every situation once however the ranks share them."""

import torch
from torch import Tensor
from torchmetrics import Metric

from tcnet_lightning.batch import Batch

CALIBRATION_BINS = 15
HIT_RANKS = (3, 5, 10)
TIE = 1e-6  # log-probabilities this close are equal but for rounding


class ChoiceScores(Metric):
    """Scores for the choice of one item. Tied items share the credit.

    Args:
        ranking: Also give hit rates and the reciprocal rank.
    """

    full_state_update = False
    sums: Tensor
    gaps: Tensor

    def __init__(self, ranking: bool = False) -> None:
        super().__init__()
        self.ranking = ranking
        self.names = ["cross_entropy", "accuracy"]
        self.names += [*(f"hit_rate_at_{k}" for k in HIT_RANKS), "reciprocal_rank"] if ranking else []
        self.add_state("sums", torch.zeros(1 + len(self.names), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("gaps", torch.zeros(CALIBRATION_BINS, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, log_probabilities: Tensor, batch: Batch) -> None:
        """Take log-probabilities [B, L] that are −inf outside the candidates."""
        own = log_probabilities.masked_fill(~batch.chosen, 0).sum(1)
        above = (log_probabilities > own[:, None] + TIE).sum(1)
        level = (log_probabilities >= own[:, None] - TIE).sum(1) - above  # the chosen item and its equals

        def within(rank: int) -> Tensor:
            return ((rank - above) / level).clamp(0, 1)

        scores = [torch.ones_like(own), -own, accuracy := within(1)]
        if self.ranking:
            harmonic_gap = torch.digamma(above + level + 1.0) - torch.digamma(above + 1.0)
            scores += [*map(within, HIT_RANKS), harmonic_gap / level]
        weight = batch.weight.double()
        self.sums += torch.stack(scores).double() @ weight
        confidence = log_probabilities.amax(1).exp()
        bins = (confidence * CALIBRATION_BINS + 1e-4).nan_to_num().long().clamp(max=CALIBRATION_BINS - 1)
        self.gaps.index_add_(0, bins, weight * (accuracy - confidence))

    def compute(self) -> dict[str, Tensor]:
        scores = dict(zip(self.names, self.sums[1:] / self.sums[0], strict=True))
        return scores | {"calibration_error": self.gaps.abs().sum() / self.sums[0]}
