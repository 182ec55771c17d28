"""What all three questions share: other models, layouts and tasks, and the answers that are unsound."""

import polars as pl
import pytest

import tcnet_lightning as tc
from tests.decisions.references import revenues, searches, subsets

LOG = tc.simulate_hotels(400)
PURCHASES = LOG.filter(pl.col("booked").sum().over("search") == 1)
FRAME = searches(5, 4, 5)
FIRST = FRAME["hotel"][0]


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"no_purchase": False}, "no no-purchase option"),
        ({"no_purchase_copies": 4}, "copied from its purchases"),
        ({}, "purchases only"),
    ],
)
def test_revenue_is_refused_without_real_no_purchases_but_shares_are_given(train, columns, reason):
    run = train(PURCHASES, **columns)
    with pytest.raises(tc.ChoiceError, match=reason):
        tc.optimize(run, FRAME, "price", 3)
    with pytest.raises(tc.ChoiceError, match=reason):
        tc.whatif(run, FRAME, remove=FIRST, revenue="price")
    assert tc.whatif(run, FRAME, remove=FIRST)["diversion"].sum() == pytest.approx(1, abs=1e-4)
    emptied = tc.whatif(run, FRAME, remove=FRAME.filter(search=1)["hotel"])
    assert emptied["share_after"].sum() == pytest.approx(1 if "no_purchase" in emptied["hotel"] else 0.8, abs=1e-5)


def test_a_price_whose_rise_raises_demand_is_pointed_out(train, capsys):
    run = train(LOG.with_columns(price=500 - pl.col("price")))
    for ask in (
        lambda: tc.elasticity(run, FRAME, "price", only=FIRST),
        lambda: tc.whatif(run, FRAME, change="price-10%", only=FIRST, revenue="price"),
        lambda: tc.optimize(run, FRAME, "price", 2, min_price="90%", max_price="110%"),
    ):
        capsys.readouterr()
        ask()
        assert "A rise in price raises the demand" in capsys.readouterr().err


def test_a_derived_feature_that_would_not_follow_a_change_is_named(train, capsys):
    run = train(LOG, item_features=["price", "total"], derive={"total": "price * nights"})
    tc.whatif(run, FRAME, change="price+10%")
    assert "total is derived from price" in capsys.readouterr().err
    tc.whatif(run, FRAME, change=["price+10%", "total+10%"])
    assert "derived" not in capsys.readouterr().err
    with pytest.raises(tc.ChoiceError, match="total is derived from price"):
        tc.optimize(run, FRAME, "price", min_price=100, max_price=200)


@pytest.mark.parametrize("model", ["DeepMNL", "AssortNet", "SDANet", "FATENet", "MixedMNL", "DLCL"])
def test_every_model_is_optimised_through_its_own_predictions(train, model):
    run, one = train(LOG, model), FRAME.filter(search=1)
    best = revenues(run, one, subsets(one["hotel"], 3))["revenue"].max()
    assert tc.optimize(run, one, "price", 3)["expected_revenue"].sum() == pytest.approx(best, rel=1e-5)


def test_the_wide_layout_gives_the_long_ones_answers(train):
    hotels = ["H01", "H02", "H03"]
    long = tc.simulate_hotels(300, smallest=3, largest=3).with_columns(hotel=pl.Series(hotels * 300), margin="stars")
    wide = long.pivot("hotel", index="search", values=["price", "booked", "margin"])
    columns = {"situation": "search", "items": hotels, "item_features": {"price": "price_{item}"}, "no_purchase": True}
    runs = tc.fit(tc.WideTable(wide, choice="booked_{item}", **columns), "MNL", run_dir="wide")
    long_run = train(long, item_features=["price"], customer_features=[])
    for ask in (
        lambda run, table, margin: tc.whatif(run, table, change="H02:price+10%", revenue=margin),
        lambda run, table, margin: tc.elasticity(run, table, "price"),
        lambda run, table, margin: tc.optimize(run, table, margin, 2),
    ):
        first, second = ask(runs, wide, "margin_{item}"), ask(long_run, long, "margin")
        first, second = (result.select(pl.selectors.numeric()).fill_null(0).to_numpy() for result in (first, second))
        assert first == pytest.approx(second, abs=1e-3)


