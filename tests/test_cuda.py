"""The GPU path, against the CPU's."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tcnet_lightning.data_modules.storage.encoding import encode
from tcnet_lightning.inference.prediction import probabilities, read_input
from tests.tables import trips, write_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

PAPER = Path(__file__).parents[1] / "configs/paper/tcnet.yaml"
CASES = [(model, "single", []) for model in ("MNL", "DeepMNL", "AssortNet", "SDANet", "FATENet", "MixedMNL", "DLCL")]
CASES += [("TCNet", task, []) for task in ("single", "sequential", "multi")]
CASES += [("TCNet", "multi", ["--model.head=stop"]), ("TCNet", "single", ["--trainer.precision=bf16-mixed"])]
CASES += [("TCNet", "single", ["--trainer.precision=16-mixed"]), ("FATENet", "multi", [])]


def config(task="single"):
    frame = trips(600)
    if task != "single":
        frame = frame.with_columns(pl.col("chosen").cast(bool) | (pl.col("cost") < 3))
    return write_config(frame, task=task)


@pytest.mark.parametrize(("model", "task", "flags"), CASES)
def test_it_learns_and_predicts_as_the_cpu_does(model, task, flags):
    run = tc.fit(config=config(task), flags=[f"--model={model}", *flags], batch_size=32, trainer={"max_epochs": 8})
    assert run.metrics["test"]["cross_entropy"] < run.metrics["uniform"]["test"]["cross_entropy"]
    trained = tc.load(run)
    store = encode(read_input(trained, "trips.csv"), trained.schema)
    np.testing.assert_allclose(
        *(probabilities(trained.model, store, device=name) for name in ("cuda", "cpu")), atol=1e-5
    )


def test_it_trains_the_model_that_the_cpu_does():
    def train(**trainer):
        trainer |= {"max_epochs": 3, "precision": "32-true"}
        run = tc.fit(config=[config(), PAPER], flags=["--model.dropout=0"], batch_size=32, trainer=trainer)
        return tc.predict(run, "trips.csv")["probability"]

    np.testing.assert_allclose(train(), train(accelerator="cpu"), atol=1e-3)
