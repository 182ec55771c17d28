"""What a user should know about a table: its statistics, and features that look wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tcnet_lightning.core.errors import format_list
from tcnet_lightning.core.schema import UNKNOWN, Schema
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.profiling.leaks import FileColumns, leaks
from tcnet_lightning.data_modules.storage.encoding import lookup
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.splits import SPLITS, TEST, TRAIN, VAL
from tcnet_lightning.data_modules.validation.table import Feature, Table, rows_of

SAMPLE_ROWS = 200_000
FAR = 0.5  # beyond the training range by this share of its width


def summarise(table: Table, store: Store, schema: Schema, file_columns: FileColumns = list) -> dict[str, Any]:
    """Plain values only, so that it can be saved as JSON."""
    baskets = store.total(store.chosen)
    features = table.item_features | table.customer_features
    found_leaks = list(leaks(table, store, file_columns))
    return {
        "situations": len(store),
        "splits": {name: int((store.split == position).sum()) for position, name in enumerate(SPLITS)},
        "items": int(np.count_nonzero(np.bincount(table.item.codes))),
        "largest_set": int(store.sizes.max()),
        "mean_set": float(store.sizes.mean()),
        "largest_basket": int(baskets.max()),
        "mean_basket": float(baskets.mean()),
        "columns": _columns(table),
        "features": {
            name: {
                "of": "item" if name in table.item_features else "customer",
                "read_as": "categories" if isinstance(values, Labels) else "numbers",
                "values": _values(values),
                "missing": _missing(values),
            }
            for name, values in features.items()
        },
        "notes": [
            *_split_notes(store),
            *missing_notes(table),
            *_lookalike_notes(table),
            *_feature_notes(store, schema),
            *found_leaks,
        ],
        "leaks": found_leaks,
    }


def _columns(table: Table) -> dict[str, list[str]]:
    """The role of each column that is no feature, and how it was read."""
    roles = table.roles
    kinds = {
        "ids": ("situation", *([] if roles.unlabelled else ["item"]), "group", "customer"),
        {"chosen": "choices", "rank": "ranks", "count": "counts"}[roles.outcome]: ("chosen",),
        "yes or no": ("available", "taken"),
        "numbers": ("weight",),
        "splits": ("split_column",),
        "times": ("order", "time_column"),
    }
    named = ((getattr(roles, role), role, kind) for kind, names in kinds.items() for role in names)
    return {column: [roles.outcome if role == "chosen" else role, kind] for column, role, kind in named if column}


def _values(values: Feature) -> str:
    if isinstance(values, Labels):
        names = values.names.filter(
            (np.bincount(values.codes, minlength=len(values.names)) > 0) & (values.names != "").to_numpy()
        )
        return format_list([name[:20] for name in names[:3]], len(names), most=3)
    return "" if np.isnan(values).all() else f"{np.nanmin(values):g} to {np.nanmax(values):g}"


def _missing(values: Feature) -> int:
    return int((values.among("") if isinstance(values, Labels) else np.isnan(values)).sum())


def missing_notes(table: Table) -> Iterator[str]:
    yield from table.notes
    counts = {name: _missing(values) for name, values in (table.item_features | table.customer_features).items()}
    if found := [f"{name} ({count:,})" for name, count in counts.items() if count]:
        yield f"Empty cells, handled as missing: {', '.join(found)}."


def unseen_notes(table: Table, schema: Schema) -> Iterator[str]:
    """The ids and levels of a table that a trained model has no entry for."""
    features = table.item_features | table.customer_features
    columns = [(code, features[code.name]) for code in (*schema.item_codes, *schema.customer_codes)]
    for code, values in columns if schema.unlabelled else [(schema.items, table.item), *columns]:
        assert isinstance(values, Labels)
        if len(unseen := values.codes[lookup(values, code) == UNKNOWN]):
            names = np.unique(unseen)
            yield (
                f"Column {code.name!r} has {_counted(len(names), 'value')} unseen or rare in training, "
                f"treated as unknown in {_counted(len(unseen), 'place')}: "
                f"{format_list([repr(name) for name in values.names.gather(names[:5])], len(names))}."
            )


def range_notes(table: Table, schema: Schema, margin: float = FAR) -> Iterator[str]:
    """The features with values beyond their training range, by more than `margin` times its width."""
    features = table.item_features | table.customer_features
    for number in (*schema.item_numbers, *schema.customer_numbers):
        if number.marks_missing:
            continue
        values, (low, high) = np.asarray(features[number.name]), number.range
        rounding = 1e-6 * max(high - low, number.scale)  # the range is kept in float32
        slack = margin * (high - low) + rounding
        if count := np.count_nonzero((values < low - slack) | (values > high + slack)):
            first, last = (bound if abs(bound) > rounding else 0 for bound in (low, high))
            where = "far outside" if margin else "outside"
            yield (
                f"{where.capitalize()} the range seen in training: {number.name} runs from {np.nanmin(values):g} to "
                f"{np.nanmax(values):g}, and in training from {first:.5g} to {last:.5g} "
                f"({_counted(count, 'value')} {where})."
            )


def _counted(count: int | np.integer, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _lookalike_notes(table: Table) -> Iterator[str]:
    for column, values in ({table.roles.item: table.item} | table.item_features | table.customer_features).items():
        if isinstance(values, Labels):
            loose = values.names.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
            if len(alike := values.names.filter(loose.is_duplicated())):
                names = format_list([repr(name) for name in alike[:5]], len(alike))
                yield f"Column {column!r} has values that look alike but count as different: {names}."


def _split_notes(store: Store) -> Iterator[str]:
    if not (store.split == VAL).any():
        fit = "There are no validation rows" if (store.split == TEST).any() else "This is an in-sample fit"
        yield f"{fit}, so nothing stops a neural model from overfitting."


def _feature_notes(store: Store, schema: Schema) -> Iterator[str]:
    numbers = (*schema.item_numbers, *schema.customer_numbers)
    constant = [number.name for number in numbers if len(number.knots) == 1]
    constant += [
        code.name
        for code in (*schema.item_codes, *schema.customer_codes)
        if max(code.counts) == sum(code.counts) and not code.counts[UNKNOWN]
    ]
    if constant:
        yield f"Constant in the training rows, so of no use: {', '.join(constant)}."

    situations = np.flatnonzero((store.split == TRAIN) & (store.sizes > schema.no_purchase))
    situations = situations[:: 1 + int(store.sizes[situations].sum()) // SAMPLE_ROWS]
    sizes = store.sizes[situations] - schema.no_purchase
    rows = rows_of(store.offsets, situations)
    if schema.no_purchase:
        rows = np.delete(rows, np.cumsum(sizes + 1) - 1)
    if len(situations) < 20:  # too few to tell a pattern from chance
        return
    values = np.hstack([store.item_numbers[rows], np.repeat(store.customer_numbers[situations], sizes, 0)])
    if collinear := [numbers[k].label for k in _collinear(values)]:
        yield f"Collinear, so their effects cannot be told apart: {', '.join(collinear)}."


def _collinear(values: np.ndarray) -> np.ndarray:
    varying = np.flatnonzero(np.ptp(values, axis=0) > 0)
    if len(varying) < 2:
        return varying[:0]
    spread, directions = np.linalg.eigh(np.corrcoef(values[:, varying], rowvar=False))
    return varying[(np.abs(directions[:, spread < 1e-9]) > 1e-3).any(1)]
