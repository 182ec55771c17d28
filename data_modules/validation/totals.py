"""Finds the row of totals or averages that a spreadsheet puts below a table."""

import numpy as np

from tcnet_lightning.data_modules.validation.sorted_columns import SortedColumns
from tcnet_lightning.data_modules.validation.table import Table

TOTAL = r"(?i)^((grand|sub) ?)?(totals?|sum|average|avg|mean|median):?$"
MIN_TERMS = 5  # a sum of fewer situations may match by chance


def check_for_totals(columns: SortedColumns, table: Table, labels: np.ndarray) -> None:
    """Report a situation called Total, a last one that sums or averages the others, or an item that sums the counts."""
    advice = "That is a row of totals. Delete it, or leave it out with `exclude`."
    ids = table.situation.names
    named = np.flatnonzero(ids.str.contains(TOTAL).to_numpy())
    columns.report(table.roles.situation, "names a total", named, advice)
    if table.roles.outcome == "count" and (subtotal := table.item.names.str.contains(TOTAL).to_numpy()).any():
        signed = np.where(subtotal[table.item.codes], -labels, labels)
        if not np.bincount(table.owner, signed).any():  # or else it is a brand of that name
            columns.report_cells(table.roles.item, table.item, signed < 0, advice)
    last = int(table.first_row.argmax())
    if len(named) or (table.roles.outcome != "count" and labels[table.offsets[last] : table.offsets[last + 1]].any()):
        return  # a row of totals makes no choice
    per_row = table.item_features | ({str(table.roles.chosen): labels} if table.roles.outcome == "count" else {})
    is_wide = bool(table.roles.parts) and np.ptp(table.sizes) == 0
    for owner, features in (table.owner, per_row), (np.arange(len(table)), table.customer_features):
        for name, values in features.items():
            if not isinstance(values, np.ndarray):
                continue
            is_mean = is_wide and _is_mean_of_others(values.reshape(len(table), -1), last)
            if is_mean or _is_sum_of_others(values, owner, last):
                fault = f"holds the {'mean' if is_mean else 'sum'} of all the other situations"
                columns.report(name, fault, np.array([last]), advice)
                return


def _is_mean_of_others(values: np.ndarray, situation: int) -> bool:
    """For a wide table's [N, items] values. An ordinary row may equal the means, but then with values that recur."""
    own, others = values[situation], np.ma.masked_invalid(np.delete(values, situation, axis=0))
    is_mean = np.allclose(own, others.mean(axis=0).filled(np.nan), rtol=1e-6, atol=0, equal_nan=True)
    return len(others) >= MIN_TERMS and is_mean and not np.isin(own[~np.isnan(own)], others.compressed()).all()


def _is_sum_of_others(values: np.ndarray, owner: np.ndarray, situation: int) -> bool:
    start, stop = np.searchsorted(owner, np.array([situation, situation + 1], owner.dtype))
    own = np.nan_to_num(values[start:stop].astype(float))
    if np.count_nonzero(values >= own.max()) > np.count_nonzero(own == own.max()):  # true of nearly every column
        return False
    others = np.nan_to_num(np.delete(values, slice(start, stop)).astype(float))
    terms = len(np.unique(np.delete(owner, slice(start, stop))[others != 0]))
    return terms >= MIN_TERMS and bool(np.isclose(own.sum(), others.sum(), rtol=1e-4))
