"""Customers' earlier choices, for predicting on a table that has no labels."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.storage.encoding import encode
from tcnet_lightning.data_modules.storage.panel import LATEST, STRANGER
from tcnet_lightning.data_modules.storage.store import PER_ROW, PER_SITUATION, Store
from tcnet_lightning.data_modules.validation.splits import TRAIN
from tcnet_lightning.data_modules.validation.table import Table, offsets_of
from tcnet_lightning.inference.overlap import find_overlap
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.checkpoint import Trained

SMALLEST_DATE = 1e8  # seconds since 1970


@dataclass(frozen=True)
class History:
    """The earlier situations of an input's customers."""

    table: Table
    overlap: dict[str, float]  # by id, where input situations without an order stand in the history that has them too


def uses_history(model: ChoiceModel) -> bool:
    return model.schema.panel and type(model).with_history is not ChoiceModel.with_history


def read_history(trained: Trained, source: Source, table: Table) -> History | None:
    """Check a table of earlier situations with their choices, and keep those of the customers in `table`."""
    if source is None or 0 in getattr(source, "shape", ()):  # a newcomer's history is an empty data frame
        return None
    try:
        earlier = trained.data.history_table(source, trained.schema)
    except ChoiceError as error:
        raise ChoiceError(f"In `history`: {error}") from error
    if not uses_history(trained.model):
        console.note(
            f"{type(trained.model).__name__} treats every customer alike, so `history` changes nothing. "
            "TCNet, MixedLogit and LatentClass use it."
        )
        return None
    customer = _positions(earlier.customer_ids, table.customer_ids)[earlier.customer]
    if (customer < 0).all():
        console.note("The history has no customer of the input, so everyone is predicted as a newcomer.")
        return None
    earlier = replace(earlier, customer=customer, customer_ids=table.customer_ids).select(np.flatnonzero(customer >= 0))
    _check_orders(table, earlier)
    return History(earlier, find_overlap(table, earlier, trained.schema))


def encode_with_history(trained: Trained, table: Table, history: History | None) -> Store:
    """The table's store, with the model's summaries of the history. No label of `table` itself is read."""
    store = encode(table, trained.schema)
    if not uses_history(trained.model):
        return store
    store = without_history(store)
    if history is None:
        return trained.model.with_history(store)
    order = table.order
    if history.overlap:
        place = table.situation.text().replace_strict(history.overlap, default=LATEST, return_dtype=pl.Float64)
        order = np.minimum(order, place.to_numpy())
    earlier = _aligned(history.table, table, trained.schema)
    joined = trained.model.with_history(_concatenate(replace(store, order=order), earlier))
    return joined.select(np.arange(len(store)))


def without_history(store: Store) -> Store:
    """The same situations, none of which sees any other."""
    return replace(store, labelled=np.zeros(len(store), bool), earlier=np.zeros_like(store.earlier))


def _check_orders(table: Table, earlier: Table) -> None:
    """Dates are held as seconds since 1970, which dwarf a counter. So do milliseconds beside dates."""
    if not len(given := table.order[table.order != LATEST]):
        return
    small, large = sorted(float(np.median(np.abs(order))) for order in (given, earlier.order))
    if large > SMALLEST_DATE and large > 10 * small:
        raise ChoiceError(
            f"Column {table.roles.order!r} is of one kind in {table.name} and of another in {earlier.name}, so their "
            "situations cannot be put in order. Give dates in both, or numbers on one scale in both."
        )


def _aligned(earlier: Table, table: Table, schema: Schema) -> Store:
    """The history's store, with the input's codes for customers and item ids."""
    store = encode(earlier, schema)
    item_id = _positions(earlier.item.names, table.item.names)
    absent = np.flatnonzero(item_id[:-1] < 0)
    item_id[absent] = len(table.item.names) + absent
    customer = _positions(earlier.customer_ids, table.customer_ids)[store.customer]
    return replace(store, item_id=item_id[store.item_id], customer=customer)


def _positions(names: pl.Series, among: pl.Series) -> np.ndarray:
    """Where each name first occurs, or −1. One more −1 follows, so that the codes of nobody and nothing stay −1."""
    first = among.arg_unique()
    found = names.replace_strict(among.gather(first), first, default=STRANGER, return_dtype=pl.Int32)
    return np.append(found.to_numpy(), np.int32(STRANGER))


def _concatenate(*stores: Store) -> Store:
    names = {*PER_ROW, *PER_SITUATION} - {"earlier", "unique_index"}
    arrays = {name: np.concatenate([getattr(store, name) for store in stores]) for name in names}
    arrays["split"][:] = TRAIN
    return Store.of(offsets=offsets_of(np.concatenate([store.sizes for store in stores])), **arrays)
