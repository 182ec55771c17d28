"""A change must give the features that editing the file gives."""

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.validation.checks import check
from tests.tables import TRIP_COLUMNS, trips

COST, BUS = pl.col("cost"), pl.col("mode") == "bus"
DERIVE = {
    "log_cost": "LN(1 + cost)",
    "burden": "cost / income",
    "band": "CASE WHEN cost >= 5 THEN 'high' ELSE 'low' END",
    "work_time": "CASE WHEN purpose = 'work' THEN time ELSE 0 END",
    "rich": "income > 50",
}


def reader(data):
    data.prepare()
    return lambda frame: check(data.input_rows(frame), data.task, data.no_purchase, data.schema)


def long(*item_features):
    settings = {"item_features": list(item_features), "customer_features": ["income", "purpose", "rich"]}
    return reader(tc.LongTable(trips(), derive=DERIVE, **TRIP_COLUMNS | settings))


def scaled(table, name, factor, *items):
    old = derived.values(table, name)
    return derived.change(table, name, old * factor, table.item.among(*items) if items else np.ones(len(old), bool))


def assert_same(table, expected):
    found = table.item_features | table.customer_features
    for name, values in (expected.item_features | expected.customer_features).items():
        if isinstance(values, np.ndarray):
            np.testing.assert_allclose(found[name], values, rtol=1e-9, err_msg=name)
        else:
            assert found[name].text().to_list() == values.text().to_list(), name


@pytest.mark.parametrize("features", [("cost", "log_cost", "burden", "band"), ("log_cost", "burden")])
def test_changes_in_turn_of_an_item_column_and_a_customer_column(features):
    read = long(*features)
    table = scaled(scaled(read(trips()), "cost", 1.5, "bus"), "income", 2)
    edited = trips().with_columns(cost=pl.when(BUS).then(COST * 1.5).otherwise(COST), income=pl.col("income") * 2)
    assert_same(table, read(edited))
    assert set(derived.followers(table, "cost")) == set(features) - {"cost"}


def test_a_level_is_followed():
    read = long("work_time")
    table = read(trips())
    work = cells.labels(pl.Series(["work"] * len(table)))
    table = derived.change(table, "purpose", work, np.ones(len(table), bool))
    assert_same(table, read(trips().with_columns(purpose=pl.lit("work"))))


def test_a_derived_feature_moves_its_column_in_part_of_a_table():
    read, part = long("cost", "log_cost", "band"), np.array([5, 5, 2])
    table = scaled(read(trips()).select(part), "log_cost", 0.1)
    assert_same(table, read(trips().with_columns(cost=(1 + COST) ** 0.1 - 1)).select(part))


def test_changes_that_no_file_could_hold_are_refused():
    table = long("cost", "log_cost", "band")(trips())
    with pytest.raises(ChoiceError, match="'log_cost' gives no finite number"):
        scaled(table, "cost", -9)
    with pytest.raises(ChoiceError, match="Change cost instead"):
        derived.change(table, "band", table.item_features["band"], np.ones(len(table.item), bool))


@pytest.mark.parametrize(("name", "items"), [("cost", ["a"]), ("a_co", []), ("a_fare", [])])
def test_a_wide_table_follows_in_other_items_and_customer_features(name, items):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({column: random.uniform(1, 9, 60) for column in ("a_co", "b_co")})
    frame = frame.with_columns(ga=random.integers(0, 2, 60), pick=random.choice(["a", "b"], 60))
    derive = {"a_fare": "(1 - ga) * a_co / 100", "a_log": "LN(1 + (1 - ga) * a_co)", "b_log": "LN(1 + b_co)"}
    features = {"cost": {"a": "a_fare", "b": "b_co"}, "log": "{item}_log", "ratio": {"a": 1, "b": "b_ratio"}}
    derive |= {"b_ratio": "b_co / (1 + a_co * (1 - ga))", "total": "a_co * (1 - ga) + b_co"}
    read = reader(
        tc.WideTable(
            frame, choice="pick", items=["a", "b"], item_features=features, customer_features=["total"], derive=derive
        )
    )
    assert_same(scaled(read(frame), name, 1.2, *items), read(frame.with_columns(pl.col("a_co") * 1.2)))


def test_a_fare_that_its_formula_waives_stays_free_but_a_flag_takes_any_value():
    derive = {"fare": "CASE WHEN income > 50 THEN 0 ELSE cost END", "middling": "time BETWEEN 2 AND 3"}
    read = reader(tc.LongTable(trips(), derive=derive, **TRIP_COLUMNS | {"item_features": list(derive)}))
    table, everywhere = read(trips()), np.ones(len(trips()), bool)
    dearer = derived.change(table, "fare", derived.values(table, "fare") + 10, everywhere)
    assert_same(dearer, read(trips().with_columns(COST + 10)))
    assert derived.values(derived.change(table, "middling", everywhere * 1.0, everywhere), "middling").all()


def test_a_price_from_either_of_two_columns_changes_in_every_row_or_is_refused():
    derive = {"fare": "CASE WHEN income > 50 THEN time ELSE cost END", "log_cost": "LN(1 + cost)"}

    def table(*features):
        return reader(tc.LongTable(trips(), derive=derive, **TRIP_COLUMNS | {"item_features": features}))(trips())

    alone = table("fare")
    np.testing.assert_allclose(scaled(alone, "fare", 2).item_features["fare"], 2 * alone.item_features["fare"])
    with pytest.raises(ChoiceError, match="Change cost instead"):
        scaled(table("fare", "log_cost"), "fare", 2)


def test_baskets_follow_from_the_remembered_catalogue():
    log = pl.DataFrame({"basket": np.arange(60) // 2, "item": np.tile(list("abc"), 20)})
    catalogue = pl.DataFrame({"item": list("abc"), "price": [1.0, 2.0, 3.0]})
    settings = {"item_features": ["log_price"], "derive": {"log_price": "LN(price)"}}
    table = reader(tc.BasketTable(log, item="item", basket="basket", catalogue=catalogue, **settings))(log)
    np.testing.assert_allclose(scaled(table, "price", 2, "b").item_features["log_price"][:3], np.log([1, 4, 3]))


def test_a_flag_keeps_the_spelling_that_a_formula_compares_with():
    frame = trips().with_columns(member=pl.when(pl.col("income") > 50).then(pl.lit("Y")).otherwise(pl.lit("N")))
    settings = {"item_features": ["paid"], "customer_features": ["member"]}
    derive = {"paid": "CASE WHEN member = 'Y' THEN 0 ELSE cost END"}
    read = reader(tc.LongTable(frame, derive=derive, **TRIP_COLUMNS | settings))
    table = read(frame)
    table = derived.change(table, "member", np.ones(len(table)), np.ones(len(table), bool))
    assert_same(table, read(frame.with_columns(member=pl.lit("Y"))))
