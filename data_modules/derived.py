"""Changes to a table to predict on, which its derived features follow as if the file had been edited."""

from dataclasses import replace

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.headers import plain
from tcnet_lightning.data_modules.lineage import Definition, Lineage, as_numbers, is_price
from tcnet_lightning.data_modules.parsing import cells, formulas
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.table import Feature, Table


def names(table: Table) -> list[str]:
    """All that can be changed: the features, and the columns that they are read or computed from."""
    lineage = Lineage(table)
    features = [name for name in _features(table) if not name.startswith(formulas.INPUT)]
    return list(dict.fromkeys([*features, *lineage.formula_inputs, *(d.column for d in lineage.definitions)]))


def values(table: Table, name: str) -> Feature:
    """The values of one of `names`: [N] for a customer feature, and otherwise [R]."""
    if name in _features(table):
        return _features(table)[name]
    lineage = Lineage(table)
    if name in lineage.formula_inputs:
        return _as_feature(lineage.input(name))
    return table.item_features[_definitions(lineage, name)[0].feature]


def followers(table: Table, name: str) -> list[str]:
    """The other features that move when `name` does."""
    return list(dict.fromkeys(reader.feature for _, reader in _dependants(table, name) if reader.feature != name))


def change(table: Table, name: str, new: Feature, rows: np.ndarray) -> Table:
    """Give `name` new values in the marked rows, and compute again the features that read the same column.

    A derived feature changes by way of the column that it stands for. Where it is 0 for any value of that column, as
    a season ticket holder's fare is, a price stays 0, and so does any feature that others follow.
    """
    lineage, changed = Lineage(table), table
    if name in _features(table):
        changed = _with(table, name, np.flatnonzero(rows), new[rows])
    if name in table.customer_features:
        new, rows = new[table.owner], rows[table.owner]
    definitions = _definitions(lineage, name)
    if table.roles.parts and name in table.item_features and (rows & (table.row < 0)).any() and followers(table, name):
        raise ChoiceError(
            f"{followers(table, name)[0]} follows {name}, but a wide table has no formula for a new item. "
            f"Change {name} for the other items only, and give the new item's values in its own table."
        )
    for own in definitions:
        at, column = np.flatnonzero(rows & own.rows(table)), lineage.source(own)
        if not len(at):
            continue
        if name not in _features(table) and own.feature != name:  # one item's column of a wide table
            changed = _with(changed, own.feature, at, new[at])
        readers = [reader for reader in lineage.readers(column) if reader is not own] if column else []
        if column is None or (own.formula is None and not readers):
            continue
        edited = _as_series(new[at])
        if own.formula is not None:
            edited, reached = _solve(own, column, lineage.inputs(own)[at], new[at])
            if any(reader.feature != own.feature for reader in readers):
                if not reached.all():
                    raise ChoiceError(
                        f"{name} is derived from column {column!r}, which other features read too, and no value of "
                        f"that column was found that gives the new {name}. Change {column} instead."
                    )
                readers.append(own)
        # Items of a wide table may share a column, and yet a change is only for those that it names.
        spared = [other.item for other in definitions if other is not own and other.reads(column)]
        changed = _follow(changed, column, at, edited, readers, spared)
    if (stuck := stuck_rows(table, name)).any():
        changed = _with(changed, name, np.flatnonzero(stuck), np.zeros(stuck.sum()))
    return changed


def stuck_rows(table: Table, name: str) -> np.ndarray:
    """[R] marks where a derived price is 0, whatever the column that it stands for holds."""
    lineage, stuck = Lineage(table), np.zeros(len(table.item), bool)
    if is_price(name) and isinstance(table.item_features.get(name), np.ndarray):
        for own in lineage.of(name):
            if len(own.inputs) > 1 and (column := lineage.source(own)):
                stuck |= own.rows(table) & _is_waived(own, column, lineage.inputs(own))
    return stuck


def optional_columns(table: Table) -> list[str]:
    """What a table of new items may give or leave out: derived features, and the columns that they are made from."""
    lineage = Lineage(table)
    own = [d for d in lineage.definitions if d.item is None and d.feature in table.item_features]
    derived = [name for d in own if d.formula is not None for name in (d.feature, *d.inputs)]
    return [name for name in dict.fromkeys(derived) if not any(d.feature == name and d.formula is None for d in own)]


