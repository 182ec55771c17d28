from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from benchmarks.assortment import true_optimum, true_revenue
from tcnet_lightning.decisions import objective, search
from tests.decisions.references import revenues, searches, subsets, with_probabilities

BOTH_WAYS = pytest.mark.parametrize(("limit", "method"), [(10_000, "exact"), (0, "local search")])


@pytest.fixture
def climbing(monkeypatch):
    """On cases this small, the local search would otherwise start by trying every plan."""
    monkeypatch.setattr(search, "SMALL_PLANS", 1)


def town(count, hotels):
    """Searches among the first few hotels, with weights."""
    frame = searches(count, 30, 40).filter(pl.col("hotel") <= f"H{hotels:02}")
    return frame.with_columns(guests=1 + pl.col("search") % 4 * 3), [f"H{k + 1:02}" for k in range(hotels)]


def by_search(kept):
    return kept.group_by("search").agg(pl.col("expected_revenue").sum()).sort("search")["expected_revenue"].to_numpy()


def best_of_each(scores):
    return scores.group_by("original").agg(pl.col("revenue").max()).sort("original")["revenue"].to_numpy()


@BOTH_WAYS
def test_each_situation_gets_its_best_subset(net, climbing, limit, method, monkeypatch):
    monkeypatch.setattr(objective, "CACHE_SIZE", 50)
    frame, hotels = town(8, 8)
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    kept = tc.optimize(net, frame, "price", 3, exact_up_to=limit)
    assert by_search(kept) == pytest.approx(best_of_each(revenues(net, frame, subsets(hotels, 3))), rel=1e-5)
    offered = frame.join(kept, ["search", "hotel"], "semi", maintain_order="left")
    assert kept.select("search", "hotel").equals(offered.select("search", "hotel"))
    assert kept["probability"].to_numpy() == pytest.approx(with_probabilities(net, offered)["p"].to_numpy(), abs=1e-5)
    assert set(kept["method"]) == {method}


@pytest.mark.slow
def test_twenty_items_are_within_a_percent_of_brute_force(net):
    frame = searches(2, 20, 20, seed=77)
    kept = tc.optimize(net, frame, "price", 5)
    assert set(kept["method"]) == {"local search"}
    best = [revenues(net, rows, subsets(rows["hotel"], 5))["revenue"].max() for rows in frame.partition_by("search")]
    assert (by_search(kept) >= 0.99 * np.array(best)).all()


@BOTH_WAYS
def test_prices_costs_and_must_carry(net, climbing, limit, method):
    frame = searches(1, 5, 5).with_columns(upkeep=10.0 * pl.col("stars"))
    must = frame.sort("price")["hotel"][0]
    sets = subsets(frame["hotel"], 3, smallest=2, must=[must])
    plans = [dict(zip(s, f, strict=True)) for s in sets for f in product([0.5, 1, 1.5], repeat=len(s))]
    best = revenues(net, frame, plans, pl.col("price") - pl.col("upkeep")).sort("revenue").row(-1, named=True)
    prices = {"min_price": "50%", "max_price": "150%", "price_steps": 3}
    kept = tc.optimize(net, frame, "price", 3, min_size=2, must_carry=must, cost="upkeep", exact_up_to=limit, **prices)
    now = dict(frame.select("hotel", "price").rows())
    assert dict(kept.select("hotel", "price").rows()) == {h: now[h] * f for h, f in plans[best["plan"]].items()}
    assert kept["expected_profit"].sum() == pytest.approx(best["revenue"], rel=1e-5)


def test_a_lone_item_gets_the_logits_monopoly_price(mnl):
    one = searches(1).head(1)
    slope = tc.load(mnl).model.coefficients().set_index("term").coefficient["price"]
    p, grid = with_probabilities(mnl, one)["p"].item(), np.linspace(50, 450, 41)
    odds = p / (1 - p) * np.exp(slope * (grid - one["price"].item()))
    kept = tc.optimize(mnl, one, "price", min_price=50, max_price=450, price_steps=41)
    assert 50 < kept["price"].item() == grid[(grid * odds / (1 + odds)).argmax()] < 450


