"""Keys of several columns, `keep`, `exclude` and `derive`."""

from datetime import datetime, timedelta

import polars as pl
import pytest

import tcnet_lightning as tc
from tests.data_modules.reading import chosen_sets
from tests.tables import TRIP_COLUMNS, trips

TRIPS = trips(40)
DAY = pl.lit(datetime(2024, 1, 1)) + pl.col("trip") * timedelta(days=1)


def table(frame=TRIPS, **settings):
    return tc.LongTable(frame, **TRIP_COLUMNS | settings).checked()


def test_a_situation_of_several_columns_gives_the_same_model():
    survey = TRIPS.with_columns(person=pl.col("trip") // 4, question=pl.col("trip") % 4).drop("trip")
    survey.write_csv("survey.csv")
    columns = TRIP_COLUMNS | {"split_fractions": [1, 0, 0]}
    keyed = tc.LongTable("survey.csv", **columns | {"situation": ["person", "question"]})
    got = tc.predict(tc.fit(keyed, "MNL", run_dir="keyed"), survey.drop("chosen"))
    expected = tc.predict(tc.fit(tc.LongTable(TRIPS, **columns), "MNL", run_dir="plain"), TRIPS)
    assert got["person|question"].to_list() == [f"{trip // 4}|{trip % 4}" for trip in TRIPS["trip"]]
    assert got["probability"].to_numpy() == pytest.approx(expected["probability"].to_numpy(), abs=1e-4)


def test_an_empty_part_of_a_key_is_refused():
    with pytest.raises(tc.ChoiceError, match=r"'trip\|wave' is empty in data rows 1"):
        table(TRIPS.with_columns(wave=pl.when(pl.col("trip") > 1).then(1)), situation=["trip", "wave"])


def test_a_value_that_no_row_has_is_named():
    assert (
        "No row has 'shopp' in column 'purpose'. Nearest: 'shop'" in table(keep={"purpose": ["work", "shopp"]}).notes[1]
    )


def test_a_day_matches_its_midnight():
    kept = table(TRIPS.with_columns(day=DAY), keep={"day": ["2024-01-03", "2024-01-05"]})
    assert list(chosen_sets(kept)) == ["2", "4"]


def test_choices_that_turn_into_no_purchases_are_counted():
    count = len(TRIPS.filter(mode="car", chosen=1))
    assert f"count as choosing nothing: {count}." in table(exclude={"mode": "car"}, no_purchase=True).notes[-1]


def test_a_derived_column_that_nothing_uses_is_named():
    (note,) = table(derive={"cots": "cost / 100", "time": "time / 60"}).notes
    assert "'cots'" in note


@pytest.mark.parametrize("formula", ["cost / AVG(cost)", "cost - min (cost) over (partition by trip)"])
def test_a_formula_over_several_rows_is_refused(formula):
    with pytest.raises(tc.ChoiceError, match="several rows"):
        table(derive={"cost": formula})


def test_a_part_of_a_date_can_be_derived():
    frame = TRIPS.with_columns(day=DAY.dt.date())
    read = table(frame, customer_features=["month"], derive={"month": "EXTRACT(month FROM DATE(day))"})
    assert read.customer_features["month"].tolist() == [1] * 30 + [2] * 10
