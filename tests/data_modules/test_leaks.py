import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tcnet_lightning.data_modules.profiling.summary import range_notes
from tests.tables import TRIP_COLUMNS, trips, write_config

CHOSEN, TRIP = pl.col("chosen"), pl.col("trip")


def leaks(frame, **settings):
    data = tc.LongTable(frame, **TRIP_COLUMNS | settings)
    data.prepare()
    return data.summary["leaks"]


@pytest.mark.parametrize(
    ("role", "values"),
    [
        ("item_features", (CHOSEN + (TRIP % 20 == 0)) * 50),
        ("item_features", pl.when(CHOSEN == 1).then("cost")),
        ("item_features", pl.when(CHOSEN == 1).then(2).otherwise(1 + pl.col("time") % 2 * 2)),
        ("item_features", pl.when(CHOSEN == 1).then(pl.lit("paid")).otherwise(pl.lit("seen"))),
        ("customer_features", (CHOSEN * pl.col("cost")).sum().over("trip")),
        ("customer_features", pl.col("mode").filter(CHOSEN == 1).first().over("trip").str.reverse()),
    ],
)
def test_a_feature_that_all_but_gives_the_choice_away_is_named(role, values):
    (leak,) = leaks(trips(400).with_columns(odd=values), **{role: [*TRIP_COLUMNS[role], "odd"]})
    assert "feature odd gives the choice away" in leak


def test_a_feature_that_tells_a_purchase_from_none_is_named():
    frame = trips(400).with_columns(chosen=CHOSEN * (TRIP % 3 > 0), spent=(TRIP % 3 > 0) * TRIP)
    (leak,) = leaks(frame, customer_features=["spent"], no_purchase=True)
    assert "spent" in leak and "whether anything is chosen" in leak


def test_a_favourite_that_nearly_all_choose_is_no_leak():
    car = pl.col("mode") == "car"
    frame = trips(600).filter(car.any().over("trip"))
    frame = frame.with_columns(chosen=pl.when(TRIP % 15 == 0).then(CHOSEN).otherwise(car), seats=car * 4)
    assert leaks(frame, item_features=["cost", "seats"]) == []


def test_copies_are_named_and_shared_designs_are_not():
    frame = trips(400)
    copied = pl.concat([frame, frame.filter(TRIP <= 60).with_columns(TRIP + 400)])
    (leak,) = leaks(copied)
    assert "copies of training ones" in leak
    random = pl.Series(np.random.default_rng(0).random(len(copied)))
    redrawn = copied.with_columns(chosen=random).with_columns(CHOSEN.max().over("trip") == CHOSEN)
    assert leaks(redrawn) == []


def test_people_on_both_sides_of_a_random_split_are_named():
    frame = trips(400).with_columns(zzz=(TRIP - 1) // 8)
    (leak,) = leaks(frame)
    assert "same people" in leak and "`customer: zzz`" in leak
    assert leaks(frame, group="zzz") == leaks(frame, split_fractions=[1, 0, 0]) == []
    without_ids = frame.with_columns(pl.col("income", "purpose").first().over("zzz")).drop("zzz")
    assert "runs of 8 situations" in leaks(without_ids)[0]


def test_check_does_not_pass_a_table_with_a_leak(tcnet):
    out = tcnet("check", "--config", write_config(trips().with_columns(cost=CHOSEN))).out
    assert "Leak: feature cost" in out and "No problems found" not in out


@pytest.mark.parametrize("name", ["ModeCanada", "Car", "SFWork", "Hotel"])
def test_public_tables_raise_no_alarm(name, real_data):
    data = getattr(tc, name)(data_dir=str(real_data))
    data.prepare()
    assert data.summary["leaks"] == []


def test_only_values_far_outside_the_training_range_are_pointed_out():
    data = tc.LongTable(trips(), **TRIP_COLUMNS)
    data.prepare()
    table = data.input_table(trips().with_columns(pl.col("cost") * 1.1, pl.col("time") * 100), data.schema)
    (note,) = range_notes(table, data.schema)
    assert note.startswith("Far outside the range seen in training: time runs from 500 to 5900")
    assert "cost runs from" in next(range_notes(table, data.schema, margin=0))
