"""The scaling and vocabulary of each input, from the training rows. It sizes the nets, and is saved with them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, cast

Task = Literal["single", "sequential", "multi"]


@dataclass(frozen=True)
class LabelRules:
    """What a task lets a table's labels say. Code that reads tables asks these, and never tests the task's name."""

    several: bool = False  # a situation may mark several items
    empty: bool = False  # it may mark none, even without a no-purchase option
    steps: bool = False  # some items may be taken already


LABEL_RULES: dict[Task, LabelRules] = {
    "single": LabelRules(),
    "sequential": LabelRules(several=True, steps=True),
    "multi": LabelRules(several=True, empty=True),
}

UNKNOWN = 0
"""The code of every id or level that is rare in the training rows, or absent from them."""

NO_PURCHASE = 1
"""The item code of the no-purchase option, where the schema has one."""

NO_PURCHASE_NAME = "no_purchase"
"""The id of the no-purchase option, unless the table has its own."""


@dataclass(frozen=True)
class NumericFeature:
    """A numeric input, given to nets as (value − centre) / scale, and as 0 where the cell is empty."""

    name: str
    centre: float  # the median, so that outliers cost the other values no precision
    scale: float  # the standard deviation, or 1 for a constant
    knots: tuple[float, ...]  # distinct quantiles from the minimum to the maximum, standardised; at most 65
    marks_missing: bool = False  # this input is 1 where column `name` is empty, and 0 elsewhere
    direction: int = 0  # −1 if an item's probability must not rise with its own value, +1 if it must not fall

    @property
    def label(self) -> str:
        return f"{self.name} (missing)" if self.marks_missing else self.name

    @property
    def range(self) -> tuple[float, float]:
        """The smallest and largest training value, in the user's units."""
        return self.centre + self.scale * self.knots[0], self.centre + self.scale * self.knots[-1]


@dataclass(frozen=True)
class CategoricalFeature:
    """A categorical input. Entry 0 is `UNKNOWN`; the others follow from the most frequent to the rarest.

    A warm start appends its new levels, so rank them by `counts`.
    """

    name: str
    levels: tuple[str, ...]
    counts: tuple[int, ...]  # training rows (for a customer feature, situations) with each code, times their frequency

    def __len__(self) -> int:
        return len(self.levels)

    @cached_property
    def code_of(self) -> dict[str, int]:
        """The code of each level that has an entry of its own."""
        return {level: code for code, level in enumerate(self.levels) if code != UNKNOWN}


@dataclass(frozen=True)
class Schema:
    task: Task
    items: CategoricalFeature
    item_numbers: tuple[NumericFeature, ...] = ()
    item_codes: tuple[CategoricalFeature, ...] = ()
    customer_numbers: tuple[NumericFeature, ...] = ()
    customer_codes: tuple[CategoricalFeature, ...] = ()
    no_purchase: bool = False  # every set holds the option, with item numbers of 0 and `UNKNOWN` item codes
    copied_no_purchases: bool = False  # no-purchases were made up from purchases, so their share is an assumption
    largest_set: int = 1  # in the training rows, with the no-purchase option
    smallest_set: int = 1
    situations: int = 0  # in the training rows
    choices: int = 0  # that those stand for, which is more where the table has counts; by default `situations`
    unlabelled: bool = False  # the items have no ids, so all are `UNKNOWN`
    panel: bool = False  # the data names each situation's customer, so earlier choices can inform later ones
    monotone_conflicts: tuple[str, ...] = ()  # why a model cannot guarantee the directions, as messages for the user

    def __post_init__(self) -> None:
        object.__setattr__(self, "choices", self.choices or self.situations)

    @property
    def no_purchase_name(self) -> str:
        """The id under which results list the no-purchase option."""
        return self.items.levels[NO_PURCHASE] if self.no_purchase else NO_PURCHASE_NAME

    @cached_property
    def item_ids(self) -> tuple[str, ...]:
        """The ids that have an entry of their own, without the no-purchase option."""
        return self.items.levels[1 + self.no_purchase :]

    @property
    def has_item_features(self) -> bool:
        return bool(self.item_numbers or self.item_codes)

    @property
    def has_customer_features(self) -> bool:
        return bool(self.customer_numbers or self.customer_codes)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""

        def restore(kind: type, fields: dict[str, Any]) -> Any:
            return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()})

        kinds = {
            "item_numbers": NumericFeature,
            "customer_numbers": NumericFeature,
            "item_codes": CategoricalFeature,
            "customer_codes": CategoricalFeature,
        }
        restored = saved | {"items": restore(CategoricalFeature, saved["items"])}
        restored.update({key: tuple(restore(kind, fields) for fields in saved[key]) for key, kind in kinds.items()})
        return cast(Self, restore(cls, restored))
