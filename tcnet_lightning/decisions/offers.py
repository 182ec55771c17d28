"""What the three questions share: a table with its money and weights, its shares, and what is unsound or unseen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.core.schema import NO_PURCHASE_NAME, NumericFeature, Schema
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.data_modules.storage.encoding import encode, slots
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.inference.prediction import probabilities, read_input
from tcnet_lightning.runtime.checkpoint import Trained


@dataclass(frozen=True)
class Money:
    """The item columns that say what a sale earns."""

    revenue: str | None = None
    cost: str | None = None

    @classmethod
    def of(cls, trained: Trained, revenue: str | None, cost: str | None) -> Self:
        """Columns that hold a feature go by the feature's name, so that the money follows a change of it."""
        layout, features = _layout(trained), numbers(trained.schema.item_numbers)

        def named(given: str | None) -> str | None:
            if layout and given and given not in features:
                for feature in features:
                    if layout.columns_of(feature) == layout.columns_of(given):
                        console.note(f"{given} is taken to be the feature {feature}.")
                        return feature
            return given

        return cls(named(revenue), named(cost))

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.revenue, self.cost) if name]

    @property
    def word(self) -> str:
        return "profit" if self.cost else "revenue"

    def check(self, trained: Trained) -> None:
        """Refuse the revenue questions that have no sound answer."""
        schema = trained.schema
        if not self.revenue:
            if self.cost:
                raise ChoiceError("`cost` is taken off `revenue`, so give that column too.")
            return
        if schema.task == "sequential":
            raise ChoiceError(
                "A `sequential` model says which item comes next, not how many are bought, so it gives no revenue.\n"
                "For baskets, train with `task: multi` and `no_purchase: true`."
            )
        if schema.copied_no_purchases:
            raise ChoiceError(
                "This model's no-purchases were copied from its purchases, so it gives no sound revenue.\n"
                "Their share is an assumption, the same for every assortment and price, and the dearest item alone "
                "would always look best. Train on a log that records the visits without a purchase."
            )
        if not schema.no_purchase or trained.data.remembered.get("always_bought"):
            lack = "was trained on purchases only" if schema.no_purchase else "has no no-purchase option"
            raise ChoiceError(
                f"This model {lack}, so it gives no sound revenue.\n"
                "It never sees a customer walk away, and the dearest item alone would always look best. "
                "Train with `no_purchase: true` on a log that records the visits without a purchase."
            )
        features = [
            *(code.name for code in (*schema.item_codes, *schema.customer_codes)),
            *numbers(schema.customer_numbers),
        ]
        if unfit := [name for name in self.columns if name in features]:
            raise ChoiceError(
                f"The model reads {unfit[0]!r} as a category or a customer feature, not as an item's amount. "
                "Give the amounts in a column of their own."
            )

    def earned(self, table: Table) -> np.ndarray:
        """[R] what the sale of each row earns."""
        amounts = [np.asarray(table.item_features[name]) for name in self.columns]
        for name, values in zip(self.columns, amounts, strict=True):
            if len(at := np.unique(table.owner[np.isnan(values)])):
                raise ChoiceError(
                    f"{table.name}: column {name!r} is empty for an item on offer in {situations(table, at)}. "
                    "Every such item needs an amount."
                )
        return amounts[0] - sum(amounts[1:])


def _layout(trained: Trained) -> UserTable | None:
    data = trained.data.layout(None) if isinstance(trained.data, PublicData) else trained.data
    return data if isinstance(data, UserTable) else None


def read_offers(trained: Trained, source: Source, money: Money, weight: str | None, taken: str | None = None) -> Table:
    money.check(trained)
    table = read_input(trained, source, taken, extra=money.columns, weight=weight or True)
    if not table.weight.sum():
        raise ChoiceError(f"{table.name}: column {table.roles.weight!r} is 0 in every situation.")
    return table


def demand(trained: Trained, table: Table, bar: Any = None) -> tuple[np.ndarray, float]:
    """The weighted demand for each row [R], and for buying nothing."""
    store = encode(table, trained.schema)
    flat = probabilities(trained.model, store, bar)
    nothing = float(flat[store.offsets[1:] - 1] @ table.weight) if trained.schema.no_purchase else 0.0
    return flat[slots(table, trained.schema)] * table.weight[table.owner], nothing


