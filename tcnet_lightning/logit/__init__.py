"""Fits an `MNLNetwork` by Newton's method, in plain torch: `solve` for the coefficients, `estimate` for the table."""

from tcnet_lightning.logit.estimates import Estimates, estimate
from tcnet_lightning.logit.solver import solve

__all__ = ["Estimates", "estimate", "solve"]
