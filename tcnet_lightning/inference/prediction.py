"""The one path from a table and a trained model to probabilities."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import torch
from rich.progress import Progress

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.io.outputs import ADDED_ROW, Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.profiling.summary import missing_notes, range_notes, unseen_notes
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import slots
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.checks import check
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.inference.history import encode_with_history, read_history
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime import cluster
from tcnet_lightning.runtime.checkpoint import ModelSource, Trained, load
from tcnet_lightning.runtime.environment import default_accelerator
from tcnet_lightning.runtime.outputs import check_outputs
from tcnet_lightning.tasks.baskets import BasketTask

QUICK_ROWS = 1000  # fewer than this need no progress bar


def predict(
    ckpt_path: ModelSource,
    input: Source,
    output: str | None = None,
    taken: str | None = None,
    data: dict[str, Any] | None = None,
    devices: int = 1,
    history: Source = None,
    top: int | None = None,
) -> Result:
    """Give the probability of each row of a table, in the table's order, as a data frame.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training. It needs no label, split, weight or group columns.
        output: A .csv or .parquet file to write.
        taken: For `sequential` and the stop head: the column that marks the items already taken.
        data: Settings for reading the input where they differ from training, such as --data.decimal ,
        devices: How many processes share the work, each on a GPU of its own where there are GPUs.
        history: The customers' earlier situations with their choices, laid out as in training.
        top: Give only each situation's likeliest so many items, the likeliest first.
    """
    if top is not None and not (isinstance(top, Integral) and top >= 1):
        raise ChoiceError(f"`top` must be 1 or more, and a whole number, not {top!r}.")
    trained = load(ckpt_path, data)
    check_outputs(trained, [input, history], table=output)
    table = read_input(trained, input, taken, customers=history is not None)
    for text in range_notes(table, trained.schema):
        console.note(text)
    store = encode_with_history(trained, table, read_history(trained, history, table))
    if devices > 1:
        fabric = cluster.launch(devices)
        share = probabilities(trained.model, store, None, fabric.device, fabric.global_rank, fabric.world_size)
        flat = fabric.strategy.all_reduce(torch.from_numpy(share).to(fabric.device), reduce_op="sum").cpu().numpy()
        output = output if fabric.is_global_zero else None
    elif len(store.item) < QUICK_ROWS:
        flat = probabilities(trained.model, store)
    else:
        with console.progress() as bar:
            flat = probabilities(trained.model, store, bar)
    frame, rows = _as_rows(trained, table, store, flat, top)
    return deliver(frame, input, output, rows if isinstance(trained.layout, LongTable) else None)


def read_input(trained: Trained, source: Source, taken: str | None = None, **more: Any) -> Table:
    """Check a table to predict on, and say what in it the model has not seen."""
    schema = trained.schema
    if taken and trained.model.task.whole_basket and not trained.model.task.stepwise:
        raise ChoiceError(
            "This model judges each item alone, so it cannot use `taken`. "
            "Fit one with `--model.head stop`, or with the task `sequential`."
        )
    task = "sequential" if trained.model.task.stepwise else schema.task  # the stop head can complete a basket
    table = check(trained.data.input_rows(source, taken, **more), task, schema.no_purchase, schema)
    for text in (*missing_notes(table), *unseen_notes(table, schema), *_empty_notes(table, schema.no_purchase)):
        console.note(text)
    return table


def _empty_notes(table: Table, no_purchase: bool) -> Iterator[str]:
    empty = np.flatnonzero(table.count(~table.taken) == 0)
    if len(empty) and not no_purchase:
        ids = format_list(table.situation[empty[:5]].text().to_list(), len(empty))
        yield f"Nothing is available in these situations, so all their probabilities are 0: {ids}."


@torch.inference_mode(False)  # or weights moved here could never be trained again
def ready(model: ChoiceModel, device: torch.device | str | None = None) -> ChoiceModel:
    """The model in evaluation mode, on the device. One that is there already is not touched, as threads share it."""
    device = torch.device(device or default_accelerator())
    if model.device.type != device.type or device.index not in (None, model.device.index):
        model.to(device)
    return model.eval() if model.training else model


@torch.inference_mode()
def probabilities(
    model: ChoiceModel,
    store: Store,
    bar: Progress | None = None,
    device: torch.device | None = None,
    rank: int = 0,
    world_size: int = 1,
) -> np.ndarray:
    """[R] the probability of each row of a store. It is 0 in situations with no candidate, and in other ranks'."""
    model = ready(model, device)
    situations = np.flatnonzero(store.sizes > store.total(store.taken))
    batches = Batches(Slicer(store, model.device), situations[rank::world_size], net=model.net)
    flat = np.zeros(store.offsets[-1], np.float32)
    for batch in bar.track(batches, description="Predicting") if bar else batches:
        offered = batch.offered.cpu().numpy()
        rows = store.offsets[batch.index.cpu().numpy(), None] + np.arange(offered.shape[1])
        flat[rows[offered]] = model.probabilities(batch).cpu().numpy()[offered]
    if not np.isfinite(flat).all():
        raise ChoiceError("The model gives probabilities that are not finite. Its weights may have diverged.")
    return flat


