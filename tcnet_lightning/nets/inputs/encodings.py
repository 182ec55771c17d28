"""The default TCNet's inputs: piecewise-linear encodings of numbers and of their gaps to the set, and embeddings.

Encoded tensors are laid out [columns, L, B], the reverse of a batch's. Joining columns is then a plain copy, and sums
over a small set run along whole vectors of situations, which is several times faster on a CPU.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NO_PURCHASE, CategoricalFeature, NumericFeature, Schema
from tcnet_lightning.nets.inputs.crowding import Crowding
from tcnet_lightning.nets.inputs.ranges import UsualRange
from tcnet_lightning.nets.inputs.rows import Levels
from tcnet_lightning.nets.parts import spread

MAX_COLUMNS = 256  # about this many ramps for all the items' numbers together, and for the customer's
MAX_RAMPS = 32  # for one number
MAX_MONOTONE_COLUMNS = 100  # about this many for all the numbers with a direction, which cost more
MONOTONE_OVERLAP = 0.06  # so that a demand curve has no cliff
GAP_KNOTS = torch.linspace(-3.2, 3.2, 17).sinh() / 5  # densest near 0, where an item overtakes the others
EDGE_KNOTS = torch.tensor([0.0, 0.05, 0.4, 1.5])  # distances from the lowest and highest value of a set
SHRINKAGE_COUNT = 20  # a level seen this often counts half
CUSTOMER_SCALE = 0.4
FEW_SITUATIONS = 8000  # feature dropout falls in proportion beyond this many
VIEWS = ("value", "gap to the mean", "ratio to the mean", "above the lowest", "below the highest")


class PiecewiseLinearEncoding(nn.Module):
    """Gorishniy et al. (2022): one column, a ramp, rises between each two knots of a number and is flat elsewhere.

    Args:
        knots: The knots of each number to encode, by its position in the input.
        overlap: By what share of its number's knots each ramp reaches further on both sides, which smooths a response.
    """

    source: Tensor  # [C] the number that each ramp encodes
    low: Tensor  # [C] where it starts to rise
    span: Tensor  # [C] over what distance
    mean: Tensor  # [C] its mean, if the knots are quantiles
    height: Tensor  # [C] by how much it rises

    def __init__(self, knots: dict[int, Tensor], overlap: float = 0.0) -> None:
        super().__init__()
        columns = [torch.empty(5, 0)]
        for position, points in knots.items():
            count = len(points) - 1
            ones, mean = torch.ones(count), 1 - (torch.arange(count) + 0.5) / count
            first, reach = torch.arange(count), round(overlap * count)
            low, high = points[(first - reach).clamp(min=0)], points[(first + 1 + reach).clamp(max=count)]
            columns.append(
                torch.stack([ones * position, low, (high - low).clamp(min=1e-30), mean, ones * 2 / math.sqrt(count)])
            )
        source, *others = torch.cat(columns, 1)
        for name, values in zip(("source", "low", "span", "mean", "height"), (source.long(), *others), strict=True):
            self.register_buffer(name, values.clone(), persistent=False)

    def forward(self, numbers: Tensor) -> Tensor:
        """[C, L, B] from numbers [·, L, B]."""
        low, span, mean, height = (each[:, None, None] for each in (self.low, self.span, self.mean, self.height))
        return numbers.index_select(0, self.source).sub_(low).div_(span).clamp_(0, 1).sub_(mean).mul_(height)


class ShrunkEmbedding(Levels):
    """Shrinks the vectors of rare levels toward the average one, so that a net does not memorise their few rows."""

    shrinkage: Tensor  # [levels]
    columns: Tensor  # [width, levels] the vectors, where they are one-hot

    def __init__(self, code: CategoricalFeature, without: int | None = None) -> None:
        super().__init__(code, without)
        counts = torch.tensor(code.counts, dtype=torch.float32)
        self.register_buffer("shrinkage", counts / (counts + SHRINKAGE_COUNT), persistent=False)
        if not self.learned:
            columns = (self.table - self.shares @ self.table).T * self.shrinkage
            self.register_buffer("columns", columns.contiguous(), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        """[width, L, B] from codes [L, B]."""
        if self.learned:
            vectors = (super().forward(codes) - self.shares @ self.table) * self.shrinkage[codes, None]
            return vectors.movedim(-1, 0).contiguous()
        return self.columns.index_select(1, codes.flatten()).unflatten(1, codes.shape)


class Views(nn.Module):
    """Each number in robust units, and for items also its four comparisons with the set, in the order of `VIEWS`.

    Every view rises or stays level with the item's own value, and falls or stays level with any other item's.
    """

    unit: Tensor
    zero: Tensor

    def __init__(self, numbers: Sequence[NumericFeature], relative: bool) -> None:
        super().__init__()
        self.numbers, self.relative = numbers, relative
        unit = torch.tensor([spread(number) / 1.35 for number in numbers]).clamp(min=1e-20)
        zero = torch.tensor([-number.centre / number.scale for number in numbers])
        self.register_buffer("unit", unit[:, None, None], persistent=False)
        self.register_buffer("zero", zero[:, None, None], persistent=False)

    def label(self, position: int) -> str:
        view, number = divmod(position, len(self.numbers))
        return f"{self.numbers[number].label}: {VIEWS[view]}"

    def knots(self, columns: int, fewest_values: int) -> dict[int, Tensor]:
        """Knots for each view of the numbers with enough distinct values, for about so many ramps in all."""
        graded = sum(len(number.knots) > 2 for number in self.numbers) * (2 if self.relative else 1)
        knots, ramps = {}, max(min(columns // max(graded, 1), MAX_RAMPS), 4)
        comparisons = [GAP_KNOTS, GAP_KNOTS, EDGE_KNOTS, -EDGE_KNOTS.flip(0)] if self.relative else []
        for position, number in enumerate(self.numbers):
            if len(number.knots) >= fewest_values:
                knots[position] = _thinned(torch.tensor(number.knots), ramps) / self.unit[position, 0]
            if len(number.knots) > 2:
                for view, points in enumerate(comparisons, 1):
                    knots[view * len(self.numbers) + position] = _thinned(points, ramps // 2)
        return knots

    def forward(self, numbers: Tensor, peers: Tensor) -> Tensor:
        """[views × F, L, B] from numbers [F, L, B] and the `peers` [L, B] that are compared with each other."""
        values = numbers / self.unit
        if not self.relative:
            return values
        # A logarithm of the value in the user's units, which stays finite at and below zero.
        logs = ((numbers - self.zero) * 10 / self.zero.abs().maximum(self.unit)).asinh() * 2
        both, inside = torch.cat([values, logs]), peers.to(values.dtype)
        gaps = both - (both * inside).sum(1, keepdim=True) / inside.sum(0).clamp(min=1)
        above = (values - values.masked_fill(~peers, torch.inf).amin(1, keepdim=True)).clamp(min=0)
        below = (values - values.masked_fill(~peers, -torch.inf).amax(1, keepdim=True)).clamp(max=0)
        return torch.cat([values, torch.cat([gaps, above, below]) * inside])


class FreeFeatures(nn.Module):
    """The features without a direction, of items or of customers. The first `plain` columns are not ramps.

    Args:
        rate: The probability in training that a situation loses a whole feature, for all its items alike.
        relative: Whether each number is also compared with its set.
        ramps: Whether numbers get ramps.
    """

    position: Tensor  # [F] of these numbers among all
    owner: Tensor  # [width] the feature that each column encodes

    def __init__(
        self,
        numbers: Sequence[NumericFeature],
        codes: Sequence[CategoricalFeature],
        rate: float,
        relative: bool,
        ramps: bool,
    ) -> None:
        super().__init__()
        position = [k for k, number in enumerate(numbers) if not number.direction]
        numbers = [numbers[k] for k in position]
        self.rate, self.count = rate, len(numbers) + len(codes)
        self.views = Views(numbers, relative)
        self.ramps = PiecewiseLinearEncoding(self.views.knots(MAX_COLUMNS, 3) if ramps else {})
        self.levels = nn.ModuleList(levels := [ShrunkEmbedding(code) for code in codes])
        self.plain_views = len(numbers) * (2 if relative else 1)
        owners = [k % len(numbers) for k in range(self.plain_views)]
        owners += [len(numbers) + k for k, each in enumerate(levels) for _ in range(each.width)]
        self.plain = len(owners)
        owners += [source % len(numbers) for source in self.ramps.source.tolist()]
        self.width = len(owners)
        self.labels = [self.views.label(k) for k in range(self.plain_views)]
        self.labels += [label for each in levels for label in each.labels]
        self.labels += _ramp_labels(self.views, self.ramps)
        for name, values in {"position": position, "owner": owners}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)

    def forward(self, numbers: Tensor, codes: Tensor, peers: Tensor) -> Tensor:
        """[width, L, B] from numbers and codes [·, L, B]."""
        columns = [levels(codes[k]) for k, levels in enumerate(self.levels)]
        if len(self.position):
            views = self.views(numbers.index_select(0, self.position), peers)
            columns = [views[: self.plain_views].asinh(), *columns, self.ramps(views)]
        encoded = torch.cat([numbers.new_empty(0, *peers.shape), *columns])
        if self.training and self.rate and self.count:
            kept = F.dropout(encoded.new_ones(self.count, 1, peers.shape[1]), self.rate)
            encoded = encoded.mul_(kept.index_select(0, self.owner))
        return encoded


class MonotoneFeatures(nn.Module):
    """The item features with a direction, as bounded ramps that are higher where the item is more attractive.

    No column falls as an item's own value improves, or rises as another item's does. So a utility that gives them
    non-negative weights is monotone. Values are clamped to their usual range, and the excess is what lies beyond it.
    """

    position: Tensor  # [F] of these numbers among all
    direction: Tensor  # [F]
    owner: Tensor  # [width] the feature that each column encodes
    compares: Tensor  # [width] whether it compares the item with its set
    heights: Tensor  # [width, F] the rise of each column, under its feature

    def __init__(self, numbers: Sequence[NumericFeature]) -> None:
        super().__init__()
        position = [k for k, number in enumerate(numbers) if number.direction and len(number.knots) > 1]
        numbers = [numbers[k] for k in position]
        self.range, self.views = UsualRange(numbers), Views(numbers, relative=True)
        self.ramps = PiecewiseLinearEncoding(self.views.knots(MAX_MONOTONE_COLUMNS, 2), MONOTONE_OVERLAP)
        self.labels = _ramp_labels(self.views, self.ramps)
        self.count, self.width = len(numbers), len(self.ramps.source)
        owner = self.ramps.source % max(self.count, 1)
        buffers = {
            "position": torch.tensor(position, dtype=torch.long),
            "direction": torch.tensor([float(number.direction) for number in numbers])[:, None, None],
            "owner": owner,
            "compares": self.ramps.source >= self.count,
            "heights": (owner[:, None] == torch.arange(self.count)) * self.ramps.height[:, None],
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def within_range(self, batch: Batch) -> Batch:
        """The batch with these features clamped to their usual range."""
        within = self.range.within(batch.item_numbers[..., self.position])
        return replace(batch, item_numbers=batch.item_numbers.index_copy(-1, self.position, within))

    def forward(self, numbers: Tensor, peers: Tensor) -> tuple[Tensor, Tensor]:
        """The ramps [width, L, B], and the excess [F, L, B] in lengths of the range, from all numbers [·, L, B]."""
        numbers = numbers.index_select(0, self.position)
        if not self.count:
            return numbers, numbers
        by_row = numbers.movedim(0, -1)
        views = self.views(self.range.within(by_row).movedim(-1, 0), peers)
        ramps = self.ramps(views).mul_(self.direction.index_select(0, self.owner))
        if self.training:  # a stray value must not set the slopes
            return ramps, torch.zeros_like(numbers)
        return ramps, self.range.excess(by_row).movedim(-1, 0) * self.direction


class Encoded(NamedTuple):
    items: Tensor  # [item_width, L, B]: the id first, and the ramps last
    customers: Tensor  # [customer_width, 1, B]
    monotone: Tensor  # [monotone.width, L, B]
    excess: Tensor  # [monotone.count, L, B]
    offered: Tensor  # [L, B]


class Encodings(nn.Module):
    """A batch's inputs. The first `id_width` item columns say which item it is, and the first `plain` are not ramps.

    Args:
        history: How many columns to read of the batches' `item_history` and `customer_history`.
    """

    customer_scale: Tensor

    def __init__(
        self, schema: Schema, item_ids: bool, dropout: float, ramps: bool = True, history: tuple[int, int] = (0, 0)
    ) -> None:
        super().__init__()
        self.no_purchase, self.history = schema.no_purchase, history
        self.ids = ShrunkEmbedding.of_items(schema) if item_ids else None
        rate = dropout * min(FEW_SITUATIONS / max(schema.situations, 1), 1)
        self.items = FreeFeatures(schema.item_numbers, schema.item_codes, rate, True, ramps)
        self.customers = FreeFeatures(
            schema.customer_numbers, schema.customer_codes, min(2.5 * rate, 0.9), False, ramps
        )
        self.monotone, self.crowding = MonotoneFeatures(schema.item_numbers), Crowding(schema)
        ids = ["(no purchase)"] if schema.no_purchase else []
        ids += self.ids.labels if self.ids else []
        context = [*(f"(item history {k})" for k in range(history[0])), *self.crowding.labels]
        self.item_labels = [*ids, *context, *self.items.labels]
        self.customer_labels = [*(f"(customer history {k})" for k in range(history[1])), *self.customers.labels]
        self.id_width, self.item_width, self.customer_width = len(ids), len(self.item_labels), len(self.customer_labels)
        self.plain = self.id_width + len(context) + self.items.plain
        self.plain_labels = self.item_labels[: self.plain]
        self.register_buffer("customer_scale", torch.tensor(CUSTOMER_SCALE), persistent=False)

    def forward(self, batch: Batch) -> Encoded:
        item, numbers, offered = map(_reversed, (batch.item, batch.item_numbers, batch.offered))
        outside = (item == NO_PURCHASE) & self.no_purchase
        peers = offered & ~outside
        items = [outside[None].to(numbers.dtype)] if self.no_purchase else []
        if self.ids:
            items.append(self.ids(item))
        customer = _reversed(batch.customer_numbers[:, None]), batch.customer_codes.T[:, None], peers[:1]
        customers = self.customers(*customer) * self.customer_scale
        if any(self.history):
            items.append(_reversed(batch.item_history))
            customers = torch.cat([batch.customer_history.T[: self.history[1], None], customers])
        features = numbers, _reversed(batch.item_codes), peers
        items += [*self.crowding(*features), self.items(*features)]
        monotone, excess = self.monotone(numbers, peers)
        return Encoded(torch.cat(items), customers, monotone, excess, offered)


def _reversed(x: Tensor) -> Tensor:
    return x.permute(*reversed(range(x.dim()))).contiguous()


def _ramp_labels(views: Views, ramps: PiecewiseLinearEncoding) -> list[str]:
    each = zip(ramps.source.tolist(), ramps.low.tolist(), ramps.span.tolist(), strict=True)
    return [f"{views.label(source)} from {low} over {span}" for source, low, span in each]


def _thinned(knots: Tensor, ramps: int) -> Tensor:
    return knots[torch.linspace(0, len(knots) - 1, min(len(knots) - 1, ramps) + 1).round().long()]
