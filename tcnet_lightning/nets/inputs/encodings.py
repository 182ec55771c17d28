"""The default TCNet's inputs: numbers as ramps, items beside the rest of their set, and codes by their counts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, CategoricalFeature, NumericFeature, Schema
from tcnet_lightning.nets.inputs.rows import Levels
from tcnet_lightning.nets.parts import spread

MAX_RAMPS = 768  # for all the items' numbers together, and for the customer's
GAP_KNOTS = torch.linspace(-3.2, 3.2, 17).sinh() / 5  # closest near 0, where an item overtakes the others
EDGE_KNOTS = torch.tensor([0.0, 0.03, 0.15, 0.5, 1.5])  # distances from the lowest and highest value of a set
SHRINKAGE_COUNT = 20  # a level seen this often counts half
CUSTOMER_SCALE = 0.4
FEW_SITUATIONS = 8000  # beyond so many, features drop out less and less


class PiecewiseLinearEncoding(nn.Module):
    """Piecewise-linear encodings (Gorishniy et al., 2022): one column rises between each two knots of a number."""

    source: Tensor
    low: Tensor
    span: Tensor
    mean: Tensor
    height: Tensor

    def __init__(self, knots: dict[int, Tensor], most: int = 64) -> None:
        """`knots` maps the position of a number to its knots, which are thinned to leave at most `most` ramps."""
        super().__init__()
        columns = [torch.empty(5, 0)]
        for position, points in knots.items():
            count = min(len(points) - 1, most)
            points = points[torch.linspace(0, len(points) - 1, count + 1).round().long()]
            ones, mean = torch.ones(count), 1 - (torch.arange(count) + 0.5) / count
            span = points.diff().clamp(min=1e-30)
            columns.append(torch.stack([ones * position, points[:-1], span, mean, ones * 2 / math.sqrt(count)]))
        source, *others = torch.cat(columns, 1)
        for name, values in zip(("source", "low", "span", "mean", "height"), (source.long(), *others), strict=True):
            self.register_buffer(name, values.clone(), persistent=False)

    def forward(self, numbers: Tensor) -> Tensor:
        rise = numbers.gather(-1, self.source.expand(*numbers.shape[:-1], -1)).sub(self.low).div_(self.span)
        return rise.clamp_(0, 1).sub_(self.mean).mul_(self.height)


class ShrunkEmbedding(Levels):
    """Shrinks the vectors of rare levels, so that a net does not learn their few rows by heart."""

    trust: Tensor

    def __init__(self, code: CategoricalFeature) -> None:
        super().__init__(code)
        counts = torch.tensor(code.counts, dtype=torch.float32)
        self.register_buffer("trust", counts / (counts + SHRINKAGE_COUNT), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        typical, trust = self.shares @ self.table, self.trust[codes, None]
        return (super().forward(codes) - typical) * trust


class Features(nn.Module):
    """The numbers and codes of items or of customers, as `width` columns, of which the first `plain` are no ramps.

    Args:
        rate: The chance in training that a situation loses a whole feature, for all its items alike.
        relative: Whether each number is also compared with its set: with the mean, as a difference and as a ratio,
            and with the lowest and the highest value.
    """

    unit: Tensor
    zero: Tensor
    owner: Tensor

    def __init__(
        self, numbers: Sequence[NumericFeature], codes: Sequence[CategoricalFeature], rate: float, relative: bool
    ) -> None:
        super().__init__()
        self.rate, self.count = rate, len(numbers) + len(codes)
        unit = torch.tensor([spread(number) / 1.35 for number in numbers]).clamp(min=1e-20)
        self.register_buffer("unit", unit, persistent=False)
        self.register_buffer("zero", torch.tensor([-each.centre / each.scale for each in numbers]), persistent=False)
        graded = [position for position, number in enumerate(numbers) if len(number.knots) > 2]
        knots = {k: torch.tensor(numbers[k].knots) / unit[k] for k in graded}
        for view, points in enumerate([GAP_KNOTS, GAP_KNOTS, EDGE_KNOTS, EDGE_KNOTS] * relative, 1):
            knots |= {view * len(numbers) + k: points for k in graded}
        self.ramps = PiecewiseLinearEncoding(knots, max(MAX_RAMPS // max(len(graded) * (4 if relative else 1), 1), 4))
        self.levels = nn.ModuleList(levels := [ShrunkEmbedding(code) for code in codes])
        owners = [*range(len(numbers))] * (1 + relative)
        owners += [len(numbers) + k for k, each in enumerate(levels) for _ in range(each.width)]
        self.plain = len(owners)
        owners += [source % len(numbers) for source in self.ramps.source.tolist()]
        self.register_buffer("owner", torch.tensor(owners, dtype=torch.long), persistent=False)
        self.width = len(owners)

    def forward(self, numbers: Tensor, codes: Tensor, peers: Tensor | None = None) -> Tensor:
        """[B, L, width], from numbers and codes [B, L, ·] and the `peers` [B, L] that make up each set's mean."""
        values = numbers / self.unit
        columns = [values.asinh()]
        if peers is not None:
            # A logarithm of the value in the user's units, which stays finite at and below zero.
            logs = ((numbers - self.zero) * 10 / self.zero.abs().maximum(self.unit)).asinh() * 2
            views = torch.cat([values, logs, columns[0]], -1)
            inside = peers[..., None].to(views.dtype)
            gaps = (views - (views * inside).sum(1, keepdim=True) / inside.sum(1, keepdim=True).clamp(min=1)) * inside
            gaps, plain_gaps = gaps.tensor_split([2 * values.shape[-1]], -1)
            signed = torch.cat([values, -values], -1)
            edges = (signed - signed.masked_fill(~peers[..., None], torch.inf).amin(1, keepdim=True)).clamp(min=0)
            values, columns = torch.cat([values, gaps, edges * inside], -1), [*columns, plain_gaps]
        columns += [levels(codes[..., k]) for k, levels in enumerate(self.levels)]
        encoded = torch.cat([*columns, self.ramps(values)], -1)
        if self.training and self.rate and self.count:
            encoded = encoded * F.dropout(encoded.new_ones(len(encoded), 1, self.count), self.rate)[..., self.owner]
        return encoded


