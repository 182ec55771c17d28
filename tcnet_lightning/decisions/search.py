"""The best plan for many problems at once, by enumeration or by local search. It knows nothing of models.

A plan holds one level for each slot: 0 leaves the slot's item out, and k offers it at the k-th price.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice, product
from math import comb, isqrt

import numpy as np

type Objective = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From V problems' numbers [V] and a plan for each [V, L] to their values [V]."""

MAX_CELLS = 2**22  # plans × slots held at once
MAX_SWAPS = 1024  # tried from one plan; where there are more, the most promising
SMALL_PLANS = 1500
RANDOM_PLANS = 32  # random plans, of which a climb starts from the best
TOLERANCE = 1e-9  # a relative gain below this is rounding


@dataclass(frozen=True)
class Space:
    """The allowed plans. The first `required` slots are always offered, and the others follow by falling revenue."""

    slots: int
    required: int
    smallest: int
    largest: int
    prices: int = 1

    @property
    def sizes(self) -> range:
        return range(self.smallest, self.largest + 1)

    def count(self) -> int:
        return sum(comb(self.slots - self.required, size - self.required) * self.prices**size for size in self.sizes)

    def plans(self) -> Iterator[np.ndarray]:
        """All allowed plans, the smallest first."""
        for size in self.sizes:
            for free in combinations(range(self.required, self.slots), size - self.required):
                for levels in product(range(1, self.prices + 1), repeat=size):
                    plan = np.zeros(self.slots, np.int8)
                    plan[[*range(self.required), *free]] = levels
                    yield plan

    def allows(self, plans: np.ndarray) -> np.ndarray:
        sizes = np.count_nonzero(plans, axis=-1)
        return (self.smallest <= sizes) & (sizes <= self.largest) & plans[..., : self.required].all(-1)


class _Incumbents:
    """The best plan so far for each of some problems, which may repeat."""

    def __init__(self, objective: Objective, space: Space, problems: np.ndarray) -> None:
        self.objective, self.space, self.problems = objective, space, problems
        self.plans = np.zeros((len(problems), space.slots), np.int8)
        self.values = np.full(len(problems), -np.inf)

    def propose(self, subset: np.ndarray, plans: np.ndarray, tried: np.ndarray | None = None) -> np.ndarray:
        """Score the `tried` ones of plans [W, M, L], by default the allowed ones, and keep allowed improvements."""
        allowed = self.space.allows(plans)
        tried = allowed if tried is None else tried
        values = np.full(tried.shape, -np.inf)
        if tried.any():
            values[tried] = self.objective(self.problems[subset[tried.nonzero()[0]]], plans[tried])
        usable = np.where(allowed, values, -np.inf)
        top = usable.max(1)
        better = top * (1 - TOLERANCE * np.sign(top)) > self.values[subset]
        self.plans[subset[better]] = plans[better, usable[better].argmax(1)]
        self.values[subset[better]] = top[better]
        return values

    def propose_to_all(self, plans: np.ndarray) -> None:
        """Plans [M, L] for every problem alike, or [P, M, L]."""
        plans = np.broadcast_to(plans, (len(self.problems), *plans.shape[-2:]))
        for subset in blocks(np.arange(len(plans)), plans[0].size):
            self.propose(subset, plans[subset])


