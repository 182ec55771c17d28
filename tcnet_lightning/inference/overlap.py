"""Finds the situations of an input without an order in their own history, so that none sees its own choice."""

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.storage.encoding import encode, slots
from tcnet_lightning.data_modules.storage.panel import LATEST, STRANGER
from tcnet_lightning.data_modules.validation.table import Table

MIN_MATCHES = 20  # fewer offers that recur may be a shopper's old trips, reused as a template for the next
COINCIDENCE = 1e-3


def find_overlap(table: Table, earlier: Table, schema: Schema) -> dict[str, float]:
    """By id, where the input's situations stand in the history. Both tables have the same codes for customers.

    It is decided for the whole table, since ids may start afresh in each file, and offers may recur.
    """
    unordered = np.flatnonzero((table.order == LATEST) & (table.customer != STRANGER))
    if not len(unordered):
        return {}
    now, before = _rows(table.select(unordered), schema), _rows(earlier, schema)
    pairs = _by_id(now, before, numbered=table.roles.situation == "situation" and bool(table.roles.parts))
    pairs = pairs if len(pairs) else _by_offer(now, before)
    if not len(pairs):
        return {}
    console.note(f"{len(pairs):,} situations of the input are in the history too. Each sees only what comes before it.")
    return dict(pairs.select("id", "order_before").iter_rows())


def _rows(table: Table, schema: Schema) -> pl.DataFrame:
    """Each row's situation, item and encoded features, in the order of the file. Unlabelled rows go by features."""
    store, rows = encode(table, schema), slots(table, schema)
    features = np.column_stack([store.item_numbers[rows], store.item_codes[rows]])
    situations = {"id": table.situation.text(), "customer": table.customer, "order": table.order}
    columns = {f"feature_{k}": values for k, values in enumerate(features.T)}
    frame = pl.DataFrame(situations | {"place": table.first_row})[table.owner]
    frame = frame.with_columns(item=table.item.text(), **columns).sort("place", *columns)
    return frame.with_columns(item=pl.int_range(pl.len()).over("id")) if schema.unlabelled else frame


def _by_id(now: pl.DataFrame, before: pl.DataFrame, numbered: bool) -> pl.DataFrame:
    """Shared ids name the same situations if their customers agree, and their offers but for what a scenario edits.

    That is so if half of the rows are equal, or a feature that varies for an item is equal in all rows. Where the ids
    are only `numbered` rows, the input must also begin with the whole history.
    """
    rows = now.join(before, on=["id", "item"], suffix="_before")
    pairs = rows.unique("id")
    if not len(rows) or (rows["customer"] != rows["customer_before"]).any():
        return pairs.clear()
    if numbered and len(pairs) < max(MIN_MATCHES, before["id"].n_unique()):
        return pairs.clear()
    equal = {name: pl.col(name) == pl.col(f"{name}_before") for name in now.select(pl.col("^feature_.*$")).columns}
    kept = [same.all() & (pl.col(name).n_unique().over("item") > 1).any() for name, same in equal.items()]
    if not equal or rows.select(pl.any_horizontal(pl.all_horizontal(equal.values()).mean() >= 0.5, *kept)).item():
        return pairs
    console.note(
        f"{len(pairs):,} situations have the same id and customer in the input and in the history, but other offers. "
        "They are taken to be later ones. `order` would settle it."
    )
    return pairs.clear()


def _by_offer(now: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
    """An extract under new ids: the history has every one of its offers, and offers recur too rarely to explain that.

    The k-th copy of an offer is paired with its k-th copy in the history, which is never later than the true one.
    """

    def offers(rows: pl.DataFrame) -> pl.DataFrame:
        offer = pl.struct("item", pl.col("^feature_.*$")).hash().bitwise_xor()
        situations = rows.group_by("id", "customer", "order", maintain_order=True).agg(offer=offer)
        return situations.with_columns(copy=pl.int_range(pl.len()).over("customer", "offer"))

    now, before = offers(now), offers(before)
    pairs = now.join(before, on=["customer", "offer", "copy"], suffix="_before")
    recurring = ((before["copy"] > 0).sum() + 1) / (len(before) - before["customer"].n_unique() + 1)
    is_extract = len(pairs) == len(now) >= MIN_MATCHES and recurring ** len(pairs) < COINCIDENCE
    return pairs if is_extract else pairs.clear()
