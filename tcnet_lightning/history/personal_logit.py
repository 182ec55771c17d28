"""A mixed logit with loyalty terms, whose probabilities are averaged over what is known of each customer's tastes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, CategoricalFeature, Schema
from tcnet_lightning.history.loyalty import LOYALTY_WIDTH
from tcnet_lightning.nets.inputs.ranges import UsualRange
from tcnet_lightning.nets.logits.entries import Entries
from tcnet_lightning.nets.parts import SoftClip

FACTORS = 8
MAX_CONSTANTS = 1024
MAX_LEVELS = 256
POSTERIOR_DRAWS = 512
PREDICTION_DRAWS = 64
NEVER = -1e4  # the utility of an item that is no candidate


def normal_draws(count: int) -> Tensor:
    """[count, FACTORS] quasi-random draws with a mean of exactly 0 and a covariance of exactly the identity."""
    half = torch.special.ndtri(torch.quasirandom.SobolEngine(FACTORS, scramble=True, seed=0).draw(count // 2))
    draws = torch.cat([half, -half])
    return draws @ torch.linalg.cholesky(draws.T @ draws / count).inverse().T


class PersonalLogit(nn.Module):
    """Log-probabilities [B, L] that follow each numeric feature's direction.

    A customer is a vector z of `FACTORS` latent factors, standard normal around a mean that the customer features
    give. Every coefficient is linear in z, and passes through a softplus where its feature has a direction. So each
    table of coefficients has the population's mean in column 0, and the loadings on z in the others.

    It reads the history that `summarise` writes:

    - `item_history`: the columns of `loyalty`.
    - `customer_history`: 1 for a returning customer; then the mean of z, and the Cholesky factor of its covariance
      less the identity. All are 0 for a newcomer.

    Args:
        item_ids: Whether items have constants. The no-purchase option always has one.
    """

    item_width = LOYALTY_WIDTH
    customer_width = 1  # the first columns of `customer_history`, which suit a net as inputs

    coefficients: Tensor  # [terms, 1 + FACTORS] for item numbers, loyalty, item constants and item levels
    customer_effects: Tensor  # [terms, FACTORS] on the mean of z, for customer numbers and levels
    gain: Tensor  # the weight in the posterior of the latest choice's log-likelihood
    memory: Tensor  # the weight of any other choice, relative to the one after it
    direction: Tensor  # [item numbers]
    directed: Tensor  # the positions of the numbers that have a direction
    posterior_draws: Tensor
    prediction_draws: Tensor
    triangle: Tensor  # [entries of a Cholesky factor, FACTORS²] puts them in their places

    def __init__(self, schema: Schema, item_ids: bool) -> None:
        super().__init__()
        numbers = schema.item_numbers
        self.range = UsualRange(numbers)
        self.clip_items = SoftClip(numbers, reach=4.0, growth=0.3)
        self.clip_customers = SoftClip(schema.customer_numbers, reach=4.0, growth=0.3)
        outside = NO_PURCHASE if schema.no_purchase else None
        self.items = Entries(schema.items, MAX_CONSTANTS if item_ids else int(schema.no_purchase), outside)
        self.unlabelled = schema.unlabelled
        item_levels, customer_levels = _levels(schema.item_codes), _levels(schema.customer_codes)
        self.item_levels, self.customer_levels = nn.ModuleList(item_levels), nn.ModuleList(customer_levels)
        self.item_terms = [len(numbers), LOYALTY_WIDTH, self.items.size, *(each.size for each in item_levels)]
        self.customer_terms = [len(schema.customer_numbers), *(each.size for each in customer_levels)]
        direction = torch.tensor([float(number.direction) for number in numbers])
        buffers = {
            "coefficients": torch.zeros(sum(self.item_terms), 1 + FACTORS),
            "customer_effects": torch.zeros(sum(self.customer_terms), FACTORS),
            "gain": torch.tensor(1.0),
            "memory": torch.tensor(1.0),
            "direction": direction,
            "directed": direction.nonzero()[:, 0],
            "posterior_draws": normal_draws(POSTERIOR_DRAWS),
            "prediction_draws": normal_draws(PREDICTION_DRAWS),
            "triangle": torch.eye(FACTORS**2)[torch.ones(FACTORS, FACTORS).tril().flatten() > 0],
        }
        for name, values in buffers.items():
            self.register_buffer(name, values)

    def forward(self, batch: Batch) -> Tensor:
        mean, spread = batch.customer_history[:, self.customer_width :].split([FACTORS, len(self.triangle)], 1)
        spread = (spread @ self.triangle).unflatten(1, (FACTORS, FACTORS))
        factors = self._factors(batch, mean[:, None] + self.prediction_draws + self.prediction_draws @ spread.mT)
        mixture = self._log_probabilities(batch, factors).logsumexp(2) - math.log(len(self.prediction_draws))
        # A mixture flattens to its least sensitive draw, so beyond the usual range the mean slope takes over.
        excess = self.range.excess(batch.item_numbers) * (self.range.high - self.range.low) / self.clip_items.unit
        mean_slopes = self._directed_slopes(factors).mean(2, keepdim=True)
        return (mixture + (excess[..., self.directed] @ mean_slopes)[..., 0]) * batch.candidates

    def log_likelihoods(self, batch: Batch, draws: Tensor) -> Tensor:
        """[B, K] of each situation's choices, under each of the `draws` [K, FACTORS]. A basket's items count alike."""
        log_probabilities = self._log_probabilities(batch, self._factors(batch, draws[None]))
        return (batch.chosen[:, None].to(draws.dtype) @ log_probabilities)[:, 0]

    def sum_of_terms(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """[B, L, C] each item's terms times their `coefficients` [terms, C]."""
        slopes, loyalty, constants, *levels = coefficients.split(self.item_terms)
        total = self._numbers(batch) @ slopes + batch.item_history @ loyalty
        total = total + F.embedding(self.items(batch.item), constants)
        return sum(_lookups(batch.item_codes, self.item_levels, levels), total)

    def _numbers(self, batch: Batch) -> Tensor:
        return self.clip_items(self.range.within(batch.item_numbers))

    def _factors(self, batch: Batch, draws: Tensor) -> Tensor:
        """[B or 1, 1 + FACTORS, K] a one, and then z, from draws [B or 1, K, FACTORS] around its mean."""
        if sum(self.customer_terms):
            slopes, *levels = self.customer_effects.split(self.customer_terms)
            mean = self.clip_customers(batch.customer_numbers) @ slopes
            draws = draws + sum(_lookups(batch.customer_codes, self.customer_levels, levels), mean)[:, None]
        return F.pad(draws, (1, 0), value=1.0).mT

    def _directed_slopes(self, factors: Tensor) -> Tensor:
        """[B or 1, directed numbers, K]"""
        direction = self.direction[self.directed, None]
        return direction * F.softplus(direction * (self.coefficients[self.directed] @ factors))

    def _log_probabilities(self, batch: Batch, factors: Tensor) -> Tensor:
        """[B, L, K]"""
        loadings = self.sum_of_terms(batch, self.coefficients.index_fill(0, self.directed, 0))
        closed = (~batch.candidates[..., None]).to(loadings.dtype)
        columns = torch.cat([loadings, self._numbers(batch)[..., self.directed], closed], 2)
        weights = torch.cat([factors, self._directed_slopes(factors), NEVER * factors[:, :1]], 1)
        return (columns @ weights.squeeze(0)).log_softmax(1)


def _levels(features: Sequence[CategoricalFeature]) -> list[Entries]:
    return [Entries(feature, MAX_LEVELS // len(features)) for feature in features]


def _lookups(codes: Tensor, levels: nn.ModuleList, tables: Sequence[Tensor]) -> list[Tensor]:
    return [F.embedding(levels[k](codes[..., k]), table) for k, table in enumerate(tables)]