class Encoded(NamedTuple):
    items: Tensor  # [B, L, item_width]: the id first, and the ramps last
    customers: Tensor  # [B, 1, customer_width]


class Encodings(nn.Module):
    """A batch's inputs. The first `id_width` item columns say which item it is, and the first `plain` are no ramps."""

    def __init__(self, schema: Schema, item_ids: bool, dropout: float) -> None:
        super().__init__()
        self.no_purchase = schema.no_purchase
        self.ids = ShrunkEmbedding(schema.items) if item_ids else None
        rate = dropout * min(FEW_SITUATIONS / max(schema.situations, 1), 1)
        self.items = Features(schema.item_numbers, schema.item_codes, rate, relative=True)
        self.customers = Features(schema.customer_numbers, schema.customer_codes, min(2.5 * rate, 0.9), False)
        self.id_width = (self.ids.width if self.ids else 0) + schema.no_purchase
        self.plain, self.item_width = self.id_width + self.items.plain, self.id_width + self.items.width
        self.customer_width = self.customers.width

    def forward(self, batch: Batch) -> Encoded:
        outside = (batch.item == NO_PURCHASE) & self.no_purchase
        items = [self.items(batch.item_numbers, batch.item_codes, batch.offered & ~outside)]
        if self.no_purchase:
            items.insert(0, outside[..., None].to(items[0].dtype))
        if self.ids:
            items.insert(0, self.ids(batch.item))
        customers = self.customers(batch.customer_numbers[:, None], batch.customer_codes[:, None])
        return Encoded(torch.cat(items, -1), customers * CUSTOMER_SCALE)
