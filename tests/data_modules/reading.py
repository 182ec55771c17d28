"""A checked table as plain values, so that two ways of reading it can be compared."""

import numpy as np
import polars as pl

from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.checks import check


def _plain(values):
    return values.text() if isinstance(values, Labels) else pl.Series(values, nan_to_null=True)


def as_rows(table):
    """(situation, item, chosen, each feature) for every available item."""
    columns = [table.situation[table.owner], table.item, table.chosen, *table.item_features.values()]
    columns += [values[table.owner] for values in table.customer_features.values()]
    return list(zip(*(_plain(column).to_list() for column in columns), strict=True))


def chosen_sets(table):
    rows = as_rows(table)
    return {key: {row[1] for row in rows if row[0] == key and row[2]} for key in table.situation.text()}


def offered_sets(table):
    sets = np.split(table.item.text().to_numpy(), table.offsets[1:-1])
    return {key: set(items) for key, items in zip(table.situation.text(), sets, strict=True)}


def input_table(data, source, settings=None, **more):
    """What `predict` would read."""
    data.prepare()
    rows = data.for_input(settings or {}).input_rows(source, **more)
    return check(rows, data.task, data.no_purchase, data.schema)
