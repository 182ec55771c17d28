"""What each recipe must get right, on invented files."""

import json
import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import tcnet_lightning as tc
from tcnet_lightning.data_modules.validation.checks import check
from tests import public_files

NAMES = ["Bakery", "Car", "ExpediaBook", "Hotel", "ModeCanada", "SFShop", "SFWork", "Sushi", "Swissmetro"]


def chosen_items(table):
    return table.item[table.chosen].text().to_list()


def edit(path, change):
    Path(path).write_text(change(Path(path).read_text()))


def unzipped(name):
    ZipFile(next(public_files.write(name, "zipped").iterdir())).extractall("files")
    return next(Path("files").iterdir())


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_file_is_named_when_it_is_needed_and_never_downloaded(name, tmp_path):
    data = getattr(tc, name)("nowhere")
    with pytest.raises(tc.ChoiceError, match=rf"(?s){name} needs the file {re.escape(str(tmp_path))}.*https://"):
        data.prepare()
    assert not Path("nowhere").exists()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("content", ["", "a,b\n1,2\n"])
def test_files_of_another_layout_are_refused_by_name(name, content):
    recipe = getattr(tc, name)
    for path in public_files.write(recipe.subfolder, "files").iterdir():
        path.write_text(content)
    with pytest.raises(tc.ChoiceError, match="files"):
        recipe("files").table()


def test_car_swaps_the_two_fuel_labels_back():
    wide = pd.read_csv(public_files.write("car", "files") / "car_wide_format.csv")
    table = tc.Car("files").table()
    features = {name: values.reshape(-1, 6) for name, values in table.item_features.items()}
    fuel, size = wide.filter(like="fuel").to_numpy(), wide.filter(like="size").to_numpy()
    assert len(features) == 21 and not table.customer_features
    assert (features["ev"] == (fuel == "methanol")).all()
    assert (features["college_methanol"] == (fuel == "electric") * wide[["college"]].to_numpy()).all()
    assert (features["big_enough"] == (size == 3) * wide[["hsg2"]].to_numpy()).all()
    assert [f"choice{slot}" for slot in chosen_items(table)] == list(wide.choice)


def test_car_reports_an_unknown_fuel():
    edit(public_files.write("car", "files") / "car_wide_format.csv", lambda text: text.replace("cng", "diesel", 1))
    with pytest.raises(tc.ChoiceError, match="diesel"):
        tc.Car("files").table()


def test_a_san_francisco_slot_is_no_item():
    path = public_files.write("sfwork", "files") / "SFwork_data_final.csv"
    wide, table = pd.read_csv(path), tc.SFWork("files").table()
    modes = wide.filter(like="mode")
    assert chosen_items(table) == list(modes.to_numpy()[wide.index, wide.slot_chosen])
    assert list(table.sizes) == list(modes.count(axis=1))
    wide.assign(slot_chosen=5).to_csv(path, index=False)
    with pytest.raises(tc.ChoiceError, match="'mode' is empty"):
        tc.SFWork("files").table()


def test_swissmetro_keeps_people_together_and_gives_season_tickets_free_rail():
    wide = pd.read_csv(public_files.write("swissmetro", "files") / "swissmetro.dat", sep="\t").query("CHOICE != 0")
    table = tc.Swissmetro("files").table()
    assert set(table.split) == {0, 1, 2}
    assert wide.assign(split=table.split).groupby("ID").split.nunique().max() == 1
    assert list(table.sizes) == list(2 + wide.CAR_AV)
    assert list(table.item_features["cost"][table.item.among("SM")]) == list(wide.SM_CO.where(wide.GA == 0, 0))


def test_hotel_copies_stay_with_their_purchase():
    data = tc.Hotel(public_files.write("hotel", "files"), hotel=3)
    data.prepare()
    assert data.schema.no_purchase and data.schema.copied_no_purchases and data.summary["items"] == 6
    table = data.table()
    assert (table.count(table.chosen).reshape(-1, 5) == [1, 0, 0, 0, 0]).all()
    assert set(table.split) == {0, 1, 2} and not np.ptp(table.split.reshape(-1, 5), axis=1).any()
    assert len(tc.Hotel("files", no_purchase_copies=0).table()) == public_files.COUNT
    with pytest.raises(tc.ChoiceError, match="1, 2, 3, 4 or 5"):
        tc.Hotel("files", hotel=6)


def test_hotel_does_not_take_observed_no_purchases_for_copies():
    path = unzipped("hotel") / "instance_1.json"
    assert len(tc.Hotel("files").table()) == 5 * public_files.COUNT
    instance = json.loads(path.read_text())
    instance["transactions"]["in_sample_transactions"].pop()
    path.write_text(json.dumps(instance))
    with pytest.raises(tc.ChoiceError, match="not four copies"):
        tc.Hotel("files").table()


def test_sushi_joins_people_by_row_and_hides_the_rank():
    folder = unzipped("sushi")
    orders = np.loadtxt(folder / "sushi3b.5000.10.order", skiprows=1, dtype=int)[:, 2:]
    items = np.loadtxt(folder / "sushi3.idata", usecols=range(2, 9))
    people = np.loadtxt(folder / "sushi3.udata")
    for data_dir in ("zipped", "files", folder):
        table = tc.Sushi(data_dir).table()
        ids = table.item.text().cast(int).to_numpy()
        assert (ids.reshape(-1, 10) == np.sort(orders)).all()
        assert (ids[table.chosen] == orders[:, 0]).all()
        assert (np.column_stack([*table.customer_features.values()]) == people[:, [1, 2, 3, 6, 9, 10]]).all()
        assert (table.item_features.pop("minor_group").text().cast(int).to_numpy() == items[ids, 2]).all()
        assert (np.column_stack([*table.item_features.values()]) == np.delete(items, 2, 1)[ids]).all()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sushi3b.5000.10.order", lambda text: text.partition("\n")[2], "must start with"),
        ("sushi3b.5000.10.order", lambda text: text[:-9], "ten item ids. These do not: 61"),
        ("sushi3.udata", lambda text: text.partition("\n")[2], "60 rankings, but sushi3.udata has 59"),
        ("sushi3.idata", lambda text: text.partition("\n")[2], "sushi3.idata lacks: 0"),
        ("sushi3.idata", lambda text: text.replace("\t", ",", 1), "9 fields"),
    ],
)
def test_sushi_reports_a_damaged_file(name, change, message):
    edit(unzipped("sushi") / name, change)
    with pytest.raises(tc.ChoiceError, match=message):
        tc.Sushi("files").table()


def test_sushi_predicts_on_a_long_table_too():
    data = tc.Sushi(public_files.write("sushi", "files"))
    rows = data.input_rows(data.rows().frame.drop("chosen").collect(), extra=["price"], weight=True)
    assert check(rows, "single", False).item.text().equals(data.table().item.text())


def test_bakery_baskets_and_goods():
    folder = public_files.write("bakery", "files")
    data = tc.Bakery(folder)
    lines = (folder / "20000-out1.csv").read_text().splitlines()
    table, goods = data.table(), data.catalogue()
    assert chosen_items(table) == [item for line in lines for item in line.split(", ")[1:]]
    assert set(table.sizes) == {50}
    assert list(table.item_features["price"][:50]) == goods["price"].to_list()
    assert goods["name"][30] == "Fig Bear Claw" and table.item_features["food"].text()[30] == "Bear Claw"
