from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from torch import nn

import tcnet_lightning as tc
from tests.shopping import baskets, table
from tests.tables import TRIP_COLUMNS, trips, write_config
from tests.test_lightning import MODELS, make

FRAME = trips(100).with_columns(time=pl.when(pl.col("cost") > 2).then("time"))
NEW = trips(12, seed=1).with_columns(
    pl.col("mode").replace({"bike": "scooter"}),
    pl.col("purpose").replace({"visit": "school"}),
    cost=pl.when(pl.col("time") > 15).then(pl.col("cost") * 2),
)
LARGE = pl.DataFrame({"trip": 99, "mode": [f"m{k}" for k in range(300)], "cost": np.linspace(0, 50, 300)})
LARGE = LARGE.with_columns(time=20, income=50, purpose=pl.lit("work"))
QUICK = {"trainer": {"max_epochs": 1}}


def served(path, situation):
    """What a server would do, with onnxruntime alone."""
    session = onnxruntime.InferenceSession(path) if isinstance(path, str) else path
    feed = {}
    for each in session.get_inputs():
        kind = {"tensor(string)": pl.String, "tensor(float)": pl.Float32, "tensor(double)": pl.Float64}[each.type]
        feed[each.name] = situation[each.name].cast(kind).to_numpy()
    return session.run(["probability"], feed)[0]


def assert_serves_as_predict(run, situations, **options):
    session = onnxruntime.InferenceSession("model.onnx")
    for situation in situations:
        expected = tc.predict(run, situation, **options)["probability"]
        np.testing.assert_allclose(served(session, situation), expected, atol=2e-5)


@pytest.mark.parametrize(
    "name", [name if name in ("TCNet", "MNL") else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_every_model_serves_any_set_with_unseen_ids_and_missing_values(name):
    no_purchase = MODELS.index(name) % 2 == 0
    run = tc.fit(tc.LongTable(FRAME, **TRIP_COLUMNS, no_purchase=no_purchase), make(name), **QUICK)
    assert tc.export(run, "model.onnx") == ["mode", "cost", "time", "income", "purpose"]
    assert_serves_as_predict(run, [*NEW.partition_by("trip"), NEW[:1], LARGE])
    assert str(Path(tc.__file__).parent).encode() not in Path("model.onnx").read_bytes()


def test_the_next_item():
    frame = baskets(60)
    run = tc.fit(table(frame, "sequential"), **QUICK)
    assert "cart" in tc.export(run, "model.onnx", taken="cart")
    carts = frame.filter(pl.col("basket") < 9).with_columns(cart="bought")
    assert_serves_as_predict(run, carts.partition_by("basket"), taken="cart")


@pytest.mark.slow
def test_availability_an_opt_out_row_and_a_formula(tcnet):
    walk = pl.col("mode") == "walk"
    frame = FRAME.with_columns(open=((pl.col("cost") < 8) | (pl.col("chosen") == 1) | walk).cast(int))
    settings = {"available": "open", "no_purchase_item": "walk", "derive": {"wealth": "LN(income)"}}
    config = write_config(frame.filter(walk.any().over("trip")), **settings, customer_features=["wealth"])
    tcnet("fit", "--config", config, "--model", "MNL", "--run_dir", "run")
    assert "wealth = LN(income)" in tcnet("export", "--ckpt_path", "run", "--output", "model.onnx").err
    new = frame.filter(pl.col("trip") < 15).with_columns(wealth=pl.col("income").log())
    assert_serves_as_predict("run", new.partition_by("trip"))


def test_a_wide_tables_model_takes_rows(monkeypatch):
    released = Path(__file__).parents[1] / "released/format1/layouts"
    assert tc.export(released / "wide_mnl.ckpt", "model.onnx") == ["item", "cost", "time", "log_income"]
    wide = pl.read_csv(released / "survey.csv").filter(car_ok=1)[:1]
    expected = tc.predict(released / "wide_mnl.ckpt", wide)
    rows = {name: [wide[f"{item}_{name}"].item() for item in expected["item"]] for name in ("cost", "time")}
    rows = expected.with_columns(pl.DataFrame(rows), log_income=np.log(wide["income"].item()))
    np.testing.assert_allclose(served("model.onnx", rows), expected["probability"], atol=1e-5)


@pytest.mark.slow
def test_a_large_offset_a_missing_level_and_columns_with_two_roles():
    frame = FRAME.with_columns(
        pl.col("mode").rank("dense").cast(float).cast(str),
        pl.col("purpose").replace({"work": None}),
        cost=pl.col("cost") + 1.7e9,
        open=((pl.col("cost") < 8) | (pl.col("chosen") == 1)).cast(int),
    )
    columns = TRIP_COLUMNS | {"item_features": ["cost", "time", "open"], "available": "open"}
    run = tc.fit(tc.LongTable(frame, **columns), "MNL")
    tc.export(run, "model.onnx")
    new = frame.filter(pl.col("trip") < 15).with_columns(pl.col("mode").cast(float).cast(int))
    far = new.with_columns(time=pl.col("time").round() + 1e6)
    assert_serves_as_predict(run, [*new.partition_by("trip"), *far.drop_nulls("time").partition_by("trip")])


class Positional(tc.ChoiceModel):
    class Net(nn.Linear):
        def forward(self, batch):
            return super().forward(batch.item_numbers)[..., 0] + torch.ones_like(batch.item).cumsum(1)

    def build(self, schema):
        return self.Net(len(schema.item_numbers), 1)


@pytest.mark.slow
def test_what_a_file_cannot_hold_is_refused_and_nothing_is_written():
    data = tc.LongTable(FRAME, **TRIP_COLUMNS)
    with pytest.raises(tc.ChoiceError, match="differs from `predict`"):
        tc.export(tc.fit(data, Positional(), **QUICK), "model.onnx")
    with pytest.raises(tc.ChoiceError, match="whole baskets"):
        tc.export(tc.fit(table(baskets(30), "multi"), "DeepMNL", **QUICK), "model.onnx")
    clash = tc.LongTable(FRAME.rename({"cost": "probability"}), **TRIP_COLUMNS | {"item_features": ["probability"]})
    with pytest.raises(tc.ChoiceError, match="'probability' would stand for two things"):
        tc.export(run := tc.fit(clash, "MNL"), "model.onnx")
    with pytest.raises(tc.ChoiceError, match="`taken` needs the task `sequential`"):
        tc.export(run, "model.onnx", taken="cart")
    assert not list(Path().glob("*.onnx*"))


@pytest.mark.slow
def test_a_model_with_history_is_exported_only_for_newcomers():
    run = tc.fit(tc.LongTable(FRAME.with_columns(who=pl.col("trip") % 10), **TRIP_COLUMNS, customer="who"), **QUICK)
    with pytest.raises(tc.ChoiceError, match="--newcomers"):
        tc.export(run, "model.onnx")
    tc.export(run, "model.onnx", newcomers=True)
    assert_serves_as_predict(run, NEW.partition_by("trip"))