def by_item(table: Table, rows: np.ndarray, nothing: float) -> np.ndarray:
    """[C + 1] the sum over the rows of each of `table.item.names`, and then the value for buying nothing."""
    return np.append(np.bincount(table.item.codes, rows, len(table.item.names)), nothing)


def item_names(table: Table) -> pl.Series:
    """[C + 1] the labels of `by_item`."""
    return pl.concat([table.item.names, pl.Series([NO_PURCHASE_NAME])]).alias(table.roles.item)


def as_list(given: Any) -> list[str]:
    """In Python, one id needs no list around it, and ids may be numbers."""
    return list(dict.fromkeys(map(str, [given] if np.isscalar(given) else () if given is None else given)))


def rows_with(table: Table, given: Any, argument: str) -> np.ndarray:
    """[R] marks the rows of the given items, each of which must be on offer somewhere."""
    names, known = as_list(given), set(table.item.names.gather(np.unique(table.item.codes)))
    if absent := [name for name in names if name not in known]:
        raise ChoiceError(
            f"`{argument}` names {format_list([repr(name) for name in absent])}, which no situation of "
            f"{table.name} offers in column {table.roles.item!r}. Nearest: {nearest(absent[0], sorted(known))}."
        )
    return table.item.among(*names)


def plural(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (int(count) != 1)}"


def situations(table: Table, at: np.ndarray) -> str:
    return f"{plural(len(at), 'situation')}: {format_list(table.situation[at[:5]].text().to_list(), len(at))}"


def population(table: Table) -> str:
    return plural(len(table), "situation") + (f", weighted by {table.roles.weight}" if table.roles.weight else "")


def numbers(specs: Sequence[NumericFeature]) -> dict[str, NumericFeature]:
    return {spec.name: spec for spec in specs if not spec.marks_missing}


def range_notes(table: Table, schema: Schema) -> Iterator[str]:
    """Where a table goes beyond the training rows, so that the model can only extrapolate."""
    features, opening = table.item_features | table.customer_features, "Outside the range seen in training:"
    for name, number in numbers((*schema.item_numbers, *schema.customer_numbers)).items():
        values, (low, high) = np.asarray(features[name]), number.range
        slack = 1e-6 * max(high - low, number.scale)  # the range is kept in float32
        if count := np.count_nonzero((values < low - slack) | (values > high + slack)):
            first, last = (bound if abs(bound) > slack else 0 for bound in (low, high))
            yield (
                f"{opening} {name} runs from {np.nanmin(values):g} to {np.nanmax(values):g}, and in training from "
                f"{first:.5g} to {last:.5g} ({plural(count, 'value')} outside)."
            )
    low, high = schema.smallest_set - schema.no_purchase, schema.largest_set - schema.no_purchase
    sizes = table.sizes[table.sizes > 0]
    if count := np.count_nonzero((sizes < low) | (sizes > high)):
        yield (
            f"{opening} sets hold {sizes.min():,} to {sizes.max():,} items, and in training {low:,} to {high:,} "
            f"({plural(count, 'set')} outside)."
        )


def derived_notes(trained: Trained, table: Table, changed: Sequence[str]) -> Iterator[str]:
    """Columns are derived as a table is read, so they do not follow a later change."""
    if (layout := _layout(trained)) is None:
        return
    for source in changed:
        # A column that is only another in new units, such as price / 100, stands for that one too.
        columns = layout.columns_of(source).union(*(one for one in layout.formula_inputs(source) if len(one) == 1))
        for name in table.item_features | table.customer_features:
            if name not in changed and any(columns & inputs for inputs in layout.formula_inputs(name)):
                yield f"{name} is derived from {source}, and does not follow its change."


def fixed_notes(trained: Trained, changed: Sequence[str]) -> Iterator[str]:
    for name in changed:
        if name in trained.data.remembered.get("fixed_by_item", ()):
            yield (
                f"In training, each item had one value of {name}, so the model never saw it change. "
                "Its effect cannot be told apart from the items' own appeal."
            )


def wrong_sign(feature: str, items: str) -> str:
    return (
        f"A rise in {feature} raises the demand for {items}. If it is a price or another cost, take care: it may "
        "stand in for quality or demand that the table does not record, and is then no guide to pricing."
    )


def check_columns(names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise ChoiceError(f"The result would have two columns named {twice[0]!r}. Rename that column or id.")
