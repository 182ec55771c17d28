"""The ways in which a column of a long table could record choices, each tested against a grouping of the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tcnet_lightning.data_modules.lineage import is_price
from tcnet_lightning.data_modules.profiling.proposals.draft import sql_name
from tcnet_lightning.data_modules.profiling.sample import Column, hints_at

NEARLY_ALL = 0.95  # of the situations: the rest are faults in the table, which reading it will name
MAX_NAMED_ITEMS = 2000
MIN_COLLISIONS = 8  # expected by chance: if none occurs, "at most one choice" is no accident


class Kind(IntEnum):
    """What a column records. Later kinds are less likely to fit a table by accident."""

    COUNTS = 1
    SEVERAL = 2
    AT_MOST_ONE = 3
    RANKS = 4
    ONE = 5


@dataclass(frozen=True, eq=False)
class Outcome:
    column: Column
    kind: Kind
    marks: np.ndarray  # [R] the rows that are chosen, or ranked first, or counted at all
    reason: str
    formula: str | None = None  # that gives 1 for a chosen row, where the column does not

    @property
    def setting(self) -> str:
        return {Kind.RANKS: "rank", Kind.COUNTS: "count"}.get(self.kind, "chosen")

    @property
    def named(self) -> bool:
        """Whether the column's name agrees."""
        return any(hints_at(role, self.column.name) for role in (self.setting, "chosen"))

    @property
    def strength(self) -> tuple[bool, Kind, bool]:
        """Orders outcomes. A name does not lift counts above the others, as `units` may be a pack's size."""
        return self.named and self.kind > Kind.COUNTS, self.kind, self.named


@dataclass(frozen=True, eq=False)
class Marking:
    """A way to read a column as a mark on the chosen rows."""

    column: Column
    marks: np.ndarray  # [R]
    formula: str | None = None
    names_item: bool = False  # each row of a situation holds the chosen item's id


def markings(columns: Sequence[Column]) -> Iterator[Marking]:
    for column in (column for column in columns if column.distinct > 1):
        name = sql_name(column.name)
        if column.is_flag:
            yield Marking(column, column.numbers == 1, f"COALESCE({name}, 0)" if column.empty.any() else None)
        elif column.distinct == 2:
            for value, row in zip(column.labels.names, column.first_rows, strict=True):
                literal = "'" + value.replace("'", "''") + "'" if column.is_text else f"{column.numbers[row]:.15g}"
                if not column.empty[row]:
                    yield Marking(column, column.labels.among(value), _equality(column, literal))
        if column.distinct <= MAX_NAMED_ITEMS and (column.is_text or column.is_whole):
            for item in (c for c in columns if c is not column and c.distinct <= MAX_NAMED_ITEMS and c.looks_like_id):
                if len(set(column.labels.names) - set(item.labels.names)) <= 1:  # one may stand for no purchase
                    marks = (column.labels.text() == item.labels.text()).to_numpy()
                    yield Marking(column, marks, _equality(column, sql_name(item.name)), names_item=True)


def _equality(column: Column, value: str) -> str:
    test = f"{sql_name(column.name)} = {value}"
    return f"COALESCE({test}, FALSE)" if column.empty.any() else test


def outcomes(key: Column, columns: Sequence[Column], marked: Sequence[Marking]) -> Iterator[Outcome]:
    """The outcomes that fit situations with this key."""
    for marking in marked:
        column = marking.column
        fit = _choices(key, marking.marks, column) if marking.names_item == key.determines(column) else None
        is_plain_flag = column.is_flag and not marking.names_item
        if fit and (fit[0] == Kind.ONE or is_plain_flag or hints_at("chosen", column.name)):
            yield Outcome(column, fit[0], marking.marks, fit[1], marking.formula)
    amounts = [c for c in columns if c.is_whole and not c.is_flag and c.values[0] >= 0 and not key.determines(c)]
    for column in amounts:
        if _ranks(key, column):
            yield Outcome(column, Kind.RANKS, column.numbers == 1, "it ranks each situation's items from 1")
        elif not is_price(column.name) and (reason := _counts(key, column)):
            yield Outcome(column, Kind.COUNTS, column.numbers > 0, reason)


def _choices(key: Column, marks: np.ndarray, column: Column) -> tuple[Kind, str] | None:
    picks = key.total(marks)
    if picks[-1] == 0 and picks[:-1].all() and key.distinct > 100:  # the sample may end within its last situation
        picks[-1] = 1
    one, none, several = (int(np.sum(test)) for test in (picks == 1, picks == 0, picks > 1))
    if not ((picks > 0) & (picks < key.sizes)).any():
        return None
    if one == key.distinct or (several and one >= NEARLY_ALL * key.distinct):
        where = "each situation" if one == key.distinct else f"{one:,} of {key.distinct:,} situations"
        return Kind.ONE, f"it marks exactly one row in {where}"
    collisions = np.sum(key.sizes * (key.sizes - 1) / 2) * marks.mean() ** 2
    if several <= 0.01 * one and (collisions >= MIN_COLLISIONS + 10 * several or hints_at("chosen", column.name)):
        return Kind.AT_MOST_ONE, f"it marks one row in {one:,} situations, and none in {none:,}"
    return (Kind.SEVERAL, f"it marks up to {picks.max():g} rows of a situation") if several else None


def _ranks(key: Column, column: Column) -> bool:
    given = ~column.empty
    if column.values[0] != 1 or column.values[-1] > key.sizes.max():
        return False
    if hints_at("rank", column.name):
        return (key.total(column.numbers == 1) == 1).mean() >= NEARLY_ALL
    counts, sums, squares = (key.total(np.nan_to_num(column.numbers) ** power * given) for power in (0, 1, 2))
    expected = counts * (counts + 1) / 2
    return bool(len(column.values) > 2 and ((sums == expected) & (squares == expected * (2 * counts + 1) / 3)).all())


def _counts(key: Column, column: Column) -> str | None:
    if column.empty.any():
        return None
    if np.ptp(totals := key.total(column.numbers)) == 0 and column.repeats_within(key):
        return f"its whole numbers sum to {totals[0]:g} in each situation"
    if hints_at("count", column.name) or hints_at("chosen", column.name):
        return "it holds whole numbers from 0 up, and its name fits"
    return None
