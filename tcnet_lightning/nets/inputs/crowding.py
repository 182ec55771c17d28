"""How many items of a set are like each item. Similar items draw on the same demand, and attention counts poorly."""

import torch
from torch import Tensor, nn

from tcnet_lightning.core.schema import Schema

MAX_VALUES = 12  # a number with more distinct values does not sort items into kinds
MAX_LEVELS = 32  # of a categorical feature, the first so many are counted


class Crowding(nn.Module):
    """The logarithm of the number of items with the same value, for each discrete item feature without a direction.

    A number between two of its training values belongs partly to each. Where the training sets differ in size, the
    last column is the logarithm of that size.
    """

    source: Tensor  # [K] for each value, its feature among the item numbers and codes
    value: Tensor  # [K]
    reach: Tensor  # [K] the distance at which a number no longer has the value at all
    features: Tensor  # [width, K] sums the values of each feature
    usual_size: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        discrete = {
            position: (number.label, torch.tensor(number.knots))
            for position, number in enumerate(schema.item_numbers)
            if not (number.direction or number.marks_missing) and 1 < len(number.knots) <= MAX_VALUES
        }
        for position, code in enumerate(schema.item_codes, len(schema.item_numbers)):
            if len(code) > 2:
                discrete[position] = code.name, torch.arange(1.0, min(len(code), MAX_LEVELS + 1))
        rows = [
            [position, value, float(values.diff().min()), column]
            for column, (position, (_, values)) in enumerate(discrete.items())
            for value in values.tolist()
        ]
        source, value, reach, column = torch.tensor(rows).reshape(-1, 4).T.contiguous()
        buffers = {
            "source": source.long(),
            "value": value[:, None, None].clone(),
            "reach": reach[:, None, None].clone(),
            "features": (column == torch.arange(len(discrete))[:, None]).float(),
            "usual_size": torch.tensor((schema.smallest_set + schema.largest_set) / 2),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)
        self.sizes_differ = schema.smallest_set < schema.largest_set
        self.labels = [f"{name}: items alike" for name, _ in discrete.values()]
        self.labels += ["(set size)"] if self.sizes_differ else []

    def forward(self, numbers: Tensor, codes: Tensor, peers: Tensor) -> list[Tensor]:
        """Blocks of columns [·, L, B], from item numbers and codes [·, L, B], and the `peers` [L, B] that count."""
        inside, columns = peers.to(numbers.dtype), []
        if len(self.source):
            values = torch.cat([numbers, codes.to(numbers.dtype)]).index_select(0, self.source)
            has = (1 - (values - self.value).abs() / self.reach).clamp(min=0) * inside
            counts = self.features @ (has * has.sum(1, keepdim=True)).flatten(1)
            columns.append(counts.to(numbers.dtype).clamp(min=1).log().unflatten(1, peers.shape))
        if self.sizes_differ:
            columns.append((inside.sum(0).clamp(min=1) / self.usual_size).log().expand(1, *peers.shape))
        return columns
