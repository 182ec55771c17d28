"""Checkpoints that a release wrote must predict the same in every later one. Never write these files again."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc

SAVED = sorted(Path(__file__).parent.glob("format*/*.ckpt"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_checkpoint_predicts_as_it_did(path):
    table = pl.read_csv(path.with_name("simulated_trips.csv"))
    np.testing.assert_allclose(tc.predict(path, table)["probability"], table[path.stem], atol=1e-4)
