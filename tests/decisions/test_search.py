from itertools import product

import numpy as np
import pytest

from tcnet_lightning.decisions import search
from tcnet_lightning.decisions.search import Space, enumerate_plans, local_search

SPACES = [Space(6, 0, 1, 6), Space(6, 2, 2, 4), Space(5, 1, 3, 3, prices=3), Space(1, 0, 1, 1), Space(2, 2, 2, 2, 4)]


def halo_logit(slots, problems, seed):
    """Revenue under a logit in which each item offered shifts the others' utilities, and a level is a price."""
    random = np.random.default_rng(seed)
    price = -np.sort(-random.uniform(1, 2, (problems, slots)))
    taste, halo = random.normal(0, 1, (problems, slots)), random.normal(0, 0.2, (slots, slots))

    def objective(which, plans):
        prices = price[which] * (0.7 + 0.3 * plans)
        odds = np.exp(taste[which] - prices + (plans > 0) @ halo) * (plans > 0)
        return (odds * prices).sum(1) / (1 + odds.sum(1))

    return objective


def brute_force(objective, space, problems):
    plans = np.array(list(product(range(space.prices + 1), repeat=space.slots)))
    sizes = (plans > 0).sum(1)
    plans = plans[(sizes >= space.smallest) & (sizes <= space.largest) & (plans[:, : space.required] > 0).all(1)]
    assert len(plans) == space.count()
    return np.array([plans[objective(np.full(len(plans), problem), plans).argmax()] for problem in problems])


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_both_searches_equal_brute_force_on_small_cases(space, monkeypatch):
    monkeypatch.setattr(search, "MAX_CELLS", 4096)  # so that the work comes in several blocks
    monkeypatch.setattr(search, "SMALL_PLANS", 1)  # or the local search would try every plan too
    objective, problems = halo_logit(space.slots, 20, seed=1), np.arange(20)
    best = brute_force(objective, space, problems)
    assert (enumerate_plans(objective, space, problems) == best).all()
    assert (local_search(objective, space, problems, 16) == best).all()


def test_local_search_is_within_a_percent_on_twenty_items():
    space, objective, problems = Space(20, 0, 1, 10), halo_logit(20, 4, seed=2), np.arange(4)
    plans = (np.arange(1, 2**20, dtype=np.int32)[:, None] >> np.arange(20, dtype=np.int32) & 1).astype(np.int8)
    parts = np.array_split(plans[plans.sum(1) <= 10], 100)
    best = [max(objective([problem], part).max() for part in parts) for problem in problems]
    found = local_search(objective, space, problems, 16)
    assert space.allows(found).all()
    assert (objective(problems, found) >= 0.99 * np.array(best)).all()


def test_losses_are_kept_as_small_as_they_can_be():
    gains = np.array([-3.0, -1.0, -2.0, -5.0])
    for solve in (enumerate_plans, lambda *problem: local_search(*problem, 4)):
        assert solve(lambda _, plans: plans @ gains, Space(4, 0, 2, 4), np.arange(1)).tolist() == [[0, 1, 1, 0]]
