import csv
import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import yaml
from scipy import stats

import tcnet_lightning as tc
from tcnet_lightning.sweeps.plan import plan
from tests.tables import trips, write_config

NAME = "=SUM(A1) | <b>$x$ [a](b)"


def train(**spec):
    """A sweep whose runs are trained in this process."""
    Path("sweep.yaml").write_text(yaml.safe_dump({"shared": {"trainer.max_epochs": 1}} | spec, sort_keys=False))
    sweep = plan(Path("sweep.yaml"))
    sweep.save()
    for trial in sweep.trials:
        tc.fit(config=sweep.request(trial) / "request.yaml")
    return sweep


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("sweep"))
        frame = trips().with_columns(person=pl.col("trip") // 4, weight=1 + pl.col("trip") % 3)
        config = write_config(frame, group="person", weight="weight")
        train(data=[config], models={"MNL": None, NAME: "DeepMNL"}, grid={"model.hidden_dim": [4, 8]}, seeds=[0, 1])
    return folder


@pytest.fixture
def sweep(trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    return plan(Path("sweep.yaml"))


def set_scores(sweep, val, test):
    """Give the four runs of the net known scores."""
    for trial, *scores in zip(sweep.trials[2:], val, test, strict=True):
        results = sweep.folder(trial).results()
        results["val"]["cross_entropy"], results["test"]["cross_entropy"] = scores
        sweep.folder(trial).finish(results)


def board(sweep):
    return tc.report(sweep).set_index("model")


def test_settings_are_picked_by_mean_validation_score_alone(sweep):
    set_scores(sweep, val=[0.1, 0.9, 0.4, 0.4], test=[0.1, 0.1, 0.7, 0.9])
    entry = board(sweep).loc[NAME]
    assert entry["settings"] == "hidden_dim 8"
    assert [entry["val"], entry["test"], entry["standard_error"]] == pytest.approx([0.4, 0.8, stats.sem([0.7, 0.9])])


def test_missing_and_failed_runs_are_shown_and_a_lone_seed_does_not_win(sweep, tcnet):
    set_scores(sweep, val=[0.1, 0.9, 0.4, 0.4], test=[0.1, 0.1, 0.7, 0.9])
    sweep.folder(sweep.trials[3]).metrics.unlink()
    (sweep.folder(sweep.trials[3]).path / "log.txt").write_text("Error: the disk is full.\n")
    for trial in sweep.trials[:2]:
        shutil.rmtree(sweep.folder(trial).path)
    out = tcnet("report", sweep.path).out
    for text in (out, (sweep.path / "leaderboard.md").read_text()):
        assert "3/4, 1 failed" in text and "0/2" in text and "the disk is full" in text and "hidden_dim 8" in text
        assert "no finished run of MNL" in text and "Not started: trips/MNL" in text


def test_the_difference_is_that_of_the_weighted_scores(sweep):
    entries = board(sweep)
    entry = entries.loc[NAME]
    assert entry["difference"] == pytest.approx(entry["test"] - entries.loc["MNL", "test"], abs=1e-6)
    assert entry["difference_low"] < entry["difference"] < entry["difference_high"]


def test_names_stay_text_and_the_leaderboard_reaches_wandb(sweep, tcnet):
    assert NAME in tcnet("report", sweep.path, "--wandb", "offline").out
    with (sweep.path / "leaderboard.csv").open() as file:
        assert {row["model"] for row in csv.DictReader(file)} == {"MNL", f"'{NAME}"}
    assert r"| =SUM(A1) \| \<b\>\$x\$ [a]\(b) |" in (sweep.path / "leaderboard.md").read_text()
    (table,) = sweep.path.glob("wandb/offline-*/files/media/table/leaderboard*")
    assert {row[1] for row in json.loads(table.read_text())["data"]} == {"MNL", NAME}
    assert list(sweep.path.glob("wandb/offline-*/files/media/images/leaderboard_plot*"))


def test_runs_on_different_versions_of_a_file_are_not_compared(sweep, tcnet):
    sweep.folder(sweep.trials[0]).summary.write_text('{"digest": "another"}')
    assert "changed between the runs" in tcnet("report", sweep.path, fails=True).err
    assert "not the folder of a sweep" in tcnet("report", "runs", fails=True).err


def test_a_model_whose_code_has_changed_gets_no_interval(sweep, tcnet, monkeypatch):
    net = type(tc.load(sweep.folder(sweep.trials[-1]).path).model.net)
    monkeypatch.setattr(net, "forward", lambda self, batch, forward=net.forward: 5 * forward(self, batch))
    assert "If the model's code has changed" in tcnet("report", sweep.path).out
    assert board(sweep)["difference"].isna().all()


def test_solved_models_take_their_own_settings_and_no_recipe():
    shared = {"training.learning_rate": 0.1, "trainer.max_epochs": 7, "batch_size": 8, "model.draws": 20}
    shared |= {"model.nests": {"public": ["bus", "train"]}, "model.random": {"time": "normal"}}
    models = ["MNL", "NestedLogit", "MixedLogit", "LatentClass"]
    data = write_config(trips(), customer_features=[])
    sweep = train(data=[data], models=models, shared=shared, grid={"batch_size": [8, 16], "model.classes": [2]})
    assert [trial.point for trial in sweep.trials] == [{}, {}, {}, {"model.classes": 2}]
    assert board(sweep)["difference_low"].notna().sum() == 3


def test_baskets_are_compared_by_f1_loss():
    config = write_config(trips().with_columns(chosen=(pl.col("cost") < 4).cast(int)), task="multi")
    entries = board(train(data=[config], models=["DeepMNL", "FATENet"], baseline="DeepMNL"))
    assert list(entries["score"]) == ["f1_loss"] * 2
    gap = entries.loc["FATENet", "test"] - entries.loc["DeepMNL", "test"]
    assert entries.loc["FATENet", "difference"] == pytest.approx(gap, abs=1e-6)
