"""Signs that a test score would flatter a model: give-away features, and people or copies in two splits."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.profiling.customers import MIN_PEOPLE, find_customers, has_equal_groups
from tcnet_lightning.data_modules.profiling.sample import Column
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.splits import TRAIN
from tcnet_lightning.data_modules.validation.table import Feature, Table, offsets_of, rows_of

SAMPLE_SITUATIONS, SAMPLE_ROWS = 2_000, 50_000
COMPARED_ROWS = 300_000
BINS = 32
FEW_ERRORS = 0.1  # as a share of the errors made by guessing from the items' popularity
MIN_ERRORS = 10  # by that guess; with fewer, chance could explain a perfect score


FileColumns = Callable[[], Sequence[Column]]
"""Reads the file's columns, used or not, for its first situations."""


def leaks(table: Table, store: Store, file_columns: FileColumns) -> Iterator[str]:
    """A sentence on each leak."""
    if people := _same_people(table, file_columns):
        yield f"Leak: the same people seem to be on both sides of the random split: {people}"
    features = give_aways(table)
    for name, evidence in features.items():
        yield f"Leak: feature {name} gives the choice away: {evidence}. If it is known only afterwards, leave it out."
    if not features and (share := copied_share(store)):  # with such a feature, equal offers have equal choices anyway
        yield (
            f"Leak: about {share:.1%} of the validation and test situations are copies of training ones, choice and "
            "all, which is far beyond chance. Remove the duplicates, or keep them in one split with `group`."
        )


def _same_people(table: Table, file_columns: FileColumns) -> str | None:
    """The evidence that people recur, and the fix, where a random split knows nothing of them."""
    roles = table.roles
    if roles.customer or roles.group or roles.split_column or roles.time_column or np.all(table.split == TRAIN):
        return None
    of_items = {roles.item, roles.chosen, *roles.item_features}
    of_items.update(part for parts in roles.parts.values() for part in parts.values() if isinstance(part, str))
    if found := find_customers([column for column in file_columns() if column.name not in of_items]):
        column, evidence = found[0]
        return (
            f"column {column.name!r} looks like their id, as {evidence}. Set `customer: {column.name}`, "
            f"or `group: {column.name}` to keep each in one split without using their history."
        )
    # Without ids, a survey's respondents show as equally long runs of the same customer features.
    first = np.unique(table.first_row, return_index=True)[1][:SAMPLE_SITUATIONS]
    features = {name: _comparable(values[first]) for name, values in table.customer_features.items()}
    if features:
        runs = Column.of("", cells.labels(pl.DataFrame(features).select(pl.struct(pl.all()).rle_id()).to_series()))
        if runs.distinct >= MIN_PEOPLE and has_equal_groups(runs):
            size = int(np.median(runs.sizes))
            return f"runs of {size} situations share all customer features. Add a column of ids, as `customer`."
    return None


def give_aways(table: Table) -> dict[str, str]:
    """The features that all but give the choice away in the training rows, each with the evidence."""
    situations = np.flatnonzero(table.labelled & (table.split == TRAIN) & (table.sizes > 0))
    situations = np.random.default_rng(0).permutation(situations)[:SAMPLE_SITUATIONS]
    table = table.select(situations[np.cumsum(table.sizes[situations]) <= SAMPLE_ROWS])
    found = dict(_tell_whether(table))
    table = table.keep_rows(~table.taken)
    picks = table.count(table.chosen)
    table = table.select(np.flatnonzero((picks > 0) & (picks < table.sizes)))
    return found | dict(_tell_which(table)) | dict(_repeat_chosen(table)) if len(table) >= 2 * MIN_ERRORS else found


def _by_row(table: Table) -> dict[str, Feature]:
    return table.item_features | {name: values[table.owner] for name, values in table.customer_features.items()}


def _tell_whether(table: Table) -> Iterator[tuple[str, str]]:
    """Features that alone tell a purchase from none."""
    bought = table.count(table.chosen) > 0
    baseline = min(bought.sum(), (~bought).sum())
    for name, values in _by_row(table).items() if baseline >= MIN_ERRORS else ():
        rates = _held_out_rates(_bins(values[table.offsets[:-1]]), bought, np.arange(len(table)) % 2)
        if (errors := np.count_nonzero((rates > 0.5) != bought)) <= FEW_ERRORS * baseline:
            yield name, f"it alone tells whether anything is chosen in {1 - errors / len(table):.0%} of situations"


def _tell_which(table: Table) -> Iterator[tuple[str, str]]:
    """Features that alone pick the chosen item: by their size, by their level, or by their level for each item."""
    fold, item = table.owner % 2, table.item.codes.astype(np.int64)
    baseline = _errors(table, _held_out_rates(item, table.chosen, fold))
    for name, values in _by_row(table).items() if baseline >= MIN_ERRORS else ():
        bins = _bins(values)
        scores = [_held_out_rates(key, table.chosen, fold) for key in (bins, bins * (item.max() + 1) + item)]
        # Many bins of a number for each item make a flexible model, so they must come closer to perfect.
        is_amount = not isinstance(values, Labels) and len(np.unique(bins)) > BINS / 4
        tests = [(score, FEW_ERRORS / 5 if is_amount else FEW_ERRORS) for score in scores]
        if not isinstance(values, Labels):
            tests += [(np.nan_to_num(sign * values, nan=-np.inf), FEW_ERRORS) for sign in (1, -1)]
            tests += [(np.isnan(values), FEW_ERRORS)]
        passed = [errors for score, share in tests if (errors := _errors(table, score)) <= share * baseline]
        if passed:
            yield name, f"it alone picks the chosen item in {1 - min(passed) / len(table):.0%} of situations"