def complete(table: Table, items: pl.DataFrame) -> Table:
    """Compute the derived features of added items, whose `row` is −1, that their own table leaves out."""
    lineage, at = Lineage(table), np.flatnonzero(table.row < 0)
    derived = [d for d in lineage.definitions if d.formula is not None and d.item is None]
    derived = [definition for definition in derived if definition.feature in table.item_features]
    ids = cells.labels(items[table.roles.item]).text()
    items = items[table.item[at].text().replace_strict(ids, np.arange(len(ids)), return_dtype=pl.Int64)]
    known = set()
    for column in dict.fromkeys(name for definition in derived for name in definition.inputs):
        old = lineage.input(column)
        if column in items.columns and column not in table.roles.derive:
            given = _typed_like(old, items[column])
        elif _describes_situations(lineage, column):
            frame = pl.DataFrame({"value": old, "situation": table.owner})
            given = frame.select(pl.col("value").max().over("situation")).to_series()[at]
        else:
            continue
        table = _with_input(table, old, at, given)
        known.add(column)
    for definition in sorted(derived, key=lambda definition: definition.feature not in items.columns):
        lineage, unknown = Lineage(table), [name for name in definition.inputs if name not in known]
        if definition.feature not in items.columns:
            if unknown:
                raise ChoiceError(f"The new items need the column {definition.feature!r}, or else {unknown[0]!r}.")
            table = _computed(table, definition, at, definition.compute(lineage.inputs(definition)[at]))
        elif unknown == [lineage.source(definition)]:
            column = unknown[0]
            old = lineage.input(column)
            inputs = lineage.inputs(definition).with_columns(old.fill_null(old.median()))[at]
            solved, reached = _solve(definition, column, inputs, table.item_features[definition.feature][at])
            table = _with_input(table, old, at[reached], solved.filter(reached))
            known.add(column)
    return table


def _features(table: Table) -> dict[str, Feature]:
    return table.item_features | table.customer_features


def _definitions(lineage: Lineage, name: str) -> list[Definition]:
    if name in _features(lineage.table):
        return lineage.of(name)
    if name in lineage.formula_inputs:
        return [Definition(name, None, name)]
    return [definition for definition in lineage.definitions if definition.column == name]


def _dependants(table: Table, name: str) -> list[tuple[Definition, Definition]]:
    """Each definition of `name`, with each definition that reads the column for which it stands."""
    lineage = Lineage(table)
    sources = [(own, lineage.source(own)) for own in _definitions(lineage, name)]
    return [(own, reader) for own, column in sources if column for reader in lineage.readers(column)]


def _describes_situations(lineage: Lineage, column: str) -> bool:
    values = lineage.input(column)
    of_customers = any(reader.feature in lineage.table.customer_features for reader in lineage.readers(column))
    return of_customers or (lineage.same_within_situations(values) and values.drop_nulls().n_unique() > 1)


def _follow(
    table: Table, column: str, at: np.ndarray, new: pl.Series, readers: list[Definition], spared: list[str | None]
) -> Table:
    """Write new cells into a column of the file, and compute its readers again."""
    lineage = Lineage(table)
    if table.roles.parts or any(reader.feature in table.customer_features for reader in readers):
        # The column has one cell for the whole situation.
        cell = np.full(len(table), -1)
        cell[table.owner[at]] = np.arange(len(at))
        at = np.flatnonzero((cell[table.owner] >= 0) & ~table.item.among(*filter(None, spared)))
        new = new.gather(cell[table.owner[at]])
    if plain(column) in map(plain, lineage.formula_inputs):
        old = lineage.input(column)
        new = _typed_like(old, new)
        table = _with_input(table, old, at, new)
    for reader in readers:
        own = reader.rows(table)[at]
        inputs = pl.DataFrame() if reader.formula is None else lineage.inputs(reader)[at[own]]
        table = _computed(table, reader, at[own], reader.evaluate(inputs, column, new.filter(own)))
    return table


