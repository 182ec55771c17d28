"""What a training table cannot teach a model. It is saved in the checkpoint, for the decision commands."""

from typing import Any

import numpy as np

from tcnet_lightning.data_modules.validation.table import Table

FIRST_LOOK = 10_000  # rows, which nearly always settle that a feature varies


def gaps(table: Table) -> dict[str, Any]:
    """Whether every situation ends in a purchase, and the numeric features of which each item has one value."""
    codes = table.item.codes
    fixed = [
        name
        for name, values in table.item_features.items()
        if isinstance(values, np.ndarray) and _fixed(codes[:FIRST_LOOK], values[:FIRST_LOOK]) and _fixed(codes, values)
    ]
    items_repeat = len(codes) >= 2 * len(table.item.names)
    return {"always_bought": bool(table.count(table.chosen).all()), "fixed_by_item": fixed if items_repeat else []}


def _fixed(codes: np.ndarray, values: np.ndarray) -> bool:
    last = np.empty(codes.max(initial=0) + 1)
    last[codes] = values
    return np.array_equal(last[codes], values, equal_nan=True)