def _repeat_chosen(table: Table) -> Iterator[tuple[str, str]]:
    """Features of the situation that repeat the chosen item's id, or one of its features."""
    columns = {name: _comparable(values) for name, values in _by_row(table).items()}
    first = table.offsets[table.owner]
    varying = {name: values for name, values in columns.items() if (values != values[first]).any()}
    of_items = varying | {"id": _comparable(table.item)}
    usual = np.bincount(table.item.codes[table.chosen]).max() / table.chosen.sum()
    for name in (name for name in columns if name not in varying):
        for other, values in of_items.items():
            same = columns[name] == values
            share = same[table.chosen].mean()
            if share >= 1 - FEW_ERRORS * (1 - usual) / 2 and same[~table.chosen].mean() < 0.5 and usual < 0.9:
                yield name, f"it equals the chosen item's {other} in {share:.0%} of situations"


def _comparable(values: Feature) -> np.ndarray:
    """[R] numbers that are equal where the cells are, also across columns."""
    if not isinstance(values, Labels):
        return np.nan_to_num(values, nan=np.inf)
    names = values.names.str.to_lowercase()
    return names.cast(pl.Float64, strict=False).fill_null(names.hash().cast(pl.Float64)).to_numpy()[values.codes]


def _bins(values: Feature) -> np.ndarray:
    """Each level, or each of a few ranges of a number. Empty cells and zeros have bins of their own."""
    if isinstance(values, Labels):
        return values.codes.astype(np.int64)
    distinct = np.unique(values[~np.isnan(values)])
    bins = np.searchsorted(distinct[:: 1 + len(distinct) // BINS], values, side="right") + 2
    return np.where(np.isnan(values), 0, np.where(values == 0, 1, bins))


def _held_out_rates(keys: np.ndarray, outcome: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each row's mean outcome among the rows with its key in the other of two folds."""
    cell = 2 * (keys if keys.max() < len(keys) else np.unique(keys, return_inverse=True)[1]) + fold
    size = cell.max() + 2
    rates = (np.bincount(cell, outcome, size) + outcome.mean()) / (np.bincount(cell, minlength=size) + 1)
    return rates[cell ^ 1]


def _errors(table: Table, score: np.ndarray) -> float:
    """In how many situations the row with the best score is not chosen, with ties broken at random."""
    best = score == np.maximum.reduceat(score, table.offsets[:-1])[table.owner]
    return float(np.sum(1 - table.count(best & table.chosen) / table.count(best)))


def copied_share(store: Store) -> float:
    """The share of held-out situations that repeat a training one, choice and all, if that is far beyond chance.

    Many people may face the same offer, but then their choices differ. So each distinct offer that occurs on both
    sides is one trial of whether the two choices agree.
    """
    situations = np.flatnonzero(store.labelled & (store.sizes > 0))
    held_out = pl.col("held_out")
    on_both_sides = held_out.any().over("key") & ~held_out.all().over("key")
    frame = pl.DataFrame({"situation": situations, "held_out": store.split[situations] != TRAIN})
    # A situation's first row nearly always sets it apart, which spares hashing all rows of a large table.
    first_rows = _row_hashes(store, store.offsets[situations], situations)
    alike = frame.with_columns(key=first_rows).filter(on_both_sides).sort("key", "situation")
    compared = alike.filter(np.cumsum(store.sizes[alike["situation"]]) <= COMPARED_ROWS)
    if not len(compared):
        return 0.0

    situations = compared["situation"].to_numpy()
    rows, sizes = rows_of(store.offsets, situations), store.sizes[situations]
    hashes, starts = _row_hashes(store, rows, situations.repeat(sizes)), offsets_of(sizes)[:-1]
    item, chosen = store.item[rows], store.chosen[rows]
    popularity = (np.bincount(item, chosen) / np.maximum(np.bincount(item), 1))[item]
    twins = compared.with_columns(
        key=np.add.reduceat(hashes, starts),
        choice=np.add.reduceat(hashes * chosen, starts),
        chance=np.maximum.reduceat(popularity * chosen, starts),
    ).filter(on_both_sides)
    offers = twins.group_by("key").agg(
        agree=pl.col("choice").filter(held_out).first() == pl.col("choice").filter(~held_out).first(),
        chance=pl.col("chance").filter(held_out).first(),
        copies=held_out.sum(),
    )
    agree, chance, copies = (offers[name].to_numpy() for name in ("agree", "chance", "copies"))
    expected_to_differ = np.sum(1 - chance)
    if expected_to_differ < MIN_ERRORS / 2 or np.sum(~agree) > FEW_ERRORS * expected_to_differ:
        return 0.0
    total, candidates, tested = (float(part["held_out"].sum()) for part in (frame, alike, compared))
    return float(copies[agree].sum() / tested * candidates / total)


def _row_hashes(store: Store, rows: np.ndarray, situations: np.ndarray) -> np.ndarray:
    """A hash of all that a model sees of each row and of its situation."""
    of_rows = store.item[rows], store.taken[rows], *store.item_numbers[rows].T, *store.item_codes[rows].T
    of_customers = *store.customer_numbers[situations].T, *store.customer_codes[situations].T
    columns = *of_rows, *of_customers, store.sizes[situations]
    return pl.DataFrame({str(k): column for k, column in enumerate(columns)}).hash_rows().hash().to_numpy()
