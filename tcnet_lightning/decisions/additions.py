"""Items that a scenario adds to a table: unavailable rows that are opened, and new items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.io.sources import Source, collect, name_of
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.table_reader import scan_as_trained
from tcnet_lightning.data_modules.validation.checks import LARGEST_SET, check
from tcnet_lightning.data_modules.validation.rows import Roles, Rows
from tcnet_lightning.data_modules.validation.table import Feature, Table, offsets_of
from tcnet_lightning.runtime.checkpoint import Trained

NEW_ROW = -1
"""The `Table.row` of an item that is not in the input."""


def open_items(trained: Trained, source: Source, table: Table, items: Sequence[str], all_rows: bool) -> Table:
    """Offer the items also where the source of the table marks them as unavailable."""
    schema, roles = trained.schema, table.roles
    rows = trained.data.input_rows(source, roles.taken, roles.extra, trim=not all_rows)
    full = check(replace(rows, roles=replace(rows.roles, available=None)), schema.task, schema.no_purchase, schema)
    closed = ~np.isin(full.row, table.row)
    if absent := sorted(set(items) - set(full.item[closed].text().unique())):
        raise ChoiceError(
            f"`add` names {absent[0]!r}, which has no unavailable row in {table.name} to take its features from. "
            "Give it a row in a table of `new_items`."
        )
    return replace(full, roles=roles, weight=table.weight).keep_rows(~closed | full.item.among(*items))


def add_items(trained: Trained, table: Table, source: Source) -> Table:
    """Offer the items of a table in every situation. One that offers such an item already keeps its own row."""
    frame, new = _read_items(trained, table, source)
    if (largest := table.sizes.max() + len(new.item)) > LARGEST_SET:
        raise ChoiceError(f"With {new.name}, a set has up to {largest:,} items. The limit is {LARGEST_SET:,}.")
    owner = np.append(table.owner, np.arange(len(table)).repeat(len(new.item)))
    origin = np.append(np.arange(len(table.item)), len(table.item) + np.tile(np.arange(len(new.item)), len(table)))
    item = _join_labels(table.item, new.item)
    first = np.unique(owner * len(item.names) + item.codes[origin], return_index=True)[1]
    rows = origin[first]

    def joined(name: str) -> Feature:
        old, given = table.item_features[name], new.item_features.get(name)
        if isinstance(old, Labels):
            empty = Labels(np.zeros(len(new.item), np.int32), pl.Series([""]))
            return _join_labels(old, given if isinstance(given, Labels) else empty)[rows]
        return np.append(old, given if isinstance(given, np.ndarray) else np.full(len(new.item), np.nan))[rows]

    extended = replace(
        table,
        offsets=offsets_of(np.bincount(owner[first])),
        row=np.append(table.row, np.full(len(new.item), NEW_ROW))[rows],
        item=item[rows],
        chosen=np.append(table.chosen, new.chosen)[rows],
        taken=np.append(table.taken, new.taken)[rows],
        item_features={name: joined(name) for name in table.item_features},
    )
    return derived.complete(extended, frame)


def _read_items(trained: Trained, table: Table, source: Source) -> tuple[pl.DataFrame, Table]:
    """A table of one row for each item: as it was read, and checked as one situation."""
    schema, situation, item = replace(trained.schema, customer_codes=()), table.roles.situation, table.roles.item
    optional = derived.optional_columns(table)
    required = [name for name in table.item_features if name not in optional]
    numbers = [name for name in (*required, *optional) if isinstance(derived.values(table, name), np.ndarray)]
    frame = collect(scan_as_trained(trained.data, source, [item, *required], numbers, optional), name_of(source))
    roles = Roles(situation, item, item_features=[name for name in table.item_features if name in frame.columns])
    rows = Rows(name_of(source), frame.lazy().with_columns(pl.lit("(new items)").alias(situation)), roles)
    return frame, check(rows, schema.task, schema.no_purchase, schema)


def _join_labels(first: Labels, second: Labels) -> Labels:
    names = pl.concat([first.names, second.names])
    return Labels(np.append(first.codes, second.codes + len(first.names)), names).renamed(names)
