"""The search for a long table's columns: a key and an outcome that fit each other, then the item and the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from tcnet_lightning.data_modules.lineage import is_price, words
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.profiling.proposals.draft import BLANK, Draft, Fit
from tcnet_lightning.data_modules.profiling.proposals.outcomes import Kind, Outcome, markings, outcomes
from tcnet_lightning.data_modules.profiling.sample import Column, by_situation, hints_at

MANY_SITUATIONS = 20
KEY_COLUMNS = 7  # the likeliest, which are tried in pairs and threes


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows grouped into situations by one or more columns."""

    parts: Sequence[Column]
    key: Column
    columns: Sequence[Column]  # all of the table's

    @cached_property
    def varying(self) -> list[Column]:
        return [column for column in self.columns if not self.key.determines(column)]

    @cached_property
    def items(self) -> list[Column]:
        """The columns that could hold item ids, the likeliest first."""

        def fits(column: Column) -> bool:
            recurs = column.distinct <= len(column) / 2 and column.looks_like_id and not column.is_flag
            return recurs or (hints_at("item", column.name) and column.can_identify and not is_price(column.name))

        def likelihood(column: Column) -> tuple[bool, bool, bool]:
            describes = any(column.determines(other) for other in self.varying if other.distinct < column.distinct)
            return column.is_text, hints_at("item", column.name), describes

        named = [c for c in self.varying if fits(c) and not hints_at("position", c.name)]
        # A few repeats in a column that is named as the item are faults in the table, which reading it will name.
        unique = [c for c in named if c.repeats_within(self.key) <= hints_at("item", c.name) * 0.01 * self.key.distinct]
        return sorted(unique, key=likelihood, reverse=True)

    def is_place(self, column: Column) -> bool:
        """Whether a column merely counts each situation's rows."""
        return column.is_whole and np.ptp(column.numbers - self.key.places) == 0


@dataclass(frozen=True, eq=False)
class Candidate:
    grouping: Grouping
    outcome: Outcome

    @cached_property
    def item(self) -> Column | None:
        return next((column for column in self.grouping.items if column is not self.outcome.column), None)

    @cached_property
    def is_fixed(self) -> bool:
        """Whether the marks follow from the item or from the row's place, as those of a dummy variable do."""
        marks, others = self.outcome.marks, (c for c in self.grouping.items if c is not self.outcome.column)
        places = self.grouping.key.places
        by_item = any(c.distinct <= len(c) / 2 and _decides(c.codes, marks) for c in others)
        return by_item or _decides(places, marks)

    @property
    def is_plausible(self) -> bool:
        key, item, outcome = self.grouping.key, self.item, self.outcome
        if not outcome.named and key.distinct < min(key.sizes.mean(), MANY_SITUATIONS):
            return False  # a few large groups can fit by accident
        if outcome.kind >= Kind.RANKS:
            named_otherwise = hints_at("item", outcome.column.name) or hints_at("position", outcome.column.name)
            return outcome.named or not (self.is_fixed or named_otherwise)
        if outcome.kind == Kind.AT_MOST_ONE:
            return (outcome.named or not self.is_fixed) and (item is not None or key.is_contiguous)
        if item is None:
            return outcome.named and outcome.kind == Kind.SEVERAL and key.is_contiguous
        # A till log has the same keys and may have flags and quantities, but it lists only what was bought.
        filled = len(key) / (key.distinct * item.distinct)
        if outcome.kind == Kind.COUNTS:
            return filled > 0.8 or not outcome.marks.all()
        return outcome.named or (filled == 1 and not self.is_fixed)

    @property
    def likelihood(self) -> tuple[float, ...]:
        """Orders candidates whose outcomes have the same strength."""
        parts, key, outcome = self.grouping.parts, self.grouping.key, self.outcome
        return (
            outcome.named and len(words(outcome.column.name)) == 1,  # `chosen`, before `chosen_last_time`
            outcome.kind == Kind.RANKS or outcome.formula is None,
            -np.sum(key.total(outcome.marks) != 1) if outcome.kind == Kind.ONE else 0,
            not self.is_fixed,
            not self.is_one_of_a_set,
            -key.distinct if outcome.kind == Kind.AT_MOST_ONE else 0,  # any finer key would fit as well
            not any(hints_at("item", part.name) for part in parts),
            key.is_contiguous,
            all(part.looks_like_id or part.is_date for part in parts),
            -len(parts),
            sum(hints_at("situation", part.name) for part in parts),
            key.distinct,
        )

    @property
    def is_one_of_a_set(self) -> bool:
        """Whether another flag is never 1 together with the outcome, as among the dummies of one attribute."""
        marks, key = self.outcome.marks, self.grouping.key
        others = (c.numbers == 1 for c in self.grouping.varying if c.is_flag and c is not self.outcome.column)
        return any(not (other & marks).any() and (key.total(other) == 1).all() for other in others)


