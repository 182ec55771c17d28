"""What all the commands share: other models, layouts and tasks, and the answers that are unsound."""

from itertools import product

import polars as pl
import pytest

import tcnet_lightning as tc
from tests.decisions.references import revenues, searches, shares, subsets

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
    assert tc.whatif(run, FRAME, remove=FRAME["hotel"])["share_after"].sum() == tc.load(run).schema.no_purchase
    emptied = tc.whatif(run, FRAME, remove=FRAME.filter(search=1)["hotel"])
    assert emptied["share_after"].sum() == pytest.approx(1 if "no_purchase" in emptied["hotel"] else 0.8, abs=1e-5)


def test_own_items_earn_against_rivals_without_a_no_purchase_option(train):
    run, frame = train(PURCHASES, no_purchase=False), searches(8, 40, 50).filter(pl.col("hotel") <= "H06")
    own, mine = ["H01", "H02"], pl.col("hotel").is_in(["H01", "H02"])
    result = tc.whatif(run, frame, change="price+10%", revenue="price", own=own)
    expected = shares(run, frame.with_columns(pl.col("price") * pl.when(mine).then(1.1).otherwise(1)))
    assert result["share_after"].to_list() == pytest.approx(expected["share"].to_list(), abs=1e-6)
    assert result["revenue_after"].to_list() == pytest.approx([*expected["revenue"][:2], 0, 0, 0, 0], rel=1e-5)

    rivals = dict.fromkeys(["H03", "H04", "H05", "H06"], 1.0)
    plans = [dict(zip(s, f, strict=True)) | rivals for s in subsets(own, 2) for f in product([1, 2, 3], repeat=len(s))]
    totals = revenues(run, frame, plans, pl.col("price") * mine).group_by("plan").agg(pl.col("revenue").mean())
    plan, best = totals.sort("revenue").row(-1)
    kept = tc.optimize(run, frame, "price", own=own, shared=True, min_price="100%", max_price="300%", price_steps=3)
    assert dict(kept.select("hotel", "price_factor").rows()) | rivals == plans[plan]
    assert kept["expected_revenue"].sum() == pytest.approx(best, rel=1e-5)
    with pytest.raises(tc.ChoiceError, match="leaves no rival"):
        tc.optimize(run, frame.filter(mine), "price", own=own)


def test_price_answers_are_refused_where_demand_rises_with_price(train, capsys):
    run = train(LOG.with_columns(price=500 - pl.col("price")))
    for ask in (
        lambda: tc.whatif(run, FRAME, change="price-10%", only=FIRST, revenue="price"),
        lambda: tc.whatif(run, FRAME.with_columns(margin=5), change="price=100", revenue="margin"),
        lambda: tc.optimize(run, FRAME, "price", 2, min_price="90%", max_price="110%"),
        lambda: tc.curve(run, FRAME, "price", only=FIRST),
        lambda: tc.wtp(run, FRAME, "stars", "price"),
    ):
        with pytest.raises(tc.ChoiceError, match=r"(?s)rises with its price.*monotone: \{price: decreasing\}"):
            ask()
    for ask in lambda: tc.elasticity(run, FRAME, "price"), lambda: tc.whatif(run, FRAME, change="price-10%"):
        capsys.readouterr()
        ask()
        assert "falls in 0.0% of the rows and rises in 100.0%" in capsys.readouterr().out


def test_an_item_may_gain_from_its_rivals_larger_price_rises(mnl):
    result = tc.whatif(mnl, FRAME, change=["price+50%", f"{FIRST}:price-30%"], revenue="price")
    assert result.filter(hotel=FIRST)["change"].item() > 0


