from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

import tcnet_lightning as tc
from tcnet_lightning.decisions import intervals, market
from tests.decisions.references import searches

FRAME = searches(30, 40, 50).filter(pl.col("hotel") <= "H04")


@pytest.fixture(scope="module")
def simple(train):
    """A logit with two terms: the price, and one constant for all hotels."""
    settings = {"item_features": ["price"], "customer_features": []}
    return tc.load(train(tc.simulate_hotels(1000), tc.MNL(item_constants=False), **settings))


def delta_method(trained, statistic):
    """Half the width of the interval of a function of the slope and the constant."""
    beta = trained.model.coefficients().coefficient.to_numpy()
    gradient = np.array([(statistic(beta + step) - statistic(beta - step)) / 2e-6 for step in 1e-6 * np.eye(2)])
    return 1.96 * np.sqrt(gradient @ trained.model.covariance().to_numpy() @ gradient)


def test_a_logits_intervals_are_those_of_the_delta_method(simple):
    prices = np.array([120.0, 150.0, 90.0])
    one = pl.DataFrame({"search": 1, "hotel": ["H01", "H02", "H03"], "price": prices})

    def share(beta, factor=1.0):
        return softmax(np.append(beta[0] * prices * [factor, 1, 1] + beta[1], 0))[0]

    def half_width(frame, low, high):
        return (frame[high][0] - frame[low][0]) / 2

    result = tc.whatif(simple, one, change="H01:price+20%", revenue="price")
    expected = delta_method(simple, lambda beta: share(beta, 1.2) - share(beta))
    assert half_width(result, "change_low", "change_high") == pytest.approx(expected, rel=0.02)
    expected = delta_method(simple, lambda beta: 144 * share(beta, 1.2) - 120 * share(beta))
    assert half_width(result, "revenue_change_low", "revenue_change_high") == pytest.approx(expected, rel=0.02)

    pairs = tc.elasticity(simple, one, "price", intervals=True)
    expected = delta_method(simple, lambda beta: beta[0] * 120 * (1 - share(beta)))
    assert half_width(pairs, "low", "high") == pytest.approx(expected, rel=0.02)
    assert pairs["elasticity"].to_list() == tc.elasticity(simple, one, "price")[:, 1:].to_numpy().ravel().tolist()

    expected = delta_method(simple, lambda beta: 120 * share(beta))
    curve = tc.curve(simple, one, "price", only="H01", start=120, stop=130, steps=2)
    assert half_width(curve, "revenue_low", "revenue_high") == pytest.approx(expected, rel=0.02)
    for shared in False, True:
        kept = tc.optimize(simple, one, "price", own="H01", shared=shared)
        assert half_width(kept, "expected_revenue_low", "expected_revenue_high") == pytest.approx(expected, rel=0.02)


def test_a_large_table_gets_exact_figures_and_nearly_the_same_intervals(simple, monkeypatch, capsys):
    frame = searches(1500)
    frame[0, "hotel"] = "Inn"
    whole = tc.whatif(simple, frame, change="Inn:price+10%"), tc.whatif(simple, frame, change="price+10%")
    monkeypatch.setattr(market, "INTERVAL_ROWS", 3000)
    sampled = tc.whatif(simple, frame, change="Inn:price+10%"), tc.whatif(simple, frame, change="price+10%")
    assert "of the 1,500 situations" in capsys.readouterr().err
    for first, second, item in zip(whole, sampled, ("Inn", "no_purchase"), strict=True):
        assert first["change"].to_list() == pytest.approx(second["change"].to_list(), abs=1e-9)
        widths = [
            each.filter(hotel=item).select(pl.col("change_high") - pl.col("change")).item() for each in (first, second)
        ]
        assert widths[0] == pytest.approx(widths[1], rel=0.1)


def test_a_sample_stands_for_each_stratum():
    random = np.random.default_rng(1)
    weights, strata = random.exponential(size=5000), np.minimum(random.integers(0, 500, 5000), 1)
    expanded = intervals.sample_weights(weights, strata, 100)
    assert np.array_equal(expanded[strata == 0], weights[strata == 0])
    assert np.count_nonzero(expanded[strata == 1]) == 100
    assert expanded.sum() == pytest.approx(weights.sum())


def test_a_ratio_is_unbounded_where_its_denominator_could_be_zero():
    numerator, denominator = np.array([[2.0, 2], [2.1, 2.1], [2, 2]]), np.array([[1.0, 1], [1, 1], [1.2, 1.6]])
    value, low, high = intervals.ratio_interval(numerator, denominator, 1.0)
    assert value.tolist() == [2, 2]
    assert (low[1], high[1]) == (-np.inf, np.inf)
    for bound in low[0], high[0]:
        assert abs(2 - bound) / np.hypot(0.1, 0.2 * bound) == pytest.approx(1.96, abs=1e-3)


def test_a_model_without_a_method_leaves_the_bounds_empty_and_says_why(train, capsys):
    run = tc.load(train(tc.simulate_hotels(400).with_columns(open=1), "MixedMNL", epochs=5))
    for ask, low in (
        (lambda: tc.whatif(run, FRAME, remove="H01"), "change_low"),
        (lambda: tc.elasticity(run, FRAME, "price", intervals=True), "low"),
        (lambda: tc.curve(run, FRAME, "review", only="H01", steps=2), "share_low"),
        (lambda: tc.optimize(run, FRAME, "price"), "expected_revenue_low"),
    ):
        capsys.readouterr()
        assert ask()[low].is_null().all()
        assert run.model.why_no_intervals() in capsys.readouterr().err


@pytest.mark.parametrize("name", ["mnl", "tcnet"])
def test_checkpoints_of_format_1_answer_without_intervals(name, capsys):
    folder = Path(__file__).parents[1] / "released/format1"
    trained, trips = tc.load(folder / f"{name}.ckpt"), folder / "simulated_trips.csv"
    feature = trained.schema.item_numbers[0].name
    pairs = tc.elasticity(trained, trips, feature, intervals=True)
    assert pairs["elasticity"].notna().all() and pairs["low"].isna().all()
    assert "The intervals are empty" in capsys.readouterr().err
