from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import tcnet_lightning as tc
from tests.decisions.references import searches

FRAME = searches(30, 40, 50).filter(pl.col("hotel") <= "H04")


def test_each_point_is_a_scenario(net):
    curve = tc.curve(net, FRAME, "price", only="H01", own=["H01", "H02"], start=100, stop=200, steps=3)
    assert curve["price"].to_list() == [100, 150, 200]
    for price, share, revenue in curve.select("price", "share", "revenue").rows():
        result = tc.whatif(net, FRAME, change=f"H01:price={price}", revenue="price", own=["H01", "H02"])
        assert share == pytest.approx(result.filter(hotel="H01")["share_after"].item(), abs=1e-6)
        assert revenue == pytest.approx(result["revenue_after"].sum(), rel=1e-5)


def test_by_default_a_price_spans_its_values_and_is_the_revenue(mnl):
    curve, prices = tc.curve(mnl, FRAME, "price", only="H01"), FRAME.filter(hotel="H01")["price"]
    assert prices.min() <= curve["price"].min() < prices.median() < curve["price"].max() <= prices.max()
    assert curve["revenue"].to_numpy() == pytest.approx((curve["price"] * curve["share"]).to_numpy())
    assert (np.diff(curve["share"]) < 0).all()
    for name in "share", "revenue":
        assert ((curve[f"{name}_low"] < curve[name]) & (curve[name] < curve[f"{name}_high"])).all()


def test_several_items_move_in_proportion(mnl):
    curve = tc.curve(mnl, FRAME, "price", own=["H01", "H02"], cost=20)
    result = tc.whatif(
        mnl, FRAME.with_columns(upkeep=20), change="price+10%", own=["H01", "H02"], revenue="price", cost="upkeep"
    )
    assert curve.filter(price_factor=1.1)["profit"].item() == pytest.approx(result["profit_after"].sum())


def test_a_customer_feature_moves_for_everyone(mnl):
    curve = tc.curve(mnl, FRAME, "nights", only="H01", start=1, stop=7, steps=2)
    assert curve.columns == ["nights", "share", "share_low", "share_high"]
    assert curve["share"][1] == pytest.approx(tc.whatif(mnl, FRAME, change="nights=7")["share_after"][0])


@pytest.mark.parametrize("flags", ["--feature price --start 20 --stop 900", "--feature review"])
def test_the_command_writes_a_table_and_a_plot(mnl, tcnet, flags):
    FRAME.write_csv("t.csv")
    flags += " --input t.csv --only H01 --steps 4 --output o.csv --plot p.png"
    outcome = tcnet("curve", "--ckpt_path", mnl, *flags.split())
    assert len(pl.read_csv("o.csv")) == 4
    assert ("Outside the range seen in training: price" in outcome.err) == ("price" in flags)
    Image.open("p.png").verify()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature": "purpose"}, "categorical"),
        ({"only": "H99"}, "which no situation"),
        ({"start": 100}, "together"),
        ({"start": 200, "stop": 100}, "`start` < `stop`"),
        ({"steps": 1}, "`steps` from 2"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(mnl, settings, message):
    with pytest.raises(tc.ChoiceError, match=message):
        tc.curve(mnl, FRAME, output="o.csv", **{"feature": "price", "only": "H01"} | settings)
    assert not Path("o.csv").exists()
