"""Real offline W&B runs, read back."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import wandb

import tcnet_lightning as tc
from tcnet_lightning.runtime import tracking
from tests.tables import trips, write_config


@pytest.fixture(autouse=True)
def no_account(tmp_path, monkeypatch):
    """No key, and a closed port of this machine as the server."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    yield
    wandb.teardown()


def leet(*args):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", *args]
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def records(folder):
    return json.loads(leet("--summary", folder))


def fit(**options):
    return tc.fit(config=write_config(trips(), task="multi"), run_dir="run", trainer={"max_epochs": 2}, wandb=options)


def test_it_is_off_by_default():
    fit()
    assert not list(Path().rglob("wandb"))


def test_an_offline_run_holds_config_curves_scores_and_figures(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ACCOUNT", "a-private-account")
    run = fit(mode="offline", group="a sweep")
    [folder] = Path("run/wandb").glob("offline-run-*")
    logged = records(folder)
    assert logged["config"]["data"]["init_args"]["task"] == "multi"
    assert logged["summary"]["final/test_f1_loss"] == pytest.approx(run.metrics["test"]["f1_loss"])
    assert logged["summary"]["epoch"] == 1 and "train_loss" in logged["summary"]
    assert any("attention" in key for key in logged["summary"]) and any("threshold" in key for key in logged["summary"])
    assert list(folder.glob("files/media/images/**/*.png"))
    raw = next(folder.glob("*.wandb")).read_bytes()
    assert b"a sweep" in raw and b"a-private-account" not in raw


def test_a_resumed_run_keeps_its_id():
    fit(mode="offline")
    Path("run/metrics.json").unlink()
    fit(mode="offline")
    ids = [file.stem.removeprefix("run-") for file in Path("run/wandb").glob("offline-run-*/*.wandb")]
    assert ids == [Path("run/wandb/id").read_text()] * 2
    for folder in Path("run/wandb").glob("offline-run-*"):  # on sync, a part without this mark replaces the others
        (start,) = (line["run"] for line in map(json.loads, leet(folder).splitlines()) if line["type"] == "run")
        assert start["resume"] is True


def test_a_missing_key_is_reported_before_training():
    with pytest.raises(tc.ChoiceError, match="no API key"):
        fit(mode="online")
    assert not Path("run").exists()


def test_wandbs_own_offline_switch_needs_no_key_and_is_obeyed(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    fit(mode="online")
    assert list(Path("run/wandb").glob("offline-run-*/*.wandb")) and "W&B failed" not in capsys.readouterr().err


def test_a_failure_in_mid_run_does_not_end_it(monkeypatch, capsys):
    def full_disk(*args, **kwargs):
        raise OSError("No space left")

    monkeypatch.setattr(wandb.Run, "log", full_disk)
    assert fit(mode="offline").metrics["test"]["situations"] == 24
    assert capsys.readouterr().err.count("W&B failed (No space left)") == 1


@pytest.mark.slow
def test_an_outage_does_not_end_the_run(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr(tracking, "TIMEOUT_SECONDS", 2)
    assert fit(mode="online").metrics["test"]["situations"] == 24
    assert "logging offline instead" in capsys.readouterr().err
    assert list(Path("run/wandb").glob("offline-run-*/*.wandb"))
