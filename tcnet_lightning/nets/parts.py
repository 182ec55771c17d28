"""What the baseline nets share."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NumericFeature, Schema
from tcnet_lightning.nets.inputs.rows import ItemRows


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def layers(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers with the activation between them."""
    return nn.Sequential(*[part for pair in pairwise(widths) for part in (activation(), linear(*pair))][1:])


def set_mean(values: Tensor, members: Tensor) -> Tensor:
    """The mean of values [B, L, width] over members [B, L]: [B, 1, width]."""
    return (members.to(values.dtype) / members.sum(1, keepdim=True))[:, None] @ values


def spread(number: NumericFeature) -> float:
    """About the interquartile range of the standardised values, also where many of them are equal."""
    gaps = [high - low for low, high in pairwise(number.knots)]
    return median_low(gaps) * (len(number.knots) // 2) if gaps else 1.0


def require_inputs(schema: Schema, rows: ItemRows) -> None:
    if not (schema.has_item_features or rows.ids):
        raise ChoiceError("All items look alike to this model. Give it item_features, or set item_ids to true.")


class SoftClip(nn.Module):
    """Soft-clips outliers, and rescales a number whose standard deviation comes mostly from them.

    Args:
        reach: How many interquartile ranges from the median it stays linear.
        growth: The factor of the logarithm beyond. At `reach`, there is no kink.
    """

    unit: Tensor
    reach: Tensor
    growth: Tensor

    def __init__(self, numbers: tuple[NumericFeature, ...], reach: float = 5.0, growth: float = 5.0) -> None:
        super().__init__()
        self.register_buffer("reach", torch.tensor(reach), persistent=False)
        self.register_buffer("growth", torch.tensor(growth), persistent=False)
        self.register_buffer("unit", torch.tensor([min(spread(number), 1.0) for number in numbers]), persistent=False)

    def forward(self, numbers: Tensor) -> Tensor:
        scaled = numbers / (self.unit * self.reach)
        return scaled.clamp(-1, 1) * self.reach + scaled.abs().clamp(min=1).log() * scaled.sign() * self.growth


class Rows(ItemRows):
    """Item rows for the neural baselines, with outliers soft-clipped."""

    def __init__(self, schema: Schema, item_ids: bool | None = None) -> None:
        super().__init__(schema, item_ids)
        require_inputs(schema, self)
        self.clip_items, self.clip_customers = SoftClip(schema.item_numbers), SoftClip(schema.customer_numbers)
        self.only_ids = not (schema.has_item_features or schema.has_customer_features)
        self.catalogue = len(schema.items)

    def items(self, batch: Batch) -> Tensor:
        return super().items(replace(batch, item_numbers=self.clip_items(batch.item_numbers)))

    def customers(self, batch: Batch) -> Tensor:
        return super().customers(replace(batch, customer_numbers=self.clip_customers(batch.customer_numbers)))

    def through(self, function: Callable[[Tensor], Tensor], batch: Batch) -> Tensor:
        """A function of each row alone, [B, L, outputs]. It runs once for each id or each set, where those repeat."""
        if self.ids and self.only_ids and not torch.compiler.is_exporting() and self.catalogue < batch.item.numel():
            return F.embedding(batch.item, function(self.ids(torch.arange(self.catalogue, device=batch.item.device))))
        if batch.duplicates:
            return function(self(batch.select(batch.duplicates.first))).index_select(0, batch.duplicates.unique_index)
        return function(self(batch))
