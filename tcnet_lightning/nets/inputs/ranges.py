"""The range within which the response to a feature with a direction is fitted, and how it goes on outside."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tcnet_lightning.core.schema import NumericFeature

MIN_FENCED_KNOTS = 16  # with fewer distinct quantiles, the outermost may be common values
UNBOUNDED = 1e9


def usual_range(number: NumericFeature) -> tuple[float, float]:
    """The training range without stray values. Demand would otherwise stay level up to one mistyped price."""
    knots = number.knots
    if len(knots) < MIN_FENCED_KNOTS:
        return knots[0], knots[-1]
    width = knots[-2] - knots[1]
    return max(knots[0], knots[1] - width), min(knots[-1], knots[-2] + width)


class UsualRange(nn.Module):
    """Splits numbers [..., F] into their part within the usual range, and their signed excess in lengths of that range.

    The excess grows as a logarithm among the stray training values, some of which were chosen, and linearly beyond
    them. A number without a direction is left whole.
    """

    low: Tensor  # [F] the usual range
    high: Tensor
    lowest: Tensor  # [F] the training range
    highest: Tensor

    def __init__(self, numbers: Sequence[NumericFeature]) -> None:
        super().__init__()
        bounds = [
            (*usual_range(number), number.knots[0], number.knots[-1])
            if number.direction and len(number.knots) > 1
            else (-UNBOUNDED, UNBOUNDED) * 2
            for number in numbers
        ]
        for name, values in zip(("low", "high", "lowest", "highest"), torch.tensor(bounds).view(-1, 4).T, strict=True):
            self.register_buffer(name, values.clone(), persistent=False)

    def within(self, numbers: Tensor) -> Tensor:
        return numbers.clamp(self.low, self.high)

    def excess(self, numbers: Tensor) -> Tensor:
        length, seen = self.high - self.low, numbers.clamp(self.lowest, self.highest)
        return ((seen - self.within(numbers)) / length).asinh() + (numbers - seen) / length
