"""The three tasks, from a table through `fit` to predictions and baskets."""

from itertools import product

import numpy as np
import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tests import shopping
from tests.shopping import baskets, fit, paper_net, scores_at, with_predictions
from tests.test_lightning import MODELS

SETTINGS = {
    "stop": {"head": "stop", "samples": 16},
    "NestedLogit": {"nests": {"drinks": ["coffee", "tea"]}},
    "MixedLogit": {"random": {"price": "normal"}, "draws": 50},
}
REFUSED = dict.fromkeys(["MNL", "MixedMNL", "DLCL"], ("multi",))
REFUSED |= dict.fromkeys(["NestedLogit", "MixedLogit", "LatentClass"], ("sequential", "multi"))
FRAME = baskets(600)
SHELF = pl.DataFrame({"basket": 1, "good": shopping.GOODS, "price": 3.0, "cart": [0, 0, 0, 0, 1]})


def steps(frame):
    """Each basket's last item as the label, with the others taken."""
    last = pl.col("bought").cum_sum().over("basket") == pl.col("bought").sum().over("basket")
    return frame.with_columns(cart=pl.col("bought") * ~last, bought=pl.col("bought") * last)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        "sequential": fit(FRAME, run_dir=folder / "sequential", task="sequential", epochs=12, **paper_net()),
        "threshold": fit(FRAME, run_dir=folder / "threshold", epochs=6, **paper_net()),
        "stop": fit(FRAME, run_dir=folder / "stop", epochs=30, **paper_net(head="stop", dropout=0.0)),
    }


@pytest.mark.parametrize(("name", "task"), [*product(MODELS, ["single", "sequential", "multi"]), ("TCNet", "stop")])
def test_every_model_trains_on_its_tasks_and_refuses_the_others(name, task):
    model = {"class_path": name, "init_args": SETTINGS.get("stop" if task == "stop" else name, {})}
    frame = baskets(100).with_columns(bought=(pl.col("price") == pl.col("price").min().over("basket")).cast(int))
    frame, task = steps(frame) if task == "single" else frame, task.replace("stop", "multi")
    if task in REFUSED.get(name, ()):
        with pytest.raises(tc.ChoiceError, match=f"cannot serve the task `{task}`"):
            fit(frame, model, "run", task)
        return
    run = fit(frame, model, "run", task, epochs=3, batch_size=12, training={"learning_rate": 0.02})
    assert run.metrics["val"]["cross_entropy"] < run.metrics["uniform"]["val"]["cross_entropy"]
    rows = with_predictions(run, frame)
    assert rows["probability"].is_between(0, 1).all() and ("predicted" in rows.columns) == (task == "multi")


def test_a_hidden_item_is_fair_fixed_for_scoring_and_new_in_each_epoch():
    data = shopping.table(frame := baskets(3000), "sequential")
    data.prepare()

    def labels(batches, epoch=0):
        batches.set_epoch(epoch)
        found = {}
        for batch in batches:
            whole = batch.chosen | batch.offered & ~batch.candidates
            assert (batch.chosen.sum(1) == 1).all() and (batch.chosen <= batch.candidates).all()
            assert whole.sum(1).tolist() == sizes[batch.index.numpy()].tolist()
            found |= zip(batch.index.tolist(), whole.cumsum(1)[batch.chosen].tolist(), strict=True)
        return found

    sizes = frame.group_by("basket").agg(pl.sum("bought")).sort("basket")["bought"].to_numpy()
    first, second = (labels(data.train_dataloader(), epoch) for epoch in (0, 1))
    assert np.mean([first[k] == second[k] for k in first]) == pytest.approx(np.mean(1 / sizes[list(first)]), abs=0.04)
    places = [place for k, place in first.items() if sizes[k] == 3]
    assert np.bincount(places)[1:] / len(places) == pytest.approx([1 / 3] * 3, abs=0.06)
    fixed = labels(data.val_dataloader())
    data.seed = 7
    assert labels(data.val_dataloader(), epoch=3) == fixed


