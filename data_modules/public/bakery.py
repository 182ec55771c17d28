"""Bakery: simulated receipts of a chain of bakeries (Dekhtyar and Verburg, Cal Poly)."""

from dataclasses import dataclass

import polars as pl

from tcnet_lightning.core.schema import Task
from tcnet_lightning.data_modules.basket import BasketTable
from tcnet_lightning.data_modules.io.sources import ReadOptions, Source, collect, scan
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.data_modules.public.downloads import on_github

COMMIT = "timothyasp/apriori-python/6ea64011d322a8106a416c31228dc359c686ab06"
GOODS = ["item", "flavor", "food", "price", "type"]


@dataclass(kw_only=True, eq=False)
class Bakery(PublicData):
    """20,000 receipts. All 50 goods are always on offer.

    Args:
        task: `sequential` for the next item, or `multi` for the whole basket.
    """

    task: Task = "sequential"

    subfolder = "bakery"
    downloads = (
        on_github(
            f"{COMMIT}/data/20000/20000-out1.csv", "2810a86e2de0c14b81c1012d19f75653fee539659c9ef9c9c3cc4f61b1c5454e"
        ),
        on_github(f"{COMMIT}/goods.csv", "1da0b2a350c07f21ec87d02250365b3ad96aca9d208362fdb22ad3bd67956a7d"),
    )

    def layout(self, source: Source) -> BasketTable:
        return BasketTable(
            source,
            columns=["receipt", "item"],
            basket="receipt",
            item="item",
            one_per_line=True,
            catalogue=None if source is None else self.locate("goods.csv"),
            catalogue_columns=GOODS,
            item_features=GOODS[1:],
            task=self.task,
            no_purchase=self.no_purchase,
        )

    def catalogue(self) -> pl.DataFrame:
        """The goods: item, flavor, food, price, type (Food or Drink), and a name such as Chocolate Cake."""
        path = self.locate("goods.csv")
        goods = scan(path, GOODS, ReadOptions(columns=GOODS), numbers=["price"])
        name = pl.concat_str("flavor", "food", separator=" ")
        return collect(goods.with_columns(pl.col("price").cast(pl.Float64), name=name), path)
