"""Every model and command on a GPU, against the CPU. TCNET_TEST_ACCELERATOR=cpu tries these tests without one."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import yaml

import tcnet_lightning as tc
from tcnet_lightning import catalogue
from tcnet_lightning.runtime.environment import using_accelerator
from tests.tables import trips, write_config

ACCELERATOR = os.environ.get("TCNET_TEST_ACCELERATOR") or ("cuda" if torch.cuda.is_available() else None)
pytestmark = pytest.mark.skipif(not ACCELERATOR, reason="needs a CUDA GPU")

MODELS = [name for name in catalogue.CLASSES if issubclass(catalogue.find(name), tc.ChoiceModel)]
REQUIRED_FLAGS = {
    "NestedLogit": ["--model.nests={public: [bus, train]}"],
    "MixedLogit": ["--model.random={time: normal}", "--model.draws=50"],
}
CASES = [(model, "single", "") for model in MODELS] + [
    ("TCNet", "sequential", ""),
    ("TCNet", "multi", "--trainer.deterministic=true"),
    ("TCNet", "multi", "--model.head=stop --trainer.deterministic=true"),
    ("TCNet", "single", "--data.customer=person"),
    ("TCNet", "single", "--trainer.precision=bf16-mixed --trainer.gradient_clip_val=1"),
    ("PaperTCNet", "single", "--trainer.precision=16-mixed --trainer.gradient_clip_val=1"),
    ("FATENet", "multi", ""),
]
COMMANDS = {
    "validate": lambda run: [tc.validate(run)],
    "test": lambda run: [tc.test(run)],
    "predict": lambda run: tc.predict(run, "few.csv"),
    "compare": lambda run: tc.compare(run.path.with_name("MNL"), run),
    "explain": lambda run: tc.explain(run, output="explained")["calibration"],
    "whatif": lambda run: tc.whatif(run, "few.csv", change=["cost+10%"], only=["car"]),
    "elasticity": lambda run: tc.elasticity(run, "few.csv", feature="cost"),
    "wtp": lambda run: tc.wtp(run, "few.csv", feature="time", price="cost"),
    "curve": lambda run: tc.curve(run, "few.csv", feature="cost", only=["car"]),
    "optimize": lambda run: tc.optimize(run, "few.csv", revenue="cost", max_size=2),
}
"""Those that use a trained model. Each gives a table."""


@pytest.fixture(scope="module", autouse=True)
def on_the_gpu_without_wandb():
    with using_accelerator(ACCELERATOR), pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "wandb", None)
        yield


def config(task="single", **settings):
    frame = trips(600).with_columns(person=pl.col("trip") // 5)
    if task != "single":
        frame = frame.with_columns(pl.col("chosen").cast(bool) | (pl.col("cost") < 3))
    elif settings.get("no_purchase"):
        frame = frame.with_columns(pl.col("chosen") * (pl.col("cost") < 5))
    return write_config(frame, task=task, **settings)


def assert_same_on_the_cpu(action, tolerance):
    def result(accelerator):
        with using_accelerator(accelerator):
            return pd.DataFrame(action())

    pd.testing.assert_frame_equal(result(ACCELERATOR), result("cpu"), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("model", "task", "flags"), CASES)
def test_a_model_learns_and_predicts_as_on_the_cpu(model, task, flags):
    flags = [f"--model={model}", *REQUIRED_FLAGS.get(model, []), *flags.split()]
    run = tc.fit(config=config(task), flags=flags, batch_size=32, trainer={"max_epochs": 8})
    assert (run.metrics["device"] == "CPU") == (ACCELERATOR == "cpu")
    assert run.metrics["test"]["cross_entropy"] < run.metrics["uniform"]["test"]["cross_entropy"]
    assert_same_on_the_cpu(lambda: tc.predict(run, "trips.csv"), 1e-5)
    if "--model.head=stop" in flags:
        assert_same_on_the_cpu(lambda: tc.complete_baskets(run, "trips.csv"), 1e-5)


@pytest.mark.parametrize("model", [tc.MNL(), tc.PaperTCNet(dropout=0)], ids=["MNL", "PaperTCNet"])
def test_training_gives_the_model_that_the_cpu_trains(model):
    def train():
        run = tc.fit(model=model, config=config(), batch_size=32, trainer={"max_epochs": 3, "precision": "32-true"})
        return tc.predict(run, "trips.csv")

    assert_same_on_the_cpu(train, 1e-3)


def test_deterministic_training_repeats_exactly():
    runs = [tc.fit(config=config(), trainer={"max_epochs": 2, "deterministic": True}) for _ in range(2)]
    torch.testing.assert_close(*(tc.load(run).model.state_dict() for run in runs), rtol=0, atol=0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives a model's run, on trips with a no-purchase option."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        table = folder / config(no_purchase=True, path=str(folder / "trips.csv"))
    return lambda model: tc.fit(model=model, config=table, run_dir=folder / model, trainer={"max_epochs": 3})


@pytest.mark.parametrize("model", ["MNL", "TCNet"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_answers_as_on_the_cpu(trained, command, model):
    trained("MNL")
    run = trained(model)
    trips(20, seed=1).write_csv("few.csv")
    assert_same_on_the_cpu(lambda: COMMANDS[command](run), 1e-3)


def test_a_model_that_is_on_the_gpu_can_be_exported(trained):
    onnxruntime = pytest.importorskip("onnxruntime")
    loaded, trip = tc.load(trained("TCNet")), trips(1, seed=1)
    expected = tc.predict(loaded, trip)["probability"]
    tc.export(loaded, output="model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    dtypes = {given.name: object if "string" in given.type else np.float32 for given in session.get_inputs()}
    (found,) = session.run(["probability"], {name: trip[name].to_numpy().astype(dtypes[name]) for name in dtypes})
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_commands_that_train_by_themselves(tcnet):
    spec = {"data": [config()], "models": ["MNL", "DeepMNL"], "shared": {"trainer.max_epochs": 2}}
    Path("sweep.yaml").write_text(yaml.safe_dump(spec))
    tcnet("check", "--config=trips.yaml")
    assert np.isfinite(tc.report(tc.sweep("sweep.yaml"))["test"]).all()
    assert "TCNet" in tcnet("demo", "--searches=300").out
    assert len(tc.paper("D2", epochs=1, situations=300))