def test_sequential_learns_what_goes_together(runs):
    rows = with_predictions(runs["sequential"], SHELF, taken="cart")
    chances = dict(rows["good", "probability"].rows())
    assert chances["tea"] == 0 and chances["milk"] > 0.9 and sum(chances.values()) == pytest.approx(1)


def test_the_threshold_head_refuses_a_cart_and_points_to_the_stop_head(runs):
    with pytest.raises(tc.ChoiceError, match="head stop"):
        tc.predict(runs["threshold"], SHELF, taken="cart")


def test_scores_of_explicit_steps_follow_from_their_predictions():
    run = fit(frame := steps(FRAME), "DeepMNL", "run", "sequential", data={"taken": "cart"})
    rows = with_predictions(run, frame.filter(split="test"))
    assert rows.filter(cart=1)["probability"].max() == 0
    own = rows.with_columns(rank=pl.col("probability").rank(descending=True).over("basket")).filter(bought=1)
    expected = {
        "cross_entropy": -own["probability"].log(),
        "hit_rate_at_3": own["rank"] <= 3,
        "reciprocal_rank": 1 / own["rank"],
    }
    for name, values in expected.items():
        assert run.metrics["test"][name] == pytest.approx(np.average(values, weights=own["weight"]), abs=1e-5)


@pytest.mark.parametrize("head", ["threshold", "stop"])
def test_multi_scores_follow_from_predictions(runs, head, tcnet):
    run, test = runs[head], FRAME.filter(split="test")
    rows, scores = with_predictions(run, test), run.metrics["test"]
    assert (rows["predicted"] == (rows["probability"] > scores["threshold"])).all()
    assert [scores["f1_loss"], scores["precision"], scores["recall"]] == pytest.approx(
        scores_at(rows, scores["threshold"])
    )
    assert f"{scores['f1_loss']:.4f}" in tcnet("test", "--ckpt_path", run.path).out

    uniform, sizes = run.metrics["uniform"]["test"], test.group_by("basket", "weight").len()
    assert uniform["f1_loss"] == pytest.approx(scores_at(rows, -1)[0])
    assert uniform["cross_entropy"] == pytest.approx(np.log(2) * np.average(sizes["len"], weights=sizes["weight"]))

    trained = tc.load(run)
    (batch,) = trained.prepare_data().batches("test")
    losses = trained.model.task.headline_losses(trained.model.net, batch)
    assert np.average(losses, weights=batch.weight) == pytest.approx(scores["f1_loss"])


@pytest.mark.parametrize("head", ["threshold", "stop"])
def test_multi_ignores_row_order_and_neighbours_and_predicts_only_what_is_offered(runs, head):
    frame = FRAME.head(300)
    whole = with_predictions(runs[head], frame)
    part = with_predictions(
        runs[head], frame.filter(pl.col("basket") % 7 == 0).sample(fraction=1, shuffle=True, seed=0)
    )
    both = part.join(whole, on=["basket", "good"])
    assert (both["probability"] - both["probability_right"]).abs().max() < 1e-5
    assert whole.filter(good="coffee")["probability"].mean() == pytest.approx(0.6, abs=0.1)

    frame = frame.with_columns(open=((pl.col("good") != "jam") | (pl.col("bought") == 1)).cast(int))
    training = {"thresholds": [0.0]}
    run = fit(frame, "DeepMNL", "run", epochs=1, data={"available": "open"}, training=training)
    rows = with_predictions(run, frame)
    assert (rows["predicted"] == rows["open"]).all()


def test_the_stop_head_learns_the_joint_pattern_that_the_threshold_head_cannot(runs):
    def coherent(run):
        drawn = tc.sample_baskets(run, SHELF, draws=1000).filter(pl.col("good") != "jam")
        sets = drawn.group_by("draw").agg(pl.col("good").sort().str.join(" "))["good"]
        return sets.is_in(["cake coffee", "milk tea"]).sum() / 1000

    assert coherent(runs["stop"]) > 0.85 and coherent(runs["threshold"]) < 0.3
    assert runs["stop"].metrics["test"]["cross_entropy"] < runs["threshold"].metrics["test"]["cross_entropy"] - 1.5


