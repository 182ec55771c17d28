"""The mixed logit: some coefficients vary between people, and probabilities are means over draws of them."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.nets.logits.mixture import CLOSED, MixtureNetwork
from tcnet_lightning.nets.logits.random_terms import RandomTerm, standard_draws
from tcnet_lightning.nets.mnl import Design, MNLNetwork

MAX_EXPONENT = 30.0  # of a lognormal coefficient
REPLICATES_AT_ONCE = 8


class MixedLogitNetwork(MixtureNetwork):
    """The coefficients are those of `linear`, then the entries of a Cholesky factor: its diagonal, then `pairs`.

    With e = factor × draw, a random coefficient is c + e, where c is its place in `linear`, or else ±exp(c + e).
    """

    history_step = 1 / 16  # so that a byte holds the weights that matter

    draws: Tensor  # [K, R]
    feature_weights: Tensor  # [D, K] and
    constant_weights: Tensor  # [C, K] make the random terms' columns
    factor_places: Tensor  # [K, K] each entry's place among the factor's coefficients, from 1; 0 where it is zero
    signs: Tensor  # [P] ±1 at the lognormal coefficients of `linear`, and else 0
    lognormal: Tensor  # [K] bool

    def __init__(self, linear: MNLNetwork, terms: Sequence[RandomTerm], correlated: bool, draws: int) -> None:
        super().__init__()
        self.linear, self.terms, self.components = linear, terms, draws
        normal = [k for k, term in enumerate(terms) if not term.bounded]
        self.pairs = list(combinations(normal, 2)) if correlated else []
        if correlated and len(normal) < min(len(terms), 2):
            raise ChoiceError("`correlated` needs two normal or lognormal coefficients. The others stay independent.")
        self.places = [term.number or 0 for term in terms]  # in `linear`, of those that are numbers
        self.sizes = [len(linear.coefficients), len(terms) + len(self.pairs)]
        self.coefficients = nn.Parameter(torch.zeros(sum(self.sizes)))

        features, constants = torch.zeros(linear.item_width, len(terms)), torch.zeros(linear.constants.size, len(terms))
        places, signs = torch.diag(1 + torch.arange(len(terms))), torch.zeros(self.sizes[0])
        for k, term in enumerate(terms):
            features[list(term.features), k] = torch.tensor(list(term.features.values()))
            constants[list(term.constants), k] = torch.tensor(list(term.constants.values()))
            if term.sign:
                signs[term.number] = term.sign
        for place, (first, second) in enumerate(self.pairs, 1 + len(terms)):
            places[second, first] = place
        buffers = {"feature_weights": features, "constant_weights": constants, "factor_places": places, "signs": signs}
        buffers |= {"draws": standard_draws(terms, draws)[0], "lognormal": torch.tensor([bool(t.sign) for t in terms])}
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def medians(self, coefficients: Tensor) -> Tensor:
        """[..., P] the coefficients of `linear` for the median person."""
        linear = coefficients[..., : self.sizes[0]]
        return torch.where(self.signs == 0, linear, self.signs * (linear * self.signs.abs()).exp())

    def factor(self, coefficients: Tensor) -> Tensor:
        """[..., K, K]"""
        return F.pad(coefficients[..., self.sizes[0] :], (1, 0))[..., self.factor_places]

    def deviations(self, coefficients: Tensor, draws: Tensor) -> Tensor:
        """[..., K, R] the random coefficients less their medians, in the precision of the draws [..., K, R]."""
        spread = self.factor(coefficients).to(draws.dtype) @ draws
        if not any(term.sign for term in self.terms):
            return spread
        medians = self.medians(coefficients)[..., self.places, None].to(draws.dtype)
        return torch.where(self.lognormal[:, None], medians * (spread.clamp(max=MAX_EXPONENT).exp() - 1), spread)

    def columns(self, design: Design) -> Tensor:
        """[B, L, K] what the random coefficients multiply."""
        dtype = design.features.dtype
        return design.features @ self.feature_weights.to(dtype) + self.constant_weights.to(dtype)[design.constant]

    def component_utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        design = self.linear.design(batch)
        random = self.columns(design) @ self.deviations(coefficients, self.draws.to(coefficients.dtype))
        return random.add_(
            design.utilities(self.medians(coefficients)).masked_fill(~batch.candidates, CLOSED)[..., None]
        )

    def as_history(self, log_likelihoods: Tensor) -> Tensor:
        return super().as_history(log_likelihoods).round().clamp(max=255).to(torch.uint8)

    def component_totals(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """No coefficient changes the draws' weights."""
        return super().component_totals(batch, coefficients[:1]).expand(len(coefficients), -1)

    def slopes(self, coefficients: Tensor) -> Tensor:
        deviations = self.feature_weights.to(coefficients) @ self.deviations(coefficients, self.draws.to(coefficients))
        return self.medians(coefficients)[: self.linear.item_width] + deviations.T

    def replicates(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """To first order, in which matrix products take the place of a softmax for each replicate and draw."""
        own, draws = self.coefficients.detach().to(coefficients), self.draws.to(coefficients)
        design = self.linear.design(batch)
        columns, odds = self.columns(design), self.component_odds(batch, own) * batch.candidates[..., None]
        by_draw = odds / odds.sum(1, keepdim=True)
        weighted = by_draw * self.log_weights(batch, own).exp()[:, None]
        probabilities, mean_columns = weighted.sum(2, keepdim=True), columns.mT @ by_draw

        def changes(others: Tensor) -> Tensor:
            """[B, L, M] the mean over draws of probability × (the item's change in utility − its set's)."""
            fixed = torch.vmap(design.utilities, out_dims=2)(self.medians(others) - self.medians(own))
            random = self.deviations(others, draws) - self.deviations(own, draws)
            of_item = torch.einsum("blk,blkm->blm", columns, torch.einsum("blr,mkr->blkm", weighted, random))
            of_set = by_draw.mT @ fixed + torch.einsum("bkr,mkr->brm", mean_columns, random)
            return probabilities * fixed + of_item - weighted @ of_set

        change = torch.cat([changes(others) for others in coefficients.split(REPLICATES_AT_ONCE)], 2)
        return (probabilities + change).movedim(2, 0)