@pytest.mark.parametrize("features", [["price", "total", "log_price"], ["log_price"]])
def test_derived_features_follow_in_every_command(train, features):
    derive = {"total": "price * nights", "log_price": "LN(price)"}
    run, one = train(LOG, tc.MNL(item_constants=False), item_features=features, derive=derive), FRAME.filter(search=1)

    def by_hand(factor, frame=FRAME):
        edited = frame.with_columns(pl.col("price") * pl.when(hotel=FIRST).then(factor).otherwise(1))
        return shares(run, edited).filter(hotel=FIRST)["share"].item()

    result = tc.whatif(run, FRAME, change="price+10%", only=FIRST).filter(hotel=FIRST)
    assert result["share_after"].item() == pytest.approx(by_hand(1.1), rel=1e-5)
    own = tc.elasticity(run, FRAME, "price", only=FIRST)[FIRST][0]
    assert own == pytest.approx((by_hand(1.05) - by_hand(0.95)) / (0.1 * by_hand(1)), rel=1e-3)
    curve = tc.curve(run, FRAME, "price", only=FIRST, start="90%", stop="110%", steps=2)
    assert curve["share"].to_list() == pytest.approx([by_hand(0.9), by_hand(1.1)], rel=1e-5)
    kept = tc.optimize(run, one, "price", own=FIRST, min_price="80%", max_price="120%", price_steps=2)
    best = max(factor * one["price"][0] * by_hand(factor, one) for factor in (0.8, 1.2))
    assert kept["expected_revenue"].item() == pytest.approx(best, rel=1e-5)
    copy = one.head(1).with_columns(hotel=pl.lit("Inn"))
    added = tc.whatif(run, one, new_items=copy.select("hotel", "price")).filter(hotel="Inn")["share_after"].item()
    assert added == pytest.approx(shares(run, pl.concat([one, copy])).filter(hotel="Inn")["share"].item(), rel=1e-5)


def test_keep_applies_where_its_column_is_there_unless_switched_off(train, capsys):
    run = train(LOG, item_features=["price"], customer_features=[], keep={"purpose": "business"})
    frame = searches(20)
    business, everyone = (shares(run, rows)["share"].sum() for rows in (frame.filter(purpose="business"), frame))
    for rows, all_rows, expected in (
        (frame, False, business),
        (frame, True, everyone),
        (frame.drop("purpose"), False, everyone),
    ):
        capsys.readouterr()
        result = tc.whatif(run, rows, change="price+1", all_rows=all_rows)
        assert result["share_before"][:-1].sum() == pytest.approx(expected, rel=1e-5)
        assert capsys.readouterr().err.count("leave out") == (expected == business)


def test_a_tables_own_opt_out_counts_once_under_its_id(train):
    rest = LOG.group_by("search").agg(hotel=pl.lit("none"), booked=1 - pl.col("booked").sum())
    log = pl.concat([LOG, rest], how="diagonal_relaxed")
    settings = {"item_features": ["price"], "customer_features": []}
    own_row = tc.whatif(
        train(log, no_purchase=False, no_purchase_item="none", **settings), log, change="price+5", revenue="price"
    )
    added = tc.whatif(train(LOG, **settings), LOG, change="price+5", revenue="price")
    assert own_row["hotel"].to_list() == [*added["hotel"][:-1], "none"]
    assert own_row["share_after"].to_list() == pytest.approx(added["share_after"].to_list(), abs=1e-5)


def test_counts_weigh_their_situations_and_items_may_be_unlabelled():
    sales = pl.DataFrame({"week": [1, 1, 2, 2], "price": [1, 2, 1, 4], "sold": [60, 40, 8, 2]})
    run = tc.fit(
        tc.LongTable(sales, situation="week", count="sold", item_features=["price"], split_fractions=[1, 0, 0]), "MNL"
    )
    p = tc.predict(run, sales)["probability"]
    result = tc.whatif(run, sales, change="price+1", own="1", revenue="price")
    assert result["share_before"][0] == pytest.approx((100 * p[0] + 10 * p[2]) / 110)
    assert tc.optimize(run, sales, "price", own="1")["probability"].to_list() == pytest.approx([p[0], p[2]])