@pytest.mark.parametrize(
    ("head", "taken"), [("threshold", None), ("stop", None), ("stop", "cart"), ("sequential", "cart")]
)
def test_sampled_baskets_are_seeded_and_agree_with_predictions(runs, head, taken):
    shelves = pl.concat([SHELF.with_columns(basket=pl.lit(9), price=1.0), SHELF.tail(4)])
    drawn = tc.sample_baskets(runs[head], shelves, draws=3000, taken=taken)
    assert drawn["basket"].unique(maintain_order=True).to_list() == [9, 1]
    assert not drawn["basket", "draw", "good"].is_duplicated().any()
    rows = tc.predict(runs[head], shelves, taken=taken).join(
        drawn.group_by("basket", "good").len(), ["basket", "good"], "left"
    )
    assert (rows["len"].fill_null(0) / 3000).to_list() == pytest.approx(rows["probability"].to_list(), abs=0.05)
    again, other = (tc.sample_baskets(runs[head], shelves, draws=3000, taken=taken, seed=seed) for seed in (0, 1))
    assert drawn.equals(again) and not drawn.equals(other)


def test_completion_takes_the_likeliest_item_at_each_step(runs):
    assert tc.complete_baskets(runs["stop"], SHELF, taken="cart")["good"].to_list() == ["milk"]
    added, shelf = tc.complete_baskets(runs["sequential"], SHELF, items=9, taken="cart"), SHELF
    assert added["step"].to_list() == [1, 2, 3, 4]
    for good, probability in added["good", "probability"].rows():
        best = tc.predict(runs["sequential"], shelf, taken="cart").top_k(1, by="probability")
        assert best["good", "probability"].row(0) == (good, pytest.approx(probability, abs=1e-5))
        shelf = shelf.with_columns(cart=pl.col("cart") + (pl.col("good") == good))
    assert tc.complete_baskets(runs["sequential"], shelf, taken="cart").is_empty()
    with pytest.raises(tc.ChoiceError, match="no next item"):
        tc.complete_baskets(runs["threshold"], SHELF)


@pytest.mark.parametrize("head", ["threshold", "stop"])
@pytest.mark.parametrize("no_purchase", [False, True])
def test_empty_baskets(head, no_purchase):
    frame = baskets(150, empty=0.6)
    run = fit(frame, run_dir="run", data={"no_purchase": no_purchase}, **paper_net(head=head, samples=32))
    test, scores = frame.filter(split="test"), run.metrics["test"]
    assert scores["f1_loss"] == pytest.approx(scores_at(with_predictions(run, test), scores["threshold"])[0])
    assert "no_purchase" not in tc.sample_baskets(run, test, draws=5)["good"]
    if no_purchase:
        nothing = pl.col("good") == "no_purchase"
        either = pl.col("predicted").filter(nothing).sum() + pl.col("predicted").filter(~nothing).max()
        assert (tc.predict(run, test).group_by("basket").agg(either)["predicted"] == 1).all()


def test_the_stop_head_is_refused_for_other_tasks():
    with pytest.raises(tc.ChoiceError, match="stop head is for the task `multi`"):
        fit(baskets(30), run_dir="run", task="sequential", **paper_net(head="stop"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_inclusion_is_the_same_on_a_gpu(runs):
    trained = tc.load(runs["stop"])
    (batch,) = trained.prepare_data().batches("test")
    expected = trained.model.probabilities(batch)
    torch.testing.assert_close(trained.model.cuda().probabilities(batch.to("cuda")).cpu(), expected)


def test_a_misspelt_task_is_refused():
    with pytest.raises(tc.ChoiceError, match="`task` must be one of single, sequential, multi, not 'basket'"):
        shopping.table(FRAME, "basket")
