"""Customers, the order of their situations, and what each situation may see."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tcnet_lightning as tc
from tcnet_lightning.data_modules.storage.panel import LATEST, STRANGER, count_earlier
from tests.tables import TRIP_COLUMNS, trips

PANEL = trips(100).with_columns(
    person=pl.format("person-{}", (pl.col("trip") - 1) % 10), step=10 - (pl.col("trip") - 1) // 10
)


def panel(frame=PANEL, **settings):
    data = tc.LongTable(frame, **TRIP_COLUMNS | {"customer": "person"} | settings)
    data.prepare()
    return data


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 4), st.integers(0, 2), st.booleans()), min_size=1))
def test_earlier_situations_are_counted_by_the_rule(situations):
    expected = [
        sum(c == customer != STRANGER and o < order and s <= split and known for c, o, s, known in situations)
        for customer, order, split, _ in situations
    ]
    assert count_earlier(*map(np.array, zip(*situations, strict=True))).tolist() == expected


def test_a_customer_stays_in_one_split_and_leaves_no_id():
    data = panel()
    assert data.schema.panel and len(set(zip(data.store.customer, data.store.split, strict=True))) == 10
    assert data.store.earlier.tolist() == np.repeat(range(10), 10).tolist()
    assert "person-" not in json.dumps([data.summary, repr(data.schema), data.facts.to_json()])


@pytest.mark.parametrize("setting", ["order", "time_column"])
def test_the_latest_situations_are_held_out(setting):
    store = panel(split_by="latest", **{setting: "step"}).store
    assert store.split.tolist() == [2] * 20 + [1] * 20 + [0] * 60
    assert store.earlier.tolist() == np.repeat(range(9, -1, -1), 10).tolist()


def test_an_empty_customer_is_a_newcomer_each_time():
    data = panel(PANEL.with_columns(person=pl.when(pl.col("trip") > 30).then("person")))
    assert (data.store.customer[:30] == STRANGER).all() and not data.store.earlier[:30].any()
    assert len(set(data.store.group)) == len(set(data.choosers())) == 40


def test_copies_of_a_purchase_are_nobodys_history():
    assert panel(no_purchase_copies=2).store.earlier.max() == 9


def test_an_input_may_lack_the_customer_and_the_order():
    data = panel(order="step")
    whole, unordered, anonymous = (
        data.input_table(PANEL.drop(absent), data.schema) for absent in ([], ["step"], ["person"])
    )
    assert whole.order[[0, -1]].tolist() == [10, 1] and not whole.labelled.any()
    assert (unordered.order == LATEST).all() and unordered.customer_ids[int(unordered.customer[3])] == "person-3"
    assert (anonymous.customer == STRANGER).all()
    assert (data.input_table(PANEL, data.schema, customers=False).customer == STRANGER).all()


def test_a_history_is_labelled_and_filtered_as_in_training():
    data = panel(PANEL.with_columns(w=2), order="step", weight="w", exclude={"step": [1]})
    history = data.history_table(PANEL, data.schema)
    assert len(history) == history.chosen.sum() == history.labelled.sum() == 90


def test_the_filters_apply_to_an_input_only_on_request():
    data = panel(exclude={"step": [1]})
    assert len(data.input_table(PANEL, data.schema)) == 100
    assert len(data.input_table(PANEL.drop("step"), data.schema, trim=True)) == 100
    trimmed = data.input_table(PANEL, data.schema, trim=True)
    assert len(trimmed) == 90 and "leave out" in trimmed.notes[0]


def test_wide_tables_and_logs_have_customers():
    log = pl.DataFrame({"who": list("abaab"), "day": [3, 1, 1, 2, 2], "id": range(5), "bought": list("xyxyx")})
    shared = {"customer": "who", "order": "day", "split_fractions": [1, 0, 0]}
    for data in (
        tc.WideTable(log, choice="bought", items=["x", "y"], situation="id", **shared),
        tc.BasketTable(log, basket="id", item="bought", **shared),
    ):
        data.prepare()
        assert data.store.earlier.tolist() == [2, 0, 0, 1, 1]
        history = data.history_table(log[3:], data.schema)
        assert history.item[history.chosen].text().to_list() == ["y", "x"] and history.order.tolist() == [2, 2]
        assert (data.input_table(log.drop("who", "day"), data.schema).customer == STRANGER).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"customer": None, "order": "step"}, "needs `customer`"),
        ({"customer": None, "split_by": "latest"}, "needs `customer`"),
        ({"customer": "trip", "split_by": "latest"}, "no customer has enough"),
        ({"customer": "mode"}, "'mode' varies"),
        ({"order": "purpose"}, "'purpose' holds"),
    ],
)
def test_bad_panels_are_refused(settings, message):
    with pytest.raises(tc.ChoiceError, match=message):
        panel(**settings)
