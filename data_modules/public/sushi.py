"""Sushi: each person's favourite among ten kinds of sushi (Kamishima 2003)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.io.sources import Named, Source
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.public.base import PublicData, ends_in, read_text
from tcnet_lightning.data_modules.public.downloads import Download

ARCHIVE = "sushi3-2016"
ORDERS, ITEMS, PEOPLE = "sushi3b.5000.10.order", "sushi3.idata", "sushi3.udata"
ITEM_FEATURES = ["style", "major_group", "minor_group", "heaviness", "frequency_eaten", "price", "frequency_sold"]
CUSTOMER_FEATURES = ["gender", "age_band", "survey_seconds", "east_west_until_15", "east_west_now", "moved"]
PEOPLE_COLUMNS = [
    *("user_id", "gender", "age_band", "survey_seconds"),
    *(f"{place}_{time}" for time in ("until_15", "now") for place in ("prefecture", "region", "east_west")),
    "moved",
]


@dataclass(eq=False)
class Sushi(PublicData):
    """5,000 rankings of ten among 100 kinds of sushi. The ten are the assortment, and the first is the choice."""

    usual_monotone: ClassVar = {"price": "none"}  # nobody paid it, so it stands for quality
    subfolder = "sushi"
    downloads = (
        Download(
            f"https://www.kamishima.net/asset/{ARCHIVE}.zip",
            members={
                f"{ARCHIVE}/{ORDERS}": "a241c87331e4eabea5841aae0c8a982453cccd01b0a0f3b6a4e9cfabcdab563b",
                f"{ARCHIVE}/{ITEMS}": "568d73580f82a9ffba7ee1a3750506a0517c9ce904eec41559fe4ab573911fde",
                f"{ARCHIVE}/{PEOPLE}": "592d345613b6fbc1d7d126775eb5fb5628619e855c292166250f09651716eca2",
            },
        ),
    )

    def files(self) -> list[str]:
        return _three_files(self.locate(ORDERS, f"{ARCHIVE}/{ORDERS}", f"{ARCHIVE}.zip"))

    def layout(self, source: Source) -> LongTable:
        return LongTable(
            source,
            situation="person",
            item="sushi",
            chosen="chosen",
            item_features=ITEM_FEATURES,
            customer_features=CUSTOMER_FEATURES,
            categorical=["minor_group"],
        )

    def unpack(self, source: Source) -> Source:
        """The chosen item comes first here. The checks sort each set by item, so no model sees that."""
        return Named(str(source), _rankings(*_three_files(source))) if ends_in(source, ".order", ".zip") else source


def _three_files(orders: str) -> list[str]:
    """Items and people lie beside the orders, or in the same zip."""
    if ends_in(orders, ".zip"):
        return [str(orders)] * 3
    return [str(orders), *(str(Path(orders).with_name(name)) for name in (ITEMS, PEOPLE))]


def _rankings(orders_path: str, items_path: str, people_path: str) -> pl.DataFrame:
    orders = _orders(orders_path)
    items = _tabbed(items_path, ITEMS, ["sushi", "name", *ITEM_FEATURES])
    people = _tabbed(people_path, PEOPLE, PEOPLE_COLUMNS)
    if len(people) != len(orders):
        raise ChoiceError(
            f"{orders_path} has {len(orders):,} rankings, but {PEOPLE} has {len(people):,} people. "
            "They are matched by row, so both must be whole, or cut to the same rows."
        )
    rows = people.with_columns(sushi=orders, favourite=orders.list.first()).with_row_index("person", 1).explode("sushi")
    if unknown := set(rows["sushi"].unique()) - set(items["sushi"]):
        raise ChoiceError(f"{orders_path} ranks items that {ITEMS} lacks: {format_list(sorted(unknown))}.")
    return rows.join(items, on="sushi", maintain_order="left").with_columns(
        chosen=pl.col("sushi") == pl.col("favourite")
    )


def _lines(path: str, name: str) -> pl.Series:
    return pl.Series(read_text(path, f"{ARCHIVE}/{name}").rstrip().splitlines(), dtype=pl.String).str.strip_chars(" ")


def _orders(path: str) -> pl.Series:
    """Each person's ids, best first."""
    lines = _lines(path, ORDERS).str.extract_all(r"\S+")
    right = (lines.list.len() == 12) & (lines.list.slice(0, 2).list.join(" ") == "0 10")
    if len(lines) < 2 or len(lines[0]) != 2:
        raise ChoiceError(f"{path} must start with the line `100 1`, followed by one ranking a line.")
    _refuse_lines(path, ~right.scatter(0, True), "`0 10` and ten item ids")
    return lines[1:].list.slice(2)


def _tabbed(path: str, name: str, columns: Sequence[str]) -> pl.DataFrame:
    lines = _lines(path, name).str.strip_chars_end("\t").str.split("\t")
    place = f"{name} in {path}" if ends_in(path, ".zip") else path
    _refuse_lines(place, lines.list.len() != len(columns), f"{len(columns)} fields, separated by tabs")
    return pl.DataFrame({column: lines.list.get(position).str.strip_chars() for position, column in enumerate(columns)})


def _refuse_lines(place: str, wrong: pl.Series, expected: str) -> None:
    if wrong.any():
        lines = format_list((wrong.arg_true() + 1).to_list())
        raise ChoiceError(f"{place}: each line must hold {expected}. These do not: {lines}. Is the file cut off?")
