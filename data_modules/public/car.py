"""Car: stated choices among six cars, some with alternative fuels (McFadden and Train 2000)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import polars as pl

from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.data_modules.public.downloads import on_github
from tcnet_lightning.data_modules.validation.rows import Rows
from tcnet_lightning.data_modules.wide import WideTable

SLOTS = range(1, 7)
NUMBERS = ["price", "range", "acc", "speed", "pollution", "size", "space", "cost", "station"]
BODIES = ["regcar", "sportuv", "sportcar", "stwagon", "truck", "van"]
FUELS = ["gasoline", "cng", "electric", "methanol"]


@dataclass(eq=False)
class Car(PublicData):
    """4,654 choices, with McFadden and Train's 21 features. The items are the questionnaire's slots, 1 to 6."""

    usual_monotone: ClassVar = {
        **dict.fromkeys(["price", "cost", "acc", "pollution"], "decreasing"),  # `acc` is the time to reach 30 mph
        **dict.fromkeys(["range", "speed", "station"], "increasing"),
    }
    subfolder = "car"
    downloads = (
        on_github(
            "timothyb0912/check-yourself/bbca2afcd63c068401913de2dd98f64569373c97/data/raw/car_wide_format.csv",
            "be7a64781b30798091adbeecced45702ac6e07f4e6d7cc11ae533b1a0153b7c3",
        ),
    )

    def layout(self, source: Source) -> WideTable:
        columns = *NUMBERS, "type", "fuel", "big_enough"
        return WideTable(
            source,
            choice="choice",
            items={slot: f"choice{slot}" for slot in SLOTS},
            item_features={name: {slot: f"{name}{slot}" for slot in SLOTS} for name in columns},
            derive={f"big_enough{slot}": f"CASE WHEN size{slot} = 3 THEN hsg2 ELSE 0 END" for slot in SLOTS},
            customer_features=["college", "hsg2", "coml5"],
            categorical=["type", "fuel"],
        )

    def finish(self, rows: Rows) -> Rows:
        # The published file has these two labels the wrong way round.
        electric, methanol = _marks("fuel", "methanol", FUELS), _marks("fuel", "electric", FUELS)
        features = {
            **{body: _marks("type", body, BODIES) for body in BODIES[1:]},
            "ev": electric,
            "commute_ev": _only_for(electric == "1", "coml5"),
            "college_ev": _only_for(electric == "1", "college"),
            "cng": _marks("fuel", "cng", FUELS),
            "methanol": methanol,
            "college_methanol": _only_for(methanol == "1", "college"),
        }
        roles = replace(
            rows.roles, item_features=[*NUMBERS, "big_enough", *features], customer_features=(), categorical=()
        )
        return replace(rows, frame=rows.frame.with_columns(**features), roles=roles)


def _marks(column: str, level: str, levels: Sequence[str]) -> pl.Expr:
    """1 for this level and 0 for the others. A cell that is none of them stays a word, which the checks report."""
    return cells.comparable(pl.col(column)).replace({name: str(int(name == level)) for name in levels})


def _only_for(cars: pl.Expr, column: str) -> pl.Expr:
    return pl.when(cars).then(pl.col(column).cast(pl.String)).otherwise(pl.lit("0"))
