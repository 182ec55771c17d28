"""What a release stored must predict the same in every later one. Never write these files again.

All tables here are simulated. The expected probabilities are those that the release itself gave.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc

FORMAT1 = Path(__file__).parent / "format1"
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


def test_a_released_run_scores_its_own_test_rows_as_it_did(monkeypatch):
    monkeypatch.chdir(LAYOUTS)
    stored = json.loads((LAYOUTS / "finished_run" / "metrics.json").read_text())["test"]
    assert tc.test("finished_run") == pytest.approx(stored, abs=1e-5)
