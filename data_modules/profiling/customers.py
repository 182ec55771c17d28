"""Finds the column that says who chooses, and the one that orders a customer's situations.

Every column here has one row for each situation.
"""

from collections.abc import Sequence

import numpy as np

from tcnet_lightning.data_modules.profiling.sample import Column, hints_at

MIN_PEOPLE = 20  # with fewer values, structure alone cannot tell people from stores or regions


def find_customers(columns: Sequence[Column]) -> list[tuple[Column, str]]:
    """The columns that could say who chooses, each with the evidence, and the likeliest first."""
    found = [(column, evidence) for column in columns if (evidence := _evidence(column, columns))]
    return sorted(found, key=lambda pair: (hints_at("customer", pair[0].name), pair[0].distinct), reverse=True)


def _evidence(column: Column, columns: Sequence[Column]) -> str | None:
    if not 1 < column.distinct <= 0.95 * len(column) or not column.can_identify:
        return None
    repeats = f"each of its {column.distinct:,} values has {len(column) / column.distinct:.3g} situations on average"
    # With few values, `member` may be a flag, `card` a brand and `household` a size.
    is_people = column.distinct >= MIN_PEOPLE or column.is_contiguous or hints_at("id", column.name)
    if hints_at("customer", column.name) and is_people and not column.is_flag:
        return repeats
    coded = column.labels.names.str.contains(r"\d").all()
    if column.distinct < MIN_PEOPLE or not (column.looks_like_id and coded) or hints_at("occasion", column.name):
        return None
    others = [other for other in columns if other is not column]
    if column.is_contiguous:
        return f"{repeats}, which lie together"
    if has_equal_groups(column) and column.distinct > column.sizes.max():
        return f"{repeats}, and nearly all have equally many"
    if counter := next((other for other in others if _counts_within(other, column)), None):
        return f"{repeats}, which {counter.name} numbers"
    if trait := next((other for other in others if _is_trait(other, column)), None):
        return f"{repeats}, and one value of {trait.name}"
    return None


def has_equal_groups(column: Column) -> bool:
    """Whether nearly all values have the same number of rows, above one, as the respondents of a survey do."""
    counts = np.bincount(column.sizes)
    return bool(counts.argmax() > 1 and counts.max() >= 0.8 * column.distinct)


def _counts_within(counter: Column, customer: Column) -> bool:
    """Whether a column numbers each customer's situations, from 0 or 1."""
    if not counter.is_whole or counter.empty.any() or counter.values[0] not in (0, 1):
        return False
    within = counter.numbers - counter.values[0] < customer.sizes[customer.codes]
    return within.mean() > 0.9 and not counter.repeats_within(customer)


def _is_trait(trait: Column, customer: Column) -> bool:
    """Whether each customer has one value of a column, which is no smooth function of the id, as a band of ages is."""
    if len(customer) < 2 * customer.distinct or not customer.determines(trait):
        return False
    by_id = trait.codes[customer.first_rows][np.argsort(customer.numbers[customer.first_rows], kind="stable")]
    return trait.distinct < customer.distinct and np.mean(by_id[1:] != by_id[:-1]) > 0.25


def find_order(customer: Column, columns: Sequence[Column]) -> tuple[Column, str] | None:
    """The column that orders each customer's situations, with the evidence."""
    varying = [column for column in columns if not customer.determines(column) and not column.empty.any()]
    if dates := [column for column in varying if column.is_date]:
        return dates[0], "it is the first column of dates"
    counters = [column for column in varying if _counts_within(column, customer)]
    return (counters[0], "it numbers each customer's situations") if counters else None