def blocks(numbers: np.ndarray, cells_each: int) -> Iterator[np.ndarray]:
    """Split the numbers into blocks that fit in memory, where each number needs `cells_each` cells."""
    size = max(1, MAX_CELLS // cells_each)
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def enumerate_plans(objective: Objective, space: Space, problems: np.ndarray) -> np.ndarray:
    """[P, L] each problem's best plan, by trying every allowed one."""
    best, plans = _Incumbents(objective, space, problems), space.plans()
    while chunk := list(islice(plans, MAX_CELLS // space.slots)):
        best.propose_to_all(np.array(chunk))
    return best.plans


def local_search(objective: Objective, space: Space, problems: np.ndarray, starts: int) -> np.ndarray:
    """[P, L] for each problem, the best of the local optima reached from `starts` plans."""
    best, everyone = _Incumbents(objective, space, problems), np.arange(len(problems))
    random = np.random.default_rng(0)

    def climb(plans: np.ndarray) -> None:
        climbers, active = _Incumbents(objective, space, problems), everyone
        climbers.propose_to_all(plans)
        while len(active):
            before = climbers.values[active]
            for subset in blocks(active, space.slots * max(space.slots * (space.prices + 1), MAX_SWAPS)):
                _step(climbers, subset)
            active = active[climbers.values[active] > before]
        best.propose(everyone, climbers.plans[:, None])

    perturbations = starts // 4
    for plans in islice(_starts(space, starts - perturbations, random), starts - perturbations):
        climb(plans)
    for _ in range(perturbations):
        climb(_perturbed(space, best.plans, random))
    return best.plans


def _perturbed(space: Space, plans: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[P, M, L] each plan with half of its free items exchanged at random, to escape a local optimum."""
    priority, free = random.random((RANDOM_PLANS, space.slots)), np.arange(space.slots) >= space.required
    inside, outside = (plans[:, None] > 0) & free, plans[:, None] == 0
    held = inside.sum(2, keepdims=True)
    count = np.minimum(np.minimum(held // 2 + 1, held), outside.sum(2, keepdims=True))
    leaving, joining = (np.where(side, priority, 2).argsort(2).argsort(2) < count for side in (inside, outside))
    levels = random.integers(1, space.prices + 1, priority.shape, np.int8)
    return np.where(joining, levels, plans[:, None] * ~leaving)


def _starts(space: Space, count: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """For each climb, plans [M, L] of which it starts from the best. They are the same for every problem."""
    slots, middle = np.arange(space.slots), np.int8((space.prices + 1) // 2)
    # Without a size limit, a logit's best assortment is always one of these.
    yield (slots < np.array(space.sizes)[:, None]) * middle
    # Items that sell well only together, or only alone, are found by trying all the small plans.
    yield np.array(list(islice(space.plans(), SMALL_PLANS)))
    free = slots[space.required :]
    leads = np.array_split(random.permutation(free), max(1, count // 3))
    for climb in range(1, count - 1):
        # In turn: the smallest plans, in which each item gets to lead; plans of any size; and one full plan.
        lead = leads[climb // 3] if climb % 3 == 1 else free[:0]
        sizes = np.full(len(lead), min(max(space.smallest, space.required + 1), space.largest))
        if not len(lead):
            sizes = random.choice(space.sizes, RANDOM_PLANS) if climb % 3 else np.array([space.largest])
        priority = random.random((len(sizes), space.slots))
        priority[np.arange(len(lead)), lead], priority[:, : space.required] = -1, -2
        offered = priority.argsort(1).argsort(1) < sizes[:, None]
        yield offered * random.integers(1, space.prices + 1, offered.shape, np.int8)


def _step(best: _Incumbents, subset: np.ndarray) -> None:
    """Take the best change of one slot or of several at once, and where none helps, the best swap."""
    space, plans, before = best.space, best.plans[subset], best.values[subset]
    slot, level = np.indices((space.slots, space.prices + 1)).reshape(2, -1)
    singles = np.repeat(plans[:, None], len(slot), 1)
    singles[:, np.arange(len(slot)), slot] = level
    # Changes that break the size limit are scored too: they say which swaps are promising.
    tried = (plans[:, slot] != level) & ((level > 0) | (slot >= space.required))
    values = best.propose(subset, singles, tried).reshape(len(subset), space.slots, -1)

    to, rank = values.argmax(2).astype(np.int8), (-values.max(2)).argsort(1).argsort(1)
    counts = 2 ** np.arange(1, space.slots.bit_length() + 1)[:, None]
    helps = values.max(2) > before[:, None]
    best.propose(subset, np.where(helps[:, None] & (rank[:, None] < counts), to[:, None], plans[:, None]))
    if space.prices > 1:  # items can hold each other's prices down, so that only a joint move pays
        shifted = np.clip(plans[:, None] + np.array([[-1], [1]]), 1, space.prices) * (plans[:, None] > 0)
        best.propose(subset, shifted.astype(np.int8))

    if (stuck := best.values[subset] == before).any():
        _swap(best, subset[stuck], values[stuck])


def _swap(best: _Incumbents, subset: np.ndarray, values: np.ndarray) -> None:
    space, plans = best.space, best.plans[subset]
    without, added = values[..., 0], np.where(plans == 0, values.max(2), -np.inf)
    leaving = (-without).argsort(1)[:, : min(space.largest, isqrt(MAX_SWAPS))]
    joining = (-added).argsort(1)[:, : MAX_SWAPS // leaving.shape[1]]
    leaving, joining = leaving.repeat(joining.shape[1], 1), np.tile(joining, leaving.shape[1])
    climber, swap = np.indices(leaving.shape)
    swaps = np.repeat(plans[:, None], leaving.shape[1], 1)
    swaps[climber, swap, leaving] = 0
    swaps[climber, swap, joining] = values.argmax(2)[climber, joining]
    best.propose(subset, swaps, np.isfinite(without[climber, leaving] + added[climber, joining]))
