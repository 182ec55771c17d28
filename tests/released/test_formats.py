"""What a release stored must predict the same in every later one. Never write these files again.

All tables here are simulated. The expected probabilities are those that the release itself gave.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc

FORMAT1 = Path(__file__).parent / "format1"
FORMAT2 = Path(__file__).parent / "format2"
LAYOUTS = FORMAT1 / "layouts"
EXPECTED = json.loads((LAYOUTS / "expected.json").read_text())


@pytest.mark.parametrize("path", sorted(FORMAT1.glob("*.ckpt")), ids=lambda path: path.stem)
def test_every_released_model_predicts_as_it_did(path):
    table = pl.read_csv(FORMAT1 / "simulated_trips.csv")
    np.testing.assert_allclose(tc.predict(path, table)["probability"], table[path.stem], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", EXPECTED)
def test_every_released_layout_and_run_predicts_as_it_did(name, monkeypatch):
    monkeypatch.chdir(LAYOUTS)
    expected = EXPECTED[name]
    found = tc.predict(name, expected["table"])["probability"].to_numpy()[expected["rows"]]
    np.testing.assert_allclose(found, expected["probability"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("path", sorted(FORMAT2.glob("*.ckpt")), ids=lambda path: path.stem)
def test_every_model_of_format_2_predicts_as_it_did(path):
    """The table has unseen items, missing prices and prices far beyond the training range."""
    table = str(FORMAT2 / "hotels.csv")
    found = tc.predict(path, table, history=table if path.stem in ("panel", "mixed", "classes") else None)
    expected = pl.read_csv(FORMAT2 / "expected.csv")[path.stem]
    np.testing.assert_allclose(found["probability"], expected, atol=0.02 if path.stem == "stop" else 1e-5, rtol=0)


def test_a_released_run_scores_its_own_test_rows_as_it_did(monkeypatch):
    monkeypatch.chdir(LAYOUTS)
    stored = json.loads((LAYOUTS / "finished_run" / "metrics.json").read_text())["test"]
    assert tc.test("finished_run") == pytest.approx(stored, abs=1e-5)


@pytest.fixture
def released_folder():
    """A copy to work in, whose configs name their tables by relative paths."""
    shutil.copytree(LAYOUTS, ".", dirs_exist_ok=True)
    for config in Path().glob("*/config.yaml"):
        config.write_text(config.read_text().replace("path: trips.csv", f"path: {Path('trips.csv').absolute()}"))


def test_a_released_config_reruns_and_a_finished_run_gives_its_results(released_folder):
    stored = json.loads(Path("finished_run/metrics.json").read_text())
    assert tc.fit(config="finished_run/config.yaml").metrics == stored
    again = tc.fit(config="finished_run/config.yaml", run_dir="again", trainer={"max_epochs": 1})
    assert type(tc.load(again).model) is tc.TCNet
    with pytest.raises(tc.ChoiceError, match="--init_from unfinished_run"):
        tc.fit(config="unfinished_run/config.yaml")


def test_a_stored_config_with_plain_gives_the_papers_net(released_folder, tcnet):
    config = Path("finished_run/config.yaml").read_text().replace("plain: false", "plain: true")
    Path("paper.yaml").write_text(config)
    run = tc.fit(config="paper.yaml", run_dir="paper", trainer={"max_epochs": 1})
    assert type(tc.load(run).model) is tc.PaperTCNet
    assert "PaperTCNet" in tcnet("fit", "--config", "finished_run/config.yaml", "--model.plain", "true", fails=True).err


def test_a_released_checkpoint_opens_as_a_lightning_module(released_folder):
    assert type(tc.TCNet.load_from_checkpoint(FORMAT1 / "plain.ckpt")) is tc.PaperTCNet
    assert len(tc.MNL.load_from_checkpoint("wide_mnl.ckpt").coefficients()) == 6
    assert tc.load("unfinished_run").schema.situations == 90
