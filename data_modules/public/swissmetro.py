"""Swissmetro: stated choices among train, a planned maglev and car (Bierlaire, Axhausen and Abay 2001)."""

from dataclasses import dataclass
from typing import ClassVar

from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.data_modules.public.downloads import on_github
from tcnet_lightning.data_modules.wide import WideTable

CODES = ["PURPOSE", "WHO", "LUGGAGE", "AGE", "INCOME", "TICKET", "GROUP"]


@dataclass(kw_only=True, eq=False)
class Swissmetro(PublicData):
    """10,719 answers, nine from each person. A split keeps a person's answers together.

    Args:
        biogeme_example: Only what Biogeme's first example uses: commuting and business trips, with time and cost.
    """

    biogeme_example: bool = False

    usual_monotone: ClassVar = dict.fromkeys(["time", "cost", "headway"], "decreasing")
    subfolder = "swissmetro"
    downloads = (
        on_github(
            "michelbierlaire/biogeme/4a878d7e6312902af3abbfc8a530d6c77a7621fe/src/biogeme/data/data/swissmetro.dat",
            "27432693cf052985d79a950b4b888be3efca798fc89b0d3ffefe40608ede00f2",
        ),
    )

    def layout(self, source: Source) -> WideTable:
        table = WideTable(
            source,
            choice="CHOICE",
            items={"TRAIN": 1, "SM": 2, "CAR": 3},
            exclude={"CHOICE": [0]},
            available="{item}_AV",
            derive={f"{rail}_FARE": f"{rail}_CO * (1 - GA)" for rail in ("TRAIN", "SM")},  # GA is a season ticket
            item_features={
                "time": {"TRAIN": "TRAIN_TT", "SM": "SM_TT", "CAR": "CAR_TT"},
                "cost": {"TRAIN": "TRAIN_FARE", "SM": "SM_FARE", "CAR": "CAR_CO"},
            },
            customer="ID",
        )
        if self.biogeme_example:
            table.keep = {"PURPOSE": [1, 3]}
        else:
            table.item_features["headway"] = {"TRAIN": "TRAIN_HE", "SM": "SM_HE", "CAR": 0}
            table.customer_features, table.categorical = ["FIRST", "MALE", "GA", *CODES], CODES
        return table
