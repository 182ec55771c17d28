"""Learns scaling and vocabularies from the training rows, and applies them to any table."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import polars as pl

from tcnet_lightning.core.schema import (
    NO_PURCHASE,
    NO_PURCHASE_NAME,
    UNKNOWN,
    CategoricalFeature,
    NumericFeature,
    Schema,
    Task,
)
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.splits import TRAIN
from tcnet_lightning.data_modules.validation.table import Feature, Table, offsets_of

MAX_LEVELS = 20_000
FARTHEST = 1e6  # standard deviations: beyond this, attention scores could overflow
QUANTILE_ROWS = 500_000
BLOCK = 16_384


def learn_schema(table: Table, task: Task, no_purchase: bool, copied_no_purchases: bool) -> Schema:
    train = np.asarray(table.split == TRAIN)
    rows = train[table.owner]
    items = _code(table.roles.item, table.item[rows])
    if no_purchase:
        levels, counts = list(items.levels), list(items.counts)
        levels.insert(NO_PURCHASE, NO_PURCHASE_NAME)
        counts.insert(NO_PURCHASE, int(train.sum()))
        items = CategoricalFeature(items.name, tuple(levels), tuple(counts))
    return Schema(
        task,
        items,
        *_inputs(table.item_features, rows),
        *_inputs(table.customer_features, train),
        no_purchase=no_purchase,
        copied_no_purchases=copied_no_purchases,
        largest_set=int(table.sizes[train].max()) + no_purchase,
        smallest_set=int(table.sizes[train].min()) + no_purchase,
        situations=int(train.sum()),
    )


def _inputs(
    features: dict[str, Feature], rows: np.ndarray
) -> tuple[tuple[NumericFeature, ...], tuple[CategoricalFeature, ...]]:
    rows_or_all = slice(None) if rows.all() else rows
    numbers = [n for name, v in features.items() if isinstance(v, np.ndarray) for n in _numbers(name, v[rows_or_all])]
    return tuple(numbers), tuple(_code(name, v[rows]) for name, v in features.items() if isinstance(v, Labels))


def _numbers(name: str, values: np.ndarray) -> Iterator[NumericFeature]:
    missing = np.isnan(values)
    present = np.zeros(1) if missing.all() else values[~missing] if missing.any() else values
    sample = np.append(present[:: 1 + len(present) // QUANTILE_ROWS], [present.min(), present.max()])
    quantiles = np.quantile(np.sort(sample).astype(float), np.linspace(0, 1, 65), method="nearest")
    centre, scale = float(quantiles[32]), float(present.std(dtype=float)) if quantiles[0] < quantiles[-1] else 1.0
    scale = scale or 1.0  # the variance of tiny values can underflow
    scale = min(scale, 1e12 * float(quantiles[48] - quantiles[16]) or scale)  # or an outlier leaves the rest no digits
    knots = np.clip((quantiles - centre) / scale, -FARTHEST, FARTHEST).astype(np.float32)
    yield NumericFeature(name, centre, scale, tuple(np.unique(knots).tolist()))
    if missing.any() and not missing.all():
        yield NumericFeature(name, 0.0, 1.0, (0.0, 1.0), marks_missing=True)


def _code(name: str, values: Labels) -> CategoricalFeature:
    """A level seen once says nothing that carries over, so it trains the unknown entry."""
    counts = np.bincount(values.codes, minlength=len(values.names))
    kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), MAX_LEVELS)]
    unknown = int(counts.sum() - counts[kept].sum())
    return CategoricalFeature(name, ("(unknown)", *values.names.gather(kept)), (unknown, *counts[kept].tolist()))


def standardise(values: np.ndarray, number: NumericFeature) -> np.ndarray:
    if number.marks_missing:
        return np.isnan(values)
    if len(number.knots) == 1:  # constant in training, so no weight has learnt what another value means
        return np.zeros(len(values))
    with np.errstate(over="ignore"):
        scaled = np.clip(np.subtract(values, number.centre, dtype=float) / number.scale, -FARTHEST, FARTHEST)
    scaled[np.isnan(scaled)] = 0
    return scaled


def lookup(values: Labels, code: CategoricalFeature) -> np.ndarray:
    known = pl.Series(code.levels[1:], dtype=pl.String)
    codes = values.names.replace_strict(known, np.arange(1, len(code)), default=UNKNOWN, return_dtype=pl.Int32)
    return codes.to_numpy()[values.codes]


def slots(table: Table, schema: Schema) -> np.ndarray:
    """[R] where each row of a table lies in its store, in which the no-purchase option ends each set."""
    rows = np.arange(len(table.item))
    return rows + table.owner if schema.no_purchase else rows


def encode(table: Table, schema: Schema) -> Store:
    offsets = offsets_of(table.sizes + schema.no_purchase)
    rows = slots(table, schema)

    def column(values: np.ndarray, fill: int, dtype: type) -> np.ndarray:
        flat: np.ndarray = np.full(offsets[-1], fill, dtype)
        flat[rows] = values
        return flat

    chosen = column(table.chosen, 0, np.uint8)
    if schema.no_purchase:
        chosen[offsets[1:] - 1] = table.count(table.chosen) == 0
    items, customers = table.item_features, table.customer_features
    return Store.of(
        offsets=offsets,
        item=column(lookup(table.item, schema.items), NO_PURCHASE, np.int32),
        item_numbers=_matrix(items, schema.item_numbers, offsets[-1], rows, np.float32),
        item_codes=_matrix(items, schema.item_codes, offsets[-1], rows, np.int32),
        chosen=chosen,
        taken=column(table.taken, 0, np.uint8),
        customer_numbers=_matrix(customers, schema.customer_numbers, len(table), np.arange(len(table)), np.float32),
        customer_codes=_matrix(customers, schema.customer_codes, len(table), np.arange(len(table)), np.int32),
        weight=table.weight.astype(np.float32),
        group=table.group.astype(np.int64),
        split=np.zeros(len(table), np.int8) if table.split is None else table.split,
        frequency=table.frequency.astype(np.float32),
        customer=table.customer,
        order=table.order,
        labelled=table.labelled,
    )


def _matrix(
    features: dict[str, Feature],
    inputs: Sequence[NumericFeature | CategoricalFeature],
    length: int,
    rows: np.ndarray,
    dtype: type,
) -> np.ndarray:
    """The encoded features in the given rows of a matrix, filled in blocks that stay in the processor's cache."""
    matrix: np.ndarray = np.zeros((length, len(inputs)), dtype)
    columns = []
    for spec in inputs:
        values = features[spec.name]
        columns.append(
            (lookup(cast(Labels, values), spec) if isinstance(spec, CategoricalFeature) else np.asarray(values), spec)
        )
    for start in range(0, len(rows) if inputs else 0, BLOCK):
        part = slice(start, start + BLOCK)
        block = [standardise(v[part], spec) if isinstance(spec, NumericFeature) else v[part] for v, spec in columns]
        matrix[rows[part]] = np.array(block, dtype).T
    return matrix
