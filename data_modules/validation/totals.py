"""Finds the row of totals that a spreadsheet puts below a table."""

import numpy as np

from tcnet_lightning.data_modules.validation.sorted_columns import SortedColumns
from tcnet_lightning.data_modules.validation.table import Table

TOTAL = r"(?i)^((grand|sub) ?)?(totals?|sum):?$"
MIN_TERMS = 5  # a sum of fewer situations may match by chance


def check_for_totals(columns: SortedColumns, table: Table, labels: np.ndarray) -> None:
    """Report a situation that is called Total, or a last one whose numbers are the sums of all the others'."""
    advice = "That is a row of totals, and no situation. Delete it, or leave it out with `exclude`."
    ids = table.situation.names
    named = np.flatnonzero(ids.str.contains(TOTAL).to_numpy())
    columns.report(table.roles.situation, "names a total", named, advice)
    last = int(table.first_row.argmax())
    per_row = table.item_features | ({str(table.roles.chosen): labels} if table.roles.outcome == "count" else {})
    for owner, features in (table.owner, per_row), (np.arange(len(table)), table.customer_features):
        for name, values in features.items():
            if not len(named) and isinstance(values, np.ndarray) and _is_sum_of_others(values, owner, last):
                columns.report(name, "holds the sum of all the other situations", np.array([last]), advice)
                return


def _is_sum_of_others(values: np.ndarray, owner: np.ndarray, situation: int) -> bool:
    start, stop = np.searchsorted(owner, np.array([situation, situation + 1], owner.dtype))
    own = np.nan_to_num(values[start:stop].astype(float))
    if np.count_nonzero(values > own.max()):  # which is enough to clear nearly every column
        return False
    others = np.nan_to_num(np.delete(values, slice(start, stop)).astype(float))
    terms = len(np.unique(np.delete(owner, slice(start, stop))[others != 0]))
    return terms >= MIN_TERMS and own.max() > others.max() and bool(np.isclose(own.sum(), others.sum(), rtol=1e-4))
