"""`export`: one ONNX file that needs nothing but onnxruntime, checked against `predict` before it is written."""

import copy
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import torch

from tcnet_lightning.core import console
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.files import atomic
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import slots
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.inference.history import encode_with_history
from tcnet_lightning.inference.prediction import probabilities
from tcnet_lightning.runtime.checkpoint import ModelSource, Trained, load
from tcnet_lightning.runtime.environment import quiet_libraries
from tcnet_lightning.runtime.outputs import check_outputs

if TYPE_CHECKING:
    from tcnet_lightning.inference.onnx_graph import Input

CHECKED_SIZES = (1, 2, 3, 5, 12, 40)
TOLERANCE = 1e-4
SITUATION = "(situation)"


def export(ckpt_path: ModelSource, output: str, taken: str | None = None, newcomers: bool = False) -> list[str]:
    """Write a model as an ONNX file that takes one situation's columns, and give the names of its inputs.

    Args:
        ckpt_path: A checkpoint or a run folder.
        output: The .onnx file to write.
        taken: For `sequential`: the name of the input that marks the items already taken.
            By default that of training, or else `taken`.
        newcomers: Export a model that reads customers' histories, for customers who have none.
    """
    try:
        from tcnet_lightning.inference import onnx_graph
    except ImportError as error:
        raise ChoiceError("`export` needs the extra of that name: `pip install '.[export]'` in a clone.") from error

    trained = load(ckpt_path)
    check_outputs(trained, onnx=output)
    if trained.model.task.whole_basket:
        raise ChoiceError("`export` serves the tasks `single` and `sequential`, and this model predicts whole baskets.")
    if taken and not trained.model.task.stepwise:
        raise ChoiceError(f"`taken` needs the task `sequential`, and this is `{trained.schema.task}`.")
    newcomer = _newcomer(trained)
    if (newcomer.item_history.numel() or newcomer.customer_history.numel()) and not newcomers:
        raise ChoiceError(
            "This model reads each customer's history, which an ONNX file cannot hold. Serve it with "
            "`tc.predict(..., history=...)`, or add `--newcomers` to export it for customers without a history."
        )

    layout = trained.layout
    inputs = onnx_graph.inputs_of(trained.schema, layout, (taken or "") if trained.model.task.stepwise else None)
    module = onnx_graph.OneSituation(copy.deepcopy(trained.model).cpu(), inputs, newcomer)
    try:
        with quiet_libraries(), warnings.catch_warnings(action="ignore"), torch.no_grad():  # about torch's internals
            graph = onnx_graph.build_graph(module).SerializeToString()
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ChoiceError(f"torch cannot export the net of {type(trained.model).__name__}: {reason}") from error
    _verify(graph, trained, inputs)
    with atomic(Path(output).expanduser()) as scratch:
        scratch.write_bytes(graph)

    types = {each.name: each.dtype if each.codes is None else "string" for each in inputs}
    rows = [list(row) for row in types.items()]
    console.show_table(f"Wrote {output}. Each input has one value for each row.", ["input", "type"], rows)
    if isinstance(layout, UserTable) and layout.derive:
        formulas = format_list([f"{name} = {text}" for name, text in layout.derive.items()])
        console.note(f"The file holds no formula. Give each feature as `derive` would compute it: {formulas}.")
    return list(types)


def _newcomer(trained: Trained) -> Batch:
    """One situation of a customer without a history, which offers every item code in order."""
    schema, count = trained.schema, len(trained.schema.items)
    store = Store.of(
        offsets=np.array([0, count]),
        item=np.arange(count, dtype=np.int32),
        item_numbers=np.zeros((count, len(schema.item_numbers)), np.float32),
        item_codes=np.zeros((count, len(schema.item_codes)), np.int32),
        chosen=np.zeros(count, np.uint8),
        taken=np.zeros(count, np.uint8),
        customer_numbers=np.zeros((1, len(schema.customer_numbers)), np.float32),
        customer_codes=np.zeros((1, len(schema.customer_codes)), np.int32),
        weight=np.ones(1, np.float32),
        group=np.zeros(1, np.int64),
        split=np.zeros(1, np.int8),
    )
    (batch,) = Batches(Slicer(trained.model.with_history(store)), np.arange(1))
    return batch


def _verify(graph: bytes, trained: Trained, inputs: "list[Input]") -> None:
    """Hold the graph to `predict`'s own path, on invented situations with unseen ids and missing values."""
    import onnxruntime

    schema, random = trained.schema, np.random.default_rng(0)
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    names = {each.role: each.name for each in inputs}
    features = [each.name for each in inputs if each.role == "feature"]
    for size in CHECKED_SIZES:
        by_role = sorted(inputs, key=lambda each: each.role != "feature")  # an id or flag may be a feature too
        columns = {each.name: _invented(each, schema, size, random) for each in by_role}
        reader = LongTable(
            pl.DataFrame(columns).with_columns(pl.lit(1).alias(SITUATION)),
            situation=SITUATION,
            chosen="(chosen)",
            item_features=[name for name in features if name not in _customer_features(schema)],
            customer_features=[name for name in features if name in _customer_features(schema)],
            item=names.get("item"),
            available=names.get("available"),
            taken=names.get("taken"),
            task=schema.task,
            no_purchase=schema.no_purchase,
        )
        table = reader.input_table(reader.path, schema)
        expected = probabilities(trained.model, encode_with_history(replace(trained, data=reader), table, None))
        (found,) = session.run(None, columns)
        places = np.full(len(expected), size)  # the no-purchase option comes last
        places[slots(table, schema)] = table.row
        gap = np.abs(found[places] - expected).max()
        if not gap <= TOLERANCE:
            raise ChoiceError(
                f"{type(trained.model).__name__} cannot be exported: on a set of {size} items, the ONNX graph "
                f"differs from `predict` by {gap:.2g}. Its net may depend on the order or the number of rows."
            )


def _customer_features(schema: Schema) -> set[str]:
    return {number.name for number in schema.customer_numbers} | {code.name for code in schema.customer_codes}


def _invented(column: "Input", schema: Schema, size: int, random: np.random.Generator) -> np.ndarray:
    if column.role in ("available", "taken"):
        unusual = np.arange(size) == (2 if column.role == "available" else 1)
        return (unusual == (column.role == "taken")).astype(np.float32)
    if column.role == "item":
        known = [*random.permutation(schema.items.levels[1 + schema.no_purchase :])[: size - size // 3]]
        return np.array(known + [f"unseen {k}" for k in range(size - len(known))], object)
    of_customer = column.name in _customer_features(schema)
    if column.codes is not None:
        code = next(code for code in (*schema.item_codes, *schema.customer_codes) if code.name == column.name)
        pool = np.array([*code.code_of, "unseen"], object)
    else:
        spec = next(spec for spec in (*schema.item_numbers, *schema.customer_numbers) if spec.name == column.name)
        knots = np.array([*spec.knots, 2 * spec.knots[-1], np.nan])
        pool = (spec.centre + spec.scale * knots).astype(column.dtype)
    return np.repeat(random.choice(pool, 1), size) if of_customer else random.choice(pool, size)