def test_baskets_get_shares_and_no_assortment():
    log = LOG.filter(pl.col("true_probability") > 0.1).select("search", "hotel")
    run = tc.fit(tc.BasketTable(log, basket="search", item="hotel"), "MNL", run_dir="baskets")
    carts, popular = log.head(10), log["hotel"].mode().sort()[0]
    result = tc.whatif(run, carts, remove=popular)
    assert result.filter(hotel=popular)["share_after"].item() == 0 < result.filter(hotel=popular)["share_before"].item()
    assert result["share_after"].sum() == pytest.approx(1, abs=1e-5)
    with pytest.raises(tc.ChoiceError, match="which item comes next"):
        tc.whatif(run, carts, remove=popular, revenue="price")
    with pytest.raises(tc.ChoiceError, match="predicts baskets"):
        tc.optimize(run, carts, "price", 3)


def test_whole_baskets_earn_the_sum_over_their_items(train):
    log = LOG.with_columns(booked=(pl.col("true_probability") > 0.2).cast(pl.Int8))
    run = train(log, "DeepMNL", task="multi")
    expected = revenues(run, FRAME, [FRAME["hotel"].unique()])["revenue"].mean()
    assert tc.whatif(run, FRAME, remove=FIRST, revenue="price")["revenue_before"].sum() == pytest.approx(expected)


def wide_run(**settings):
    hotels = ["H01", "H02", "H03"]
    long = tc.simulate_hotels(300, smallest=3, largest=3).with_columns(hotel=pl.Series(hotels * 300))
    wide = long.pivot("hotel", index=["search", "nights"], values=["price", "booked"])
    settings["item_features"] = {"price": "price_{item}"} | settings.get("item_features", {})
    return tc.fit(tc.WideTable(wide, choice="booked_{item}", items=hotels, no_purchase=True, **settings), "MNL"), wide


def test_revenue_follows_a_feature_however_its_columns_are_named(mnl):
    for run, table, spelling in (*wide_run(), "price_{item}"), (mnl, FRAME, "Price"):
        first, second = (tc.whatif(run, table, change="price+10%", revenue=name) for name in ("price", spelling))
        assert first.equals(second)


def test_a_derived_feature_of_a_wide_table_is_named_too(capsys):
    derive = {f"total_H0{k}": f"price_H0{k} * Nights" for k in (1, 2, 3)}
    run, wide = wide_run(item_features={"total": "total_{item}"}, customer_features=["nights"], derive=derive)
    for feature in "price", "nights":
        tc.elasticity(run, wide, feature)
        assert f"total is derived from {feature}" in capsys.readouterr().err


def test_a_price_that_never_changed_is_pointed_out(train, mnl, capsys):
    fixed = train(LOG.with_columns(pl.col("price").first().over("hotel")))
    for ask in (
        lambda run: tc.elasticity(run, FRAME, "price", only=FIRST),
        lambda run: tc.whatif(run, FRAME, change="price-10%", only=None),
        lambda run: tc.optimize(run, FRAME, "price", 2, min_price="90%", max_price="110%"),
    ):
        for run in fixed, mnl:
            capsys.readouterr()
            ask(run)
            assert ("each item had one value of price" in capsys.readouterr().err) == (run == fixed)


def test_a_flag_can_be_set_in_words(train):
    near = {"near": pl.col("distance") < 3}
    run, frame = train(LOG.with_columns(**near), item_features=["price", "near"]), FRAME.with_columns(**near)
    assert tc.whatif(run, frame, change="near=true").equals(tc.whatif(run, frame, change="near=1"))
