import math

import polars as pl
import pytest
import torch
from torch import nn

import tcnet_lightning as tc
from tests.batches import make_batch, make_schema
from tests.tables import TRIP_COLUMNS, trips


class Net(nn.Module):
    utilities = staticmethod(lambda batch: 5.0 * batch.chosen)

    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return self.utilities(batch) + self.shift


class Own(tc.ChoiceModel):
    def build(self, schema):
        return Net()


def fit(model=None, frame=None, **settings):
    data = tc.LongTable(trips() if frame is None else frame, **TRIP_COLUMNS, **settings)
    return tc.fit(data, model or Own(), trainer={"max_epochs": 1}, run_dir="run")


def test_a_net_cannot_read_the_labels():
    metrics = fit().metrics
    assert metrics["test"]["cross_entropy"] == pytest.approx(metrics["uniform"]["test"]["cross_entropy"])


def test_utilities_of_a_wrong_shape_are_named(monkeypatch):
    monkeypatch.setattr(Net, "utilities", staticmethod(lambda batch: batch.item_numbers[..., :1]))
    with pytest.raises(tc.ChoiceError, match=r"shape \[72, 5, 1\].*\[72, 5\]"):
        fit()


def test_a_run_does_not_resume_with_a_model_that_has_changed(monkeypatch):
    (fit().path / "metrics.json").unlink()
    monkeypatch.setattr(Own, "build", lambda self, schema: nn.Sequential(Net()))
    with pytest.raises(tc.ChoiceError, match="as it is now"):
        fit()


def test_no_purchase_adds_nothing_to_a_baskets_cross_entropy():
    frame = trips().filter(pl.len().over("trip") == 3)
    metrics = fit("DeepMNL", frame, task="multi", no_purchase=True).metrics
    assert metrics["uniform"]["test"]["cross_entropy"] == pytest.approx(3 * math.log(2))


STEPS = [(getattr(tc, name)(), "sequential") for name in ("DeepMNL", "AssortNet", "SDANet", "FATENet", "DLCL")]
STEPS += [(tc.TCNet(), task) for task in ("single", "sequential", "multi")] + [(tc.TCNet(head="stop"), "multi")]


@pytest.mark.parametrize(("model", "task"), STEPS)
def test_off_the_processor_a_step_reads_no_value(model, task):
    """Meta tensors hold no values, so whatever would make a GPU wait for the host raises."""
    schema = make_schema(task)
    model.attach(schema)
    model.to("meta").task.loss(model.net, make_batch(schema, 60).to("meta")).sum().backward()
    assert all(each.grad.is_meta for each in model.parameters() if each.requires_grad)
