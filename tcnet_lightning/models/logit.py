"""What the logits share: their terms, their table of estimates and their intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypedDict, get_args

import torch
from torch import Tensor

from tcnet_lightning.core import console
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.logit.covariance import REPLICATE_STEP, Errors
from tcnet_lightning.logit.estimates import NO_COVARIANCE, Estimates
from tcnet_lightning.logit.fitting import Fit, choose_errors, fit_linear, summarise
from tcnet_lightning.logit.newton import Reduce
from tcnet_lightning.models.solved import SolvedModel
from tcnet_lightning.nets.logits.entries import item_codes
from tcnet_lightning.nets.logits.interactions import feature_names
from tcnet_lightning.nets.mnl import LogitNetwork, MNLNetwork

if TYPE_CHECKING:
    import pandas as pd

SOLVER_TOKENS = 131_072
SHOWN_TERMS = 40

Items = dict[str, list[str | int]]


class SolverInputs(TypedDict):
    train: Iterable[Batch]
    validation: Iterable[Batch]
    reduce: Reduce


def solver_inputs(data: ChoiceData, reduce: Reduce) -> SolverInputs:
    """The arguments of `logit.solve`, with this rank's batches."""
    train, validation = (replace(data.batches(split), scoring_tokens=SOLVER_TOKENS) for split in ("train", "val"))
    return {"train": train, "validation": validation, "reduce": reduce}


@dataclass(frozen=True)
class Tastes:
    """The slopes of `Logit.feature_columns` for K kinds of people: at the estimate, then in each of D replicates."""

    slopes: Tensor  # [1 + D, K, F]
    names: list[str] | None  # of the classes, if the kinds are classes
    reaches_zero: Tensor  # [F] bool: the slope is random and comes arbitrarily near 0, so a ratio to it has no mean


class Logit(SolvedModel):
    """A logit that is solved by maximum likelihood. `MNL` describes the settings."""

    net: LogitNetwork
    replicate_scale = REPLICATE_STEP**-2

    def __init__(
        self,
        item_constants: bool,
        by_item: list[str] | None,
        only: Items | None,
        reference: str | int | None,
        errors: Errors | None,
    ) -> None:
        super().__init__()
        if errors not in (None, *get_args(Errors)):
            raise ChoiceError(f"`errors` must be one of {', '.join(get_args(Errors))}, not {errors!r}.")
        self.item_constants, self.by_item, self.only = item_constants, by_item or [], only or {}
        self.reference, self.errors = reference, errors
        self._estimates: Estimates | None = None

    # Fitting.

    def build_linear(self, schema: Schema, without: Sequence[str] = ()) -> MNLNetwork:
        """The net of the terms. A customer feature has a slope for each item already, if items have constants."""
        implied = set(feature_names(schema, "customer")) - set(self.only) if self.item_constants else set()
        by_item = [name for name in self.by_item if name not in implied]
        return MNLNetwork(schema, self.item_constants, by_item, self.only, without)

    def reference_entry(self, net: MNLNetwork) -> int | None:
        if self.reference is None:
            return None
        entry = int(net.tastes.lookup[item_codes(net.schema, [self.reference], "reference")])
        if not entry:
            raise ChoiceError(f"`reference` names {self.reference!r}, which has no constant or terms of its own.")
        return entry

    def extend(self, fit: Fit, data: ChoiceData) -> Fit:
        """This model's fit, starting from that of the multinomial logit with the same terms."""
        return fit

    def solve(self, data: ChoiceData) -> float:
        clusters, linear = data.clusters(), self.net.linear
        choose_errors(self.errors, grouped=clusters is not None)  # which refuses before the work, if it must
        fit = fit_linear(linear, **solver_inputs(data, self.sum_over_ranks), reference=self.reference_entry(linear))
        fit = self.extend(fit, data)
        self._estimates = summarise(fit, clusters, self.errors)
        return float(fit.point.loss) / fit.linear.size.choices

    # The estimates.

    @property
    def estimates(self) -> Estimates:
        """The coefficients with their errors, the measures of fit, the ridge and notes on the fit."""
        if self._estimates is None:
            raise ChoiceError(
                f"This {type(self).__name__} only describes a model. The fitted one is `load(run).model`."
            )
        return self._estimates

    @property
    def log_likelihood(self) -> float:
        """Of the training rows."""
        return self.estimates.log_likelihood

    @property
    def aic(self) -> float:
        return self.estimates.aic

    @property
    def bic(self) -> float:
        return self.estimates.bic

    @property
    def converged(self) -> bool:
        return self.estimates.converged

    def coefficients(self) -> "pd.DataFrame":
        """Columns term, coefficient, std_error, z and p, in the units of the user's table."""
        return self.estimates.frame()

    def covariance(self) -> "pd.DataFrame":
        """Of the coefficients, with their terms as index and columns."""
        return self.estimates.covariance_frame()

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
        if found.class_shares:
            console.out.print(f"Shares of the classes: {', '.join(f'{share:.1%}' for share in found.class_shares)}")
        console.out.print(f"Log-likelihood of the training rows: {found.log_likelihood:.3f}")
        console.out.print(
            f"AIC {found.aic:.1f} and BIC {found.bic:.1f}, for {found.parameters:,} parameters and "
            f"{found.situations:,} choices. The solver {'converged' if found.converged else 'did not converge'}.",
            soft_wrap=True,
        )
        if found.ridge:
            console.note(
                f"A ridge chosen on validation shrinks these terms and their errors: {', '.join(found.ridge)}. "
                "For hypothesis tests, fit on training rows alone."
            )
        for text in found.notes:
            console.note(text)

    # Prediction and decisions.

    def forward(self, batch: Batch) -> Tensor:
        return super().forward(batch.exact())

    def probabilities(self, batch: Batch) -> Tensor:
        return super().probabilities(batch.exact()).to(batch.item_numbers.dtype)

    def why_no_intervals(self) -> str | None:
        if self.estimates.covariance is None:
            return NO_COVARIANCE
        if self.estimates.perturbations is None:
            return "All training situations are of one customer or group, which gives no clustered standard errors."
        return None

    def replicates(self, batch: Batch) -> Tensor:
        if reason := self.why_no_intervals():
            raise ChoiceError(reason)
        exact = batch.exact()
        coefficients = self.replicated_coefficients()[1:].to(exact.item_numbers)
        return self.net.replicates(exact, coefficients).to(batch.item_numbers)

    def replicated_coefficients(self) -> Tensor:
        """[1 + D, P] the net's coefficients, then those of each replicate."""
        estimate, steps = self.net.coefficients.detach().double()[None], self.estimates.perturbations
        return estimate if steps is None else torch.cat([estimate, estimate + steps.to(estimate)])

    def feature_columns(self, batch: Batch) -> Tensor:
        """[B, L, F] the item features as the slopes multiply them."""
        return self.net.linear.design(batch.exact()).features

    def tastes(self) -> Tastes:
        slopes = torch.stack([self.net.slopes(each) for each in self.replicated_coefficients()])
        return Tastes(slopes, None, slopes.new_zeros(slopes.shape[2], dtype=torch.bool))

    # The estimates are stored as bytes beside the weights, so that they go wherever those go.

    def get_extra_state(self) -> Tensor:
        saved = self._estimates.to_bytes() if self._estimates else b"null"
        return torch.frombuffer(bytearray(saved), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        saved = state.cpu().numpy().tobytes()
        self._estimates = None if saved == b"null" else Estimates.from_bytes(saved)