def test_a_ranking_counts_as_one_situation():
    ranks = LOG.with_columns(rank=pl.col("true_probability").rank("ordinal", descending=True).over("search"))
    run = tc.fit(tc.LongTable(ranks, situation="search", item="hotel", rank="rank", item_features=["price"]), "MNL")
    result = tc.whatif(run, ranks, change="price+1")
    assert result["share_before"].to_list() == pytest.approx(shares(run, ranks)["share"].to_list(), abs=1e-6)


@pytest.mark.parametrize("output", ["t.csv", "new.csv"])
def test_no_output_replaces_an_input(mnl, output):
    FRAME.write_csv("t.csv")
    FRAME.head(1).write_csv("new.csv")
    with pytest.raises(tc.ChoiceError, match="would overwrite"):
        tc.whatif(mnl, "t.csv", new_items="new.csv", output=output)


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


def test_derived_features_of_a_wide_table_follow_too():
    derive = {f"total_H0{k}": f"price_H0{k} * Nights" for k in (1, 2, 3)}
    run, wide = wide_run(item_features={"total": "total_{item}"}, customer_features=["nights"], derive=derive)
    for change, edit in (
        ("H02:price*2", pl.col("price_H02") * 2),
        ("price_H02*2", pl.col("price_H02") * 2),
        ("nights+1", pl.col("nights") + 1),
    ):
        expected = tc.whatif(run, wide.with_columns(edit), change="price+0")["share_before"].to_list()
        assert tc.whatif(run, wide, change=change)["share_after"].to_list() == pytest.approx(expected, abs=1e-6)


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


PANEL = LOG.with_columns(guest=pl.col("search") % 40, hotel=pl.col("hotel").rank("ordinal").over("search").cast(str))
PANEL = PANEL.filter(pl.col("hotel").is_in(["1", "2", "3"]))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("TCNet", {}),
        ("NestedLogit", {"nests": {"pair": ["1", "2"]}}),
        ("MixedLogit", {"random": {"stars": "normal"}, "draws": 20}),
        ("LatentClass", {"classes": 2}),
    ],
)
def test_every_command_follows_predict_with_the_history_fixed(train, name, settings):
    columns = {"item_features": ["price", "stars"], "customer_features": [], "customer": "guest"}
    run = tc.load(train(PANEL, getattr(tc, name)(**settings), **columns))
    history, frame = PANEL.filter(pl.col("search") <= 380), PANEL.filter(pl.col("search") > 380).drop("booked")

    def share(factor, rows=frame):
        edited = rows.with_columns(pl.col("price") * pl.when(hotel="1").then(factor).otherwise(1))
        return tc.predict(run, edited, history=history).filter(hotel="1")["probability"].sum() / 20

    result = tc.whatif(run, frame, change="1:price+10%", remove="3", revenue="price", history=history)
    assert result["share_after"][0] == pytest.approx(share(1.1, frame.filter(pl.col("hotel") != "3")), rel=1e-4)
    assert result["change_low"][0] < result["change"][0] < result["change_high"][0]
    own = tc.elasticity(run, frame, "price", history=history)["1"][0]
    assert own == pytest.approx((share(1.05) - share(0.95)) / (0.1 * share(1)), rel=1e-2)
    curve = tc.curve(run, frame, "price", only="1", start="80%", stop="120%", steps=2, history=history)
    assert curve["share"].to_list() == pytest.approx([share(0.8), share(1.2)], rel=1e-4)
    prices = {"min_price": "80%", "max_price": "120%", "price_steps": 2}
    kept = tc.optimize(run, frame, "price", own="1", shared=True, history=history, **prices)
    assert kept["expected_revenue"].item() == pytest.approx(curve["revenue"].max(), rel=1e-4)
    value, low, high = tc.wtp(run, frame, "stars", "price", history=history).row(0)[2:]
    assert low < value < high
