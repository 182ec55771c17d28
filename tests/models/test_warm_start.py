from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

import tcnet_lightning as tc
from tests.tables import TRIP_COLUMNS, trips, write_config

JANUARY = trips(300)
FEBRUARY = trips(200, seed=1).with_columns(
    pl.col("mode").replace({"bike": "scooter"}), pl.col("purpose").replace({"visit": "school"}), pl.col("cost") * 1.5
)
STILL = {"training": {"learning_rate": 1e-9}, "trainer": {"max_epochs": 1}}
RELEASED = Path(__file__).parents[1] / "released/format1/layouts"


def data(frame, **settings):
    return tc.LongTable(frame, **TRIP_COLUMNS | settings)


def probabilities(run, frame=JANUARY):
    return tc.predict(run, frame)["probability"].to_numpy()


@pytest.mark.parametrize("name", ["PaperTCNet", "DeepMNL", "SDANet", "FATENet"])
def test_a_warm_start_begins_where_the_old_model_ended_with_room_for_new_items_and_levels(name):
    old = tc.fit(data(JANUARY), name, trainer={"max_epochs": 4})
    new = tc.fit(data(FEBRUARY), init_from=old, **STILL)
    np.testing.assert_allclose(probabilities(new), probabilities(old), atol=1e-4)
    trained = tc.load(new)
    assert type(trained.model).__name__ == name
    assert trained.schema.items.levels == (*tc.load(old).schema.items.levels, "scooter")
    assert {"visit", "school"} < {*trained.schema.customer_codes[0].levels}


@pytest.mark.parametrize("name", ["TCNet", "AssortNet"])
def test_the_other_models_keep_most_weights(name, capsys):
    old = tc.fit(data(JANUARY), name, trainer={"max_epochs": 1})
    tc.fit(data(FEBRUARY), init_from=old, **STILL)
    assert "Warm start: " in (notes := capsys.readouterr().err)
    assert int(notes.split("Warm start: ")[1].split("%")[0]) > 95


def test_a_feature_in_another_unit_is_refused_or_scaled_anew(capsys):
    def priced(currency):
        return JANUARY.with_columns(cost=pl.format(f"{currency} {{}}", "cost"))

    old = tc.fit(data(priced("CHF")), "DeepMNL", trainer={"max_epochs": 2})
    with pytest.raises(tc.ChoiceError, match="'cost' is in 'EUR', but the model was trained on 'CHF'"):
        tc.fit(data(priced("EUR")), init_from=old)
    with pytest.raises(tc.ChoiceError, match="'cost' is in 'EUR'"):
        tc.load(old).model.serve(data(priced("EUR")))
    in_hours = JANUARY.with_columns(pl.col("time") / 60)
    new = tc.fit(data(in_hours), init_from=old, **STILL)
    assert "time varies 0.0167 times as much" in capsys.readouterr().err
    np.testing.assert_allclose(probabilities(new, in_hours), probabilities(old), atol=1e-4)


def test_a_new_item_and_a_new_feature_are_learnt():
    old = tc.fit(data(JANUARY), "DeepMNL", trainer={"max_epochs": 3})
    loved = trips(400, seed=2).with_columns(pl.col("mode").replace({"bike": "scooter"}), hint=pl.col("cost") ** 2)
    scooter = pl.col("mode") == "scooter"
    loved = loved.with_columns(chosen=pl.when(scooter.any().over("trip")).then(scooter).otherwise("chosen"))
    new = tc.fit(data(loved, item_features=["hint", "time", "cost"]), init_from=old, training={"learning_rate": 0.05})
    assert probabilities(new, loved)[loved["mode"] == "scooter"].mean() > 0.9


def test_the_default_learns_the_response_to_prices_beyond_the_old_range(capsys):
    old = tc.fit(data(JANUARY), trainer={"max_epochs": 1})
    dearer = trips(600, seed=3).with_columns(pl.col("cost") * 5 + 20)
    capsys.readouterr()
    warm = tc.fit(data(dearer), init_from=old, trainer={"max_epochs": 2})
    assert "Directions: cost decreasing" in capsys.readouterr().err
    fresh = tc.fit(data(dearer), trainer={"max_epochs": 2})
    assert warm.metrics["test"]["cross_entropy"] < fresh.metrics["test"]["cross_entropy"] + 0.03
    assert tc.load(warm).schema.item_numbers[0].range == pytest.approx(tc.load(fresh).schema.item_numbers[0].range)


def test_a_trained_model_given_to_fit_is_started_from_and_left_as_it_is():
    old = tc.load(tc.fit(data(JANUARY), tc.DeepMNL(hidden_dim=8), trainer={"max_epochs": 4}))
    before = probabilities(old)
    np.testing.assert_allclose(probabilities(tc.fit(data(FEBRUARY), old.model, **STILL)), before, atol=1e-4)
    new = tc.fit(data(FEBRUARY), old.model, trainer={"max_epochs": 2})
    np.testing.assert_array_equal(probabilities(old), before)
    with pytest.raises(tc.ChoiceError, match="from a model in memory"):
        tc.fit(config=new.path / "config.yaml")


def test_the_command_line_keeps_the_old_settings_unless_told_otherwise(tcnet):
    quick = "fit", "--config", write_config(JANUARY), "--trainer.max_epochs", 1
    tcnet(*quick, "--model", "PaperTCNet", "--model.hidden_dim", 8, "--run_dir", "old")
    tcnet(*quick, "--init_from", "old", "--model.dropout", 0.3, "--run_dir", "new")
    model = yaml.safe_load(Path("new/config.yaml").read_text())["model"]
    assert (model["class_path"], model["init_args"]["hidden_dim"], model["init_args"]["dropout"]) == (
        "PaperTCNet",
        8,
        0.3,
    )
    assert "needs no weights" in tcnet(*quick, "--init_from", "old", "--model", "MNL").err
    assert "lacks time" in tcnet(*quick, "--init_from", "old", "--data.item_features", "[cost]", fails=True).err
    assert "no checkpoint" in tcnet(*quick, "--init_from", "absent", fails=True).err


@pytest.mark.parametrize("name", ["finished_run", "unfinished_run", "unfinished_run/last.ckpt"])
@pytest.mark.slow
def test_a_released_run_starts_todays_default(name):
    new = tc.fit(data(FEBRUARY), init_from=RELEASED / name, trainer={"max_epochs": 1})
    model = tc.load(new).model
    assert type(model) is tc.TCNet and model.hparams["hidden_dim"] == 8 and "bike" in model.schema.items.levels


def test_a_net_of_another_kind_first_learns_the_old_probabilities():
    noise = JANUARY.with_columns(pl.col("chosen").shuffle(0).over("trip"))
    old = tc.fit(data(JANUARY), "MNL")
    new = tc.fit(data(noise), "DeepMNL", init_from=old, **STILL)
    assert np.abs(probabilities(new) - probabilities(old)).mean() < 0.02
