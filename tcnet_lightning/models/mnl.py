"""The multinomial logit, solved by Newton's method."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.logit import Estimates, estimate
from tcnet_lightning.models.solved import SolvedModel
from tcnet_lightning.nets.mnl import MNLNetwork

if TYPE_CHECKING:
    import pandas as pd

SOLVER_TOKENS = 131_072
SHOWN_TERMS = 25


def solver_inputs(data: ChoiceData, reduce: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    """The arguments of `logit.solve` and `logit.estimate`, with this rank's batches."""
    train, validation = (replace(data.batches(split), scoring_tokens=SOLVER_TOKENS) for split in ("train", "val"))
    return {"train": train, "validation": validation, "reduce": reduce}


class MNL(SolvedModel):
    """The multinomial logit: item features, item constants, and customer features × item.

    Args:
        item_constants: Whether items have constants and customer terms. The no-purchase option always has both.
    """

    tasks = ("single", "sequential")
    net: MNLNetwork

    def __init__(self, item_constants: bool = True) -> None:
        super().__init__()
        self.item_constants = item_constants
        self._estimates: Estimates | None = None

    def build(self, schema: Schema) -> nn.Module:
        return MNLNetwork(schema, self.item_constants)

    @property
    def estimates(self) -> Estimates:
        """The coefficients with their errors, the training log-likelihood, the ridge and notes on the fit."""
        if self._estimates is None:
            raise ChoiceError("This MNL only describes a model. The fitted one is `load(run).model`.")
        return self._estimates

    @property
    def log_likelihood(self) -> float:
        """Of the training rows."""
        return self.estimates.log_likelihood

    def coefficients(self) -> "pd.DataFrame":
        """Columns term, coefficient, std_error, z and p, in the units of the user's table."""
        return self.estimates.frame()

    def solve(self, data: ChoiceData) -> float:
        self._estimates = estimate(self.net, clusters=data.clusters(), **solver_inputs(data, self.sum_over_ranks))
        return -self._estimates.log_likelihood / self._estimates.situations

    def show(self) -> None:
        found, table = self.estimates, self.coefficients()
        title = f"Coefficients, with {found.errors} standard errors"
        if found.references:
            title += f", against {format_list(found.references)}"
        if len(table) > SHOWN_TERMS:
            title += f" (the first {SHOWN_TERMS} of {len(table):,}; `explain` has all)"
        if len(table):
            rows = [[term, *(f"{value:.4g}" for value in values)] for term, *values in table.values[:SHOWN_TERMS]]
            console.show_table(title, list(table), rows)
        console.out.print(f"Log-likelihood of the training rows: {found.log_likelihood:.3f}")
        if found.ridge:
            console.note(
                f"A ridge chosen on validation shrinks these terms and their errors: {', '.join(found.ridge)}. "
                "For hypothesis tests, fit on training rows alone."
            )
        for text in found.notes:
            console.note(text)

    def get_extra_state(self) -> Tensor:
        """The estimates as JSON bytes, so that they go wherever the weights go."""
        return torch.frombuffer(bytearray(json.dumps(self._estimates, default=asdict), "ascii"), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        saved = json.loads(state.cpu().numpy().tobytes())
        self._estimates = saved and Estimates(**saved)
