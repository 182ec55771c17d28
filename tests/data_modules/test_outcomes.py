"""Rankings, counts, a table's own opt-out row, and alternatives without ids."""

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN
from tests.data_modules.reading import as_rows
from tests.tables import TRIP_COLUMNS, trips


def one_set(values, outcome, items="abcd", **settings):
    frame = pl.DataFrame({"id": 1, "item": list(items), "y": pl.Series(values, dtype=pl.Float64)})
    return tc.LongTable(frame, situation="id", item="item", **{outcome: "y"}, **settings)


def choices(table):
    """Each situation's items, with the chosen one in capitals."""
    names = np.where(table.chosen, table.item.text().str.to_uppercase(), table.item.text())
    return ["".join(part) for part in np.split(names, table.offsets[1:-1])]


@pytest.mark.parametrize(
    ("ranks", "settings", "expected"),
    [
        ([2, 4, 1, 3], {}, ["abCd", "Abd", "bD"]),
        ([7, None, 1, None], {}, ["abCd", "Abd"]),
        ([1, 2, 3, None], {}, ["Abcd", "Bcd", "Cd"]),
        ([3, 1, 4, 2], {"no_purchase_item": "d"}, ["aBc", "ac"]),
        ([1, 2, 3, 4], {"no_purchase_item": "d"}, ["Abc", "Bc", "C"]),
        ([None] * 4, {"no_purchase": True}, ["abcd"]),
    ],
)
def test_a_ranking_is_a_series_of_choices(ranks, settings, expected):
    assert choices(one_set(ranks, "rank", **settings).checked()) == expected


def test_a_count_is_a_choice_with_a_frequency():
    table = one_set([5, 0, 1e9, 2], "count", no_purchase_item="d").checked()
    assert choices(table) == ["Abc", "abC", "abc"]
    assert table.frequency.tolist() == table.weight.tolist() == [5, 1e9, 2]


def test_counts_give_the_schema_of_separate_choices():
    counted = trips(30).with_columns(n=pl.int_range(pl.len()) % 4)
    sales = counted.select("trip", sold="mode", copy=pl.int_ranges("n")).explode("copy").drop_nulls().with_row_index()
    separate = sales.join(counted, on="trip").with_columns(chosen=pl.col("sold") == pl.col("mode"))
    shared = TRIP_COLUMNS | {"split_fractions": [1, 0, 0]}
    first = tc.LongTable(counted, **shared | {"chosen": None, "count": "n"})
    second = tc.LongTable(separate, **shared | {"situation": "index"})
    first.prepare(), second.prepare()
    assert first.schema.choices == second.schema.situations == counted["n"].sum()
    assert (first.schema.items, first.schema.customer_codes) == (second.schema.items, second.schema.customer_codes)
    for ours, theirs in zip(first.schema.item_numbers, second.schema.item_numbers, strict=True):
        assert [ours.centre, ours.scale, *ours.knots] == pytest.approx([theirs.centre, theirs.scale, *theirs.knots])


@pytest.mark.parametrize("outcome", ["rank", "count"])
def test_the_parts_of_a_situation_share_a_split_but_are_no_cluster(outcome):
    frame = trips(40).with_columns(y=pl.int_range(1, pl.len() + 1).over("trip"))
    data, plain = (tc.LongTable(frame, **TRIP_COLUMNS | own) for own in ({"chosen": None, outcome: "y"}, {}))
    data.prepare(), plain.prepare()
    assert np.array_equal(data.store.split, plain.store.split[data.situation_ids().cast(int).to_numpy() - 1])
    assert data.clusters() is None
    assert len(set(data.choosers())) == (40 if outcome == "rank" else len(frame))
    assert len(data.input_table(frame.drop("y"), data.schema).item) == len(frame)


@pytest.mark.parametrize("outcome", ["rank", "count"])
def test_wide_tables_have_ranks_and_counts(outcome):
    wide = pl.DataFrame({"y_a": [3], "y_b": [1], "y_c": [4], "y_d": [2], "x_a": [1], "x_b": [2], "x_c": [3]})
    settings = {"items": list("abcd"), "item_features": {"x": "x_{item}"}, "no_purchase_item": "d"}
    data = tc.WideTable(wide, **{outcome: "y_{item}"}, **settings)
    assert choices(data.checked()) == choices(one_set([3, 1, 4, 2], outcome, no_purchase_item="d").checked())
    data.prepare()
    assert data.input_table(wide, data.schema, weight=True).weight.tolist() == [10 if outcome == "count" else 1]


