import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.lineage import is_price
from tests.tables import TRIP_COLUMNS, trips


def prepared(data):
    data.prepare()
    directions = {number.label: number.direction for number in data.schema.item_numbers}
    return directions, data.summary["directions"], data.schema.monotone_conflicts


def long(frame=None, **settings):
    return prepared(tc.LongTable(trips() if frame is None else frame, **TRIP_COLUMNS | settings))


def wide(**settings):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({name: random.uniform(1, 9, 200) for name in ("a_co", "b_co", "a_tt", "b_tt")})
    frame = frame.with_columns(
        ga=random.integers(0, 2, 200), pick=pl.when(pl.col("a_co") < pl.col("b_co")).then(1).otherwise(2)
    )
    return prepared(tc.WideTable(frame, choice="pick", items={"a": 1, "b": 2}, **settings))


def test_price_words_are_found_in_any_usual_spelling():
    for name in "TRAIN_COST", "priceUSD", "price2", "log_prices", "USDPrice", "Bus Fare", "fee.x", "tolls", "totcost":
        assert is_price(name), name
    for name in "coffee", "welfare", "feet", "costume", "caprice", "atoll", "time", "Farewell":
        assert not is_price(name), name


def test_a_price_is_decreasing_by_its_name_and_a_setting_wins():
    frame = trips().with_columns(pl.when(pl.col("trip") > 2).then("cost"))
    assert long(frame) == ({"cost": -1, "cost (missing)": 0, "time": 0}, "Directions: cost decreasing (by name).", ())
    assert long(monotone={"cost": "none", "time": "increasing"})[0] == {"cost": 0, "time": 1}


def test_only_a_clearly_rising_price_loses_its_direction():
    frame = trips(400)
    noise = np.random.default_rng(1).normal(size=len(frame))
    frame = frame.with_columns(list_price=100 - pl.col("time"), fee=pl.Series(noise) + 0.05 * pl.col("chosen"))
    directions, line, _ = long(frame, item_features=["cost", "list_price", "fee"])
    assert directions == {"cost": -1, "list_price": 0, "fee": -1}
    assert "list_price none (as a logit finds demand clearly rising" in line


def test_a_price_that_each_item_keeps_stays_decreasing():
    frame = trips(400).with_columns(price=pl.col("mode").rank("dense"))  # later modes are liked more
    assert long(frame, item_features=["price", "time"])[0]["price"] == -1


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"cots": "decreasing"}, "no numeric item feature. Nearest: 'cost'"),
        ({"income": "increasing"}, "a customer feature"),
        ({"time": "decreasing"}, "categorical"),
        ({"cost": "down"}, "decreasing, increasing or none, not 'down'"),
    ],
)
def test_bad_settings_are_refused(monotone, message):
    with pytest.raises(ChoiceError, match=message):
        long(monotone=monotone, categorical=["time"])


@pytest.mark.parametrize(
    ("formula", "direction", "message"),
    [
        ("LN(1 + cost)", "decreasing", None),
        ("LN(1 + cost)", "none", "Set `monotone: {x: decreasing}`"),
        ("time / cost", "increasing", None),
        ("time / cost", "decreasing", "Set `monotone: {x: increasing}`"),
        ("cost / income", "decreasing", None),
        ("cost > 5", "none", "Set `monotone: {x: decreasing}`"),
        ("cost * (income - 50)", "decreasing", "both rise and fall"),
        ("ABS(cost - 20)", "increasing", "both rise and fall"),
        ("CASE WHEN cost > 5 THEN 'high' ELSE 'low' END", None, "categorical"),
        ("time * income", "none", None),
    ],
)
def test_a_derived_feature_needs_a_direction_that_agrees(formula, direction, message):
    monotone = {"x": direction} if direction else {}
    conflicts = long(item_features=["cost", "x"], derive={"x": formula}, monotone=monotone)[2]
    assert [message in conflict for conflict in conflicts] == ([True] if message else [])


def test_a_derived_price_stands_for_its_price_column_only():
    fares = {f"{item}_fare": f"(1 - ga) * {item}_co" for item in "ab"}
    logs = {f"{item}_log": f"LN(1 + {item}_co)" for item in "ab"}
    settings = {"derive": fares | logs, "customer_features": ["ga"]}
    assert wide(item_features={"cost": "{item}_fare"}, **settings)[2] == ()
    (conflict,) = wide(item_features={"cost": "{item}_fare", "x": "{item}_log"}, **settings)[2]
    assert "x also depends on column 'a_co'" in conflict


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"item_features": {"cost": "{item}_co", "x": "{item}_co"}}, "{x: decreasing}"),
        ({"item_features": {"cost": "{item}_co", "rival_cost": {"a": "b_co"}}}, "another item"),
        ({"item_features": {"cost": "{item}_co"}, "customer_features": ["a_co"]}, "customer feature"),
    ],
)
def test_features_that_read_the_same_column_conflict(settings, message):
    (conflict,) = wide(**settings)[2]
    assert message in conflict
