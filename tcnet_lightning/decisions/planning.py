"""The best plan for each situation, or one for the whole table, under the user's rules."""

from dataclasses import dataclass

import numpy as np

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.validation.checks import LARGEST_SET
from tcnet_lightning.decisions.notes import list_situations
from tcnet_lightning.decisions.objective import PlanRevenue
from tcnet_lightning.decisions.search import Objective, Space, enumerate_plans, local_search

SEARCH_BATCH = 64  # situations: enough to fill the model's batches, and few enough to keep the progress bar moving


@dataclass(frozen=True)
class Rules:
    smallest: int
    largest: int
    prices: int
    exact_up_to: int
    starts: int

    def solve(self, objective: Objective, slots: int, required: int, problems: np.ndarray) -> tuple[np.ndarray, bool]:
        """The problems' best plans, and whether they are sure to be the best."""
        smallest, largest = min(max(self.smallest, required), slots), min(self.largest, slots)
        space = Space(slots, required, smallest, largest, self.prices)
        if space.count() <= self.exact_up_to:
            return enumerate_plans(objective, space, problems), True
        return local_search(objective, space, problems, self.starts), False


def plan_for_each(plans: PlanRevenue, must: np.ndarray, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """A level for each own row, and for each situation whether its plan is exact. `must` marks the rows to keep."""
    table, earned = plans.own, plans.market.money.earned(plans.own)
    required = table.count(must)
    if len(over := np.flatnonzero(required > rules.largest)):
        raise ChoiceError(f"`must_carry` alone is more than `max_size` items in {list_situations(table, over)}.")
    slot = np.argsort(np.lexsort((-earned, ~must, table.owner))) - table.offsets[table.owner]

    def rows_in(problems: np.ndarray) -> np.ndarray:
        return table.offsets[problems, None] + np.arange(table.sizes[problems[0]])

    def objective(problems: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return plans.revenues(problems, np.take_along_axis(levels, slot[rows_in(problems)], 1))

    levels, exact = np.zeros(len(must), np.int8), np.ones(len(table), bool)
    with console.progress() as bar:
        task = bar.add_task("Searching", total=len(must))
        for size, count in np.unique([table.sizes, required], axis=1).T.tolist():
            alike = np.flatnonzero((table.sizes == size) & (required == count) & (size > 0))
            for problems in (alike[start : start + SEARCH_BATCH] for start in range(0, len(alike), SEARCH_BATCH)):
                best, exact[problems] = rules.solve(objective, size, count, problems)
                rows = rows_in(problems)
                levels[rows] = np.take_along_axis(best, slot[rows], 1)
                bar.advance(task, rows.size)
    return levels, exact


def plan_for_all(plans: PlanRevenue, must: np.ndarray, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """As `plan_for_each`, with one level for each item."""
    table, earned = plans.own, plans.market.money.earned(plans.own)
    _, first, item = np.unique(table.item.codes, return_index=True, return_inverse=True)
    if len(first) > LARGEST_SET:
        raise ChoiceError(f"{table.name} has {len(first):,} items. `shared` chooses among at most {LARGEST_SET:,}.")
    if (required := int(must[first].sum())) > rules.largest:
        raise ChoiceError(f"`must_carry` names {required} items, which is more than `max_size`.")
    slot = np.argsort(np.lexsort((-np.bincount(item, earned) / np.bincount(item), ~must[first])))[item]
    with console.progress() as bar:
        bar.add_task("Searching", total=None)
        best, exact = rules.solve(plans.shared_objective(slot), len(first), required, np.zeros(1, int))
    return best[0, slot], np.full(len(table), exact)