def _typed_like(column: pl.Series, new: pl.Series) -> pl.Series:
    """New cells as a formula would see them in this column. A flag that it reads as Y and N keeps that spelling."""
    if column.dtype.is_numeric():
        return pl.Series(as_numbers(new), nan_to_null=True)
    if not new.dtype.is_numeric():
        return new.cast(pl.String)
    texts = column.drop_nulls().unique(maintain_order=True)
    spellings = {number: text for number, text in zip(as_numbers(texts), texts, strict=True) if not np.isnan(number)}
    if unseen := set(new.drop_nulls().drop_nans()) - spellings.keys():
        raise ChoiceError(
            f"`derive` reads column {column.name!r} as text, and no row shows how {min(unseen):g} is written there. "
            "Edit the table instead."
        )
    return new.cast(pl.Float64).replace_strict(spellings, default=None, return_dtype=pl.String)


def _computed(table: Table, definition: Definition, at: np.ndarray, result: pl.Series) -> Table:
    """Store a formula's result for some rows."""
    name = definition.feature
    old, at = _features(table)[name], table.owner[at] if name in table.customer_features else at
    if isinstance(old, Labels):
        return _with(table, name, at, cells.levels(cells.labels(result)))
    numbers = as_numbers(result)
    if lost := np.count_nonzero(np.isinf(numbers) | (np.isnan(numbers) & ~np.isnan(old[at]))):
        raise ChoiceError(
            f"`derive` for {definition.column!r} gives no finite number in {lost:,} of the changed rows. "
            f"It needs values of {', '.join(definition.inputs)} that suit its formula, also for new items."
        )
    return _with(table, name, at, numbers)


def _solve(definition: Definition, column: str, inputs: pl.DataFrame, target: Feature) -> tuple[pl.Series, np.ndarray]:
    """The values of a column at which a formula gives the target, by Newton's method, and where that succeeded."""
    if isinstance(target, Labels):
        return inputs[column], np.zeros(len(target), bool)

    def result(x: np.ndarray) -> np.ndarray:
        return as_numbers(definition.evaluate(inputs, column, x))

    x, damping = as_numbers(inputs[column]), np.ones(len(target))
    start = now = result(x)
    with np.errstate(all="ignore"):
        for _ in range(60):
            shift = np.where(x == 0, 1, np.abs(x)) / 100  # wide enough to see past a formula's rounding
            step = damping * (target - now) * shift / (result(x + shift) - now)
            step = np.nan_to_num(step, posinf=0, neginf=0)
            if (np.abs(step) <= 1e-12 * shift).all():
                break
            trial = result(x + step)
            better = np.abs(target - trial) < np.abs(target - now)
            x, now, damping = (
                np.where(better, x + step, x),
                np.where(better, trial, now),
                np.where(better, 1, damping / 4),
            )
        x = np.where(np.isclose(x.round(6), x, rtol=1e-12, atol=0), x.round(6), x)  # 10, and not 9.999999999999998
        missed = np.abs(target - now) > np.maximum(np.abs(target - start) / 10, np.abs(target) / 100)
    return pl.Series(x, nan_to_null=True), ~missed | _is_waived(definition, column, inputs)


def _is_waived(definition: Definition, column: str, inputs: pl.DataFrame) -> np.ndarray:
    """Marks the rows in which a formula gives 0 for any value of the column."""
    x = as_numbers(inputs[column])
    now, low, high = (as_numbers(definition.evaluate(inputs, column, at)) for at in (x, 0 * x, 1e3 * (np.abs(x) + 1)))
    return (now == 0) & (low == 0) & (high == 0)


def _with(table: Table, name: str, at: np.ndarray, new: Feature) -> Table:
    """The table with new values of a feature at some positions."""
    old = _features(table)[name]
    if isinstance(old, Labels):
        merged: Feature = cells.labels(old.text().scatter(at, _as_series(new).fill_null("")))
    else:
        merged = old.astype(float)
        merged[at] = new
    if name in table.customer_features:
        return replace(table, customer_features=table.customer_features | {name: merged})
    return replace(table, item_features=table.item_features | {name: merged})


def _with_input(table: Table, old: pl.Series, at: np.ndarray, new: pl.Series) -> Table:
    name = formulas.INPUT + plain(old.name)
    table = replace(table, item_features=table.item_features | {name: _as_feature(old)})
    return _with(table, name, at, _as_feature(new))


def _as_feature(column: pl.Series) -> Feature:
    return as_numbers(column) if column.dtype.is_numeric() else cells.labels(column)


def _as_series(feature: Feature) -> pl.Series:
    return feature.text().replace("", None) if isinstance(feature, Labels) else pl.Series(feature, nan_to_null=True)