def typed_ids(table: Table, rows: np.ndarray | slice, added: tuple[str, ...]) -> pl.DataFrame:
    """The situation and item of some input rows as they were typed, to go beside the `added` columns of a result."""
    if clash := set(added) & set(table.typed.columns):
        raise ChoiceError(f"The output has a column {clash.pop()!r} of its own, so no id column can have that name.")
    columns = table.typed[rows].iter_columns()
    return pl.DataFrame([ids.cast(pl.String) if ids.dtype in (pl.Categorical, pl.Enum) else ids for ids in columns])


def _as_rows(
    trained: Trained, table: Table, store: Store, flat: np.ndarray, top: int | None
) -> tuple[pl.DataFrame, np.ndarray]:
    """The result, and the input row of each of its rows. No-purchase rows follow the input's, unless it has its own."""
    schema, task, count = trained.schema, trained.model.task, len(table.typed)
    frame = typed_ids(table, slice(None), ("probability", "predicted"))
    places = np.empty(len(flat), np.int64)  # where each row of the store goes in the result
    places[slots(table, schema)] = table.row
    if schema.no_purchase:
        lacking = np.flatnonzero(table.no_purchase_row < 0)
        lacking = lacking[np.argsort(table.first_row[lacking])]
        outside = table.no_purchase_row.astype(np.int64)
        outside[lacking] = count + np.arange(len(lacking))
        places[store.offsets[1:] - 1] = outside
        if len(lacking):
            situation, item = frame.get_columns()
            names = pl.Series([schema.no_purchase_name]).new_from_index(0, len(lacking))
            situation = situation[np.append(np.arange(count), table.first_row[lacking])]
            frame = pl.DataFrame([situation, item.cast(pl.String).append(names)])

    probability = np.zeros(len(frame))
    probability[places] = flat
    frame = frame.hstack([pl.Series("probability", probability)])
    if isinstance(task, BasketTask):
        predicted = task.predicted(torch.from_numpy(probability)).numpy()
        if schema.no_purchase:
            predicted[outside] = table.count(predicted[table.row]) == 0
        frame = frame.hstack([pl.Series("predicted", predicted.astype(np.int8))])

    rows = np.arange(len(frame))
    if top is not None:
        owner = np.repeat(np.arange(len(store)), store.sizes)
        ranked = np.lexsort((places, -flat, store.taken, owner))  # each situation keeps its stretch of the store
        ranked = ranked[(np.arange(len(flat)) - store.offsets[owner] < top) & (store.taken[ranked] == 0)]
        rows = places[ranked[np.argsort(table.first_row[owner[ranked]], kind="stable")]]
        frame = frame[rows]
    return frame, np.where(rows < count, rows, ADDED_ROW)
