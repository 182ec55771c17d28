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
        ("till", "BasketTable", {"basket": ["day", "receipt"], "item": "product", "quantity": "quantity"}),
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
    for key in "choice", "item_features", "available", "customer_features":
        assert proposed[key] == written[key]
    assert proposed["customer"] == "person"
    assert "`items`" in tcnet("check", "--config", "proposed.yaml", fails=True).err


def test_a_frame_with_no_purchases_is_recognised():
    proposed = yaml.safe_load(tc.check(tc.simulate_hotels(200).drop("true_probability")))["data"]["init_args"]
    assert (proposed["situation"], proposed["item"], proposed["chosen"]) == ("search", "hotel", "booked")
    assert proposed["no_purchase"]


def test_a_cut_off_file_is_not_taken_for_baskets(tcnet):
    Path("cut.csv").write_text(trips().write_csv()[:-9] + "\n")
    assert "cut off" in tcnet("check", "cut.csv", fails=True).err


def proposal(frame):
    return yaml.safe_load(tc.check(frame))["data"]["init_args"]


def test_questions_numbered_for_each_person_make_a_key_of_two_columns():
    survey = trips().select(person=pl.col("trip") // 8, question=pl.col("trip") % 8).hstack(trips().drop("trip"))
    proposed = proposal(survey.with_columns(asked=pl.lit("2024-03-01")))
    assert (proposed["situation"], proposed["customer"]) == (["person", "question"], "person")
    assert proposed["customer_features"] == ["income", "purpose"]


def test_items_are_told_from_features_that_every_item_has():
    columns = "TRAIN_AV CAR_AV SM_AV TRAIN_TT TRAIN_CO TRAIN_HE SM_TT SM_CO SM_HE SM_SEATS CAR_TT CAR_CO"
    frame = pl.DataFrame({"CHOICE": [0, 1, 2, 3]}).with_columns(pl.lit(1).alias(name) for name in columns.split())
    assert set(proposal(frame)["items"]) == {"TRAIN", "CAR", "SM"}


def test_codes_that_may_count_from_0_are_not_guessed():
    frame = pl.DataFrame({"price1": [5.5, 6.5, 7.5], "price2": 8.5, "price3": 9.5, "choice": [0, 1, 2]})
    assert proposal(frame)["items"] == {"1": "?", "2": "?", "3": "?"}
    assert proposal(frame.with_columns(pl.col("choice") + 1))["items"] == ["1", "2", "3"]


def test_durations_are_proposed_and_columns_without_plain_values_are_not():
    frame = trips().with_columns(pl.duration(minutes="time").alias("time"), photo=pl.lit(b"\xff"))
    proposed = proposal(frame)
    assert (proposed["item_features"], proposed["customer_features"]) == (["cost", "time"], ["income", "purpose"])
