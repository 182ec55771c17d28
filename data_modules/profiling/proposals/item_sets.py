"""The sets of items that a wide table's column names run through, as in `cost_bus` and `cost_car`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tcnet_lightning.data_modules.lineage import is_price
from tcnet_lightning.data_modules.profiling.directions import USUAL_WORDS
from tcnet_lightning.data_modules.profiling.sample import Column, hints_at
from tcnet_lightning.data_modules.wide import SLOT

WORD = r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+"

Family = dict[str, Column]
"""For some items, the columns whose names differ only in the item."""


@dataclass(frozen=True, eq=False)
class ItemSet:
    items: tuple[str, ...]
    patterns: dict[str, Family]

    @cached_property
    def columns(self) -> set[Column]:
        return {column for family in self.patterns.values() for column in family.values()}

    def stacked(self, pattern: str, absent: float = np.nan) -> np.ndarray:
        """[N, J] a pattern's numbers."""
        family = self.patterns[pattern]
        filler = np.full(len(next(iter(family.values()))), absent)
        return np.column_stack([family[item].numbers if item in family else filler for item in self.items])

    @cached_property
    def available(self) -> str | None:
        flags = (pattern for pattern, family in self.patterns.items() if all(c.is_flag for c in family.values()))
        return next((pattern for pattern in flags if hints_at("available", pattern)), None)

    @cached_property
    def offered(self) -> np.ndarray:
        """[N, J] by the availability columns, or else wherever an item has any value."""
        if self.available:
            return self.stacked(self.available, absent=1) != 0
        rows = len(next(iter(self.columns)))
        own = ([family[item].empty for family in self.patterns.values() if item in family] for item in self.items)
        return np.column_stack([~np.all(empty, 0) if empty else np.ones(rows, bool) for empty in own])

    def response(self, choice: Column, codes: Sequence[str]) -> np.ndarray:
        """[K, C, J] how far item j's feature k stands out where the choice is code c, in standard errors.

        A sum over the pairs of a code and its item is the score test of a logit with constants.
        """
        is_code = np.column_stack([choice.labels.among(code) for code in codes]).astype(float)
        found = []
        for pattern in (pattern for pattern in self.patterns if pattern != self.available):
            values = np.ma.masked_array(values := self.stacked(pattern), ~np.isfinite(values) | ~self.offered)
            values = values - values.mean(0)
            gaps = (values - values.mean(1, keepdims=True)).filled(0)
            found.append((is_code - is_code.mean(0)).T @ gaps / np.sqrt(np.sum(gaps**2) / len(self.items) + 1e-30))
        return np.array(found).reshape(-1, len(codes), len(self.items))

    def evidence(self, response: np.ndarray, order: Sequence[int]) -> float:
        """How strongly the features explain the choices, if code c stands for item `order[c]`."""
        scores = response[:, np.arange(len(order)), list(order)].sum(1)
        prices = [is_price(pattern) for pattern in self.patterns if pattern != self.available]
        return float(np.sum(np.where(prices, -np.sign(scores), 1) * scores**2))  # a higher price should not attract


def item_sets(columns: Sequence[Column]) -> Iterator[ItemSet]:
    """Each set of names that some columns' names run through, with all the patterns that it explains."""
    named = [{name.lower() for name in c.labels.names if name} for c in columns if c.is_text and c.distinct <= 100]
    levels = set().union(*named)
    families: dict[str, Family] = defaultdict(dict)
    for column in columns:
        name, found = column.name, list(re.finditer(WORD, column.name))
        spans = {(a.start(), b.end()) for a in found for b in found if a.start() < b.end()}
        spans |= {(0, len(level)) for level in levels if name.lower().startswith(level)}  # such as `beachprice`
        spans |= {(len(name) - len(level), len(name)) for level in levels if name.lower().endswith(level)}
        for start, end in sorted(spans - {(0, len(name))}):
            families[name[:start] + SLOT + name[end:]][name[start:end]] = column

    # The first family with a set of items gives their order, which is more telling for a feature than for availability.
    ordered = sorted(families, key=lambda pattern: hints_at("available", pattern))
    sets = {tuple(families[pattern]): None for pattern in ordered}
    sets |= {tuple(i for i in family if i.lower() in names): None for family in families.values() for names in named}
    seen = set()
    for items in sets:
        # TRAIN_COST reads both ways, but no item is called cost.
        names_features = any(map(_names_a_feature, items))
        if len(items) > 1 and frozenset(items) not in seen and not names_features:
            seen.add(frozenset(items))
            if patterns := _patterns(items, families):
                yield ItemSet(items, patterns)


def _names_a_feature(word: str) -> bool:
    return is_price(word) or hints_at("available", word) or any(word.lower() in usual for usual in USUAL_WORDS.values())


def _patterns(items: Sequence[str], families: dict[str, Family]) -> dict[str, Family]:
    """The families of columns over these items. Each column belongs to the largest family that has it."""
    own = {pattern: {i: family[i] for i in items if i in family} for pattern, family in families.items()}
    used: set[Column] = set()
    kept = set()
    for pattern in sorted(own, key=lambda pattern: -len(own[pattern])):
        members = list(own[pattern].values())
        alike = len({c.is_text for c in members if not c.empty.all()}) <= 1
        enough = len(members) > 1 or (len(members) == 1 and members[0].is_flag and hints_at("available", pattern))
        if enough and alike and not used & set(members):
            kept.add(pattern)
            used.update(members)
    return {pattern: family for pattern, family in own.items() if pattern in kept}
