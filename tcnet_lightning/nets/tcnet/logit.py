"""The default TCNet's logit: MNL with outliers soft-clipped, logarithms added, and slopes that obey the directions."""

from dataclasses import replace

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import NumericFeature, Schema
from tcnet_lightning.nets.inputs.ranges import UsualRange
from tcnet_lightning.nets.mnl import Design, MNLNetwork
from tcnet_lightning.nets.parts import SoftClip, spread

MIN_LOG_KNOTS = 16  # a number with fewer distinct quantiles gets no logarithm


class MonotoneLogit(MNLNetwork):
    """It is solved, never trained. Beyond its usual range, a term with a direction goes on at its mean slope."""

    source: Tensor  # [T] the item number of each term: all numbers, then those that get a logarithm
    direction: Tensor  # [T]
    rise: Tensor  # [T] over the usual range
    zero: Tensor  # [logs] the standardised value of 0
    log_unit: Tensor  # [logs] below about this, the logarithm turns linear
    active: Tensor  # [T] 0 for a term that was dropped for its sign

    def __init__(self, schema: Schema, item_constants: bool) -> None:
        numbers = schema.item_numbers
        logged = [k for k, number in enumerate(numbers) if _has_logarithm(number)]
        logs = [replace(numbers[k], name=f"log {numbers[k].name}") for k in logged]
        super().__init__(replace(schema, item_numbers=(*numbers, *logs)), item_constants)
        self.requires_grad_(False)
        self.count, terms = len(numbers), self.schema.item_numbers
        self.clip_items, self.clip_customers = (
            SoftClip(each, reach=4.0, growth=0.3) for each in (numbers, schema.customer_numbers)
        )
        buffers = {
            "source": torch.tensor([*range(len(numbers)), *logged], dtype=torch.long),
            "direction": torch.tensor([float(term.direction) for term in terms]),
            "zero": torch.tensor([-log.centre / log.scale for log in logs]),
            "log_unit": torch.tensor([max(log.centre / log.scale, spread(log), 1e-20) / 3 for log in logs]),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)
        self.range = UsualRange(terms)
        self.register_buffer("rise", self._terms(self.range.high) - self._terms(self.range.low), persistent=False)
        self.register_buffer("active", torch.ones(len(terms)))

    def design(self, batch: Batch) -> Design:
        """Within the usual range, so that a stray value does not set the slopes."""
        if self.count:
            within = self.range.within(batch.item_numbers.index_select(-1, self.source))
            batch = replace(batch, item_numbers=self._terms(within) * self.active)
        if self.schema.customer_numbers:
            batch = replace(batch, customer_numbers=self.clip_customers(batch.customer_numbers))
        return super().design(batch)

    def forward(self, batch: Batch) -> Tensor:
        slopes, others = self.coefficients.tensor_split([len(self.source)])
        slopes = slopes.masked_fill(self.wrong_signs(), 0)
        utilities = self.design(batch).utilities(torch.cat([slopes, others]))
        if self.training or not self.count:
            return utilities
        excess = self.range.excess(batch.item_numbers.index_select(-1, self.source))
        return utilities + (excess * (self.rise * self.active * slopes)).sum(-1)

    def wrong_signs(self) -> Tensor:
        """[T] the active terms whose slope goes against their direction."""
        return self.coefficients[: len(self.source)] * self.direction * self.active < 0

    def _terms(self, numbers: Tensor) -> Tensor:
        """[..., T] from the numbers at `source`. Each is 0 at the median, which is the no-purchase option's value."""
        logs = ((numbers[..., self.count :] - self.zero) / self.log_unit).asinh() + (self.zero / self.log_unit).asinh()
        return torch.cat([self.clip_items(numbers[..., : self.count]), logs], -1)


def _has_logarithm(number: NumericFeature) -> bool:
    return len(number.knots) >= MIN_LOG_KNOTS and number.range[0] > -1e-4 * number.scale
