import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

import tcnet_lightning as tc
from tcnet_lightning.analyses.importance import importance
from tcnet_lightning.analyses.pairs import basket_pairs
from tcnet_lightning.analyses.responses import responses
from tcnet_lightning.analyses.view import View
from tests.tables import TRIP_COLUMNS, trips

TRIPS = trips(400).with_columns(noise=pl.int_range(pl.len()).shuffle(0) % 7, spend=pl.col("income") * 3)


@pytest.fixture(scope="module")
def logit(tmp_path_factory):
    columns = {"item_features": ["cost", "time", "noise"], "customer_features": ["income", "log_income", "purpose"]}
    data = tc.LongTable(TRIPS, **TRIP_COLUMNS | columns, derive={"log_income": "LN(income)"})
    return tc.load(tc.fit(data, "MNL", run_dir=tmp_path_factory.mktemp("logit")))


def test_importance_finds_the_features_that_matter(logit):
    found = {name: (moved, loss) for name, moved, loss in importance(View.of_run(logit)).rows()}
    assert set(list(found)[:2]) == {"cost", "time"}
    assert found["noise"][0] < found["cost"][0] / 3 and abs(found["noise"][1]) < found["cost"][1] / 4
    assert importance(View.of_input(logit, TRIPS))["loss_increase"].is_null().all()


def test_curves_equal_predictions_on_an_edited_table(logit):
    curves = responses(View.of_input(logit, TRIPS), ["cost", "income", "purpose"])
    assert (curves.filter(feature="cost", item="(own)")["probability"].diff().drop_nulls() < 0).sum() == 8
    for name, value, level, item, probability in curves.filter(item="car")[[0, 8, -1]].rows():
        predicted = tc.predict(logit, TRIPS.with_columns(pl.lit(level or value).alias(name)))
        assert probability == pytest.approx(predicted.filter(mode=item)["probability"].mean(), abs=1e-5)


def test_an_output_never_replaces_the_input(logit):
    TRIPS.write_csv("importance.csv")
    with pytest.raises(tc.ChoiceError, match="would overwrite"):
        tc.explain(logit, ".", input="importance.csv")


class PairNet(nn.Module):
    def __init__(self, schema):
        super().__init__()
        self.appeal = nn.Parameter(torch.linspace(-2, 2, len(schema.items)))
        self.effects = torch.zeros(len(schema.items), len(schema.items))
        for first, second, effect in ("g0", "g1", 2.0), ("g2", "g3", -1.0):
            i, j = map(schema.items.levels.index, (first, second))
            self.effects[i, j] = self.effects[j, i] = effect

    def forward(self, batch):
        taken = (batch.offered & ~batch.candidates)[..., None]
        return ((self.effects[batch.item] * taken).sum(1) + self.appeal).gather(1, batch.item)


class KnownPairs(tc.ChoiceModel):
    def build(self, schema):
        return PairNet(schema)


@pytest.mark.parametrize(("task", "model"), [("sequential", KnownPairs), ("multi", tc.DeepMNL)])
def test_planted_pairs_are_found_and_no_others(task, model):
    random = np.random.default_rng(0)
    bought = random.random((1200, 12)) < random.uniform(0.1, 0.4, (1200, 1))  # baskets differ in size
    bought[:, 1], bought[:, 3] = bought[:, 0], bought[:, 3] & ~bought[:, 2]
    basket, good = bought.nonzero()
    log = pl.DataFrame({"basket": basket, "good": [f"g{number}" for number in good]})
    run = tc.fit(tc.BasketTable(log, basket="basket", item="good", task=task), model(), trainer={"max_epochs": 3})
    pairs = basket_pairs(View.of_run(tc.load(run)))
    found = {(*sorted([item, other]), relation): lift for item, other, lift, relation in pairs.rows()}
    assert list(found) == [("g0", "g1", "complement"), ("g2", "g3", "substitute")]
    if task == "sequential":
        assert np.log(list(found.values())) == pytest.approx([2, -1], abs=0.03)
