"""A trained model as an ONNX graph from one situation's raw columns to its probabilities."""

from dataclasses import dataclass
from typing import Literal

import onnx
import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, CategoricalFeature, NumericFeature, Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.storage.encoding import FARTHEST
from tcnet_lightning.tasks.base import ChoiceTask

OUTPUT = "probability"
EXAMPLE_ROWS = 7
OTHER_SPELLINGS = {"true": ("True", "TRUE"), "false": ("False", "FALSE"), "": ("nan", "NaN", "NULL", "#N/A")}


@dataclass(frozen=True)
class Input:
    """One input of the graph. It has a value for each row, which is text if it has `levels`."""

    name: str
    role: Literal["item", "feature", "available", "taken"]
    levels: CategoricalFeature | None = None


def inputs_of(schema: Schema, layout: ChoiceData, taken: str | None) -> list[Input]:
    """A long table's columns keep their names. `taken` is None for a single choice, and empty for the usual name."""
    long = layout if isinstance(layout, LongTable) else None
    inputs = [] if schema.unlabelled else [Input(getattr(layout, "item", "item"), "item", schema.items)]
    numbers, codes = (*schema.item_numbers, *schema.customer_numbers), (*schema.item_codes, *schema.customer_codes)
    inputs += [Input(number.name, "feature") for number in numbers if not number.marks_missing]
    inputs += [Input(code.name, "feature", code) for code in codes]
    if long and long.available:
        inputs.append(Input(long.available, "available"))
    if taken is not None:
        inputs.append(Input(taken or (long and long.taken) or "taken", "taken"))
    return inputs


class OneSituation(nn.Module):
    """What `encode` and `Slicer` do for a table, and then the model, in operations that ONNX has.

    Args:
        newcomer: A batch of one situation that offers every item code in order, for its history columns.
    """

    def __init__(self, net: nn.Module, task: ChoiceTask, inputs: list[Input], newcomer: Batch) -> None:
        super().__init__()
        self.schema, self.net, self.task, self.inputs = task.schema, net, task, inputs
        self.item_history, self.customer_history = newcomer.item_history[0], newcomer.customer_history

    def forward(self, *columns: Tensor) -> Tensor:
        schema, rows = self.schema, torch.ones_like(columns[0], dtype=torch.bool)
        features = {each.name: column for each, column in zip(self.inputs, columns, strict=True)}
        roles = {each.role: column for each, column in zip(self.inputs, columns, strict=True)}
        item = roles.get("item", torch.full_like(rows, UNKNOWN, dtype=torch.long))
        offered = roles["available"] == 1 if "available" in roles else rows
        candidates = offered & (roles["taken"] != 1) if "taken" in roles else offered
        opt_out = (item == NO_PURCHASE) & schema.no_purchase  # the table's own row, which the appended one stands for

        def matrix(specs: tuple[NumericFeature, ...] | tuple[CategoricalFeature, ...], dtype: torch.dtype) -> Tensor:
            encoded = [_encoded(features[spec.name], spec).to(dtype) for spec in specs]
            return torch.stack(encoded, 1) if encoded else torch.zeros(rows.shape[0], 0, dtype=dtype)

        def slots(values: Tensor, outside: int) -> Tensor:
            """[1, L, ...] with the no-purchase option at the end."""
            if schema.no_purchase:
                values = torch.cat([values, values.new_full((1, *values.shape[1:]), outside)])
            return values[None]

        item, candidates = slots(item, NO_PURCHASE), slots(candidates & ~opt_out, True)
        batch = Batch(
            item=item,
            item_numbers=slots(matrix(schema.item_numbers, torch.float32), 0),
            item_codes=slots(matrix(schema.item_codes, torch.long), UNKNOWN),
            customer_numbers=matrix(schema.customer_numbers, torch.float32)[:1],
            customer_codes=matrix(schema.customer_codes, torch.long)[:1],
            offered=slots(offered & ~opt_out, True),
            candidates=candidates,
            chosen=candidates,
            weight=torch.ones(1),
            index=torch.zeros(1, dtype=torch.long),
            item_history=self.item_history[item],
            customer_history=self.customer_history,
        )
        probability = torch.where(candidates, self.task.probabilities(self.net, batch).float(), 0)[0]
        if not schema.no_purchase:
            return probability
        # The option's probability goes to the table's own opt-out row where there is one, and is appended otherwise.
        probability = torch.cat([torch.where(opt_out, probability[-1], probability[:-1]), probability[-1:]])
        return probability[torch.cat([rows, ~opt_out.any()[None]])]


def _encoded(values: Tensor, spec: NumericFeature | CategoricalFeature) -> Tensor:
    if isinstance(spec, CategoricalFeature):
        return values
    missing = values.isnan()
    if spec.marks_missing:
        return missing
    if len(spec.knots) == 1:
        return torch.zeros_like(values)
    centre, scale = torch.tensor([spec.centre, spec.scale], dtype=torch.float64)
    return torch.where(missing, 0, ((values.double() - centre) / scale).float().clamp(-FARTHEST, FARTHEST))


def build_graph(module: OneSituation) -> onnx.ModelProto:
    inputs, rows = module.inputs, torch.export.Dim.DYNAMIC
    examples = tuple(torch.ones(EXAMPLE_ROWS, dtype=torch.long if each.levels else torch.float32) for each in inputs)
    program = torch.onnx.export(
        module.eval(),
        examples,
        dynamic_shapes={"columns": tuple({0: rows} for _ in inputs)},
        input_names=[f"input {position}" for position in range(len(inputs))],
        output_names=[OUTPUT],
        optimize=False,  # onnxscript confuses two clamps of one tensor, and onnxruntime optimises a graph anyway
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    _take_raw_columns(model, inputs)
    for part in (*model.graph.node, *model.graph.value_info, *model.graph.initializer, model.graph):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    return model


def _take_raw_columns(model: onnx.ModelProto, inputs: list[Input]) -> None:
    """Put the inputs under their columns' names, with a look-up in front of those that are text."""
    graph = onnx.compose.add_prefix_graph(model.graph, "tcnet/", rename_outputs=False)  # no clash with a column's name
    del graph.input[:]
    for position, each in enumerate(inputs):
        inner = [f"tcnet/input {position}"]
        if each.levels:
            codes = _codes(each.levels)
            node = onnx.helper.make_node(
                "LabelEncoder",
                [each.name],
                inner,
                domain="ai.onnx.ml",
                keys_strings=list(codes),
                values_int64s=list(codes.values()),
                default_int64=UNKNOWN,
            )
        else:
            node = onnx.helper.make_node("Identity", [each.name], inner)
        graph.node.insert(0, node)
        kind = onnx.TensorProto.STRING if each.levels else onnx.TensorProto.FLOAT
        graph.input.append(onnx.helper.make_tensor_value_info(each.name, kind, ["rows"]))
    model.graph.CopyFrom(graph)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))


def _codes(feature: CategoricalFeature) -> dict[str, int]:
    """Each level's code, also under the spellings that programs give it, such as 3.0 for 3."""
    codes = {level: code for code, level in enumerate(feature.levels)}
    spellings: dict[str, int] = {}
    for level, code in codes.items():
        others = (f"{level}.0",) if level.removeprefix("-").isdigit() else OTHER_SPELLINGS.get(level, ())
        spellings |= dict.fromkeys(others, code)
    return spellings | codes
