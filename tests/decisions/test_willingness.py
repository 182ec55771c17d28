import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import norm

import tcnet_lightning as tc

COLUMNS = {
    "situation": "task",
    "item": "option",
    "chosen": "chosen",
    "customer": "person",
    "split_fractions": [1, 0, 0],
}
FEATURES = ["price", "time", "brand"]


def survey(people=150, price_spread=0.0, time_spread=0.0):
    """Simulated conjoint answers, in which a minute is worth 0.5 and the brand B is worth 2 more than A."""
    random, shape = np.random.default_rng(0), (people, 8, 3)
    price, time = random.uniform(5, 15, shape), random.uniform(10, 30, shape)
    brand = random.choice(3, shape, p=[0.5, 0.3, 0.2])
    price_taste, time_taste = random.normal([-0.4, -0.2], [price_spread, time_spread], (people, 1, 1, 2)).T.swapaxes(
        1, 3
    )
    utility = price_taste * price + time_taste * time + np.array([0, 0.8, -0.4])[brand] + random.gumbel(size=shape)
    person, task, option = np.indices(shape)
    columns = {"person": person, "task": 8 * person + task, "option": np.array(["x", "y", "z"])[option]}
    columns |= {"price": price, "time": time, "brand": np.array(["A", "B", "C"])[brand]}
    columns["chosen"] = (utility == utility.max(2, keepdims=True)).astype(int)
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


SURVEY = survey()


def fit(frame, model, features=FEATURES, **settings):
    return tc.load(tc.fit(tc.LongTable(frame, item_features=features, **COLUMNS | settings), model))


def coefficients(trained):
    return trained.model.coefficients().set_index("term").coefficient


@pytest.fixture(scope="module")
def logit(tmp_path_factory, private_cache):
    data = tc.LongTable(SURVEY, item_features=FEATURES, **COLUMNS)
    return tc.load(tc.fit(data, "MNL", run_dir=tmp_path_factory.mktemp("run")))


def test_a_logit_gives_the_ratio_of_its_coefficients(logit, capsys):
    beta, result = coefficients(logit), tc.wtp(logit, SURVEY, "time", "price")
    assert result["wtp"].to_list() == pytest.approx([-beta["time"] / beta["price"]], rel=1e-5)
    assert result["low"][0] < -0.5 < result["high"][0]
    assert f"accept {beta['time'] / beta['price']:.4g} more price for one unit less of time" in capsys.readouterr().out


def test_levels_are_priced_against_a_reference(logit):
    beta, result = coefficients(logit), tc.wtp(logit, SURVEY, "brand", "price")
    assert result["feature"].to_list() == ["brand=B", "brand=C"]
    assert result["wtp"].to_list() == pytest.approx(list(-beta[["brand=B", "brand=C"]] / beta["price"]), rel=1e-5)
    one = tc.wtp(logit, SURVEY, "brand=B", "price", reference="C")
    assert one["wtp"].to_list() == pytest.approx([result["wtp"][0] - result["wtp"][1]], rel=1e-5)


def test_slopes_by_item_get_a_row_each():
    trained = fit(SURVEY, tc.MNL(by_item=["time"]))
    beta, result = coefficients(trained), tc.wtp(trained, SURVEY, "time", "price")
    assert result["group"].to_list() == ["overall", "x", "y", "z"]
    expected = [-beta[f"time × {item}"] / beta["price"] for item in "xyz"]
    assert result["wtp"][1:].to_list() == pytest.approx(expected, rel=1e-5)
    assert min(expected) < result["wtp"][0] < max(expected)


def test_the_figure_offsets_the_feature_in_any_model(net):
    frame = tc.simulate_hotels(200, seed=3).with_columns(open=1)
    hotels = frame["hotel"].unique().sort()[::6].to_list()
    value = tc.wtp(net, frame, "distance", "price", only=hotels)["wtp"][0]
    results = (tc.whatif(net, frame, change=["distance+0.3", f"price{by:+f}"], only=hotels) for by in (0, 0.3 * value))
    alone, offset = (result.filter(pl.col("hotel").is_in(hotels))["change"].sum() for result in results)
    assert abs(offset) < 0.2 * abs(alone)


