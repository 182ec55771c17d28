"""MNL through `fit`, and the published figures."""

import numpy as np
import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tcnet_lightning.runtime.run_folder import RunFolder
from tests.tables import TRIP_COLUMNS, trips, write_config

IN_SAMPLE = {"split_fractions": [1, 0, 0]}


def test_the_table_in_a_checkpoint_gives_the_models_probabilities(tcnet):
    from scipy.stats import norm

    frame = trips(400).with_columns(pl.col("chosen") * (pl.col("trip") % 4 > 0))
    config = write_config(frame, no_purchase=True, **IN_SAMPLE)
    shown = tcnet("fit", "--config", config, "--model", "MNL", "--run_dir", "run").out
    assert "against no_purchase" in shown and "constant: bus" in shown and "Log-likelihood" in shown
    torch.load("run/best.ckpt", weights_only=True)
    model = tc.load("run").model
    table = model.coefficients()
    assert list(table) == ["term", "coefficient", "std_error", "z", "p"]
    np.testing.assert_allclose(table.p, 2 * norm.sf(abs(table.coefficient / table.std_error)))

    value = dict(zip(table.term, table.coefficient, strict=True))
    utility = [
        value["cost"] * row["cost"]
        + value["time"] * row["time"]
        + value[f"constant: {row['mode']}"]
        + value[f"income × {row['mode']}"] * row["income"]
        + value.get(f"purpose={row['purpose']} × {row['mode']}", 0)
        for row in frame.iter_rows(named=True)
    ]
    odds = frame.with_columns(odds=np.exp(utility)).select(pl.col("odds") / (1 + pl.col("odds").sum().over("trip")))
    np.testing.assert_allclose(
        np.asarray(tc.predict("run", "trips.csv")["probability"])[: len(frame)], odds["odds"], atol=1e-5
    )
    assert tc.load("run/last.ckpt").model.log_likelihood == model.log_likelihood


def test_copying_each_persons_answers_does_not_narrow_clustered_errors():
    frame = trips(200).with_columns(person=pl.col("trip"))
    thrice = pl.concat([frame.with_columns(pl.col("trip") + 1000 * k) for k in range(3)])

    def fitted(table, **options):
        return tc.load(tc.fit(tc.LongTable(table, **TRIP_COLUMNS, **IN_SAMPLE, **options), "MNL")).model

    naive, clustered = fitted(thrice), fitted(thrice, group="person")
    assert (naive.estimates.errors, clustered.estimates.errors) == ("classical", "clustered")
    ratio = clustered.coefficients().std_error / naive.coefficients().std_error
    assert ratio.median() == pytest.approx(3**0.5, rel=0.1)


def test_no_training_recipe_moves_the_solution():
    config = write_config(trips())
    plain = tc.fit(config=config, model="MNL")
    forced = {"training": {"learning_rate": 1.0, "weight_decay": 0.5, "averaging": 2}, "trainer": {"max_epochs": 9}}
    other = tc.fit(config=config, model="MNL", **forced)
    assert other.metrics == plain.metrics and len(pl.read_csv(RunFolder(other.path).epochs)) == 1


def test_an_unfitted_model_points_to_the_fitted_one():
    with pytest.raises(tc.ChoiceError, match="load"):
        tc.MNL().coefficients()


@pytest.mark.parametrize(
    ("name", "item_constants", "published"),
    [("Car", False, -7391.830), ("SFWork", True, -4132.916), ("SFShop", True, -4962.190)],
)
def test_full_sample_log_likelihoods(real_data, name, item_constants, published):
    data = getattr(tc, name)(data_dir=str(real_data / name.lower()), **IN_SAMPLE)
    run = tc.fit(data, tc.MNL(item_constants=item_constants))
    assert tc.load(run).model.log_likelihood == pytest.approx(published, abs=0.01)
    assert -run.metrics["train"]["cross_entropy"] * run.metrics["train"]["situations"] == pytest.approx(
        published, abs=0.01
    )


@pytest.fixture
def swissmetro(real_data):
    wide = pl.read_csv(real_data / "swissmetro/swissmetro.dat", separator="\t").with_row_index("row")
    modes = [
        wide.filter(pl.col("CHOICE") > 0, pl.col(f"{mode}_AV") == 1).select(
            "row",
            "PURPOSE",
            mode=pl.lit(mode),
            chosen=pl.col("CHOICE") == code,
            time=pl.col(f"{mode}_TT") / 100,
            cost=pl.col(f"{mode}_CO") / 100 * ((pl.col("GA") == 0) | (mode == "CAR")),
        )
        for code, mode in enumerate(["TRAIN", "SM", "CAR"], 1)
    ]

    def fitted(rows, **options):
        roles = {"situation": "row", "item": "mode", "chosen": "chosen", "item_features": ["time", "cost"]}
        return tc.load(
            tc.fit(tc.LongTable(pl.concat(modes).filter(rows), **roles, **IN_SAMPLE, **options), "MNL")
        ).model

    return fitted


def test_swissmetro_as_biogeme_estimates_it(swissmetro):
    model = swissmetro(pl.col("PURPOSE").is_in([1, 3]))
    table = model.coefficients().set_index("term").loc[["constant: TRAIN", "constant: CAR", "time", "cost"]]
    assert model.log_likelihood == pytest.approx(-5331.252, abs=0.01)
    np.testing.assert_allclose(table.coefficient, [-0.7012, -0.1546, -1.2779, -1.0838], atol=1e-4)
    np.testing.assert_allclose(table.std_error, [0.0549, 0.0432, 0.0569, 0.0518], atol=1e-4)


def test_swissmetros_separation_is_named(swissmetro):
    model = swissmetro(True, customer_features=["PURPOSE"], categorical=["PURPOSE"])
    assert "CAR with PURPOSE=5 (never chosen in 135 offers)" in " ".join(model.estimates.notes)
