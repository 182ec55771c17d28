"""The forward pass of format 1's default TCNet, which today's default has replaced. Nothing here may change.

utility = a · ensemble of Transformers + b · logit + c · soft trees
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, CategoricalFeature, NumericFeature, Schema
from tcnet_lightning.nets.inputs.rows import Levels
from tcnet_lightning.nets.mnl import MNLNetwork
from tcnet_lightning.nets.parts import SoftClip, spread
from tcnet_lightning.nets.tcnet.paper import ChoiceTransformer

GAP_KNOTS = torch.linspace(-3.2, 3.2, 17).sinh() / 5
EDGE_KNOTS = torch.tensor([0.0, 0.03, 0.15, 0.5, 1.5])
DEPTH = 4


class ShrunkEmbedding(Levels):
    trust: Tensor

    def __init__(self, code: CategoricalFeature) -> None:
        super().__init__(code)
        counts = torch.tensor(code.counts, dtype=torch.float32)
        self.register_buffer("trust", counts / (counts + 20), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        return (super().forward(codes) - self.shares @ self.table) * self.trust[codes, None]


class Features(nn.Module):
    """Numbers, their gaps to the set if `relative`, and levels (`plain` columns); then piecewise-linear encodings."""

    unit: Tensor
    zero: Tensor
    source: Tensor
    pieces: Tensor

    def __init__(self, numbers: Sequence[NumericFeature], codes: Sequence[CategoricalFeature], relative: bool) -> None:
        super().__init__()
        unit = torch.tensor([spread(number) / 1.35 for number in numbers]).clamp(min=1e-20)
        graded = [position for position, number in enumerate(numbers) if len(number.knots) > 2]
        knots = {k: torch.tensor(numbers[k].knots) / unit[k] for k in graded}
        for view, points in enumerate([GAP_KNOTS, GAP_KNOTS, EDGE_KNOTS, EDGE_KNOTS] if relative else [], 1):
            knots |= {view * len(numbers) + k: points for k in graded}
        limit, pieces = max(768 // max(len(graded) * (4 if relative else 1), 1), 4), [torch.empty(5, 0)]
        for position, points in knots.items():
            count = min(len(points) - 1, limit)
            points = points[torch.linspace(0, len(points) - 1, count + 1).round().long()]
            ones, mean = torch.ones(count), 1 - (torch.arange(count) + 0.5) / count
            span = points.diff().clamp(min=1e-30)
            pieces.append(torch.stack([ones * position, points[:-1], span, mean, ones * 2 / math.sqrt(count)]))
        table, zero = torch.cat(pieces, 1), torch.tensor([-each.centre / each.scale for each in numbers])
        for name, values in {"unit": unit, "zero": zero, "source": table[0].long(), "pieces": table[1:]}.items():
            self.register_buffer(name, values, persistent=False)
        levels = [ShrunkEmbedding(code) for code in codes]
        self.levels = nn.ModuleList(levels)
        self.plain = len(numbers) * (1 + relative) + sum(each.width for each in levels)
        self.width = self.plain + len(self.source)

    def forward(self, numbers: Tensor, codes: Tensor, peers: Tensor | None = None) -> Tensor:
        values = numbers / self.unit
        columns = [values.asinh()]
        if peers is not None:
            logs = ((numbers - self.zero) * 10 / self.zero.abs().maximum(self.unit)).asinh() * 2
            views = torch.cat([values, logs, columns[0]], -1)
            inside = peers[..., None].to(views.dtype)
            gaps = (views - (views * inside).sum(1, keepdim=True) / inside.sum(1, keepdim=True).clamp(min=1)) * inside
            gaps, plain_gaps = gaps.tensor_split([2 * values.shape[-1]], -1)
            signed = torch.cat([values, -values], -1)
            edges = (signed - signed.masked_fill(~peers[..., None], torch.inf).amin(1, keepdim=True)).clamp(min=0)
            values, columns = torch.cat([values, gaps, edges * inside], -1), [*columns, plain_gaps]
        columns += [levels(codes[..., k]) for k, levels in enumerate(self.levels)]
        low, span, mean, height = self.pieces
        return torch.cat([*columns, (((values[..., self.source] - low) / span).clamp(0, 1) - mean) * height], -1)


class Encodings(nn.Module):
    def __init__(self, schema: Schema, item_ids: bool) -> None:
        super().__init__()
        self.no_purchase = schema.no_purchase
        self.ids = ShrunkEmbedding(schema.items) if item_ids else None
        self.items = Features(schema.item_numbers, schema.item_codes, relative=True)
        self.customers = Features(schema.customer_numbers, schema.customer_codes, relative=False)
        self.id_width = (self.ids.width if self.ids else 0) + schema.no_purchase

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        outside = (batch.item == NO_PURCHASE) & self.no_purchase
        items = [self.items(batch.item_numbers, batch.item_codes, batch.offered & ~outside)]
        if self.no_purchase:
            items.insert(0, outside[..., None].to(items[0].dtype))
        if self.ids:
            items.insert(0, self.ids(batch.item))
        return torch.cat(items, -1), self.customers(
            batch.customer_numbers[:, None], batch.customer_codes[:, None]
        ) * 0.4


class Trees(nn.Module):
    """Soft, symmetric trees. Their number comes with the weights."""

    column: Tensor
    low: Tensor
    high: Tensor
    leaves: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("column", torch.empty(0, DEPTH, dtype=torch.long))
        for name, width in {"low": DEPTH, "high": DEPTH, "leaves": 2**DEPTH}.items():
            self.register_buffer(name, torch.empty(0, width))

    def forward(self, columns: Tensor) -> Tensor:
        total = torch.zeros_like(columns[..., 0])
        for column, low, high, values in zip(*(each.split(32) for each in self.buffers()), strict=True):
            answers = ((columns[..., column] - low) / (high - low)).clamp(0, 1)
            for level in reversed(range(DEPTH)):
                left, right = values.chunk(2, -1)
                values = left + (right - left) * answers[..., level, None]
            total = total + values.sum((-2, -1))
        return total

    def _load_from_state_dict(self, saved: dict[str, Any], prefix: str, *others: Any) -> None:
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, buffer.new_empty(len(saved.get(prefix + name, ())), buffer.shape[1]))
        super()._load_from_state_dict(saved, prefix, *others)


class Format1Network(nn.Module):
    """Utilities [M, B, L]."""

    shares: Tensor  # a, b and c

    def __init__(
        self, schema: Schema, hidden_dim: int, num_heads: int, item_ids: bool, flag: bool, stop: bool, members: int
    ) -> None:
        super().__init__()
        self.members, width = members, 2 * hidden_dim
        self.encodings = inputs = Encodings(schema, item_ids)
        self.plain = inputs.id_width + inputs.items.plain
        self.body = ChoiceTransformer(width, hidden_dim, num_heads, 0.0, flag, stop)
        self.body.head = type(self.body.head)(hidden_dim, members)

        def member_weights(columns: int) -> nn.ParameterDict:
            return nn.ParameterDict({"weight": torch.zeros(members, width, columns)} if columns else {})

        self.items, self.customers = map(member_weights, (inputs.id_width + inputs.items.width, inputs.customers.width))
        self.bias = nn.Parameter(torch.zeros(members, width))
        self.basket = nn.ModuleDict()
        if stop or schema.task == "sequential":
            self.basket.update({"inner": nn.Linear(self.plain + 1, 256), "output": nn.Linear(256, self.plain + stop)})
        self.logit = MNLNetwork(schema, item_ids) if schema.task != "multi" else None
        self.clip_items, self.clip_customers = (
            SoftClip(numbers, reach=4.0, growth=0.3) for numbers in (schema.item_numbers, schema.customer_numbers)
        )
        self.trees = Trees()
        self.register_buffer("shares", torch.zeros(3))

    def forward(self, batch: Batch) -> Tensor:
        items, customers = self.encodings(batch)
        utilities = torch.einsum("mbld,md->mbl", self.latents(batch), self.body.head.weight)
        utilities = utilities + self.body.head.bias[:, None, None]
        if self.basket:
            rows, taken = items[..., : self.plain], (batch.offered & ~batch.candidates).to(items.dtype)[:, None]
            hidden = F.gelu(self.basket["inner"](torch.cat([taken @ rows, taken.sum(2, keepdim=True).log1p()], -1)))
            tastes, stop = self.basket["output"](hidden).tensor_split([self.plain], -1)
            utilities = utilities + torch.cat([tastes @ rows.mT, stop], -1)[:, 0]
        utilities = self.shares[0] * utilities
        if self.logit:
            clipped = replace(
                batch,
                item_numbers=self.clip_items(batch.item_numbers),
                customer_numbers=self.clip_customers(batch.customer_numbers),
            )
            utilities = utilities + self.shares[1] * self.logit(clipped)
        if len(self.trees.leaves):
            ids = items[..., : self.encodings.id_width if self.encodings.id_width <= 32 else 0]
            on_offer = ids.masked_fill(~batch.offered[..., None], -torch.inf).amax(1, keepdim=True)
            shared = torch.cat([customers, on_offer], -1).expand(-1, items.shape[1], -1)
            utilities = utilities + self.shares[2] * self.trees(torch.cat([items, shared], -1))
        return utilities

    def latents(self, batch: Batch) -> Tensor:
        return self.body.latents(*self._body_inputs(batch)).unflatten(0, (self.members, -1))

    def attention(self, batch: Batch) -> dict[str, Tensor]:
        layers = self.body.attention(*self._body_inputs(batch))
        return {name: weights.unflatten(0, (self.members, -1)).mean(0) for name, weights in layers.items()}

    def _body_inputs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """To the Transformer, the members are so many more situations."""
        items, customers = self.encodings(batch)
        rows = torch.einsum("blc,mwc->mblw", items, self.items["weight"]) + self.bias[:, None, None]
        if self.customers:
            rows = rows + torch.einsum("blc,mwc->mblw", customers, self.customers["weight"])
        offered, candidates = (mask.repeat(self.members, 1) for mask in (batch.offered, batch.candidates))
        return F.gelu(rows).flatten(0, 1), offered, candidates