@BOTH_WAYS
def test_one_assortment_for_a_weighted_population(net, climbing, limit, method):
    frame, hotels = town(12, 7)
    plans, weights = subsets(hotels, 3, must=["H02"]), frame.select("guests", original="search").unique()
    sales = (pl.col("revenue") * pl.col("guests")).sum() / weights["guests"].sum()
    totals = revenues(net, frame, plans).join(weights, "original").group_by("plan").agg(sales)
    plan, best = totals.sort("revenue").row(-1)
    kept = tc.optimize(net, frame, "price", 3, shared=True, must_carry=["H02"], weight="guests", exact_up_to=limit)
    assert tuple(kept["hotel"]) == plans[plan]
    assert kept["expected_revenue"].sum() == pytest.approx(best, rel=1e-5)
    assert set(kept["method"]) == {method}


def test_shared_prices_are_factors_of_each_situations_own(mnl):
    frame, hotels = town(10, 3)
    frame = frame.drop("guests")
    plans = [dict(zip(s, f, strict=True)) for s in subsets(hotels, 3) for f in product([0.5, 1, 1.5], repeat=len(s))]
    best = revenues(mnl, frame, plans).group_by("plan").agg(pl.col("revenue").sum()).sort("revenue")["plan"][-1]
    kept = tc.optimize(mnl, frame, "price", shared=True, min_price="50%", max_price="150%", price_steps=3)
    assert dict(kept.select("hotel", "price_factor").rows()) == plans[best]


def test_the_command_keeps_ids_as_typed_and_leaves_out_what_is_unavailable(mnl, tcnet):
    frame = searches(3, 4, 4).with_columns(
        search=pl.Series(["007", "NA", "closed"]).gather(np.arange(12) // 4),
        hotel=pl.Series(["01", "1", "NA", "x"] * 3),
        open=pl.Series([1, 1, 1, 0] * 2 + [0] * 4),
        margin=pl.Series([1, 900, 2, None] * 3),
    )
    frame.write_csv("t.csv")
    flags = "--input t.csv --revenue margin --max_size 2 --must_carry 01 --output o.csv"
    outcome = tcnet("optimize", "--ckpt_path", mnl, *flags.split())
    kept = pl.read_csv("o.csv", infer_schema=False).select("search", "hotel")
    assert kept.rows() == [("007", "01"), ("007", "1"), ("NA", "01"), ("NA", "1")]
    assert "Exact" in outcome.err
    assert "sets hold 2 to 2 items, and in training 3 to 12" in outcome.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--revenue prise", "Nearest: 'price'"),
        ("--revenue gap", "'gap' is empty for an item on offer in 1 situation: 2"),
        ("--revenue purpose", "category"),
        ("--revenue price --max_size 0", "`max_size` at least"),
        ("--revenue price --must_carry H99", "'H99', which no situation"),
        ("--revenue price --max_size 1 --must_carry H01 H02", "`must_carry` alone is more than `max_size`"),
        ("--revenue price --max_size 1 --must_carry H01 H02 --shared", "more than `max_size`"),
        ("--revenue price --min_price 80%", "together"),
        ("--revenue price --min_price 80% --max_price 200", "together"),
        ("--revenue price --min_price 300 --max_price 200", "`min_price` < `max_price`"),
        ("--revenue margin --min_price 1 --max_price 2", "must be a feature"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(mnl, tcnet, flags, message):
    gap = pl.when(pl.col("search") != 2).then(1)
    searches(3, 60, 60).with_columns(gap=gap, margin=5).write_csv("t.csv")
    outcome = tcnet("optimize", "--ckpt_path", mnl, "--input", "t.csv", "--output", "o.csv", *flags.split(), fails=True)
    assert message in outcome.err
    assert not Path("o.csv").exists()


def test_true_revenue_lies_between_offering_everything_and_the_true_optimum(net):
    frame = searches(20, 8, 8)
    kept = frame.join(tc.optimize(net, frame, "price", 4), ["search", "hotel"], "semi")
    everything, ours, best = (true_revenue(rows)["revenue"] for rows in (frame, kept, true_optimum(frame, 1, 4)))
    assert ours.mean() > 1.1 * everything.mean()
    assert (ours <= best + 1e-9).all()
