"""Expedia: hotel searches with their clicks and bookings (Kaggle's `expedia-personalized-sort`, 2013)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Task
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.data_modules.validation.checks import check
from tcnet_lightning.data_modules.validation.table import Table

ITEM_FEATURES = [
    "prop_starrating",
    "prop_brand_bool",
    "prop_location_score1",
    "prop_log_historical_price",
    "price_usd",
    "promotion_flag",
    "random_bool",
]
CUSTOMER_FEATURES = [
    "srch_length_of_stay",
    "srch_booking_window",
    "srch_adults_count",
    "srch_children_count",
    "srch_room_count",
    "srch_saturday_night_bool",
]
HIGHEST_PRICE = 1000
LONGEST_WINDOW = 365


@dataclass(kw_only=True, eq=False)
class Expedia(PublicData):
    """Searches without a price over 1,000 dollars, for a stay at most 365 days ahead.

    Args:
        file: The file's name in `data_dir`, for a sample or a converted copy.
        position: Whether a hotel's place on the page is a feature. Kaggle's test.csv does not have it.
    """

    file: str = "train.csv"
    position: bool = True

    usual_monotone: ClassVar = {"price_usd": "decreasing", "prop_log_historical_price": "none"}
    subfolder = "expedia"
    label: ClassVar[str]

    def files(self) -> list[str]:
        return [self.locate(self.file)]

    def how_to_get(self) -> str:
        return (
            "Kaggle asks for a login, so it is not downloaded. "
            "Fetch data.zip from https://www.kaggle.com/c/expedia-personalized-sort/data, and unzip train.csv from it."
        )

    def layout(self, source: Source) -> LongTable:
        return LongTable(
            source,
            situation="srch_id",
            item="prop_id",
            chosen=self.label,
            item_features=[*ITEM_FEATURES, "position"] if self.position else ITEM_FEATURES,
            customer_features=CUSTOMER_FEATURES,
        )

    def kept(self, table: Table, wanted: np.ndarray | bool = True, rule: str = "") -> Table:
        """Searches are dropped from the checked table, which takes one pass over the file where a filter takes two."""
        price, window = table.item_features["price_usd"], table.customer_features["srch_booking_window"]
        if not isinstance(price, np.ndarray) or not isinstance(window, np.ndarray):
            raise ChoiceError(f"{table.name}: 'price_usd' and 'srch_booking_window' must hold numbers.")
        searches = np.flatnonzero(wanted & (table.count(price > HIGHEST_PRICE) == 0) & ~(window > LONGEST_WINDOW))
        if not len(searches):
            raise ChoiceError(
                f"{table.name}: none of its {len(table):,} searches has {rule}no price over {HIGHEST_PRICE:,} "
                f"and a booking window of at most {LONGEST_WINDOW} days."
            )
        return table.select(searches)


@dataclass(kw_only=True, eq=False)
class ExpediaBook(Expedia):
    """Which hotel of a search was booked, if any.

    Args:
        no_purchase: Every search has the option of booking nothing.
    """

    no_purchase: bool = True

    label = "booking_bool"

    def checked(self) -> Table:
        return self.kept(super().checked())


@dataclass(kw_only=True, eq=False)
class ExpediaClick(Expedia):
    """Which hotels of a search were clicked.

    Args:
        task: `sequential` for the next click, or `multi` for all of them.
        min_clicks: Searches with fewer clicks are dropped.
        max_clicks: Searches with more clicks are dropped.
    """

    task: Task = "sequential"
    min_clicks: int = 2
    max_clicks: int = 10

    label = "click_bool"

    def __post_init__(self) -> None:
        super().__post_init__()
        fewest = int(not self.label_rules.empty and not self.no_purchase)
        if not fewest <= self.min_clicks <= self.max_clicks:
            raise ChoiceError(f"`min_clicks` must be at least {fewest}, and at most `max_clicks`.")
        if not self.label_rules.several and self.max_clicks > 1:
            raise ChoiceError("A search can have several clicks: set `task` to `sequential` or `multi`.")

    def checked(self) -> Table:
        table = check(self.rows(), "multi", self.no_purchase)  # any number of clicks, until the bounds are applied
        clicks = table.count(table.chosen)
        within = (clicks >= self.min_clicks) & (clicks <= self.max_clicks)
        return self.kept(table, within, f"{self.min_clicks} to {self.max_clicks} clicks, ")
