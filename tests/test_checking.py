import re
import shutil
from pathlib import Path

import polars as pl
import pytest
import yaml

import tcnet_lightning as tc
from tests.tables import TRIP_COLUMNS, trips, write_config

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


def test_statistics_and_how_each_column_was_read(tcnet):
    frame = trips(50).with_columns(pl.when(pl.col("trip") > 2).then("time"))
    out = tcnet("check", "--config", write_config(frame)).out
    times = frame["time"]
    for line in (
        "situations +50",
        "val +10",
        "largest assortment +5",
        f"mean assortment +{len(frame) / 50:.2f}",
        f"time +item feature +numbers +{times.min()} to {times.max()} +{times.null_count()}",
        "purpose +customer feature +categories",
        "No problems found",
    ):
        assert re.search(line, out), out
    assert not Path("runs").exists()


def test_every_problem_is_listed_at_once(tcnet):
    trip = pl.col("trip")
    frame = trips().with_columns(
        cost=pl.when(trip == 3).then(pl.lit("free")).otherwise(pl.col("cost").cast(pl.String)),
        chosen=pl.when(trip == 7).then(0).otherwise("chosen"),
    )
    err = tcnet("check", "--config", write_config(frame, item_features=["cost", "tiem"]), fails=True).err
    for fault in "no column 'tiem'", "holds 'free' in 1 situation: 3", "marks no item in 1 situation: 7":
        assert fault in err


def test_a_model_that_cannot_serve_the_task_is_a_problem(tcnet):
    assert "multi" in tcnet("check", "--config", write_config(trips(), task="multi"), "--model=MNL", fails=True).err


def test_values_that_look_alike_are_pointed_out():
    frame = trips().with_columns(
        pl.when(pl.col("trip") == 1).then(pl.lit("WORK")).otherwise("purpose").alias("purpose")
    )
    assert any("'WORK', 'work'" in note for note in tc.check(tc.LongTable(frame, **TRIP_COLUMNS))["notes"])


@pytest.mark.parametrize(
    ("name", "layout", "expected"),
    [
        ("trips", "LongTable", {"situation": "trip", "item": "mode", "item_features": ["cost", "time"]}),
        ("till", "BasketTable", {"basket": "receipt", "item": "product", "quantity": "quantity"}),
        ("baskets", "BasketTable", {"one_per_line": True, "columns": ["basket", "item"]}),
    ],
)
def test_a_proposed_config_runs(name, layout, expected, tcnet):
    shutil.copy(EXAMPLES / f"{name}.csv", ".")
    text = tcnet("check", f"{name}.csv").out
    data = yaml.safe_load(text)["data"]
    assert data["class_path"] == layout
    assert expected.items() <= data["init_args"].items()
    assert text.count("# GUESS") == len(data["init_args"])  # the class and every argument but the path
    Path("proposed.yaml").write_text(text)
    tcnet("check", "--config", "proposed.yaml")


def test_codes_are_left_for_the_user_to_fill_in(tcnet):
    Path("proposed.yaml").write_text(tc.check(EXAMPLES / "survey.csv"))
    proposed = yaml.safe_load(Path("proposed.yaml").read_text())["data"]["init_args"]
    written = yaml.safe_load((EXAMPLES / "survey.yaml").read_text())["data"]["init_args"]
    for key in "choice", "item_features", "available", "group", "customer_features":
        assert proposed[key] == written[key]
    assert "`items`" in tcnet("check", "--config", "proposed.yaml", fails=True).err


def test_a_frame_with_no_purchases_is_recognised():
    proposed = yaml.safe_load(tc.check(tc.simulate_hotels(200).drop("true_probability")))["data"]["init_args"]
    assert (proposed["situation"], proposed["item"], proposed["chosen"]) == ("search", "hotel", "booked")
    assert proposed["no_purchase"]


def test_a_cut_off_file_is_not_taken_for_baskets(tcnet):
    Path("cut.csv").write_text(trips().write_csv()[:-9] + "\n")
    assert "cut off" in tcnet("check", "cut.csv", fails=True).err
