"""Published logits, fitted on the whole of the public files."""

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc

IN_SAMPLE = {"split_fractions": [1, 0, 0]}
ROLES = {"situation": "situation", "item": "item", "chosen": "chosen"}
COOLING = ["gcc", "ecc", "erc", "hpc"]


def fitted(data, model):
    return tc.load(tc.fit(data, model)).model


def column(model, name, *terms):
    return model.coefficients().set_index("term").loc[list(terms), name].to_numpy()


@pytest.fixture(scope="module")
def swissmetro(real_data):
    wide = pl.read_csv(real_data / "swissmetro/swissmetro.dat", separator="\t").with_row_index("situation")
    wide = wide.filter(pl.col("CHOICE") > 0, pl.col("PURPOSE").is_in([1, 3]))
    frame = pl.concat(
        wide.filter(pl.col(f"{mode}_AV") == 1).select(
            "situation",
            "ID",
            item=pl.lit(mode.lower()),
            chosen=pl.col("CHOICE") == code,
            time=pl.col(f"{mode}_TT") / 100,
            cost=pl.col(f"{mode}_CO") / 100 * ((pl.col("GA") == 0) | (mode == "CAR")),
        )
        for code, mode in enumerate(["TRAIN", "SM", "CAR"], 1)
    )
    return lambda **options: tc.LongTable(frame, **ROLES, item_features=["time", "cost"], **IN_SAMPLE, **options)


def test_swissmetro_nested(swissmetro):
    model = fitted(swissmetro(), tc.NestedLogit(nests={"existing": ["train", "car"]}))
    terms = "constant: train", "constant: car", "time", "cost", "lambda: existing"
    (*values, nest), (*errors, nest_error) = column(model, "coefficient", *terms), column(model, "std_error", *terms)
    assert model.log_likelihood == pytest.approx(-5236.900, abs=1e-3)
    np.testing.assert_allclose([*values, 1 / nest], [-0.5120, -0.1671, -0.8987, -0.8567, 2.0539], atol=3e-4)
    np.testing.assert_allclose([*errors, nest_error / nest**2], [0.0452, 0.0371, 0.0570, 0.0463, 0.1177], atol=1e-4)
    assert model.converged and not model.estimates.notes
    assert (model.aic, model.bic) == pytest.approx((10483.80, 10517.90), abs=0.01)


@pytest.fixture(scope="module")
def heating(real_data):
    def fit(nests):
        wide = pl.read_csv(real_data / "textbook/HC.csv").with_columns(wealth="income", cooling=1)
        frame = pl.concat(
            wide.select(
                *("icca", "occa", "income", "wealth", "cooling"),
                situation="rownames",
                item=pl.lit(item),
                chosen=pl.col("depvar") == item,
                ich=f"ich.{item}",
                och=f"och.{item}",
            )
            for item in [*COOLING, "gc", "ec", "er"]
        )
        only = dict.fromkeys(["icca", "occa", "income", "cooling"], COOLING) | {"wealth": ["erc", "er"]}
        data = tc.LongTable(frame, **ROLES, item_features=["ich", "och"], customer_features=list(only), **IN_SAMPLE)
        return fitted(data, tc.NestedLogit(nests=nests, shared_scale=True, item_constants=False, only=only))

    return fit


def test_heating_and_cooling_nested(heating):
    model = heating({"cooling": COOLING, "other": ["gc", "ec", "er"]})
    assert model.log_likelihood == pytest.approx(-178.1247, abs=1e-3) and not model.estimates.notes
    np.testing.assert_allclose(
        column(model, "coefficient", "ich", "och", "lambda"), [-5.549e-3, -8.579e-3, 0.5859], 1e-3
    )


def test_a_lambda_above_one_is_named(heating):
    model = heating({"room": ["er", "erc"], "central": ["gcc", "ecc", "hpc", "gc", "ec"]})
    assert model.log_likelihood == pytest.approx(-180.0231, abs=1e-3)
    assert column(model, "coefficient", "lambda") == pytest.approx(1.3620, abs=1e-3)
    assert ["above 1, which random utility does not allow" in note for note in model.estimates.notes] == [True]


def test_swissmetro_mixed_with_a_panel(swissmetro):
    model = fitted(swissmetro(customer="ID"), tc.MixedLogit(random={"time": "normal"}))
    values = column(model, "coefficient", "constant: train", "constant: car", "cost", "time", "sd: time")
    assert model.log_likelihood == pytest.approx(-4359.41, abs=0.2) and model.converged
    np.testing.assert_allclose(values, [-0.575, 0.282, -1.660, -3.223, 3.653], atol=0.03)


def test_swissmetro_mixed_without_a_panel(swissmetro):
    model = fitted(swissmetro(), tc.MixedLogit(random={"time": "normal"}, draws=256))
    assert model.log_likelihood == pytest.approx(-5214.89, abs=0.3) and not model.estimates.notes
    np.testing.assert_allclose(column(model, "coefficient", "time", "sd: time", "cost"), [-2.257, 1.654, -1.285], 0.005)


