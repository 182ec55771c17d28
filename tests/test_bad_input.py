"""Bad and unusual input, through the command line. Errors name their cause and leave nothing half-written."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import tcnet_lightning as tc
from tests.tables import TRIP_COLUMNS, trips, write_config

QUICK = ["--trainer.max_epochs", 2]
trip, mode, chosen = pl.col("trip"), pl.col("mode"), pl.col("chosen")
first_row = pl.int_range(pl.len()).over("trip") == 0


def put(column, value, where):
    return pl.when(where).then(pl.lit(value)).otherwise(pl.col(column)).alias(column)


def put_text(column, value, where):
    return pl.when(where).then(pl.lit(value)).otherwise(pl.col(column).cast(pl.String)).alias(column)


def totals(predictions):
    return predictions.group_by("trip").agg(pl.col("probability").sum())["probability"].to_numpy()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = tc.LongTable(trips(), **TRIP_COLUMNS)
    return tc.fit(data, run_dir=tmp_path_factory.mktemp("trained"), trainer={"max_epochs": 2}).path


@pytest.fixture
def fit_and_predict(tcnet):
    def both(frame, name="trips", **init_args):
        fitted = tcnet("fit", "--config", write_config(frame, name, **init_args), "--run_dir", name, *QUICK)
        tcnet("predict", "--ckpt_path", name, "--input", f"{name}.csv", "--output", "out.csv")
        return fitted, pl.read_csv("out.csv", infer_schema=False).cast({"probability": pl.Float64})

    return both


ERRORS = {
    "none chosen": (put("chosen", 0, trip == 7), {}, ["'chosen'", "1 situation: 7.", "no_purchase"]),
    "several chosen": (put("chosen", 1, trip <= 8), {}, ["8 situations: 1, 2, 3, 4, 5 and 3", "multi", "sequential"]),
    "chosen twice over": (put("chosen", 2, (trip == 7) & (chosen == 1)), {}, ["'chosen' holds 2", ": 7."]),
    "unavailable": (~((trip == 7) & (chosen == 1)), {"available": "extra"}, ["'extra'", "unavailable", ": 7."]),
    "item twice": (put("mode", "bus", trip == 7), {}, ["'mode'", "twice", ": 7.", "'bus'"]),
    "negative weight": (pl.when(trip == 7).then(-1).otherwise(1), {"weight": "extra"}, ["'extra' is negative", ": 7."]),
    "huge weight": (pl.when(trip == 7).then(1e39).otherwise(1), {"weight": "extra"}, ["'extra' is above 1e30", ": 7."]),
    "infinite": (put("cost", float("inf"), trip == 7), {}, ["'cost' is infinite", ": 7."]),
    "misspelt": (trip, {"item_features": ["cots"]}, ["'cots'", "Nearest: 'cost'"]),
    "customer varies": (put("income", 1, (trip == 7) & first_row), {}, ["'income' varies", ": 7."]),
    "weight varies": (1 + ((trip == 7) & first_row).cast(int), {"weight": "extra"}, ["'extra' varies", ": 7."]),
    "split varies": (
        pl.when((trip == 7) & first_row).then(pl.lit("test")).otherwise(pl.lit("train")),
        {"split_column": "extra"},
        ["'extra' varies", ": 7."],
    ),
    "unknown split": (pl.lit("holdout"), {"split_column": "extra"}, ["'holdout'", "train, val or test"]),
    "stray word": (put_text("cost", "free", (trip == 7) & first_row), {}, ["'cost' holds 'free'", ": 7."]),
    "many stray words": (put_text("cost", "free", trip <= 90), {}, ["'cost' holds 'free'", "90 situations"]),
}


@pytest.mark.parametrize(("change", "init_args", "expected"), ERRORS.values(), ids=ERRORS)
def test_bad_table_is_refused(tcnet, change, init_args, expected):
    frame = trips().with_columns(change.alias("extra") if init_args else change)
    message = tcnet("fit", "--config", write_config(frame, **init_args), "--run_dir", "run", fails=True).err
    for part in ["trips.csv", *expected]:
        assert part in message
    assert len(message.splitlines()) <= 4
    assert not Path("run").exists()


def test_row_order_changes_nothing(fit_and_predict):
    _, plain = fit_and_predict(trips())
    shuffled = trips().sample(fraction=1, shuffle=True, seed=1)
    _, mixed = fit_and_predict(shuffled, "mixed")
    assert mixed["trip"].cast(int).equals(shuffled["trip"]) and mixed["mode"].equals(shuffled["mode"])
    assert_frame_equal(mixed.sort("trip", "mode"), plain.sort("trip", "mode"), abs_tol=1e-6)


def test_ids_are_kept_as_typed(fit_and_predict):
    names = {"bike": "NA", "bus": "007", "car": "7", "train": "null", "walk": "Zug ü"}
    frame = trips().with_columns(mode.replace(names), trip.cast(pl.String).str.zfill(5).replace("00003", "NA"))
    _, predictions = fit_and_predict(frame)
    assert_frame_equal(predictions.select("trip", "mode"), frame.select("trip", "mode"))
    assert set(tc.load("trips").schema.items.levels[1:]) == set(names.values())


def test_sets_of_any_size_and_unavailable_items(fit_and_predict):
    frame = trips().filter((trip > 5) | (chosen == 1)).with_columns(open=(chosen == 1) | (mode != "car"))
    _, predictions = fit_and_predict(frame, available="open")
    np.testing.assert_allclose(totals(predictions), 1, atol=1e-5)
    np.testing.assert_allclose(predictions["probability"][:5], 1, atol=1e-6)
    assert ((predictions["probability"] > 0) == frame["open"]).all()


def test_no_purchase_rows_are_appended(fit_and_predict):
    frame = trips().with_columns(put("chosen", 0, trip % 3 == 0)).reverse()
    _, predictions = fit_and_predict(frame, no_purchase=True)
    assert predictions["mode"].to_list() == [*frame["mode"], *["no_purchase"] * 120]
    assert predictions["trip"][-120:].cast(int).to_list() == list(range(120, 0, -1))
    np.testing.assert_allclose(totals(predictions), 1, atol=1e-5)


def test_empty_cells_are_missing_and_counted(fit_and_predict):
    gaps = put("cost", None, first_row & (trip <= 30)), put("purpose", None, trip <= 9), put("income", None, trip == 1)
    fitted, predictions = fit_and_predict(trips().with_columns(gaps))
    assert "cost (30), income (1), purpose (9)" in fitted.err
    assert np.isfinite(json.loads(Path("trips/metrics.json").read_text())["test"]["cross_entropy"])
    np.testing.assert_allclose(totals(predictions), 1, atol=1e-5)


@pytest.mark.parametrize("model", ["TCNet", "MNL"])
@pytest.mark.parametrize(
    ("feature", "word"),
    [(pl.lit(3), "Constant"), (2 * pl.col("cost") + 1, "Collinear"), (chosen * 50, "gives the choice away")],
)
def test_useless_feature_trains_and_is_named(tcnet, model, feature, word):
    config = write_config(trips().with_columns(odd=feature), item_features=["cost", "time", "odd"])
    notes = tcnet("fit", "--config", config, "--model", model, *QUICK).err.splitlines()
    assert any(word in line and "odd" in line for line in notes)


def test_prediction_goes_by_id_and_not_by_position(run):
    frame = trips().drop("chosen")
    keep = ~(mode == "bike").any().over("trip") & (pl.col("purpose") == "work")
    whole = tc.predict(run, frame).filter(frame.select(keep).to_series())
    assert len(whole) > 10
    assert_frame_equal(tc.predict(run, frame.filter(keep)), whole, abs_tol=1e-5)


def test_unseen_ids_and_levels_are_counted(run, capsys):
    def renamed(name):
        return trips(10).with_columns(mode.replace("car", name), put("purpose", name, trip == 1))

    tram, taxi = tc.predict(run, renamed("tram")), tc.predict(run, renamed("taxi"))
    notes = capsys.readouterr().err
    assert f"{(trips(10)['mode'] == 'car').sum()} places: 'tram'" in notes and "'purpose'" in notes
    np.testing.assert_allclose(tram["probability"], taxi["probability"], atol=1e-6)
    np.testing.assert_allclose(totals(tram), 1, atol=1e-5)


@pytest.mark.parametrize("value", [1e9, -1e30, 1e300])
def test_far_values_give_probabilities(run, value):
    predictions = tc.predict(run, trips(10).with_columns(put("cost", value, first_row), income=pl.lit(value)))
    np.testing.assert_allclose(totals(predictions), 1, atol=1e-5)


def test_large_sets(run):
    def offer(size):
        return trips(1).head(1).drop("mode").join(pl.DataFrame({"mode": range(size)}), how="cross")

    np.testing.assert_allclose(tc.predict(run, offer(1000))["probability"], 0.001, atol=1e-6)
    with pytest.raises(tc.ChoiceError, match="limit is 2,000"):
        tc.predict(run, offer(2001))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_cut_off_file(tcnet, run, ending):
    path = Path(f"cut.{ending}")
    getattr(trips().drop("chosen"), f"write_{ending}")(path)
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b",", 0, -20)] if ending == "csv" else content[:-20])
    message = tcnet("predict", "--ckpt_path", run, "--input", path, "--output", "out.csv", fails=True).err
    assert str(path) in message and "cut off" in message
    assert not Path("out.csv").exists()


def test_damaged_and_newer_checkpoints(tcnet, run):
    content = (run / "best.ckpt").read_bytes()
    saved = torch.load(run / "best.ckpt", weights_only=True)
    weights = max(saved["state_dict"].values(), key=lambda value: getattr(value, "nbytes", 0)).numpy().tobytes()
    at = content.index(weights[:64])
    Path("cut.ckpt").write_bytes(content[: len(content) // 2])
    Path("flipped.ckpt").write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
    torch.save(saved | {"format_version": 99}, "newer.ckpt")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    expected = {
        "cut": "cut off",
        "flipped": "damaged",
        "newer": "newer format",
        "foreign": "not a",
        "absent": "no check",
    }
    for name, words in expected.items():
        message = tcnet("test", "--ckpt_path", f"{name}.ckpt", fails=True).err
        assert words in message and f"{name}.ckpt" in message


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--model", "TCNett"], "TCNett"),
        (["--model.hiden_dim", 8], "hiden_dim"),
        (["--model.hidden_dim", 30, "--model.num_heads", 4], "num_heads"),
        (["--batch_size", 0], "batch_size"),
        (["--trainer.precision", "bf16-true"], "float32"),
        (["--data.path", "gone.csv"], "gone.csv"),
        (["--data.split_fractions", "[0.5, 0.1, 0.1]"], "split_fractions"),
        (["--config", "gone.yaml"], "gone.yaml"),
    ],
)
def test_bad_config_is_refused(tcnet, flags, expected):
    assert expected in tcnet("fit", "--config", write_config(trips()), *flags, fails=True).err
    assert not Path("runs").exists()


@pytest.mark.parametrize("offset", [1e6, -1e9])
def test_a_logit_ignores_an_offset_common_to_a_set(offset):
    sales = pl.DataFrame({"week": 1, "item": list("abc"), "x": [1.0, 2.0, 3.0], "sold": [50, 30, 20]})
    data = tc.LongTable(sales, situation="week", item="item", count="sold", item_features=["x"])
    run = tc.fit(data, tc.MNL(item_constants=False), run_dir="run")
    near, far = (tc.predict(run, sales.with_columns(pl.col("x") + shift))["probability"] for shift in (0, offset))
    assert near[0] > near[1] > near[2] and far.to_list() == pytest.approx(near.to_list(), abs=1e-6)
