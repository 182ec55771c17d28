"""What a sale earns, whose sales count, and the models that give no sound revenue."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import rows_with
from tcnet_lightning.decisions.notes import list_situations, plural
from tcnet_lightning.runtime.checkpoint import Trained

AMOUNT = r"-?\d*\.?\d+(e[-+]?\d+)?"


@dataclass(frozen=True)
class Money:
    """The item columns that say what a sale earns, and the items whose sales count."""

    revenue: str | None = None
    cost: str | float | None = None  # a column, or one amount for every sale
    own: Sequence[str] = ()  # all items, if empty

    @classmethod
    def of(cls, trained: Trained, revenue: str | None, cost: str | float | None, own: Sequence[str]) -> Self:
        """Check the arguments against the model."""
        if cost is not None:
            cost = float(cost) if re.fullmatch(AMOUNT, str(cost)) else _as_feature(trained, str(cost))
        money = cls(_as_feature(trained, revenue), cost, own)
        if cost is not None and not revenue:
            raise ChoiceError("`cost` is taken off `revenue`, so give that column too.")
        if revenue and (reason := why_no_revenue(trained, has_rivals=bool(own))):
            raise ChoiceError(reason)
        schema = trained.schema
        not_amounts = [spec.name for spec in (*schema.item_codes, *schema.customer_codes)]
        not_amounts += [spec.name for spec in schema.customer_numbers]
        if unfit := [name for name in money.columns if name in not_amounts]:
            raise ChoiceError(
                f"The model reads {unfit[0]!r} as a category or a customer feature, not as an item's amount. "
                "Give the amounts in a column of their own."
            )
        return money

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.revenue, self.cost) if isinstance(name, str)]

    @property
    def word(self) -> str:
        return "revenue" if self.cost is None else "profit"

    @property
    def title(self) -> str:
        whose = f" of {format_list(self.own)}" if self.own else ""
        return f"Expected {self.word}{whose} per situation"

    def owned(self, table: Table) -> np.ndarray:
        """[R] marks the rows of the own items."""
        return table.item.among(*self.own) if self.own else np.ones(len(table.item), bool)

    def earned(self, table: Table) -> np.ndarray:
        """[R] what the sale of each row earns: 0 for a rival's, and for all without a revenue column."""
        owned, earned = self.owned(table), np.zeros(len(table.item))
        for name, sign in zip(self.columns, (1, -1), strict=False):
            amounts = np.where(owned, np.asarray(table.item_features[name]), 0)
            if len(at := np.unique(table.owner[np.isnan(amounts)])):
                raise ChoiceError(
                    f"{table.name}: column {name!r} is empty for an item on offer in {list_situations(table, at)}. "
                    "Every item that earns needs an amount."
                )
            earned += sign * amounts
        return earned - self.cost * owned if isinstance(self.cost, float) else earned

    def check_rivals(self, trained: Trained, table: Table) -> None:
        """The own items must be on offer. Where customers never walk away, so must a rival."""
        owned = rows_with(table, self.own, "own")
        if not (self.revenue and self.own) or _why_no_leaving(trained) is None:
            return
        captive = np.count_nonzero((table.count(~owned) == 0) & (table.sizes > 0))
        if owned.all():
            raise ChoiceError(f"`own` leaves no rival in {table.name}. {why_no_revenue(trained, has_rivals=False)}")
        if captive:
            console.note(
                f"No rival is on offer in {plural(captive, 'situation')} of {len(table):,}. "
                "There the model expects a sale at any price, which overstates what a higher price earns."
            )


def why_no_revenue(trained: Trained, has_rivals: bool) -> str | None:
    """Why revenue questions have no sound answer with this model, if they have none."""
    if not (trained.model.task.single_choice or trained.model.task.whole_basket):
        return (
            "A `sequential` model says which item comes next, not how many are bought, so it gives no revenue.\n"
            "For baskets, train with `task: multi` and `no_purchase: true`."
        )
    if trained.schema.copied_no_purchases:
        return (
            "This model's no-purchases were copied from its purchases, so it gives no sound revenue.\n"
            "Their share is an assumption, the same for every assortment and price, and the most expensive item "
            "alone would always look best. Train on a log that records the visits without a purchase."
        )
    if not has_rivals and (lack := _why_no_leaving(trained)):
        return (
            f"This model {lack}, so it gives no sound revenue for the whole market.\n"
            "It never sees a customer walk away, and the most expensive item alone would always look best. Name your "
            "items with `own`, so that the others are rivals, or train with `no_purchase: true` on a log that "
            "records the visits without a purchase."
        )
    return None


def _why_no_leaving(trained: Trained) -> str | None:
    if not trained.schema.no_purchase:
        return "has no no-purchase option"
    return "was trained on purchases only" if trained.data.facts.always_bought else None


def _as_feature(trained: Trained, column: str | None) -> str | None:
    """A column that holds a feature goes by the feature's name, so that the money follows a change of it."""
    layout = trained.data.layout(None) if isinstance(trained.data, PublicData) else trained.data
    features = [spec.name for spec in trained.schema.item_numbers]
    if column and column not in features and isinstance(layout, UserTable):
        for feature in features:
            if layout.columns_of(feature) == layout.columns_of(column):
                console.note(f"{column} is taken to be the feature {feature}.")
                return feature
    return column
