"""MNL's terms, errors and intervals, against a plain logit on columns built by hand."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tcnet_lightning.core.schema import CategoricalFeature
from tcnet_lightning.logit.covariance import REPLICATE_STEP, perturbations
from tcnet_lightning.nets.mnl import MNLNetwork
from tests.batches import make_schema
from tests.logit.plain import assert_estimates, choice_log_probabilities, cube, fitted, maximise, survey

X, PRICE, INCOME = pl.col("x"), pl.col("price"), pl.col("income")
A, B, C = (pl.col("item") == item for item in "abc")
FRAME = survey(np.tile([1.0, -0.7], (60, 1)), 5, income=np.random.default_rng(1).uniform(2, 9, 60).round(1))
CONSTANTS = {"constant: b": B, "constant: c": C}


def plain_logit(frame, columns):
    design = cube(frame, *columns.values())
    return maximise(lambda at: choice_log_probabilities(frame, design @ at), np.zeros(len(columns)))


def assert_plain(model, frame, columns):
    assert set(model.estimates.terms) == set(columns) and not model.estimates.notes
    assert_estimates(model, columns, plain_logit(frame, columns))


def test_slopes_by_item_and_terms_for_some_items():
    model = tc.MNL(item_constants=False, by_item=["price"], only={"x": ["a", "b"], "income": ["b", "c"]})
    columns = {"x": X * ~C, "income × b + c": INCOME * ~A}
    columns |= {"price × a": PRICE * A, "price × b": PRICE * B, "price × c": PRICE * C}
    trained = fitted(FRAME, model, customer_features=["income"])
    assert_plain(trained.model, FRAME, columns)
    predicted = tc.predict(trained, FRAME)["probability"].filter(FRAME["chosen"])
    assert predicted.log().sum() == pytest.approx(trained.model.log_likelihood, abs=1e-3)


def test_a_situations_feature_that_one_item_lacks():
    frame = FRAME.with_columns(income=pl.when(~C).then(INCOME))
    model = fitted(frame, tc.MNL(reference="a"), item_features=["x", "income"]).model
    assert_plain(model, frame, {"x": X, "income": INCOME} | CONSTANTS)


def test_attributes_that_are_empty_on_the_opt_out_row():
    brand = pl.Series(np.random.default_rng(0).choice(["p", "q", "r"], len(FRAME), p=[0.46, 0.3, 0.24]))
    frame = FRAME.with_columns(brand=pl.when(~C).then(brand), price=pl.when(~C).then(PRICE))
    model = fitted(frame, tc.MNL(reference="a"), item_features=["price", "brand"]).model
    brands = {f"brand={level}": pl.col("brand") == level for level in "qr"}
    assert_plain(model, frame, {"price": PRICE} | brands | CONSTANTS)


def test_an_item_seen_once_is_separated_and_leaves_the_rest_and_unseen_items_alone():
    once = FRAME.filter(A, pl.col("situation") == 0).with_columns(item=pl.lit("once"), chosen=False)
    trained = fitted(pl.concat([FRAME, once]), tc.MNL(reference="a"))
    columns = {"x": X, "price": PRICE} | CONSTANTS
    assert_estimates(trained.model, columns, plain_logit(FRAME, columns))
    assert np.isnan(trained.model.coefficients().set_index("term").std_error["constant: (other items)"])
    assert "Separation" in trained.model.estimates.notes[0]
    alike = pl.DataFrame({"situation": 0, "item": ["a", "b", "c", "new"], "x": 0.0, "price": 2.0})
    assert tc.predict(trained, alike)["probability"][3] == pytest.approx(0.25, abs=0.01)


def test_counts_are_frequencies():
    frame = pl.DataFrame({"situation": 0, "item": list("abc"), "x": [1, 2, 3], "sold": [50, 30, 20]})
    model = fitted(frame, tc.MNL(item_constants=False), chosen=None, count="sold", item_features=["x"]).model
    assert model.coefficients().values[0, 1:3].tolist() == pytest.approx([-0.466, 0.129], abs=5e-4)
    assert model.bic == pytest.approx(np.log(100) - 2 * model.log_likelihood)


@pytest.mark.parametrize("errors", ["classical", "robust", "clustered"])
def test_each_kind_of_covariance_and_the_replicates_that_carry_it(errors):
    trained = fitted(FRAME, tc.MNL(reference="a", errors=errors), customer="person")
    model, columns = trained.model, {"x": X, "price": PRICE} | CONSTANTS
    coefficients, _, expected, scores = plain_logit(FRAME, columns)
    if errors != "classical":
        scores = scores.reshape(60, 5, -1).sum(1) * (60 / 59) ** 0.5 if errors == "clustered" else scores
        expected = expected @ scores.T @ scores @ expected
    np.testing.assert_allclose(model.covariance().loc[list(columns), list(columns)], expected, atol=1e-5)

    batch = next(iter(trained.prepare_data().batches("train")))
    changes = (model.replicates(batch) - model.probabilities(batch))[:, batch.index == 0, 0]
    design = cube(FRAME, *columns.values())[0]
    shares = np.exp(design @ coefficients) / np.exp(design @ coefficients).sum()
    gradient = shares[0] * (design[0] - shares @ design)
    assert model.replicate_scale * changes.square().sum().item() == pytest.approx(gradient @ expected @ gradient, 0.03)


def test_many_terms_get_few_replicates_that_are_exact_for_the_first():
    root = torch.randn(200, 200, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    steps = perturbations(root, torch.eye(200).double()) / REPLICATE_STEP
    assert len(steps) == 64
    torch.testing.assert_close((steps.T @ steps)[:32], (root @ root.T)[:32])
    assert (steps.square().sum() / root.square().sum()).item() == pytest.approx(1, abs=0.05)


def test_a_checkpoint_of_format_1_has_coefficients_but_no_intervals():
    model = tc.load(Path(__file__).parents[1] / "released/format1/mnl.ckpt").model
    assert model.coefficients().std_error.gt(0).all() and model.converged and "format 1" in model.why_no_intervals()
    with pytest.raises(tc.ChoiceError, match="no covariance"):
        model.covariance()


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"levels": (300, 300)}, [257, 8, 129, 129, 65, 65]),
        ({"levels": (), "item_numbers": 0, "customer_numbers": 0}, [1025, 1025]),
        ({"levels": (), "situations": 10_000}, [257, 257]),
        ({"levels": (), "situations": 10_001}, [257, 1]),
    ],
)
def test_the_caps_by_which_stored_checkpoints_are_laid_out(options, sizes):
    net = MNLNetwork(make_schema(items=2000, **options))
    assert [each.size for each in (net.constants, net.tastes, *net.levels)] == sizes


def test_the_most_frequent_items_get_terms_in_a_vocabulary_that_is_not_sorted():
    items = CategoricalFeature("item", ("(unknown)", "rare", "common", "new"), (0, 2, 500, 900))
    net = MNLNetwork(replace(make_schema(), items=items))
    assert net.tastes.levels[1:] == ["new", "common"] and net.constants(torch.arange(4)).tolist() == [0, 3, 2, 1]


def test_a_persons_id_as_a_customer_feature_trains(real_data):
    """It has many levels that separate, which once broke the Cholesky factorisation."""
    wide = pl.read_csv(real_data / "swissmetro/swissmetro.dat", separator="\t").filter(pl.col("CHOICE") > 0)[:2700]
    wide = wide.with_row_index("situation").with_columns(step=pl.int_range(pl.len()).over("ID"))
    split = pl.col("step").bin_intervals([5, 7], labels=["train", "val", "test"]).cast(str)
    frame = pl.concat(
        wide.filter(pl.col(f"{mode}_AV") == 1).select(
            "situation", "ID", split=split, item=pl.lit(mode), chosen=pl.col("CHOICE") == code, x=f"{mode}_TT"
        )
        for code, mode in enumerate(["TRAIN", "SM", "CAR"], 1)
    )
    roles = {"customer_features": ["ID"], "categorical": ["ID"], "split_column": "split", "item_features": ["x"]}
    assert tc.load(
        tc.fit(tc.LongTable(frame, situation="situation", item="item", chosen="chosen", **roles), "MNL")
    ).model.converged


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("MNL", {"by_item": ["x00"]}, "`by_item` names 'x00'.*nearest are 'x0'"),
        ("MNL", {"only": {"x0": ["iten1"]}}, "item 'iten1'.*nearest are 'item1'"),
        ("MNL", {"errors": "hc3"}, "classical, robust, clustered"),
        ("NestedLogit", {}, "two or more items"),
        ("NestedLogit", {"nests": {"n": ["item0", "bus"]}}, "`nests.n` names the item 'bus'"),
        ("NestedLogit", {"nests": {"m": ["item0", "item1"], "n": ["item1"]}}, "'item1' more than once, in 'm' and 'n'"),
        ("NestedLogit", {"nests": {"all": ["item0", "item1", "item2"]}}, "every item"),
        ("MixedLogit", {}, "`random` needs a feature"),
        ("MixedLogit", {"random": {"x0": "gamma"}}, "'gamma'. It must be one of normal, lognormal"),
        ("MixedLogit", {"random": {"z0": "normal"}}, "`random` names 'z0'"),
        ("MixedLogit", {"random": {"kind0_": "lognormal"}}, "Only a numeric feature"),
        ("MixedLogit", {"random": {"x0": "normal"}, "draws": 0}, "`draws` must be"),
        ("MixedLogit", {"random": {"x0": "uniform"}, "correlated": True}, "two normal or lognormal"),
        ("LatentClass", {"classes": 0}, "1 or more"),
        ("LatentClass", {"classes": 1000}, "limit"),
        ("LatentClass", {"membership": ["x0"]}, "`membership` names 'x0'"),
    ],
)
def test_bad_settings(model, settings, message):
    with pytest.raises(tc.ChoiceError, match=message):
        getattr(tc, model)(**settings).attach(make_schema(items=3))
