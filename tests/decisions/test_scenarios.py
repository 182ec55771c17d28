from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from PIL import Image

import tcnet_lightning as tc
from tests.decisions.references import searches, shares

FRAME = searches(40).with_columns(guests=1 + pl.col("search") % 3)
FIRST, SECOND = FRAME["hotel"].head(2)
NEW = pl.DataFrame({"hotel": ["Inn"], "price": [120.0], "stars": [4], "review": [4.5], "distance": [1.0]})
hotel, price = pl.col("hotel"), pl.col("price")


def changed(column, value, where=True):
    return FRAME.with_columns(pl.when(where).then(value).otherwise(column).alias(column))


def everywhere(item):
    customers = FRAME.select("search", "purpose", "nights", "open", "guests").unique()
    return pl.concat([FRAME, customers.join(item, how="cross")], how="diagonal").unique(
        ["search", "hotel"], keep="first"
    )


KNOWN = NEW.with_columns(hotel=pl.lit(FIRST))
SCENARIOS = {
    "remove": ({"remove": [FIRST, SECOND]}, changed("open", 0, hotel.is_in([FIRST, SECOND]))),
    "percent": ({"change": "price+10%", "only": FIRST}, changed("price", price * 1.1, hotel == FIRST)),
    "one item": ({"change": f"{SECOND}:price - 5"}, changed("price", price - 5, hotel == SECOND)),
    "in turn": ({"change": ["price=100", "price-10%", "price*0.9"]}, changed("price", 81)),
    "customer number": ({"change": "nights+1"}, changed("nights", pl.col("nights") + 1)),
    "customer level": ({"change": "purpose=business"}, changed("purpose", pl.lit("business"))),
    "new item": ({"new_items": NEW}, everywhere(NEW)),
    "known item everywhere": ({"new_items": KNOWN}, everywhere(KNOWN)),
}


def assert_equals_predict(result, run, before, after):
    for when, frame in (("before", before), ("after", after)):
        both = result.join(shares(run, frame), "hotel", "left").filter(hotel != "no_purchase").fill_null(0)
        assert both[f"share_{when}"].to_list() == pytest.approx(both["share"].to_list(), abs=1e-6)
        assert both[f"revenue_{when}"].to_list() == pytest.approx(both["revenue"].to_list(), abs=1e-4)
        assert result[f"share_{when}"].sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_equals_predicting_on_the_edited_table(net, name):
    scenario, edited = SCENARIOS[name]
    assert_equals_predict(tc.whatif(net, FRAME, revenue="price", weight="guests", **scenario), net, FRAME, edited)


def test_add_opens_unavailable_rows_and_the_training_weight_is_the_default(mnl):
    closed = changed("open", 0, hotel.is_in([FIRST, SECOND]))
    result = tc.whatif(mnl, closed, add=FIRST, revenue="price")
    assert_equals_predict(result, mnl, closed, changed("open", 0, hotel == SECOND))
    assert SECOND not in result["hotel"]


def test_new_items_come_from_a_file_as_saved(mnl):
    Path("new.csv").write_text("hotel;price;stars;review;distance\nInn;120,0;4;4,5;1,0\n")
    assert tc.whatif(mnl, FRAME, new_items="new.csv").equals(tc.whatif(mnl, FRAME, new_items=NEW))


def test_a_logit_diverts_demand_in_proportion_to_shares(mnl):
    result = tc.whatif(mnl, FRAME.filter(search=1).to_pandas(), remove=FIRST)
    assert isinstance(result, pd.DataFrame)
    rest = result[result.hotel != FIRST]
    assert list(rest.diversion) == pytest.approx(list(rest.share_before / rest.share_before.sum()), abs=1e-4)


def test_a_cost_that_is_no_feature_moves_profit_and_not_shares(mnl):
    result = tc.whatif(mnl, FRAME.with_columns(upkeep=30), change="upkeep+10", revenue="price", cost="upkeep")
    booked = result.filter(hotel != "no_purchase")["share_before"].sum()
    assert result["change"].abs().max() == 0
    assert result["profit_after"].sum() - result["profit_before"].sum() == pytest.approx(-10 * booked)


@pytest.mark.parametrize(
    ("scenario", "note"),
    [
        ({"change": "price=2000"}, "Outside the range seen in training: price runs from 2000 to 2000"),
        ({"change": "nights=0"}, "nights runs from 0 to 0, and in training from 1 to 7 (40 values outside)"),
        ({"change": "purpose=wedding"}, "'wedding'"),
        ({"new_items": NEW}, "'Inn'"),
        ({"new_items": NEW}, "to 13 items, and in training 3 to 12"),
        ({"change": "price=100"}, None),
    ],
)
def test_leaving_the_training_range_is_said(mnl, capsys, scenario, note):
    tc.whatif(mnl, FRAME, **scenario)
    said = capsys.readouterr().err
    assert note in said if note else not said


def test_the_command_writes_a_table_and_a_plot_with_ids_as_text(mnl, tcnet):
    FRAME.with_columns(hotel.replace({FIRST: "007", SECOND: r"$\nope$ [/b]"})).write_csv("t.csv")
    flags = "--input t.csv --remove 007 --revenue price --output o.parquet --plot p.png"
    outcome = tcnet("whatif", "--ckpt_path", mnl, *flags.split(), "--change", r"$\nope$ [/b]:price-50%")
    assert pl.read_parquet("o.parquet").filter(hotel="007")["share_after"].item() == 0
    assert "weighted by guests" in outcome.out
    assert "Expected revenue" in outcome.out
    Image.open("p.png").verify()


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({}, "Say what changes"),
        ({"remove": "H1"}, "'H1', which no situation"),
        ({"add": FIRST}, "no unavailable row"),
        ({"new_items": NEW.drop("stars")}, "no column 'stars'"),
        ({"new_items": pl.concat([NEW, NEW])}, "same item twice"),
        ({"change": "prise+10%"}, "Nearest features: 'price'"),
        ({"change": "price+ten"}, "'ten' is not a number"),
        ({"change": "price=10%"}, "'10%' is not a number"),
        ({"change": "purpose+1"}, "can only be set"),
        ({"change": f"{FIRST}:nights+1"}, "cannot name an item"),
        ({"change": "nights+1", "only": FIRST}, "`only` says"),
        ({"change": "price+1", "cost": "stars"}, "give that column too"),
        ({"change": "price+1", "plot": "p.txt"}, "must end in .png"),
    ],
)
def test_bad_scenarios_are_refused_and_write_nothing(mnl, scenario, message):
    with pytest.raises(tc.ChoiceError, match=message):
        tc.whatif(mnl, FRAME, output="o.csv", **scenario)
    assert not Path("o.csv").exists()


def test_the_interval_of_a_free_new_item_stays_within_what_a_share_can_do(net):
    result = tc.whatif(net, FRAME, new_items=NEW.with_columns(price=0.0, stars=9), remove=FIRST)
    new, removed = (result.row(by_predicate=hotel == name, named=True) for name in ("Inn", FIRST))
    assert 0 <= new["change_low"] < new["change"] < new["change_high"] <= 1
    assert removed["change_high"] <= 0
