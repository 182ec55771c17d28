"""Every shipped data config, through the command line, on invented files."""

import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest
import yaml

import tcnet_lightning as tc
from tests import public_files, tables

CONFIGS = Path(tc.__file__).parent / "configs"
QUICK = "--config", CONFIGS / "paper/tcnet.yaml", "--trainer.max_epochs", 1, "--run_dir", "run"


def without(name, *labels, separator=","):
    def write(folder):
        table = pl.read_csv(folder / name, separator=separator, infer_schema=False).head(40)
        table.drop(labels).write_csv("new.csv", separator=separator)
        return "new.csv"

    return write


def as_published(name):
    return lambda folder: shutil.copy(folder / name, name)


def instance_without_choices(folder):
    text = ZipFile(folder / "hotel.zip").read("hotel/instance_1.json")
    unlabelled = json.loads(text, object_hook=lambda entry: {k: v for k, v in entry.items() if k != "product"})
    Path("new.json").write_text(json.dumps(unlabelled))
    return "new.json"


NEW_SEARCHES = without("train.csv", "click_bool", "booking_bool", "gross_bookings_usd")
CASES = {  # a table to predict on, and the columns that name the situation and the item in the result
    "car": (without("car_wide_format.csv", "choice"), "situation", "item"),
    "sushi": (as_published("sushi3-2016.zip"), "person", "sushi"),
    "sfwork": (without("SFwork_data_final.csv", "slot_chosen"), "situation", "mode"),
    "sfshop": (without("SFshop_data_final.csv", "slot_chosen"), "situation", "mode"),
    "hotel": (instance_without_choices, "transaction", "room"),
    "swissmetro": (without("swissmetro.dat", "CHOICE", "ID", separator="\t"), "situation", "item"),
    "modecanada": (without("ModeCanada.csv.gz", "choice"), "case", "alt"),
    "expedia_book": (NEW_SEARCHES, "srch_id", "prop_id"),
    "expedia_click_sequential": (NEW_SEARCHES, "srch_id", "prop_id"),
    "expedia_click_multi": (NEW_SEARCHES, "srch_id", "prop_id"),
    "bakery_sequential": (as_published("20000-out1.csv"), "receipt", "item"),
    "bakery_multi": (as_published("20000-out1.csv"), "receipt", "item"),
}
DATA_CONFIGS = [
    path.stem for path in sorted(CONFIGS.glob("*.yaml")) if set(yaml.safe_load(path.read_text())) == {"data"}
]


def test_every_data_config_has_a_case():
    assert set(DATA_CONFIGS) == {*CASES, "purchase_log"}


@pytest.mark.parametrize("name", CASES)
def test_a_config_trains_and_then_predicts_without_its_files(name, tcnet):
    unlabelled, situation, item = CASES[name]
    folder = public_files.write(name.partition("_")[0], "files")
    tcnet("fit", "--config", CONFIGS / f"{name}.yaml", "--data.data_dir", folder, *QUICK)
    assert json.loads(Path("run/metrics.json").read_text())["test"]["cross_entropy"] > 0
    new = unlabelled(folder)
    shutil.rmtree(folder)
    tcnet("predict", "--ckpt_path", "run", "--input", new, "--output", "out.csv")
    result = pl.read_csv("out.csv")
    assert result.columns == [situation, item, "probability"] + ["predicted"] * name.endswith("multi")
    assert result["probability"].is_between(0, 1).all()
    if not name.endswith("multi"):
        totals = result.group_by(situation).agg(pl.col("probability").sum())["probability"]
        assert totals.to_numpy() == pytest.approx(1, abs=1e-5)


def test_a_run_with_a_relative_data_dir_is_scored_from_another_folder(tcnet, tmp_path, monkeypatch):
    public_files.write("sfwork", "all/sfwork")
    tcnet("fit", "--config", CONFIGS / "sfwork.yaml", "--data.data_dir", "all", "--model", "MNL", "--run_dir", "run")
    monkeypatch.chdir("run")
    saved = json.loads(Path("metrics.json").read_text())["test"]["cross_entropy"]
    assert tc.test(tmp_path / "run")["cross_entropy"] == pytest.approx(saved)


def test_the_purchase_log_config_adds_four_no_purchases_to_each_purchase(tcnet):
    tables.trips(50).rename({"trip": "situation", "mode": "item"}).write_csv("purchases.csv")
    tcnet("fit", "--config", CONFIGS / "purchase_log.yaml", *QUICK)
    assert json.loads(Path("run/data.json").read_text())["situations"] == 250
    assert tc.load("run").schema.copied_no_purchases


def test_the_purchase_log_config_on_a_real_hotel_log(tcnet, real_data):
    log = real_data / "hotel/Hotel_Long.csv"
    columns = "--data.situation", "Booking_ID", "--data.item", "Room_Type", "--data.chosen", "Purchase"
    config = "--config", CONFIGS / "purchase_log.yaml", "--data.path", log
    tcnet("fit", *config, *columns, "--model", "MNL", "--run_dir", "run")
    assert json.loads(Path("run/data.json").read_text())["situations"] == 5 * 1315
    assert pl.read_csv("run/split.csv")["situation"].is_unique().all()  # no purchase is in two splits
    nothing = tc.predict("run", log).query("Room_Type == 'no_purchase'")
    assert len(nothing) == 1315
    assert nothing["probability"].mean() == pytest.approx(0.8, abs=0.01)