@pytest.mark.parametrize(("correlated", "published", "exact"), [(True, -1525.3, -1523.3), (False, -1540.9, -1539.9)])
def test_dutch_trains_mixed(real_data, correlated, published, exact):
    """The published figures are from 2,048 plain draws, which fall short of the exact ones, by quadrature."""
    wide, features = pl.read_csv(real_data / "panels/Train.csv"), ["price", "time", "change", "comfort"]
    frame = pl.concat(
        wide.select(
            "id",
            situation="rownames",
            item=pl.lit(slot),
            chosen=pl.col("choice") == f"choice{slot}",
            **{name: f"{name}{slot}" for name in features},
        )
        for slot in (1, 2)
    )
    data = tc.LongTable(frame, **ROLES, item_features=features, customer="id", **IN_SAMPLE)
    random = dict.fromkeys(features[1:], "normal")
    model = fitted(data, tc.MixedLogit(random=random, correlated=correlated, item_constants=False))
    assert model.log_likelihood == pytest.approx(published, abs=2.5) and model.converged
    assert model.log_likelihood == pytest.approx(exact, abs=0.3)


def games(real_data, **features):
    roles = {"situation": "chid", "item": "platform", "rank": "ch"}
    data = tc.LongTable(real_data / "textbook/Game2.csv", **roles, **features, **IN_SAMPLE)
    return fitted(data, tc.MNL(reference="GameBoy"))


def test_ranked_games_with_constants(real_data):
    model = games(real_data)
    terms = [f"constant: {item}" for item in ("GameCube", "PC", "PlayStation", "PSPortable", "Xbox")]
    assert model.log_likelihood == pytest.approx(-546.8225, abs=1e-3)
    np.testing.assert_allclose(
        column(model, "coefficient", *terms), [0.0587, 1.2757, 1.2739, 0.6224, 1.4012], atol=1e-4
    )
    assert column(model, "std_error", "constant: Xbox") == pytest.approx(0.1898, abs=1e-4)


def test_ranked_games_with_features(real_data):
    model = games(real_data, item_features=["own"], customer_features=["hours", "age"])
    assert model.log_likelihood == pytest.approx(-516.552, abs=1e-3)
    assert column(model, ["coefficient", "std_error"], "own")[0] == pytest.approx([0.9634, 0.1904], abs=1e-4)


def test_travel_mode(real_data):
    roles = {"situation": "individual", "item": "mode", "chosen": "choice"}
    features = {"item_features": ["gcost", "wait"], "customer_features": ["income"]}
    data = tc.LongTable(real_data / "textbook/TravelMode.csv", **roles, **features, **IN_SAMPLE)
    model = fitted(data, tc.MNL(only={"income": ["air"]}))
    values = column(model, "coefficient", "gcost", "wait", "income × air")
    assert model.log_likelihood == pytest.approx(-199.128, abs=1e-3)
    np.testing.assert_allclose(values, [-0.015501, -0.096125, 0.013287], atol=1e-6)


def test_fishing(real_data):
    wide = pl.read_csv(real_data / "textbook/Fishing.csv", infer_schema_length=None)
    frame = pl.concat(
        wide.select(
            "income",
            situation="rownames",
            item=pl.lit(mode),
            chosen=pl.col("mode") == mode,
            price=f"p{mode}",
            catch=f"c{mode}",
        )
        for mode in ("beach", "pier", "boat", "charter")
    )
    data = tc.LongTable(frame, **ROLES, item_features=["price", "catch"], customer_features=["income"], **IN_SAMPLE)
    assert fitted(data, tc.MNL()).log_likelihood == pytest.approx(-1215.138, abs=1e-3)
    by_item = fitted(data, tc.MNL(by_item=["catch"], reference="beach"))
    found = column(by_item, ["coefficient", "std_error"], "catch × beach", "catch × charter", "constant: pier")
    assert by_item.log_likelihood == pytest.approx(-1199.1, abs=0.05)
    np.testing.assert_allclose(found, [[3.1177, 0.71305], [0.75949, 0.15420], [1.0430, 0.29535]], rtol=1e-4)


@pytest.mark.parametrize(("weight", "published"), [(None, -4616.952), ("weights", -3425.630)])
def test_cars_without_an_item_column(real_data, weight, published):
    path = real_data / "textbook/cars_us.csv"
    features = path.read_text().splitlines()[0].split(",")[3:-1]
    data = tc.LongTable(path, situation="obsnum", chosen="choice", item_features=features, weight=weight, **IN_SAMPLE)
    model = fitted(data, tc.MNL())
    assert model.log_likelihood == pytest.approx(published, abs=2e-3) and model.estimates.parameters == 16
