from pathlib import Path

import numpy as np
import polars as pl

import tcnet_lightning as tc
from tcnet_lightning.nets.tcnet.paper import TCNetwork
from tests.tables import TRIP_COLUMNS, trips

PAPER = Path(tc.__file__).parent / "configs/paper/tcnet.yaml"


def held_out_loss(data, model, **settings):
    return tc.fit(data, model, **settings).metrics["test"]["cross_entropy"]


def test_the_default_learns_a_threshold_and_a_context_effect_despite_outliers_in_training():
    random, shape = np.random.default_rng(0), (1500, 3)
    price, size = random.uniform(1, 9, shape), random.uniform(0, 1, shape)
    utility = -2.0 * (price > 5) + 2.0 * (size == np.median(size, 1, keepdims=True))
    trains = np.arange(1500)[:, None] % 5 < 3
    price[trains & (price > 5) & (random.random(shape) < 0.01)] = 1e5
    chosen = (utility + random.gumbel(size=shape)).argmax(1)[:, None] == np.arange(3)
    situation, split = np.repeat(np.arange(1500), 3), np.tile(np.repeat(["train"] * 3 + ["val", "test"], 3), 300)
    columns = {"price": price.ravel(), "size": size.ravel(), "chosen": chosen.ravel().astype(int), "split": split}
    frame = pl.DataFrame({"situation": situation, "item": np.arange(4500)} | columns)
    roles = {name: name for name in ("situation", "item", "chosen")}
    data = tc.LongTable(frame, **roles, item_features=["price", "size"], split_column="split")
    truth = (np.log(np.exp(utility).sum(1)) - utility[chosen])[4::5].mean()
    assert held_out_loss(data, tc.TCNet()) < truth + 0.1
    assert held_out_loss(data, "MNL") > truth + 0.25


def test_the_default_loses_little_where_a_logit_is_true():
    data = tc.LongTable(trips(1000), **TRIP_COLUMNS)
    assert held_out_loss(data, tc.TCNet()) < held_out_loss(data, "MNL") + 0.015


def test_the_papers_config_gives_the_papers_net():
    run = tc.fit(tc.LongTable(trips(), **TRIP_COLUMNS), config=PAPER, trainer={"max_epochs": 1})
    model = tc.load(run).model
    assert type(model.net) is TCNetwork
