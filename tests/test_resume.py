import resource
import signal
from pathlib import Path

import polars as pl
import pytest
import torch
from lightning.pytorch import Callback

import tcnet_lightning as tc
from tcnet_lightning.callbacks import checkpoints
from tests.processes import finish, start, wait_for
from tests.tables import trips, write_config

PAPER = Path(__file__).parents[1] / "configs/paper/tcnet.yaml"


class Trouble(Callback):
    """Runs `action` in the given hook of the given epoch, while the test has set one."""

    plan = None

    def __getattribute__(self, name):
        if Trouble.plan and name == Trouble.plan[0]:
            return lambda trainer, model, *_: trainer.current_epoch == Trouble.plan[1] and Trouble.plan[2](model)
        return super().__getattribute__(name)


class Crash(Exception):
    pass


def crash(model):
    raise Crash


def train(run_dir, plan=None, task="single", **settings):
    Trouble.plan = plan
    trainer = {"max_epochs": 5, "callbacks": [{"class_path": f"{__name__}.Trouble"}]}
    try:
        return tc.fit(
            config=write_config(trips(), task=task), run_dir=run_dir, batch_size=16, trainer=trainer, **settings
        )
    finally:
        Trouble.plan = None


def assert_same_run(one, other):
    for name in ("best.ckpt", "last.ckpt"):
        weights = [torch.load(Path(folder, name), weights_only=True)["state_dict"] for folder in (one, other)]
        tensors = [{key: value for key, value in state.items() if torch.is_tensor(value)} for state in weights]
        torch.testing.assert_close(*tensors, rtol=0, atol=0)
    assert pl.read_csv(f"{one}/metrics.csv").drop("seconds").equals(pl.read_csv(f"{other}/metrics.csv").drop("seconds"))
    assert Path(one, "metrics.json").read_text() == Path(other, "metrics.json").read_text()


@pytest.fixture
def save_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)


@pytest.mark.parametrize(
    ("hook", "epoch", "task"),
    [
        ("on_train_batch_end", 0, "single"),
        ("on_train_batch_end", 3, "sequential"),
        ("on_validation_end", 2, "multi"),
        ("on_train_end", 5, "single"),
    ],
)
def test_a_broken_run_ends_as_an_unbroken_one(save_every_epoch, hook, epoch, task):
    settings = {"task": task, "training": {"averaging": 1, "decay": 0.5, "decay_epochs": 2}}
    train("whole", **settings)
    with pytest.raises(Crash):
        train("broken", (hook, epoch, crash), **settings)
    train("broken", **settings)
    assert_same_run("whole", "broken")


def test_a_run_that_had_stopped_early_trains_no_further():
    settings = {"training": {"patience": 1, "learning_rate": 0.5}}
    train("whole", **settings)
    epochs = len(pl.read_csv("whole/metrics.csv"))
    assert epochs < 5
    with pytest.raises(Crash):
        train("broken", ("on_train_end", epochs, crash), **settings)
    train("broken", **settings)
    assert_same_run("whole", "broken")


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(save_every_epoch):
    def spoil(model):
        for weights in model.parameters():
            weights.data.fill_(torch.nan)

    with pytest.raises(tc.ChoiceError, match="no longer finite in epoch 3"):
        train("run", ("on_train_batch_end", 2, spoil))
    assert torch.load("run/last.ckpt", weights_only=True)["epoch"] == 1
    assert tc.predict("run/last.ckpt", trips())["probability"].is_finite().all()
    assert not Path("run/metrics.json").exists()


def test_a_full_disk_keeps_the_last_good_checkpoint(save_every_epoch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    train("whole")
    try:
        with pytest.raises(tc.ChoiceError, match=r"Could not write .*last\.ckpt: File too large"):
            train(
                "run", ("on_train_epoch_end", 2, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, limits[1])))
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("run").glob("*.partial"))
    train("run")
    assert_same_run("whole", "run")


@pytest.mark.slow
def test_sigkill(tcnet):
    command = "fit", "--config", write_config(trips(600)), "--config", PAPER, "--batch_size", 16
    command += "--trainer.max_epochs", 12, "--run_dir"
    victim = start(*command, "killed")
    wait_for(Path("killed/last.ckpt").exists, victim)
    victim.kill()
    finish(victim, -signal.SIGKILL)
    assert not Path("killed/metrics.json").exists()
    output = finish(start(*command, "killed"))
    assert "Resuming" in output and "leaked" not in output  # which native libraries report at an unclean exit
    tcnet(*command, "whole")
    assert_same_run("whole", "killed")
