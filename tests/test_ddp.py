"""Real two-process gloo, against one process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tests.processes import finish, start
from tests.tables import trips, write_config
from tests.test_lightning import MODELS, SETTINGS

PAPER = str(Path(__file__).parents[1] / "configs/paper/tcnet.yaml")
QUICK = {"trainer": {"max_epochs": 3}, "batch_size": 16}
RUNS = {
    "paper": {"config": ["single.yaml", PAPER], "flags": ["--model.dropout=0"]},
    "sequential": {"config": ["sequential.yaml", PAPER], "flags": ["--model.dropout=0"]},
    "default": {"config": "single.yaml"},
    "next": {"config": "sequential.yaml"},
    "threshold": {"config": "multi.yaml"},
    "stop": {"config": "multi.yaml", "flags": ["--model.head=stop"]},
    "panel": {"config": "single.yaml", "flags": ["--data.customer=g", "--data.order=trip"]},
    "mnl": {"config": "single.yaml", "model": "MNL"},
    "mixture": {"config": "single.yaml", "model": "DLCL"},
}
SCRIPT = f"""
import atexit, os, pathlib

@atexit.register  # the first to be registered runs last
def list_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path("threads" + os.environ["LOCAL_RANK"]).write_text("".join(names))

import tcnet_lightning as tc
for name, settings in {RUNS}.items():
    tc.fit(**settings, batch_size=16, run_dir=name, trainer={{"max_epochs": 3, "devices": 2, "accelerator": "cpu"}})

import json, lightning, yaml
for name in {MODELS}:
    model = getattr(tc, name)(**{SETTINGS}.get(name, {{}}))
    data = tc.LongTable(**yaml.safe_load(open("single.yaml"))["data"]["init_args"])
    best = lightning.pytorch.callbacks.ModelCheckpoint("own", name, monitor="val_cross_entropy")
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=3, callbacks=[best], logger=False)
    trainer.fit(model.with_recipe(batch_size=16), datamodule=data)
    (scores,) = trainer.test(model, datamodule=data, verbose=False)
    seen = [batch["situation"].tolist() for batch in trainer.predict(model, datamodule=data)]
    pathlib.Path(f"own/{{name}}{{trainer.global_rank}}.json").write_text(json.dumps([scores, sum(seen, [])]))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each run on two ranks. The last training batch and the test split hold one situation: a rank's share is empty."""
    folder = tmp_path_factory.mktemp("ddp")
    split = pl.when(pl.col("trip") <= 81).then(pl.lit("train")).when(pl.col("trip") < 121).then(pl.lit("val"))
    frame = trips(121).with_columns(
        split=split.otherwise(pl.lit("test")), w=1 + pl.col("trip") % 3, g=pl.col("trip") // 4
    )
    baskets = frame.with_columns(pl.col("chosen").cast(bool) | (pl.col("cost") < 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for task in ("single", "sequential", "multi"):
            write_config(
                frame if task == "single" else baskets, task, task=task, split_column="split", weight="w", group="g"
            )
        Path("script.py").write_text(SCRIPT)
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run([sys.executable, "script.py"], env=environment, check=True, timeout=600)
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_two_ranks_count_each_situation_once(trained, name):
    saved = json.loads((trained / name / "metrics.json").read_text())
    assert tc.validate(trained / name) == pytest.approx(saved["val"], abs=1e-5)
    assert tc.test(trained / name) == pytest.approx(saved["test"], abs=1e-5)


@pytest.mark.parametrize("name", ["paper", "sequential", "mnl"])
def test_two_ranks_train_the_model_that_one_does(trained, name, monkeypatch):
    monkeypatch.chdir(trained)
    one = tc.fit(**RUNS[name], **QUICK)
    np.testing.assert_allclose(*(tc.predict(run, "single.csv")["probability"] for run in (one, name)), atol=2e-4)
    if name == "mnl":
        errors = [tc.load(run).model.coefficients()["std_error"] for run in (one, name)]
        np.testing.assert_allclose(*errors, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_users_own_trainer_on_two_ranks(trained, name):
    (scores, first), (_, second) = (json.loads((trained / f"own/{name}{rank}.json").read_text()) for rank in (0, 1))
    assert {*first, *second} == {*range(121)}
    assert scores["test_cross_entropy"] == pytest.approx(
        tc.test(trained / f"own/{name}.ckpt")["cross_entropy"], abs=1e-5
    )
    if run := {"TCNet": "default", "MNL": "mnl", "DLCL": "mixture"}.get(name):
        assert scores["test_cross_entropy"] == pytest.approx(tc.test(trained / run)["cross_entropy"], abs=1e-5)


def test_no_thread_of_gloo_lives_to_abort_a_finished_run(trained):
    assert "gloo" not in (trained / "threads0").read_text()


@pytest.mark.slow
def test_prediction_on_two_ranks(trained):
    table = trained / "single.csv"
    flags = "--ckpt_path", trained / "default", "--input", table, "--output", "two.csv", "--devices", 2
    finish(start("predict", *flags, env={"CUDA_VISIBLE_DEVICES": ""}))
    one = tc.predict(trained / "default", table)["probability"]
    np.testing.assert_allclose(pl.read_csv("two.csv")["probability"], one, atol=1e-5)


@pytest.mark.slow
def test_processes_that_start_together_share_one_cache_entry(tmp_path):
    flags = "fit", "--config", write_config(trips(3000)), "--model", "MNL"
    for process in [start(*flags, env={"TCNET_CACHE": str(tmp_path / "cache")}) for _ in range(2)]:
        finish(process)
    results = [path.read_text() for path in Path("runs").glob("*/metrics.json")]
    assert len(results) == 2 and results[0] == results[1]
    assert len(list(Path("cache").rglob("*.arrow"))) == 1
