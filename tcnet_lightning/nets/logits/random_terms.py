"""The terms of a mixed logit whose coefficients vary between people, and the draws that simulate them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import torch
from torch import Tensor

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN
from tcnet_lightning.nets.logits.entries import EMPTY_LEVEL
from tcnet_lightning.nets.logits.interactions import require_known
from tcnet_lightning.nets.mnl import MNLNetwork

Distribution = Literal["normal", "lognormal", "negative_lognormal", "uniform", "triangular"]

CONSTANTS = "constant"
"""Stands in `random` for all items' constants."""

MAX_RANDOM_TERMS = 64


@dataclass(frozen=True)
class RandomTerm:
    """Its column is a weighted sum of a `Design`'s feature columns and of the indicators of its constants."""

    name: str
    features: dict[int, float] = field(default_factory=dict)
    constants: dict[int, float] = field(default_factory=dict)
    number: int | None = None  # its place among the item numbers, if it is one
    unit: float = 1.0  # of its column, in the user's units
    distribution: Distribution = "normal"

    @property
    def sign(self) -> int:
        """Of a lognormal coefficient, and 0 for the others."""
        return {"lognormal": 1, "negative_lognormal": -1}.get(self.distribution, 0)

    @property
    def bounded(self) -> bool:
        return self.distribution in ("uniform", "triangular")


def random_terms(net: MNLNetwork, random: Mapping[str, Distribution], reference: int) -> list[RandomTerm]:
    """The terms that `random` names, either by their own name or by their feature's."""
    if not random:
        raise ChoiceError("`random` needs a feature and its distribution, such as {time: normal}.")
    candidates = list(_candidates(net, reference))
    require_known("random", random, [name for term, feature in candidates for name in (term.name, feature) if name])
    for name, distribution in random.items():
        if distribution not in get_args(Distribution):
            known = ", ".join(get_args(Distribution))
            raise ChoiceError(f"`random` gives {name!r} the distribution {distribution!r}. It must be one of {known}.")
    terms = [
        replace(term, distribution=random.get(term.name) or random[feature])
        for term, feature in candidates
        if term.name in random or feature in random
    ]
    for term in terms:
        if term.sign and term.number is None:
            raise ChoiceError(f"Only a numeric feature can be {term.distribution}, and {term.name!r} is not one.")
    if len(terms) > MAX_RANDOM_TERMS:
        raise ChoiceError(f"`random` covers {len(terms):,} terms, and the limit is {MAX_RANDOM_TERMS}.")
    return terms


def _candidates(net: MNLNetwork, reference: int) -> Iterator[tuple[RandomTerm, str]]:
    """Each term that can be random, and its feature. That is "" for a reference, which its feature does not cover."""
    numbers = net.schema.item_numbers
    markers = {number.name: k for k, number in enumerate(numbers) if number.marks_missing}
    for k, (number, feature) in enumerate(zip(numbers, net.interactions.sources, strict=True)):
        if not number.marks_missing:
            # An empty cell and no-purchase hold the median, and must count as 0.
            to_zero = -number.centre / number.scale
            features = {k: 1.0, markers[number.name]: to_zero} if number.name in markers else {k: 1.0}
            constants = {NO_PURCHASE: to_zero} if net.schema.no_purchase else {}
            yield RandomTerm(number.label, features, constants, k, number.scale), feature
    start = len(numbers)
    for levels in net.item_levels:
        for entry in range(1, levels.size):
            covered = entry != levels.reference and levels.levels[entry] != EMPTY_LEVEL
            yield RandomTerm(levels.level_name(entry), {start + entry: 1.0}), levels.name if covered else ""
        start += levels.size
    only_no_purchase = net.schema.no_purchase and net.constants.size == 2
    for entry in [UNKNOWN, NO_PURCHASE] if only_no_purchase else range(1, net.constants.size):
        term = RandomTerm(f"constant: {net.constants.item_name(entry)}", constants={entry: 1.0})
        yield term, CONSTANTS if entry != reference else ""


def standard_draws(terms: Sequence[RandomTerm], draws: int, sets: int = 1, seed: int = 0) -> Tensor:
    """[sets, K, draws] stretches of one scrambled Sobol sequence: standard normal, or else between −1 and 1."""
    engine = torch.quasirandom.SobolEngine(len(terms), scramble=True, seed=seed)
    values = engine.draw(sets * draws).view(sets, draws, -1).mT.contiguous().mul_(2).sub_(1).clamp_(-1 + 1e-7, 1 - 1e-7)
    for term, column in zip(terms, values.unbind(1), strict=True):
        if term.distribution == "triangular":
            column.copy_(column.sign() * (1 - (1 - column.abs()).sqrt()))
        elif not term.bounded:
            column.erfinv_().mul_(2**0.5)
    return values
