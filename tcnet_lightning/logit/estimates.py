"""A solved logit as users read it: coefficients, their covariance, measures of fit and notes."""

import io
import json
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from tcnet_lightning.core.errors import ChoiceError

if TYPE_CHECKING:
    import pandas as pd

NO_COVARIANCE = "This checkpoint is of format 1, which holds no covariance of the estimates. Fit the model again."


@dataclass(frozen=True)
class Estimates:
    terms: list[str]
    coefficients: list[float]
    std_errors: list[float]  # NaN where the data cannot pin the term down
    log_likelihood: float  # of the training rows, with their weights as given
    situations: int  # the choices in the training rows
    errors: str  # classical, robust or clustered
    references: list[str]  # the item and the levels whose terms are 0
    ridge: dict[str, float]  # empty for an in-sample fit
    notes: list[str]  # what the user should know about this fit
    converged: bool = True
    redundant: int = 0  # how many terms collinearity makes superfluous
    covariance: Tensor | None = None  # [terms, terms]
    perturbations: Tensor | None = None  # [D, P] of the net's coefficients, for intervals
    class_shares: list[float] = field(default_factory=list)  # of a latent class logit

    @property
    def parameters(self) -> int:
        return len(self.terms) - self.redundant

    @property
    def aic(self) -> float:
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.situations) * self.parameters - 2 * self.log_likelihood

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        z = torch.tensor(self.coefficients, dtype=torch.float64) / torch.tensor(self.std_errors, dtype=torch.float64)
        columns = {"term": self.terms, "coefficient": self.coefficients, "std_error": self.std_errors}
        return pd.DataFrame(columns | {"z": z.numpy(), "p": torch.special.erfc(z.abs() / 2**0.5).numpy()})

    def covariance_frame(self) -> "pd.DataFrame":
        import pandas as pd

        if self.covariance is None:
            raise ChoiceError(NO_COVARIANCE)
        return pd.DataFrame(self.covariance.numpy(), index=self.terms, columns=self.terms, copy=True)

    def to_bytes(self) -> bytes:
        torch.save(vars(self), buffer := io.BytesIO())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, saved: bytes) -> Self:
        if not saved.startswith(b"{"):
            return cls(**torch.load(io.BytesIO(saved), weights_only=True))
        format1 = json.loads(saved)
        return cls(**format1, converged=not any("short of convergence" in note for note in format1["notes"]))