def test_a_mixed_logit_gives_the_mean_and_the_quantiles_of_its_tastes():
    trained = fit(frame := survey(time_spread=0.1), tc.MixedLogit(random={"time": "normal"}, draws=50))
    beta, result = coefficients(trained), tc.wtp(trained, frame, "time", "price")
    spread = next(value for term, value in beta.items() if "time" in term and term != "time")
    tastes = norm(-beta["time"] / beta["price"], abs(spread / beta["price"]))
    assert result["wtp"].to_list() == pytest.approx(tastes.ppf([0.5, 0.1, 0.25, 0.5, 0.75, 0.9]), abs=0.005)


def test_a_normal_price_coefficient_gives_the_median_and_says_why(capsys):
    trained = fit(frame := survey(price_spread=0.2), tc.MixedLogit(random={"price": "normal"}, draws=50))
    result = tc.wtp(trained, frame, "time", "price")
    assert "has no mean. The overall figure is the median" in capsys.readouterr().err
    assert result["wtp"][0] == pytest.approx(result.filter(group="quantile 50%")["wtp"].item())
    assert result["low"][0] < -0.5 < result["high"][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature": "tim"}, "Nearest: 'time'"),
        ({"feature": "brand=Z"}, "knows no brand 'Z'"),
        ({"feature": "brand=A", "reference": "A"}, "two different levels"),
        ({"feature": "time=3"}, "no levels"),
        ({"feature": "price"}, "different columns"),
        ({"feature": "option"}, "copy it to a column"),
        ({"price": "brand"}, "categorical"),
    ],
)
def test_bad_requests_are_refused(logit, settings, message):
    with pytest.raises(tc.ChoiceError, match=message):
        tc.wtp(logit, SURVEY, **{"feature": "time", "price": "price"} | settings)


def test_swissmetros_value_of_time_agrees_with_a_bootstrap_over_people(real_data, capsys):
    data = tc.Swissmetro(str(real_data), biogeme_example=True, split_fractions=[1, 0, 0])
    value, low, high = tc.wtp(tc.fit(data, "MNL"), data.files()[0], "time", "cost").iloc[0][["wtp", "low", "high"]]
    assert "over 6,768 situations" in capsys.readouterr().out
    assert value == pytest.approx(-1.179, abs=5e-4)

    rows = pl.read_csv(data.files()[0], separator="\t").filter(pl.col("PURPOSE").is_in([1, 3]), pl.col("CHOICE") > 0)
    time, cost, available = (rows.select(f"TRAIN_{k}", f"SM_{k}", f"CAR_{k}").to_numpy() for k in ("TT", "CO", "AV"))
    cost = cost * (1 - rows["GA"].to_numpy()[:, None] * [1, 1, 0])
    x = np.dstack([time / 100, cost / 100, np.tile(np.eye(3)[:, :2], (len(rows), 1, 1))])
    chosen, person = np.eye(3)[rows["CHOICE"] - 1], np.unique(rows["ID"], return_inverse=True)[1]

    def ratio(weight):
        def loss(beta):
            log_p = log_softmax(x @ beta - 1e3 * (1 - available), 1)
            residual = weight[:, None] * (np.exp(log_p) - chosen)
            return -weight @ (log_p * chosen).sum(1), np.tensordot(residual, x)

        beta = minimize(loss, [-1.3, -1.1, -0.5, 0.2], jac=True, method="L-BFGS-B").x
        return -beta[0] / beta[1]

    people, random = person.max() + 1, np.random.default_rng(0)
    ratios = [ratio(random.multinomial(people, np.ones(people) / people)[person]) for _ in range(200)]
    assert [low, high] == pytest.approx(np.quantile(ratios, [0.025, 0.975]), abs=0.1)


def test_latent_classes_get_a_row_each():
    trained = fit(frame := survey(time_spread=0.15), tc.LatentClass(classes=2))
    beta, result = coefficients(trained), tc.wtp(trained, frame, "time", "price")
    time, price = ([value for term, value in beta.items() if name in term] for name in ("time", "price"))
    each = -np.divide(time, price)
    assert result["group"].to_list() == ["overall", "class 1", "class 2"]
    assert result["wtp"].to_list() == pytest.approx([each @ trained.model.estimates.class_shares, *each], rel=1e-4)