def _decides(codes: np.ndarray, marks: np.ndarray) -> bool:
    return not (np.bincount(codes, marks) * np.bincount(codes, ~marks)).any()


def groupings(columns: Sequence[Column], smallest_mean: float) -> Iterator[Grouping]:
    """Each column, and some pairs and threes, that divide the rows into groups of at least this mean size."""
    rows = len(columns[0])
    usable = [c for c in columns if 1 < c.distinct <= rows / smallest_mean and not c.labels.among("").any()]

    def likelihood(column: Column) -> tuple[bool, bool, int]:
        named = any(hints_at(role, column.name) for role in ("situation", "customer", "occasion", "id"))
        return named, not column.is_flag, -int(np.count_nonzero(np.diff(column.codes))) // column.distinct

    ids = [c for c in usable if c.looks_like_id or c.is_date or (c.can_identify and likelihood(c)[0])]
    likeliest = sorted(ids, key=likelihood, reverse=True)[:KEY_COLUMNS]
    ids = [column for column in ids if column in likeliest]
    yield from (Grouping([column], column, columns) for column in usable if column.can_identify)
    distinct: dict[tuple[Column, ...], int] = {(column,): column.distinct for column in ids}
    for parts in (*combinations(ids, 2), *combinations(ids, 3)):
        fewer = [distinct.get(subset, rows) for subset in combinations(parts, len(parts) - 1)]
        if max(fewer) <= rows / smallest_mean:
            key = Column.combined(parts)
            distinct[parts] = key.distinct
            if max(fewer) < key.distinct <= rows / smallest_mean:
                yield Grouping(parts, key, columns)


def propose_long(columns: Sequence[Column]) -> Draft | None:
    marked = list(markings(columns))
    candidates = [
        Candidate(grouping, outcome)
        for grouping in groupings(columns, smallest_mean=1.5)
        for outcome in outcomes(grouping.key, columns, marked)
        if outcome.column not in grouping.parts
    ]
    # Testing the item is slow, so it is done only for the best kind of outcome that has a plausible candidate.
    for strength in sorted({candidate.outcome.strength for candidate in candidates}, reverse=True):
        fitting = [c for c in candidates if c.outcome.strength == strength and c.is_plausible]
        if fitting:
            best = max(fitting, key=lambda candidate: candidate.likelihood)
            rivals = [c.outcome for c in fitting if c.grouping is best.grouping and c.likelihood == best.likelihood]
            return _draft(best, rivals)
    return None


