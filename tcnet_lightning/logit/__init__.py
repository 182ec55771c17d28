"""Fits the logits in plain torch: `solve` for a multinomial logit's coefficients, `fitting` for the estimates."""

from tcnet_lightning.logit.solver import solve

__all__ = ["solve"]
