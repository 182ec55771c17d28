"""The Expedia recipes against a plain pandas reference, on a simulated file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tcnet_lightning as tc
from benchmarks import expedia_file
from tcnet_lightning.data_modules.validation.checks import check


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("expedia") / "train.csv"
    expedia_file.write(path, searches=600)
    return path


@pytest.fixture
def searches(simulated):
    return pd.read_csv(simulated)


def ids(table):
    return table.situation.text().cast(int).to_list()


def clean(rows):
    """The searches that the paper keeps, and their clicks."""
    each = rows.groupby("srch_id").agg({"price_usd": "max", "srch_booking_window": "max", "click_bool": "sum"})
    return each.query("price_usd <= 1000 and srch_booking_window <= 365")["click_bool"]


def test_the_simulated_file_has_the_real_shape(searches, simulated):
    each = searches.groupby("srch_id")
    assert len(searches.columns) == 54 and ",NULL," in simulated.read_text()
    assert each.size().between(5, 38).all() and each.size().mean() == pytest.approx(24.9, abs=1)
    assert each.booking_bool.sum().mean() == pytest.approx(0.69, abs=0.01)
    assert (searches.gross_bookings_usd.notna() == searches.booking_bool).all()


def test_book_drops_whole_searches_and_uses_no_outcome_as_a_feature(searches):
    a, b, c, d = clean(searches).index[:4]
    searches.loc[[searches.srch_id.eq(search).idxmax() for search in (a, b)], "price_usd"] = [1000, 1000.01]
    searches.loc[searches.srch_id == c, "srch_booking_window"] = 365
    searches.loc[searches.srch_id == d, "srch_booking_window"] = 366
    searches.to_csv("train.csv", index=False, na_rep="NULL")
    data = tc.ExpediaBook(".")
    table = data.table()
    assert ids(table) == list(clean(searches).index) and ids(table)[:2] == [a, c] and d not in ids(table)
    kept = searches[searches.srch_id.isin(ids(table))]
    assert (table.chosen == kept.booking_bool).all() and (table.item_features["price_usd"] == kept.price_usd).all()
    assert (len(table.item_features), len(table.customer_features)) == (8, 6)
    assert not {"gross_bookings_usd", "click_bool", "booking_bool"} & {*table.item_features, *table.customer_features}
    data.prepare()
    assert data.summary["mean_set"] == pytest.approx(kept.groupby("srch_id").size().mean() + 1)
    assert data.schema.no_purchase and not data.schema.copied_no_purchases


@pytest.mark.parametrize(("settings", "bounds"), [({}, (2, 10)), ({"min_clicks": 1, "max_clicks": 2}, (1, 2))])
def test_click_keeps_searches_within_the_bounds(settings, bounds, searches):
    sample = searches.sample(frac=0.7, random_state=0)  # of rows, so that some searches are left without a click
    sample.to_csv("train.csv", index=False)
    clicks, table = clean(sample), tc.ExpediaClick(".", **settings).table()
    expected = clicks[clicks.between(*bounds)]
    assert ids(table) == list(expected.index) and list(table.count(table.chosen)) == list(expected)


def test_click_refuses_bounds_that_keep_nothing(simulated):
    with pytest.raises(tc.ChoiceError, match="none of its 600 searches has 30 to 38 clicks"):
        tc.ExpediaClick(simulated.parent, min_clicks=30, max_clicks=38).table()
    with pytest.raises(tc.ChoiceError, match="min_clicks"):
        tc.ExpediaClick(simulated.parent, min_clicks=11)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("empty_cells.csv", lambda rows, name: rows.to_csv(name)),
        ("commas.csv", lambda rows, name: rows.to_csv(name, index=False, sep=";", decimal=",")),
        ("shuffled.parquet", lambda rows, name: rows.sample(frac=1, random_state=0).to_parquet(name)),
    ],
)
def test_a_copy_saved_by_another_program_gives_the_same_table(name, save, searches, simulated):
    save(searches, name)
    copy, original = tc.ExpediaBook(".", file=name).table(), tc.ExpediaBook(simulated.parent).table()
    assert ids(copy) == ids(original) and (copy.chosen == original.chosen).all()
    np.testing.assert_equal(
        copy.item_features | copy.customer_features, original.item_features | original.customer_features
    )


def test_a_cut_off_file_is_refused(simulated):
    Path("train.csv").write_bytes(simulated.read_bytes()[:-60])
    with pytest.raises(tc.ChoiceError, match="cut off"):
        tc.ExpediaBook(".").table()


def test_prediction_drops_no_search_and_can_do_without_position(searches):
    unlabelled = searches.drop(columns=["position", "click_bool", "gross_bookings_usd", "booking_bool"])
    table = check(tc.ExpediaBook("nowhere", position=False).input_rows(unlabelled), "single", True)
    assert len(table) == 600 > len(clean(searches))
    with pytest.raises(tc.ChoiceError, match="no column 'position'"):
        tc.ExpediaBook("nowhere").input_rows(unlabelled)


def test_the_file_is_never_downloaded():
    with pytest.raises(tc.ChoiceError, match=r"(?s)expedia.train\.csv.*Kaggle"):
        tc.ExpediaBook().prepare()
