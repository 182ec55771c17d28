from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tests import shopping
from tests.shopping import GOODS, baskets, fit, paper_net, with_predictions

FRAME = baskets(200)
SHELF = pl.DataFrame({"basket": "007", "good": ["tea", "$new^$", "cake"], "price": 2.0, "cart": [1, 0, 0]})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(FRAME, run_dir=tmp_path_factory.mktemp("run"), task="sequential", **paper_net())


def test_the_command_writes_each_figure_with_its_table(run, tcnet):
    tcnet("explain", "--ckpt_path", run.path, "--situations", "3", "14")
    drawn = "attention", "importance", "responses", "calibration"  # five items are too few for a t-SNE map
    names = {f"{name}.{ending}" for name in drawn for ending in ("png", "csv")} | {"latents.csv", "pairs.csv"}
    assert {path.name for path in (run.path / "explain").iterdir()} == names
    weights = pl.read_csv(run.path / "explain/attention.csv")
    assert weights["situation"].unique(maintain_order=True).to_list() == [3, 14]
    assert np.allclose(weights.group_by("situation", "layer", "item").agg(pl.sum("weight"))["weight"], 1)
    items = pl.read_csv(run.path / "explain/latents.csv")
    assert sorted(items["item"]) == GOODS and items.width == 4 + 16
    sales = dict(FRAME.group_by("good").agg(pl.col("bought").dot("weight")).rows())
    assert [sales[item] for item in items["item"]] == sorted(sales.values(), reverse=True)
    assert "no situation '999'" in tcnet("explain", "--ckpt_path", run.path, "--situations", "999", fails=True).err


@pytest.mark.parametrize(("situations", "ids"), [(14, ["14"]), ("14", ["14"]), (np.array([0, 14]), ["0", "14"])])
def test_python_may_name_situations_as_it_holds_them(run, situations, ids):
    assert list(tc.explain(run, "out", situations)["attention"]["situation"].unique()) == ids


def test_labels_follow_the_items_of_an_input_table(run):
    found = tc.explain(run, "out", input=SHELF, taken="cart")
    cross = found["attention"].filter(layer="cross", situation="007")
    assert set(cross["item"]) == {"$new^$", "cake"} and set(cross["to"]) == {"$new^$", "cake", "tea (taken)"}
    assert "calibration" not in found

    # The same situation by hand, in another order of slots.
    model = tc.load(run).model
    (price,), code, none = model.schema.item_numbers, model.schema.items.levels.index, torch.zeros(1, 3, 0).long()
    batch = tc.Batch(
        item=torch.tensor([[0, code("tea"), code("cake")]]),
        item_numbers=torch.full((1, 3, 1), (2 - price.centre) / price.scale),
        item_codes=none,
        customer_numbers=none[:, 0].float(),
        customer_codes=none[:, 0],
        offered=torch.tensor([[True, True, True]]),
        candidates=torch.tensor([[True, False, True]]),
        chosen=None,
        weight=torch.ones(1),
        index=torch.zeros(1).long(),
    )
    expected = model.net.attention(batch)["cross"][0, :, 2, 1].mean().item()
    assert cross.filter(item="cake", to="tea (taken)")["weight"].item() == pytest.approx(expected, abs=1e-6)
    latent = found["latents"].filter(item="cake").select("^latent_.*$").row(0)
    assert latent == pytest.approx(model.net.latents(batch)[0, 2].tolist(), abs=1e-5)


def test_calibration_pools_the_weighted_test_rows():
    run = fit(FRAME, "DeepMNL", "run", epochs=5)
    found, rows = tc.explain(run), with_predictions(run, FRAME.filter(split="test")).sort("probability")
    assert found["calibration"]["rows"].sum() == len(rows)
    start = 0
    for line in found["calibration"].itertuples():
        own, start = rows[start : start + line.rows], start + line.rows
        expected = np.average(own["probability", "bought"].to_numpy(), axis=0, weights=own["weight"])
        assert [line.predicted, line.observed] == pytest.approx(expected, abs=1e-6)
        assert line.low - 1e-9 <= line.observed <= line.high + 1e-9
    with pytest.raises(tc.ChoiceError, match="no attention layers"):
        tc.explain(run, situations=["4"])


def test_the_default_tcnet_with_the_stop_head_and_no_purchase():
    model = {"class_path": "TCNet", "init_args": {"head": "stop", "samples": 16}}
    found = tc.explain(fit(baskets(50, empty=0.3), model, "run", epochs=1, data={"no_purchase": True}))
    assert set(found["attention"]["layer"]) == {"assortment"} and "no_purchase" in set(found["attention"]["to"])
    assert set(found["latents"]["item"]) == {*GOODS, "no_purchase"}


def test_mnl_gives_its_coefficients_even_once_its_data_is_gone(tcnet):
    FRAME.write_csv("baskets.csv")
    run = tc.fit(shopping.table("baskets.csv", "sequential"), "MNL", run_dir="run")
    assert list(tc.explain(run)) == ["coefficients", "importance", "responses", "pairs", "calibration"]
    Path("baskets.csv").unlink()
    outcome = tcnet("explain", "--ckpt_path", "run", "--output", "out")
    assert "price" in outcome.out and "no calibration" in outcome.err
    expected = tc.load(run).model.coefficients()["coefficient"].tolist()
    assert pl.read_csv("out/coefficients.csv")["coefficient"].to_list() == pytest.approx(expected)
