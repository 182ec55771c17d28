"""The mixed logit."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.logit.covariance import Errors
from tcnet_lightning.logit.extension import fit_extension
from tcnet_lightning.logit.fitting import Fit
from tcnet_lightning.logit.mixed import MixedLikelihood
from tcnet_lightning.models.extended_logit import MixtureLogit
from tcnet_lightning.models.logit import Items, Tastes
from tcnet_lightning.nets.logits.mixed import MixedLogitNetwork
from tcnet_lightning.nets.logits.random_terms import CONSTANTS, Distribution, random_terms
from tcnet_lightning.nets.mnl import MNLNetwork

DRAWS = 1024  # by default, and at least in prediction
MAX_DRAWS = 20_000
MAX_PREDICTION_DRAWS = 4096
FEW_TERMS = 6  # with more random ones, too few of the default draws would fit any one customer's history


class MixedLogit(MixtureLogit):
    """The mixed logit, by maximum simulated likelihood. With a `customer`, each person has one draw.

    Args:
        random: The distribution of each coefficient that varies between people, such as {time: normal}. A key is an
            item feature, one term such as brand=A, or `constant` for the items' constants.
        correlated: Whether the normal and lognormal coefficients are correlated.
        draws: For each person, from a scrambled Sobol sequence.
        item_constants: Whether items have constants and customer terms. The no-purchase option always has both.
        by_item: Features with a slope for each item.
        only: For a feature, the only items for which it counts, such as {income: [air]}.
        reference: The item whose constant is 0. By default no-purchase, or else the most often chosen.
        errors: The kind of standard errors. By default, what the groups and weights call for.
    """

    net: MixedLogitNetwork

    def __init__(
        self,
        random: dict[str, Distribution] | None = None,
        correlated: bool = False,
        draws: int = DRAWS,
        item_constants: bool = True,
        by_item: list[str] | None = None,
        only: Items | None = None,
        reference: str | int | None = None,
        errors: Errors | None = None,
    ) -> None:
        super().__init__(item_constants, by_item, only, reference, errors)
        if not 2 <= draws <= MAX_DRAWS:
            raise ChoiceError(f"`draws` must be between 2 and {MAX_DRAWS:,}, not {draws}.")
        self.random, self.correlated, self.draws = random or {}, correlated, draws

    def build(self, schema: Schema) -> nn.Module:
        linear = self.build_linear(schema)
        terms = random_terms(linear, self.random, self.reference_entry(linear) or 1)
        least = MAX_PREDICTION_DRAWS if schema.panel and len(terms) > FEW_TERMS else DRAWS
        return MixedLogitNetwork(linear, terms, self.correlated, min(max(self.draws, least), MAX_PREDICTION_DRAWS))

    def reference_entry(self, net: MNLNetwork) -> int | None:
        """Random constants need their reference before any choice is counted: it is the most often offered item."""
        return super().reference_entry(net) or (1 if CONSTANTS in self.random and net.tastes.size > 1 else None)

    def extend(self, fit: Fit, data: ChoiceData) -> Fit:
        chooser = data.choosers()
        # What is held for each draw is held for each person, and not for each item on offer.
        cells = self.draws * len(self.net.terms) * (1 + chooser.max()) // len(data.store.item)
        people = self.training_people(data, chooser, cells=int(4 * cells) + 8)
        return fit_extension(MixedLikelihood(self.net, people, fit, self.seed, self.draws))

    def component_values(self) -> tuple[list[str], Tensor]:
        """The random coefficients, in the units of the user's table."""
        net, coefficients = self.net, self.replicated_coefficients()[0]
        reported, medians = (
            dict(zip(self.estimates.terms, self.estimates.coefficients, strict=True)),
            net.medians(coefficients),
        )
        rows = [
            ((reported.get(term.name, 0.0) if term.number is None else medians[term.number]) + deviations) / term.unit
            for term, deviations in zip(net.terms, net.deviations(coefficients, net.draws.double()), strict=True)
        ]
        return [term.name for term in net.terms], torch.stack(rows).cpu()

    def tastes(self) -> Tastes:
        tastes = super().tastes()
        slopes, reaches_zero = tastes.slopes[0], tastes.reaches_zero.clone()
        for term in self.net.terms:
            if term.number is not None and not term.sign:
                spans_zero = slopes[:, term.number].min() <= 0 <= slopes[:, term.number].max()
                reaches_zero[term.number] = bool(spans_zero) or not term.bounded
        return replace(tastes, reaches_zero=reaches_zero)
