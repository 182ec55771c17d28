"""SFwork and SFshop: how people travelled around San Francisco (Koppelman and Bhat 2006)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import polars as pl

from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.data_modules.public.downloads import on_github
from tcnet_lightning.data_modules.validation.rows import Rows
from tcnet_lightning.data_modules.wide import WideTable

FOLDER = "arjunsesh/cdm-icml/24ea5443fbaa2dc158ac0e3d5674d95406557f69/data/raw"


@dataclass(eq=False)
class SanFrancisco(PublicData):
    """Each row lists its modes of travel in `mode1`, `mode2` and so on. `slot_chosen` counts these from 0."""

    slots: ClassVar[int]

    def layout(self, source: Source) -> WideTable:
        slots = range(1, self.slots + 1)
        return WideTable(
            source,
            choice="slot_chosen",
            items={slot: slot - 1 for slot in slots},
            item_features={"mode": {slot: f"mode{slot}" for slot in slots}},
            categorical=["mode"],
        )

    def finish(self, rows: Rows) -> Rows:
        """The items are the modes, not the slots. An empty slot goes, unless it is chosen: that is for the checks."""
        filled = ~cells.comparable(pl.col("mode")).is_in(cells.MISSING_WORDS)
        frame = rows.frame.filter(filled | pl.col(rows.roles.chosen) if rows.roles.chosen else filled)
        return replace(rows, frame=frame, roles=replace(rows.roles, item="mode", item_features=(), categorical=()))


@dataclass(eq=False)
class SFWork(SanFrancisco):
    """5,029 trips to work, among up to six modes."""

    slots = 6
    subfolder = "sfwork"
    downloads = (
        on_github(
            f"{FOLDER}/SFwork_data_final.csv", "d851347b83c9d5dea6378a345321fbbb356d25505e22a0905fd45d897f138e88"
        ),
    )


@dataclass(eq=False)
class SFShop(SanFrancisco):
    """3,157 trips to the shops, among up to eight modes."""

    slots = 8
    subfolder = "sfshop"
    downloads = (
        on_github(
            f"{FOLDER}/SFshop_data_final.csv", "5ee9a4731c2cd590fb09420350d78dc94d3ba5f35780da3af63594f287b8759b"
        ),
    )