def _draft(candidate: Candidate, equals: Sequence[Outcome]) -> Draft:
    """The config of a candidate. `equals` are the outcomes that fit as well as its own."""
    grouping, kind = candidate.grouping, candidate.outcome.kind
    exact = kind >= Kind.RANKS and (candidate.outcome.named or grouping.key.distinct >= MANY_SITUATIONS)
    draft = Draft(LongTable, Fit.EXACT if exact else Fit.GOOD if kind >= Kind.AT_MOST_ONE else Fit.LOOSE)
    names = [part.name for part in grouping.parts]
    sizes = grouping.key.sizes
    reason = f"it groups the rows into situations of up to {sizes.max():,} rows"
    draft.set("situation", names if len(names) > 1 else names[0], reason)
    if candidate.item is not None:
        draft.set("item", candidate.item.name, "it never repeats within a situation")
    candidate = replace(candidate, outcome=_set_outcome(draft, equals, grouping))
    outcome, item = candidate.outcome, candidate.item

    rest = [column for column in grouping.varying if column not in (item, outcome.column)]
    if available := _availability(rest, outcome):
        draft.set("available", available.name, "it is 1 for every chosen item")
        rest.remove(available)
    for column in rest:
        if item is not None and item.determines(column) and column.determines(item) and column.looks_like_id:
            draft.left_out[column.name] = "another name of the item"
        elif grouping.is_place(column) and not hints_at("position", column.name):
            draft.left_out[column.name] = "the row's place in its situation"
    rest = [column for column in rest if column.name in draft.features(rest)]
    if item is not None and (opt_out := _opt_out(item, rest)):
        draft.set("no_purchase_item", opt_out, "its rows describe no product")
        real = np.flatnonzero(~item.labels.among(opt_out))
        draft.left_out |= {column.name: "it marks the opt-out" for column in rest if column[real].distinct == 1}
    elif kind == Kind.AT_MOST_ONE:
        draft.set("no_purchase", True, "in some situations nothing is chosen")
    if kind == Kind.SEVERAL:
        draft.set("task", "multi", "the whole basket; `sequential` predicts the next item")
    draft.set("item_features", draft.features(rest), "they vary within situations; remove any known only afterwards")
    shared = by_situation((column for column in grouping.columns if column is not outcome.column), grouping.key)
    draft.describe_situations(shared, names)
    return draft


def _set_outcome(draft: Draft, equals: Sequence[Outcome], grouping: Grouping) -> Outcome:
    """Propose the outcome. Where several fit alike, such as 1 and 2 in pairs of rows, lower prices may settle it."""
    prices = [np.nan_to_num(c.numbers, posinf=0, neginf=0) for c in grouping.varying if is_price(c.name)]
    gaps = [price - (grouping.key.total(price) / grouping.key.sizes)[grouping.key.codes] for price in prices]

    def cheapness(outcome: Outcome) -> float:
        return -sum(gap[outcome.marks].sum() / np.sqrt(np.sum(gap[outcome.marks] ** 2) + 1e-30) for gap in gaps)

    outcome, *others = sorted(equals, key=cheapness, reverse=True)
    reason = outcome.reason
    if others and cheapness(outcome) - max(cheapness(others[0]), 0) >= 3:
        reason += ", and those rows have lower prices"
    elif others:
        options = " or ".join(other.formula or other.column.name for other in equals)
        draft.complete = False
        if outcome.formula is None:
            draft.set(outcome.setting, BLANK, f"replace ? with {options}, which fit alike, and keep it out of features")
            return outcome
        outcome, reason = replace(outcome, formula=BLANK), f"replace ? with {options}, which fit alike"
    if outcome.formula is None:
        draft.set(outcome.setting, outcome.column.name, reason)
    else:
        draft.set("derive", {f"is_{outcome.column.name}": outcome.formula}, reason)
        draft.set("chosen", f"is_{outcome.column.name}", "derived above")
    return outcome


def _availability(columns: Sequence[Column], outcome: Outcome) -> Column | None:
    """A flag that is 1 for every chosen item: by its name, or where it is mostly 1 and chance cannot explain that."""
    flags = [c for c in columns if c.is_flag and not c.empty.any() and c.numbers[outcome.marks].all()]
    named = [column for column in flags if hints_at("available", column.name)]
    usual = [c for c in flags if 0.6 <= c.numbers.mean() <= 1 - 15 / outcome.marks.sum()]
    return next(iter(named or usual), None)


def _opt_out(item: Column, features: Sequence[Column]) -> str | None:
    """The item that stands for choosing nothing: one without features, or whose name says so."""
    for code in np.flatnonzero(item.sizes >= item.sizes.max() / 2)[:100]:
        name, rows = item.labels.names[int(code)], item.codes == code
        constant = all(np.ptp(column.codes[rows]) == 0 for column in features)
        blank = [c for c in features if (c.empty | (c.numbers == 0))[rows].all()]
        amounts = [column for column in features if not column.is_flag]
        featureless = all(c in blank for c in amounts) and (len(amounts) > 1 or any(c.empty.any() for c in blank))
        if constant and (featureless or hints_at("opt_out", name)):
            return name
    return None
