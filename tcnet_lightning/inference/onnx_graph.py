"""A trained model as an ONNX graph from one situation's raw columns to its probabilities."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, CategoricalFeature, NumericFeature, Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.storage.encoding import FARTHEST, FARTHEST_EXACT
from tcnet_lightning.data_modules.validation.item_ids import whole_number_spellings
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.nets.parts import spread

OUTPUT = "probability"
EXAMPLE_ROWS = 7
MAX_ROUNDING = 1e-4  # in interquartile ranges: a feature that float32 would move further is taken as float64
OTHER_SPELLINGS = {
    "true": ("True", "TRUE"),
    "false": ("False", "FALSE"),
    "": ("nan", "NaN", "NULL", "#N/A", ".", "None", "<NA>"),  # onnxruntime calls `str` on a missing value
}


@dataclass(frozen=True)
class Input:
    """One input of the graph. It has a value for each row, which is text if it has `codes`."""

    name: str
    role: Literal["item", "feature", "available", "taken"]
    codes: dict[str, int] | None = None
    dtype: str = "float32"


def inputs_of(schema: Schema, layout: ChoiceData, taken: str | None) -> list[Input]:
    """A long table's columns keep their names. `taken` is None for a single choice, and empty for the usual name."""
    long = layout if isinstance(layout, LongTable) else None
    inputs = [] if schema.unlabelled else [Input(getattr(layout, "item", "item"), "item", _item_codes(schema), "str")]
    numbers, codes = (*schema.item_numbers, *schema.customer_numbers), (*schema.item_codes, *schema.customer_codes)
    inputs += [
        Input(number.name, "feature", None, _precision(number)) for number in numbers if not number.marks_missing
    ]
    inputs += [Input(code.name, "feature", _level_codes(code), "str") for code in codes]
    if long and long.available:
        inputs.append(Input(long.available, "available"))
    if taken is not None:
        inputs.append(Input(taken or (long and long.taken) or "taken", "taken"))
    for each in inputs:
        if each.name == OUTPUT or len({other.codes is None for other in inputs if other.name == each.name}) > 1:
            raise ChoiceError(
                f"In an ONNX file, the name {each.name!r} would stand for two things. Train on a renamed column."
            )
    if taken is not None and [each.name for each in inputs].count(inputs[-1].name) > 1:
        raise ChoiceError(f"The model has another input named {inputs[-1].name!r}. Give `taken` another name.")
    return inputs


def _precision(number: NumericFeature) -> str:
    """float64 for a feature such as a timestamp, whose training values differ by little beside their size."""
    values = number.centre + number.scale * np.array(number.knots[1:-1] or number.knots)
    with np.errstate(over="ignore"):
        rounding = np.abs(values.astype(np.float32) - values).max()
    return "float64" if rounding > MAX_ROUNDING * number.scale * spread(number) and len(number.knots) > 1 else "float32"


def _item_codes(schema: Schema) -> dict[str, int]:
    """Where all ids are whole numbers, 3 and 3.0 are one item."""
    codes, numbers = schema.items.code_of, whole_number_spellings(schema.item_ids)
    if schema.no_purchase:
        numbers = numbers | {schema.no_purchase_name: schema.no_purchase_name}
    return {number + end: codes[id] for number, id in numbers.items() for end in ("", ".0")} | codes


def _level_codes(feature: CategoricalFeature) -> dict[str, int]:
    """Each level's code, also under the spellings that programs give it, such as 3.0 for 3."""
    spellings: dict[str, int] = {}
    for level, code in feature.code_of.items():
        others = (f"{level}.0",) if level.removeprefix("-").isdigit() else OTHER_SPELLINGS.get(level, ())
        spellings |= dict.fromkeys(others, code)
    return spellings | feature.code_of


class OneSituation(nn.Module):
    """What `encode` and `Slicer` do for a table, and then the model, in operations that ONNX has.

    Args:
        newcomer: A batch of one situation that offers every item code in order, for its history columns.
    """

    def __init__(self, model: ChoiceModel, inputs: list[Input], newcomer: Batch) -> None:
        super().__init__()
        self.schema, self.model, self.inputs = model.schema, model, inputs
        self.item_history, self.customer_history = newcomer.item_history[0], newcomer.customer_history

    def forward(self, *columns: Tensor) -> Tensor:
        schema, rows = self.schema, torch.ones_like(columns[0], dtype=torch.bool)
        features = {
            each.name: column for each, column in zip(self.inputs, columns, strict=True) if each.role == "feature"
        }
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
        exact = slots(matrix(schema.item_numbers, torch.float64), 0)
        item_numbers = exact.float().clamp(-FARTHEST, FARTHEST)
        batch = Batch(
            item=item,
            item_numbers=item_numbers,
            item_remainders=exact - item_numbers.double(),
            item_codes=slots(matrix(schema.item_codes, torch.long), UNKNOWN),
            customer_numbers=matrix(schema.customer_numbers, torch.float64)[:1].float().clamp(-FARTHEST, FARTHEST),
            customer_codes=matrix(schema.customer_codes, torch.long)[:1],
            offered=slots(offered & ~opt_out, True),
            candidates=candidates,
            chosen=candidates,
            weight=torch.ones(1),
            index=torch.zeros(1, dtype=torch.long),
            item_history=self.item_history[item],
            customer_history=self.customer_history,
        )
        probability = torch.where(candidates, self.model.probabilities(batch).float(), 0)[0]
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
    return torch.where(missing, 0, ((values.double() - centre) / scale).clamp(-FARTHEST_EXACT, FARTHEST_EXACT))


def build_graph(module: OneSituation) -> onnx.ModelProto:
    inputs, rows = module.inputs, torch.export.Dim.DYNAMIC
    dtypes = [getattr(torch, each.dtype) if each.codes is None else torch.long for each in inputs]
    examples = tuple(torch.ones(EXAMPLE_ROWS, dtype=dtype) for dtype in dtypes)
    program = torch.onnx.export(
        module.eval(),
        examples,
        dynamic_shapes={"columns": tuple({0: rows} for _ in inputs)},
        input_names=[f"input {position}" for position in range(len(inputs))],
        output_names=[OUTPUT],
        optimize=False,  # onnxscript's rewriting rules confuse the bounds of two clamps of one tensor
        verbose=False,
    )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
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
        if each.codes is not None:
            codes = each.codes or {"": UNKNOWN}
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
    for name, dtype in {each.name: each.dtype for each in inputs}.items():  # a column may have two roles
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, ["rows"]))
    model.graph.CopyFrom(graph)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))
