"""Hotel: room bookings at five hotels (Bodea, Ferguson and Garrow 2009)."""

import json
from dataclasses import dataclass

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.io.sources import Named, Source
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.public.base import PublicData, ends_in, read_text
from tcnet_lightning.data_modules.public.downloads import on_github

NO_PURCHASE_PRODUCT = 0
PUBLISHED_COPIES = 4


@dataclass(kw_only=True, eq=False)
class Hotel(PublicData):
    """The purchases at one hotel, each with four copies in which nothing is bought.

    Args:
        hotel: Which hotel, from 1 to 5. The paper uses the first.
        no_purchase_copies: Copies of each purchase in which nothing is bought. 4 gives the published file.
    """

    hotel: int = 1
    no_purchase_copies: int = PUBLISHED_COPIES

    subfolder = "hotel"
    downloads = (
        on_github(
            "ajgara/choice-models/90b1f1c7160672fdf8b5689fbf5480e29576bf01/data_sets/hotel/hotel.zip",
            "251cc6ddf89c5facb2b55622a715b3a2c98cd621395576dc474de75901babd39",
        ),
    )

    def __post_init__(self) -> None:
        if self.hotel not in range(1, 6):
            raise ChoiceError(f"`hotel` must be 1, 2, 3, 4 or 5, not {self.hotel}.")
        super().__post_init__()

    def files(self) -> list[str]:
        return [self.locate("hotel.zip", f"instance_{self.hotel}.json")]

    def layout(self, source: Source) -> LongTable:
        return LongTable(source, situation="transaction", item="room", chosen="chosen")

    def unpack(self, source: Source) -> Source:
        return Named(str(source), self._offers(source)) if ends_in(source, ".json", ".zip") else source

    def labelled(self) -> Source:
        """The purchases alone. Their copies are made again after the split, so that they stay with them."""
        (path,) = self.files()
        offers = self._offers(path)
        bought = offers.filter(pl.col("product").ne_missing(NO_PURCHASE_PRODUCT))
        purchases, total = bought["transaction"].n_unique(), offers["transaction"].n_unique()
        if total not in (purchases, purchases * (1 + PUBLISHED_COPIES)):
            raise ChoiceError(
                f"{path} has {total - purchases:,} no-purchases for {purchases:,} purchases, not four copies of each. "
                "If they were observed, use `LongTable` with `no_purchase: true`."
            )
        return Named(path, bought.with_columns(chosen=pl.col("product") == pl.col("offered_products")))

    def _offers(self, path: str) -> pl.DataFrame:
        """One row for each room offered in each transaction. These are numbered from 1, in the file's order."""
        text = read_text(path, f"hotel/instance_{self.hotel}.json")
        try:
            instance = json.loads(text)
            rooms = {int(product): label for product, label in instance["product_labels"].items()}
            transactions = pl.concat(
                pl.DataFrame(part, schema={"offered_products": pl.List(pl.Int64), "product": pl.Int64})
                for part in instance["transactions"].values()
            )
        except (ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError) as error:
            raise ChoiceError(
                f"{path} is cut off, or is not a Hotel instance: JSON with `product_labels` and `transactions`."
            ) from error
        offers = transactions.with_row_index("transaction", 1).explode("offered_products")
        offers = offers.filter(pl.col("offered_products").ne_missing(NO_PURCHASE_PRODUCT))
        if unknown := set(offers["offered_products"].unique().drop_nulls()) - set(rooms):
            raise ChoiceError(f"{path} offers products that `product_labels` lacks: {format_list(sorted(unknown))}.")
        return offers.with_columns(room=pl.col("offered_products").replace_strict(rooms, return_dtype=pl.String))
