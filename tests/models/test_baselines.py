"""The baselines through `fit`, with their default recipes."""

import re
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tcnet_lightning.logit import solve
from tcnet_lightning.nets.mnl import MNLNetwork
from tests.tables import trips, write_config

BASELINES = ["DeepMNL", "AssortNet", "SDANet", "FATENet", "MixedMNL", "DLCL"]


def offers(features, count=6000, items=4):
    """Sets of two or more of four items. The labels are stand-ins."""
    random = np.random.default_rng(0)
    situation, item = np.nonzero(random.random((count, items)).argsort(1) < random.integers(2, items + 1, (count, 1)))
    columns = {"situation": situation, "item": item, "chosen": np.diff(situation, prepend=-1)}
    return pl.DataFrame(columns | {name: random.normal(size=len(item)) for name in features})


def table(frame, features):
    return tc.LongTable(frame, situation="situation", item="item", chosen="chosen", item_features=features)


@pytest.mark.parametrize(
    ("name", "features", "sharpness"),
    [
        ("DeepMNL", ["x", "y"], 5),
        ("AssortNet", [], 4),
        ("AssortNet", ["x", "y"], 2),
        ("SDANet", ["x", "y"], 2),
        ("FATENet", ["x", "y"], 1.6),
        ("MixedMNL", ["x", "y"], 8),
        ("DLCL", ["x", "y"], 5),
    ],
)
@pytest.mark.slow
def test_each_recovers_data_simulated_from_itself_where_a_logit_cannot(name, features, sharpness):
    frame = offers(features)
    narrow = {"hidden_dim": 8} if name in ("SDANet", "FATENet") else {}
    (data := table(frame, features)).prepare()
    torch.manual_seed(1)
    (truth := getattr(tc, name)(**narrow)).attach(data.schema)
    for parameter in truth.parameters():
        parameter.data *= sharpness
    batch = data.batches("train").slicer.batch(torch.arange(len(data.store)), 4)
    true = truth.probabilities(batch).detach()
    batch.chosen = torch.arange(4) == torch.multinomial(true, 1)
    frame = frame.with_columns(chosen=batch.chosen[batch.offered].numpy())

    def divergence(probabilities):
        return float(torch.xlogy(true, true / probabilities.detach())[batch.offered].sum() / len(batch))

    model = tc.SDANet(**narrow) if name == "SDANet" else name  # the slowest of them at its full width
    fitted = tc.load(tc.fit(table(frame, features), model, trainer={"max_epochs": 40})).model
    solve(logit := MNLNetwork(data.schema), [batch])
    of_logit = divergence(logit(batch).masked_fill(~batch.offered, -torch.inf).softmax(1))
    print("DIV", name, divergence(fitted.probabilities(batch)), of_logit)
    assert divergence(fitted.probabilities(batch)) < min(0.04, of_logit / 2)


@pytest.mark.parametrize("name", ["MNL", *BASELINES])
@pytest.mark.parametrize("task", ["sequential", "multi"])
def test_each_serves_a_basket_task_or_refuses_it_before_training(tcnet, name, task):
    config = write_config(trips().with_columns((pl.col("chosen") == 1) | (pl.col("cost") < 3)), task=task)
    refuses = task == "multi" and name in ("MNL", "MixedMNL", "DLCL")
    command = "fit", "--config", config, "--model", name, "--run_dir", "run", "--trainer.max_epochs", 2
    outcome = tcnet(*command, fails=refuses)
    if refuses:
        assert f"{name} cannot serve the task `multi`" in outcome.err and not Path("run").exists()
    else:
        probability = np.asarray(tc.predict("run", "trips.csv")["probability"])
        assert ((probability > 0) & (probability <= 1)).all()


def test_the_documented_model_of_ones_own_trains_and_predicts(tcnet, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    Path("my_file.py").write_text(re.search(r"```python\n(# my_file.py.*?)```", page, re.S)[1], encoding="utf-8")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write_config(trips(1500))
    tcnet(*re.search(r"^tcnet (fit .*my_file.MyModel.*)$", page, re.M)[1].split())
    trained = tc.load("runs/mine")
    assert trained.model.hidden_dim == 16
    assert tc.test(trained)["cross_entropy"] < np.log([2, 3, 4, 5]).mean() - 0.2
