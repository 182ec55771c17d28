"""The mixed logit's sum over draws, with its analytic gradients."""

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

CACHE_CELLS = 2**18  # the utilities of so many items × draws are worked through at a time
LOG_ODDS_RANGE = (-60.0, 80.0)  # where float32 neither overflows nor slows down


def simulate(
    gaps: Tensor, columns: Tensor, deviations: Tensor, log_weights: Tensor, repeats: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """[n] the log of each person's weighted sum of likelihoods over R draws, and its analytic gradients.

    Args:
        gaps: [n, T, J] the fixed utilities of the items not chosen, less that of the chosen one.
        columns: [n, T, J, K] likewise, what the random coefficients multiply.
        deviations: [n, K, R] of the random coefficients.
        log_weights: [n, R] of the draws.
        repeats: [n, T] as in `People`.

    Returns:
        The logs, then their gradients by `gaps`, `deviations` and `log_weights`. The last are the posterior weights.
    """
    odds = torch.baddbmm(gaps.flatten(1)[..., None], columns.flatten(1, 2), deviations)
    odds = odds.clamp_(*LOG_ODDS_RANGE).exp_().unflatten(1, gaps.shape[1:])
    totals = odds.sum(2).add_(1)
    by_draw = torch.baddbmm(log_weights[:, None], repeats[:, None], totals.log(), alpha=-1)
    best = by_draw.amax(2, keepdim=True)
    posterior = by_draw.sub_(best).clamp_(min=-30).exp_()
    mass = posterior.sum(2, keepdim=True)
    # Each rival's probability, times its draw's posterior weight.
    odds.mul_(torch.div(posterior.div_(mass), totals, out=totals)[:, :, None])
    by_deviation = (columns * -repeats[..., None, None]).flatten(1, 2).mT @ odds.flatten(1, 2)
    log_sums = (best.double() + mass.double().log()).flatten()
    return log_sums, odds.sum(3) * -repeats[..., None], by_deviation, posterior[:, 0]


class Simulation(torch.autograd.Function):
    """Runs `simulate` on a few people at a time, so nothing with a value for each item and draw leaves the cache."""

    @staticmethod
    def forward(ctx: FunctionCtx, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        gaps, _, deviations, *_ = inputs
        size = max(CACHE_CELLS // max(gaps[0].numel() * deviations.shape[2], 1), 1)
        parts = [simulate(*part) for part in zip(*(each.split(size) for each in inputs), strict=True)]
        log_sums, by_gap, by_deviation, posterior = map(torch.cat, zip(*parts, strict=True))
        ctx.save_for_backward(by_gap, by_deviation, posterior)
        ctx.mark_non_differentiable(posterior)
        return log_sums, posterior

    @staticmethod
    def backward(ctx: FunctionCtx, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        by_gap, by_deviation, posterior = ctx.saved_tensors  # type: ignore[attr-defined]
        gradient = gradients[0].to(by_gap.dtype)[:, None, None]
        return by_gap * gradient, None, by_deviation * gradient, posterior * gradient[:, 0], None
