"""Learns scaling and vocabularies from the training rows, and applies them to any table."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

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
FAR = 64  # standard deviations: beyond this, single precision blurs the differences between items
FARTHEST_EXACT = 1e15
QUANTILES = 65
QUANTILE_ROWS = 500_000
BLOCK = 16_384


def learn_schema(table: Table, task: Task, no_purchase: bool, copied_no_purchases: bool) -> Schema:
    """The scaling and vocabularies of the training rows. A situation with a frequency counts as that many."""
    train = np.asarray(table.split == TRAIN)
    rows, roles, choices = train[table.owner], table.roles, int(table.frequency[train].sum())
    frequency = row_frequency = None
    if roles.outcome == "count":
        frequency, row_frequency = table.frequency[train], table.frequency[table.owner[rows]]
    items = _categorical(roles.item, table.item[rows], row_frequency, 0 if roles.unlabelled else MAX_LEVELS)
    if no_purchase:
        levels, counts = list(items.levels), list(items.counts)
        levels.insert(NO_PURCHASE, roles.no_purchase_item or NO_PURCHASE_NAME)
        counts.insert(NO_PURCHASE, choices)
        items = CategoricalFeature(items.name, tuple(levels), tuple(counts))
    return Schema(
        task,
        items,
        *_features(table.item_features, rows, row_frequency),
        *_features(table.customer_features, train, frequency),
        no_purchase=no_purchase,
        copied_no_purchases=copied_no_purchases,
        largest_set=int(table.sizes[train].max()) + no_purchase,
        smallest_set=int(table.sizes[train].min()) + no_purchase,
        situations=int(train.sum()),
        choices=choices,
        unlabelled=roles.unlabelled,
        panel=roles.customer is not None,
    )


def _features(
    features: dict[str, Feature], rows: np.ndarray, frequency: np.ndarray | None
) -> tuple[tuple[NumericFeature, ...], tuple[CategoricalFeature, ...]]:
    selected = slice(None) if rows.all() else rows
    numeric: list[NumericFeature] = []
    categorical = []
    for name, values in features.items():
        if isinstance(values, Labels):
            categorical.append(_categorical(name, values[selected], frequency))
        else:
            numeric += _numeric(name, values[selected], frequency)
    return tuple(numeric), tuple(categorical)


def _numeric(name: str, values: np.ndarray, frequency: np.ndarray | None) -> Iterator[NumericFeature]:
    """The feature, and a second one that marks its empty cells if it has any."""
    missing = np.isnan(values)
    if missing.all():
        values, frequency = np.zeros(1), None
    elif missing.any():
        values, frequency = values[~missing], None if frequency is None else frequency[~missing]
    quantiles, deviation = _spread(values) if frequency is None else _weighted_spread(values.astype(float), frequency)
    lowest, lower_quartile, median, upper_quartile, highest = quantiles[:: QUANTILES // 4].tolist()
    scale = deviation if lowest < highest and deviation else 1.0  # the variance of tiny values can underflow
    scale = min(scale, 1e12 * (upper_quartile - lower_quartile) or scale)  # or an outlier leaves the rest no digits
    knots = np.clip((quantiles - median) / scale, -FARTHEST, FARTHEST).astype(np.float32)
    yield NumericFeature(name, median, scale, tuple(np.unique(knots).tolist()))
    if missing.any() and not missing.all():
        yield NumericFeature(name, 0.0, 1.0, (0.0, 1.0), marks_missing=True)


def _spread(values: np.ndarray) -> tuple[np.ndarray, float]:
    """The quantiles and the standard deviation."""
    sample = np.append(values[:: 1 + len(values) // QUANTILE_ROWS], [values.min(), values.max()])
    quantiles = np.quantile(np.sort(sample).astype(float), np.linspace(0, 1, QUANTILES), method="nearest")
    return quantiles, float(values.std(dtype=float))


def _weighted_spread(values: np.ndarray, frequency: np.ndarray) -> tuple[np.ndarray, float]:
    """The same as `_spread` of each value repeated by its frequency."""
    order = np.argsort(values)
    ends = 1 + frequency[order].cumsum()  # the minimum and the maximum occur once more
    positions = np.around(np.linspace(0, ends[-1], QUANTILES))
    quantiles = values[order[np.searchsorted(ends[:-1], positions, side="right")]]
    variance = np.average((values - np.average(values, weights=frequency)) ** 2, weights=frequency)
    return quantiles, float(np.sqrt(variance))


def _categorical(
    name: str, values: Labels, frequency: np.ndarray | None, max_levels: int = MAX_LEVELS
) -> CategoricalFeature:
    """A level seen only once gets no entry of its own, and so trains the unknown entry."""
    counts = np.bincount(values.codes, frequency, len(values.names)).astype(np.int64)
    kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), max_levels)]
    unknown = int(counts.sum() - counts[kept].sum())
    return CategoricalFeature(name, ("(unknown)", *values.names.gather(kept)), (unknown, *counts[kept].tolist()))


def standardise(values: np.ndarray, number: NumericFeature, limit: float = FARTHEST) -> np.ndarray:
    """The values as a net sees them: centred, scaled and clipped, and 0 where they are missing."""
    if number.marks_missing:
        return np.isnan(values)
    if len(number.knots) == 1:  # constant in training, so no weight has learnt what another value means
        return np.zeros(len(values))
    with np.errstate(over="ignore"):
        scaled = np.clip(np.subtract(values, number.centre, dtype=float) / number.scale, -limit, limit)
    scaled[np.isnan(scaled)] = 0
    return scaled


def lookup(values: Labels, feature: CategoricalFeature) -> np.ndarray:
    """Each value's code in a trained vocabulary."""
    code_of = feature.code_of
    return np.array([code_of.get(name, UNKNOWN) for name in values.names.to_list()], np.int32)[values.codes]


def slots(table: Table, schema: Schema) -> np.ndarray:
    """[R] where each row of a table lies in its store, in which the no-purchase option ends each set."""
    rows = np.arange(len(table.item))
    return rows + table.owner if schema.no_purchase else rows


def encode(table: Table, schema: Schema, find_duplicates: bool = True) -> Store:
    """The table with standardised numbers and vocabulary codes, and the no-purchase option last in each set."""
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
    item_numbers = _matrix(items, schema.item_numbers, offsets[-1], rows, np.float32)
    remainders: np.ndarray = np.empty((len(item_numbers), 0))
    if table.split is None and max(item_numbers.max(initial=0), -item_numbers.min(initial=0)) > FAR:
        far = np.flatnonzero(((item_numbers > FAR) | (item_numbers < -FAR)).any(1)[rows])
        exact = [standardise(np.asarray(items[spec.name])[far], spec, FARTHEST_EXACT) for spec in schema.item_numbers]
        remainders = np.zeros(item_numbers.shape)  # whose untouched pages take no memory
        remainders[rows[far]] = np.stack(exact, 1) - item_numbers[rows[far]]
    make_store = Store.of if find_duplicates else Store
    return make_store(
        offsets=offsets,
        item=column(lookup(table.item, schema.items), NO_PURCHASE, np.int32),
        item_id=column(table.item.codes * (not schema.unlabelled), -1, np.int32),
        item_numbers=item_numbers,
        item_remainders=remainders,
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
    """The encoded features in the given rows of a matrix, filled in blocks that stay in the CPU's cache."""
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
