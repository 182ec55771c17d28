"""The three kinds of label: choices, rankings and counts. The last two become series of single choices."""

from dataclasses import replace

import numpy as np

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import LABEL_RULES, Task
from tcnet_lightning.data_modules.validation.sorted_columns import SortedColumns
from tcnet_lightning.data_modules.validation.table import Table, offsets_of, rows_of

MAX_EXPANDED_ROWS = 50_000_000
NOTHING_CHOSEN = "If these customers chose nothing, set `no_purchase: true`."


def read_labels(columns: SortedColumns, task: Task, no_purchase: bool, taken: np.ndarray) -> np.ndarray:
    """[R] the checked column of labels. It is above 0 for an item that is chosen or ranked, and 0 for the others."""
    column, outcome = columns.roles.chosen, columns.roles.outcome
    if column is None:
        return np.zeros(len(columns.row), bool)
    if outcome == "count":
        return columns.counts(column)
    labels = _ranks(columns, column) if outcome == "rank" else _choices(columns, column, task, taken)
    if not LABEL_RULES[task].empty and column not in columns.faulty:
        empty = columns.count(labels > 0) == 0
        if no_purchase:
            empty &= columns.count(columns.opt_out) > 0
        columns.report(column, "marks no item", np.flatnonzero(empty), "" if no_purchase else NOTHING_CHOSEN)
    return labels


def _choices(columns: SortedColumns, column: str, task: Task, taken: np.ndarray) -> np.ndarray:
    hint = f' For other codes, name the one that means chosen: `derive: {{{column}: "{column} = 1"}}`.'
    chosen = columns.flag(column, "" if columns.roles.parts else hint)
    if column in columns.faulty:
        return chosen
    several = columns.count(chosen) > 1
    if not LABEL_RULES[task].several:
        advice = "For baskets, set `task: multi` (the whole basket) or `task: sequential` (the next item)."
        columns.report(column, "marks several items", np.flatnonzero(several), advice)
    elif columns.roles.taken:
        advice = "With `taken`, a situation is one step, which chooses one item that is not yet taken."
        columns.report(column, "marks several items", np.flatnonzero(several), advice)
        columns.report(column, "marks an item already taken", columns.owner[chosen & taken], advice)
    else:
        contradictory = several & (columns.count(chosen & columns.opt_out) > 0)
        columns.report(column, "marks both an item and the no-purchase option", np.flatnonzero(contradictory))
    return chosen


def _ranks(columns: SortedColumns, column: str) -> np.ndarray:
    """[R] 1 for a situation's best item, 2 for the next, and so on; 0 for an item without a rank."""
    advice = "A rank is 1 for the best item, and larger for worse ones. Leave it empty for an item without one."
    values = np.asarray(columns.number(column, advice))
    columns.report_values(column, values, (values < 1) | np.isinf(values), advice)
    by_rank = np.lexsort((values, columns.owner))  # empty ranks come last
    ordered, owner = values[by_rank], columns.owner
    if column not in columns.faulty:
        tied = (ordered[1:] == ordered[:-1]) & (owner[1:] == owner[:-1])
        advice = "Ranks must differ. Leave the rank empty for items that share the last place."
        columns.report(column, "has ties", owner[1:][tied], advice)
    ranks = np.empty(len(values), np.int32)
    ranks[by_rank] = np.where(np.isnan(ordered), 0, np.arange(len(values)) - columns.offsets[owner] + 1)
    return ranks


def as_single_choices(table: Table, labels: np.ndarray, no_purchase: bool) -> Table:
    """One situation for each step of a ranking, or for each item that has a count. They keep the original's id."""
    if table.roles.chosen is None or table.roles.outcome == "chosen":
        return table
    return _ranking_steps(table, labels, no_purchase) if table.roles.outcome == "rank" else _counted(table, labels)


def _ranking_steps(table: Table, ranks: np.ndarray, no_purchase: bool) -> Table:
    """Each step chooses the best of the items that are left. A ranking ends once it reaches the no-purchase option."""
    unranked_option = no_purchase & (table.no_purchase_row < 0)
    steps = np.minimum(table.count(ranks > 0), table.sizes + unranked_option - 1)  # the last one left is no choice
    opt_out = (table.row == table.no_purchase_row[table.owner]) & (ranks > 0)
    steps[table.owner[opt_out]] = np.minimum(steps[table.owner[opt_out]], ranks[opt_out])
    steps = np.maximum(steps, 1)
    situations = np.repeat(np.arange(len(table)), steps)
    step = np.arange(len(situations)) - offsets_of(steps)[situations] + 1
    rows = _repeated_rows(table, situations)
    rank, step_of_row = ranks[rows], np.repeat(step, table.sizes[situations])
    left = (rank == 0) | (rank >= step_of_row)
    expanded = table.select(situations, rows[left], table.sizes[situations] - step + 1)
    note = f"{len(table):,} rankings are read as {len(expanded):,} choices, each among the items that are left."
    return replace(expanded, chosen=(rank == step_of_row)[left], notes=[*table.notes, note])


def _counted(table: Table, counts: np.ndarray) -> Table:
    """A situation for each item with a count, which stands for that many choices of it."""
    sold = np.flatnonzero(counts)
    if not len(sold):
        raise ChoiceError(f"{table.name}: column {table.roles.chosen!r} is 0 in every row.")
    situations, frequency = table.owner[sold], counts[sold]
    rows = _repeated_rows(table, situations)
    expanded = table.select(situations, rows, table.sizes[situations])
    notes = [f"The counts stand for {frequency.sum():,.0f} choices. Each item with a count is stored as one situation."]
    if empty := np.count_nonzero(table.count(counts > 0) == 0):
        notes.append(f"Left out {empty:,} of {len(table):,} situations, whose counts are all 0.")
    return replace(
        expanded,
        chosen=rows == sold[expanded.owner],
        frequency=frequency,
        weight=expanded.weight * frequency,
        notes=[*table.notes, *notes],
    )


def _repeated_rows(table: Table, situations: np.ndarray) -> np.ndarray:
    if (total := table.sizes[situations].sum()) > MAX_EXPANDED_ROWS:
        raise ChoiceError(
            f"{table.name}: each item with a {table.roles.outcome} is a choice from its whole set, which makes "
            f"{total:,} rows. The limit is {MAX_EXPANDED_ROWS:,}. Use fewer situations, or fewer items in each."
        )
    return rows_of(table.offsets, situations)
