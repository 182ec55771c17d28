from pathlib import Path

import numpy as np
import polars as pl
import torch
from PIL import Image

import tcnet_lightning as tc
from tcnet_lightning.callbacks.attention_maps import TITLES, AttentionMap, draw_attention
from tests.callbacks.recording import RECORDER, Recorder
from tests.shopping import baskets, fit, paper_net


def test_a_short_run_draws_once_and_drawing_more_often_changes_no_weight(monkeypatch):
    frame = baskets(50).with_columns(pl.col("good").replace({"jam": r"$\notatex{$", "tea": "茶"}))
    settings = {"task": "sequential", "trainer": {"max_epochs": 2, "logger": RECORDER}} | paper_net()
    short = fit(frame, run_dir="short", **settings)
    assert Recorder.images == [("attention", "attention.png")] and Path("short/figures/attention.png").exists()

    monkeypatch.setattr("tcnet_lightning.callbacks.attention.SECONDS_BETWEEN_DRAWINGS", 0)
    long = fit(frame, run_dir="long", **settings)
    assert len(Recorder.images) == 3
    torch.testing.assert_close(*(tc.load(run).model.state_dict() for run in (short, long)), atol=0, rtol=0)


def test_a_set_of_a_thousand_gives_a_figure_of_ordinary_size(tmp_path):
    one = AttentionMap(
        np.random.default_rng(0).dirichlet(np.ones(1000), 1000), *[[f"{k}" * 99 for k in range(1000)]] * 2
    )
    assert max(Image.open(draw_attention(tmp_path / "large.png", {"Large": dict.fromkeys(TITLES, one)})).size) < 3750
