import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tests.callbacks.recording import RECORDER, Recorder
from tests.shopping import baskets, fit, lowest_f1_loss, paper_net, scores_at, with_predictions

FRAME = baskets(100)
TWO_RANKS = """
from tcnet_lightning.core import memory
from tests.shopping import fit, paper_net

memory.CPU_VALUES = 0
memory.MIN_CPU_ITEMS = 48  # 19 of the 20 validation baskets fill a batch, and the next leaves one rank a filler
for head in ("threshold", "stop"):
    trainer = {"max_epochs": 2, "devices": 2, "accelerator": "cpu"}
    fit("baskets.csv", run_dir=head, trainer=trainer, **paper_net(head=head, samples=32))
"""


class Shifted(tc.DeepMNL):
    """Makes every probability tiny once training is over."""

    def after_training(self, data):
        last_bias = [*self.net.parameters()][-1]
        last_bias.data -= 10


def threshold_of(ckpt_path):
    return float(torch.load(ckpt_path, weights_only=True)["state_dict"]["task.threshold"])


def assert_tuned(ckpt_path, frame):
    rows = with_predictions(ckpt_path, frame.filter(split="val"))
    assert scores_at(rows, threshold_of(ckpt_path))[0] == pytest.approx(lowest_f1_loss(rows))


@pytest.mark.parametrize("head", ["threshold", "stop"])
def test_each_checkpoint_holds_the_threshold_of_its_own_weights(head, monkeypatch):
    monkeypatch.setattr("tcnet_lightning.tasks.stop.ROUGH_SITUATIONS", 2)
    contrary = FRAME.with_columns(bought=(pl.col("price") == pl.when(split="train").then(1).otherwise(3)).cast(int))
    run = fit(contrary, run_dir="run", epochs=8, batch_size=12, **paper_net(head=head, samples=32))
    assert run.metrics["best_epoch"] < 8
    assert threshold_of("run/best.ckpt") == run.metrics["test"]["threshold"] != threshold_of("run/last.ckpt")
    assert_tuned("run/best.ckpt", contrary)
    if head == "threshold":  # the stop head's is rough until the model is finished
        assert_tuned("run/last.ckpt", contrary)


@pytest.mark.slow
def test_two_ranks_find_the_threshold_that_is_best_for_all_rows(pytestconfig):
    FRAME.write_csv("baskets.csv")
    Path("script.py").write_text(TWO_RANKS)
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(pytestconfig.rootpath)}
    subprocess.run([sys.executable, "script.py"], env=os.environ | environment, check=True, timeout=600)
    for head in ("threshold", "stop"):
        assert_tuned(f"{head}/best.ckpt", FRAME)
        rows, curve = with_predictions(head, FRAME.filter(split="val")), pl.read_csv(f"{head}/threshold_curve.csv")
        assert curve["f1_loss"].min() == pytest.approx(lowest_f1_loss(rows))


def test_the_threshold_follows_changes_after_training_and_never_sees_test_rows():
    fit(FRAME, Shifted(), "run")
    assert threshold_of("run/best.ckpt") < 1e-3
    assert_tuned("run/best.ckpt", FRAME)
    flipped = FRAME.with_columns(bought=pl.when(split="test").then(1 - pl.col("bought")).otherwise("bought"))
    fit(flipped, Shifted(), "flipped")
    assert threshold_of("flipped/best.ckpt") == threshold_of("run/best.ckpt")
    curve = pl.read_csv("run/threshold_curve.csv")
    assert 10 < len(curve) <= 501 and curve["recall"].max() == pytest.approx(1) and curve["recall"].min() < 1e-9


def test_the_papers_grid_and_its_curve():
    grid, trainer = [0.9, 0.1, 0.3, 0.5, 0.7], {"max_epochs": 2, "logger": RECORDER}
    run = fit(FRAME, "DeepMNL", "run", training={"thresholds": grid}, trainer=trainer)
    rows, curve = with_predictions(run, FRAME.filter(split="val")), pl.read_csv("run/threshold_curve.csv")
    assert curve["threshold"].to_list() == sorted(grid)
    for threshold, *scores in curve.rows():
        assert scores == pytest.approx(scores_at(rows, threshold))
    assert curve.filter(threshold=threshold_of("run/best.ckpt"))["f1_loss"].item() == pytest.approx(
        curve["f1_loss"].min()
    )
    assert Recorder.images == [("threshold_curve", "threshold.png")] and Recorder.tables == {
        "threshold_scores": curve.rows()
    }
    assert "val_f1_loss" in pl.read_csv("run/metrics.csv").columns


def test_a_threshold_that_is_no_probability_is_refused():
    with pytest.raises(tc.ChoiceError, match="at least 0 and below 1"):
        fit(FRAME, "DeepMNL", "run", training={"thresholds": [50]})
