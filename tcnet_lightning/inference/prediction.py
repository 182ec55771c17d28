"""The one path from a table and a trained model to probabilities."""

from typing import Any

import numpy as np
import polars as pl
import torch

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NO_PURCHASE_NAME
from tcnet_lightning.data_modules.io.sources import Source, check_output, deliver
from tcnet_lightning.data_modules.profiling.summary import missing_notes, unseen_notes
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import encode, slots
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.checks import check
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime import cluster
from tcnet_lightning.runtime.checkpoint import Trained, load
from tcnet_lightning.runtime.environment import default_accelerator
from tcnet_lightning.tasks.baskets import BasketTask


def predict(
    ckpt_path: Any,
    input: Source,
    output: str | None = None,
    taken: str | None = None,
    data: dict[str, Any] | None = None,
    devices: int = 1,
) -> Any:
    """Give the probability of each row of a table, in the table's order, as a data frame.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training. It needs no label, split, weight or group columns.
        output: A .csv or .parquet file to write.
        taken: For `sequential`: the column that marks the items already taken.
        data: Settings for reading the input where they differ from training, such as --data.decimal ,
        devices: How many processes share the work, each on a GPU of its own where there are GPUs.
    """
    if output is not None:
        check_output(output)
    trained = load(ckpt_path, data)
    table = read_input(trained, input, taken)
    store = encode(table, trained.schema)
    if devices == 1:
        with console.progress() as bar:
            flat = probabilities(trained.model, store, bar)
    else:
        fabric = cluster.launch(devices)
        share = probabilities(trained.model, store, None, fabric.device, fabric.global_rank, fabric.world_size)
        flat = fabric.strategy.all_reduce(torch.from_numpy(share).to(fabric.device), reduce_op="sum").cpu().numpy()
        output = output if fabric.is_global_zero else None
    return deliver(_as_rows(trained, table, store, flat), input, output)


def read_input(trained: Trained, source: Source, taken: str | None = None, **more: Any) -> Table:
    """Check a table to predict on, and say what in it the model has not seen."""
    schema = trained.schema
    task = "sequential" if trained.model.task.stepwise else schema.task  # the stop head can complete a basket
    table = check(trained.data.input_rows(source, taken, **more), task, schema.no_purchase, schema)
    for text in (*missing_notes(table), *unseen_notes(table, schema)):
        console.note(text)
    return table


@torch.no_grad()
def probabilities(
    model: ChoiceModel, store: Store, bar: Any = None, device: Any = None, rank: int = 0, world_size: int = 1
) -> np.ndarray:
    """[R] the probability of each row of a store. It is 0 in situations with no candidate, and in other ranks'."""
    model = model.eval().to(device or default_accelerator())
    situations = np.flatnonzero(store.sizes > store.total(store.taken))
    batches = Batches(Slicer(store, model.device), situations[rank::world_size])
    flat = np.zeros(store.offsets[-1], np.float32)
    for batch in bar.track(batches, description="Predicting") if bar else batches:
        offered = batch.offered.cpu().numpy()
        rows = store.offsets[batch.index.cpu().numpy(), None] + np.arange(offered.shape[1])
        flat[rows[offered]] = model.probabilities(batch).cpu().numpy()[offered]
    if not np.isfinite(flat).all():
        raise ChoiceError("The model gives probabilities that are not finite. Its weights may have diverged.")
    return flat


def _as_rows(trained: Trained, table: Table, store: Store, flat: np.ndarray) -> pl.DataFrame:
    frame, probability = table.typed, np.zeros(len(table.typed))
    if clash := {"probability", "predicted"} & set(frame.columns):
        raise ChoiceError(f"The output has a column {clash.pop()!r} of its own, so no id column can have that name.")
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    probability[table.row] = flat[slots(table, trained.schema)]
    if trained.schema.no_purchase:
        order, item = np.argsort(table.first_row), table.roles.item
        added = frame[table.first_row[order]].with_columns(pl.lit(NO_PURCHASE_NAME).alias(item))
        frame = pl.concat([frame.cast({item: pl.String}), added])
        probability = np.append(probability, flat[store.offsets[1:] - 1][order])
    frame = frame.with_columns(probability=probability)
    if isinstance(task := trained.model.task, BasketTask):
        predicted = task.predicted(torch.from_numpy(probability)).numpy()
        if trained.schema.no_purchase:
            predicted[len(table.typed) :] = (table.count(predicted[table.row]) == 0)[order]
        frame = frame.with_columns(predicted=predicted.astype(np.int8))
    return frame
