import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import yaml

import tcnet_lightning as tc
from tcnet_lightning.runtime.run_folder import RunFolder
from tests.tables import TRIP_COLUMNS, trips, write_config

PAPER = Path(__file__).parents[1] / "configs/paper/tcnet.yaml"
QUICK = ["--trainer.max_epochs", 3]


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_python_takes_and_gives_data_frames():
    frame = trips().to_pandas()
    run = tc.fit(tc.LongTable(frame, **TRIP_COLUMNS), tc.TCNet(hidden_dim=16), trainer={"max_epochs": 2})
    predictions = tc.predict(run, frame.drop(columns="chosen"))
    pd.testing.assert_frame_equal(predictions[["trip", "mode"]], frame[["trip", "mode"]], check_dtype=False)
    assert run.path.parent == Path("runs") and tc.load(run).model.hparams["hidden_dim"] == 16
    assert tc.test(run) == pytest.approx(run.metrics["test"])


def test_scores_are_those_of_the_predictions(tcnet):
    frame = trips().with_columns(count=pl.col("trip") % 4)
    tcnet("fit", "--config", write_config(frame, weight="count"), "--run_dir", "run", *QUICK)
    tcnet("predict", "--ckpt_path", "run/best.ckpt", "--input", "trips.csv", "--output", "out.parquet")
    scored = frame.with_columns(pl.read_parquet("out.parquet")["probability"], size=pl.len().over("trip"))
    scored = scored.filter(chosen=1).join(pl.read_csv("run/split.csv"), left_on="trip", right_on="situation")
    for split in ("val", "test"):
        rows = scored.filter(split=split)
        loss, uniform = (np.average(v.log(), weights=rows["count"]) for v in (1 / rows["probability"], rows["size"]))
        assert metrics("run")[split]["cross_entropy"] == pytest.approx(loss, abs=1e-5)
        assert metrics("run")["uniform"][split]["cross_entropy"] == pytest.approx(uniform, abs=1e-5)
        assert metrics("run")[split]["situations"] == len(rows) == 24
    assert f"{metrics('run')['val']['cross_entropy']:.4f}" in tcnet("validate", "--ckpt_path", "run").out


def test_the_best_epoch_is_kept(tcnet):
    flags = "--training.learning_rate", 0.02, "--trainer.max_epochs", 40, "--training.patience", 5
    tcnet("fit", "--config", write_config(trips()), "--config", PAPER, *flags, "--run_dir", "run")
    epochs = pl.read_csv("run/metrics.csv")
    assert metrics("run")["val"]["cross_entropy"] == pytest.approx(epochs["val_cross_entropy"].min(), abs=1e-6)
    assert len(epochs) == metrics("run")["best_epoch"] + 5 < 40


def test_a_tiny_table_can_be_overfitted(tcnet):
    config = write_config(trips(20).with_columns(split=pl.lit("train")), split_column="split")
    tcnet("fit", "--config", config, "--config", PAPER, "--training.learning_rate", 0.01, "--run_dir", "run")
    assert metrics("run")["train"]["cross_entropy"] < 0.05 and metrics("run")["test"] == {}
    assert "no `test` rows" in tcnet("test", "--ckpt_path", "run", fails=True).err


def test_the_saved_config_reruns_the_run(tcnet):
    tcnet("fit", "--config", write_config(trips()), "--model.hidden_dim", 16, "--run_dir", "first", *QUICK)
    with contextlib.chdir("first"):
        tcnet("fit", "--config", "config.yaml", "--run_dir", "../second")
    tcnet("fit", "--config", "first/config.yaml", "--run_dir", "third", "--seed_everything", 1)
    assert metrics("second") == metrics("first") != metrics("third")
    assert Path("third/split.csv").read_text() == Path("first/split.csv").read_text()


def test_later_configs_and_flags_win(tcnet):
    tcnet("fit", "--config", write_config(trips()), "--config", PAPER, "--batch_size", 16, "--run_dir", "run", *QUICK)
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (saved["batch_size"], saved["trainer"]["max_epochs"], saved["training"]["decay"]) == (16, 3, 0.95)
    assert torch.load("run/last.ckpt", weights_only=True)["global_step"] == 3 * 5


def test_a_run_is_never_overwritten(tcnet):
    command = "fit", "--config", write_config(trips()), "--run_dir", "run", *QUICK
    first = tcnet(*command)
    files = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*.*")}
    assert tcnet(*command).out == first.out
    assert "hidden_dim" in tcnet(*command, "--model.hidden_dim", 8, fails=True).err
    assert "another config" in tcnet(*command, "--model", "MNL", fails=True).err
    write_config(trips(seed=1))
    assert "other data" in tcnet(*command, fails=True).err
    assert "has changed" in tcnet("test", "--ckpt_path", "run", fails=True).err
    assert {path: path.stat().st_mtime_ns for path in files} == files


def test_two_live_runs_never_share_a_folder(tcnet):
    with RunFolder.at("run").locked():
        assert "Another process" in tcnet("fit", "--config", write_config(trips()), "--run_dir", "run", fails=True).err


def test_a_checkpoint_is_all_that_predict_needs(tcnet, monkeypatch):
    frame = trips().with_columns(trip="secret-" + pl.col("trip").cast(pl.String))
    tcnet("fit", "--config", write_config(frame), "--run_dir", "run", *QUICK)
    expected = tc.predict("run", frame)
    shutil.move("run/best.ckpt", "alone.ckpt")
    shutil.rmtree("run")
    Path("trips.csv").unlink()
    monkeypatch.setenv("TCNET_CACHE", "empty")
    assert tc.predict("alone.ckpt", frame).equals(expected)
    assert b"secret" not in Path("alone.ckpt").read_bytes()


def test_the_model_never_sees_test_rows():
    split = pl.col("trip").mod(5).replace_strict({3: "val", 4: "test"}, default="train")
    plain = trips().with_columns(split=split)
    test = pl.col("split") == "test"
    altered = plain.with_columns(
        cost=pl.when(test).then(1000.0).otherwise("cost"),
        mode=pl.when(test).then("new " + pl.col("mode")).otherwise("mode"),
    )
    runs = [
        tc.fit(tc.LongTable(frame, **TRIP_COLUMNS, split_column="split"), trainer={"max_epochs": 2})
        for frame in (plain, altered)
    ]
    assert tc.load(runs[0]).schema == tc.load(runs[1]).schema
    assert tc.predict(runs[0], plain).equals(tc.predict(runs[1], plain))


def test_scores_stay_in_float32_after_mixed_precision(tcnet):
    flags = "--config", PAPER, "--trainer.precision", "bf16-mixed", *QUICK
    tcnet("fit", "--config", write_config(trips()), *flags, "--run_dir", "run")
    during = pl.read_csv("run/metrics.csv")["val_cross_entropy"].min()
    assert tc.validate("run")["cross_entropy"] == pytest.approx(during, abs=1e-6)


def test_demo_orders_the_models(tcnet):
    scores = tc.demo(searches=3000)
    assert scores["True probabilities"] < scores["TCNet"] < scores["MNL"] - 0.05
    assert scores["MNL"] < scores["Uniform guess"] - 0.3