@pytest.mark.parametrize(
    ("values", "outcome", "settings", "message"),
    [
        ([1, 1, 2, 3], "rank", {}, "has ties"),
        ([0, 1, 2, 3], "rank", {}, "holds 0"),
        ([None] * 4, "rank", {}, "marks no item"),
        ([1, 2, 3, 4], "rank", {"task": "multi"}, "needs the task `single`"),
        ([1, 2, 3, 4], "rank", {"chosen": "y"}, "exactly one of"),
        ([1, -2, 3, 4], "count", {}, "holds -2"),
        ([0.5, 0.5, 0, 0], "count", {}, "holds 0.5"),
        ([1, None, 3, 4], "count", {}, "is empty"),
        ([0, 0, 0, 0], "count", {}, "0 in every row"),
        ([1, 2, 3, 4], "count", {"no_purchase": True}, "how many bought nothing"),
        ([1, 2, 3], "count", {"items": ["a", "b", "Total"]}, "row of totals"),
        ([2, 1, 1, 1], "chosen", {}, "holds 2.*derive"),
        ([0, 0, 0, 0], "chosen", {"no_purchase_item": "d"}, "marks no item"),
        ([1, 0, 0, 1], "chosen", {"no_purchase_item": "d", "task": "multi"}, "both an item and the no-purchase"),
        ([1, 0, 0, 0], "chosen", {"no_purchase_item": "e"}, "no row has it"),
    ],
)
def test_bad_labels_are_refused(values, outcome, settings, message):
    with pytest.raises(tc.ChoiceError, match=message):
        one_set(values, outcome, **settings).checked()


def test_an_opt_out_row_is_the_no_purchase_option():
    frame = trips(30).with_columns(pl.col("chosen") * (pl.col("trip") > 10), pl.col("cost").cast(str))
    opt_out = frame.unique("trip").with_columns(mode=pl.lit("none"), cost=pl.lit("-"), chosen=pl.col("trip") <= 10)
    listed = pl.concat([frame, opt_out], how="vertical_relaxed")
    added = tc.LongTable(frame, **TRIP_COLUMNS, no_purchase=True)
    for rows in (listed, listed.filter((pl.col("mode") != "none") | (pl.col("chosen") == 1))):
        own = tc.LongTable(rows, **TRIP_COLUMNS, no_purchase_item="none")
        assert as_rows(own.checked()) == as_rows(added.checked())
    own.prepare()
    assert own.schema.no_purchase_name == "none" and own.store.chosen[own.store.item == NO_PURCHASE].sum() == 10
    table = own.input_table(listed, own.schema)
    assert set(listed[table.no_purchase_row]["mode"]) == {"none"}
    with pytest.raises(tc.ChoiceError, match="no row for 'none' in 1 situation: 20"):
        forced = listed.filter((pl.col("mode") != "none") | (pl.col("trip") != 20))
        tc.LongTable(forced, **TRIP_COLUMNS, no_purchase_item="none").checked()


def test_alternatives_without_ids_are_known_by_place_and_look_alike_to_a_model():
    frame = trips(30).drop("mode").sample(fraction=1, shuffle=True, seed=0)
    data = tc.LongTable(frame, **TRIP_COLUMNS | {"item": None})
    data.prepare()
    assert data.schema.unlabelled and len(data.schema.items) == 1 and (data.store.item == UNKNOWN).all()
    places = frame.select(pl.col("trip").cum_count().over("trip")).to_series()
    assert data.input_table(frame, data.schema).typed["item"].to_list() == places.to_list()


@pytest.mark.parametrize(("trained", "later"), [("{}", "{}.0"), ("{}.0", "{}")])
def test_whole_numbers_are_the_same_items_however_they_are_written(trained, later):
    frame = trips(30).with_columns(pl.col("mode").rank("dense"))
    first, second = (frame.with_columns(mode=pl.format(form, "mode")) for form in (trained, later))
    data = tc.LongTable(first, **TRIP_COLUMNS)
    data.prepare()
    assert data.input_table(second, data.schema).item.text().equals(data.table().item.text())


def test_a_warm_start_knows_whole_numbers_however_they_are_written():
    frame = trips(30).with_columns(pl.col("mode").rank("dense"))
    quick = {"model": "DeepMNL", "trainer": {"max_epochs": 1}}
    old = tc.fit(tc.LongTable(frame, **TRIP_COLUMNS), run_dir="old", **quick)
    later = tc.LongTable(frame.with_columns(mode=pl.format("{}.0", "mode")), **TRIP_COLUMNS)
    new = tc.load(tc.fit(later, run_dir="new", init_from=old, **quick))
    assert new.schema.items.levels == tc.load(old).schema.items.levels
    assert (new.prepare_data().store.item != UNKNOWN).all()
