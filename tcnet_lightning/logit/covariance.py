"""The covariance of the estimates, and the perturbations of the coefficients that give intervals."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor

from tcnet_lightning.logit.newton import Objective, Point, Scores, cholesky

Errors = Literal["classical", "robust", "clustered"]

CLUSTER_CELLS = 2**24  # scores held at once; more clusters take more passes
EXACT_REPLICATES = 32
MAX_REPLICATES = 64
REPLICATE_STEP = 0.1  # standard errors: short enough for a statistic to be linear, and long enough for float32


def score_products(scores: Iterable[Scores], products: Tensor) -> Tensor:
    """Add score × scoreᵀ of every observation to `products` [P, P]."""
    for _, rows, frequency in scores:
        products.addmm_(rows.T, rows / frequency[:, None])
    return products


def cluster_products(objective: Objective, coefficients: Tensor, clusters: Tensor) -> tuple[Tensor, int]:
    """The sum of score × scoreᵀ over the clusters, with the small-sample factor; and their number."""
    terms = len(coefficients)
    ids, clusters = clusters.to(coefficients.device).unique(return_inverse=True)
    products, size, count = objective.zeros(terms, terms), min(CLUSTER_CELLS // terms, len(ids)), 0
    for start in range(0, len(ids), size):
        # A cluster's situations may lie on several ranks, so its score is summed over them before it is squared.
        sums, members = objective.zeros(size, terms), objective.zeros(size)
        wanted = (clusters >= start) & (clusters < start + size) if size < len(ids) else None
        for index, rows, _ in objective.scores(coefficients, wanted):
            sums.index_add_(0, clusters[index] - start, rows)
            members[clusters[index] - start] = 1
        sums = objective.reduce(sums)
        products.addmm_(sums.T, sums)
        count += int(objective.reduce(members).count_nonzero())
    return products * count / max(count - 1, 1), count


def covariance_root(
    objective: Objective, point: Point, penalty: Tensor, errors: Errors, clusters: Tensor | None
) -> tuple[Tensor, int | None]:
    """[P, P] S such that S Sᵀ is the coefficients' covariance, with the ridge as a prior; and the clusters' number."""
    filling, count = point.hessian, None
    if errors == "clustered" and clusters is not None:
        filling, count = cluster_products(objective, point.coefficients, clusters)
    elif errors == "robust":
        filling = objective.reduce(score_products(objective.scores(point.coefficients), torch.zeros_like(filling)))
    return torch.cholesky_solve(cholesky(filling + penalty), cholesky(point.hessian + penalty)), count


def perturbations(root: Tensor, terms: Tensor) -> Tensor:
    """[D, P] short steps of the coefficients whose products sum to their covariance, times `REPLICATE_STEP` squared.

    Beyond `MAX_REPLICATES` terms that holds exactly for the first ones, which are slopes, and on average for the rest.

    Args:
        root: From `covariance_root`.
        terms: [n, P] the terms' derivatives. No step is spent on directions that change no term.
    """
    steps = (root @ torch.linalg.qr((terms @ root).T).Q).T
    if len(steps) > MAX_REPLICATES:
        exact, rest = steps.tensor_split([EXACT_REPLICATES])
        count = MAX_REPLICATES - EXACT_REPLICATES
        signs = torch.randint(2, (count, len(rest)), generator=torch.Generator().manual_seed(0)) * 2 - 1
        steps = torch.cat([exact, signs.to(rest) @ rest / count**0.5])
    return REPLICATE_STEP * steps
