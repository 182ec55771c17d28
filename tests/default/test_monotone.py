from dataclasses import replace

import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tcnet_lightning as tc
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NO_PURCHASE
from tcnet_lightning.optim.boosting import tail_slopes
from tcnet_lightning.tasks.base import log_softmax, mix
from tests.batches import make_batch
from tests.default.nets import KINDS, directed_schema, random_net
from tests.tables import TRIP_COLUMNS, trips


def moved(batch, feature, value):
    """With this value of a feature for the first item of each set."""
    numbers = batch.item_numbers.clone()
    numbers[:, 0, feature] = value
    return replace(batch, item_numbers=numbers)


@pytest.mark.parametrize(("task", "stop"), KINDS)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), no_purchase=st.booleans(), flag=st.booleans(), linear=st.booleans())
@torch.no_grad()
def test_no_probability_moves_the_wrong_way_for_any_weights_and_inputs(task, stop, seed, no_purchase, flag, linear):
    schema = directed_schema(task, no_purchase=no_purchase)
    net = random_net(schema, seed, 0.7, stop=stop, candidate_flag=flag, linear_attention=linear).double()
    net.blend_weights.normal_(0.7, 0.5)
    net.blend_weights[0].abs_()  # or nothing may respond
    batch = make_batch(schema, 60, seed=seed).double()  # which has sets of one
    batch.item[:, 0] = batch.item[:, 0].clamp(min=NO_PURCHASE + 1)
    batch.item_numbers *= torch.randn(60, 1, 1).exp()  # from near ties to far beyond the range, and negative prices
    batch.candidates[:, 0] = True

    def first(batch):
        utilities = net(batch)
        if task == "multi" and not stop:
            return mix(torch.nn.functional.logsigmoid(utilities))[:, 0]
        return mix(log_softmax(utilities, batch.candidates))[:, 0]

    for feature, direction in (0, -1), (1, 1):
        now = batch.item_numbers[:, 0, feature]
        for step in 0.01, 1.0, 1000.0:
            gain = first(moved(batch, feature, now + direction * step)) - first(batch)
            assert gain.min() > -1e-9 and gain.max() > 0


@torch.no_grad()
def test_a_rivals_price_changes_how_two_other_items_compare():
    schema = directed_schema()
    net, batch = random_net(schema, noise=0.5), make_batch(schema, 20)
    batch.offered[:] = batch.candidates[:] = True
    cheap, dear = (net(moved(batch, 0, value)) for value in (-2, 2))
    assert (dear - cheap)[..., 1:].min() >= 0 and (dear - cheap)[..., 1:].std(-1).min() > 1e-3


@torch.no_grad()
def test_beyond_the_range_every_part_falls_linearly_at_least_at_its_mean_slope():
    schema = directed_schema()
    net, batch = random_net(schema, noise=0.5), make_batch(schema, 40)
    net.logit.coefficients.copy_(-net.logit.coefficients.abs())
    sides = net.trees.sides(net.trees.columns(net.encodings(batch)).flatten(1))
    net.trees.tails = tail_slopes(net.trees, net.encodings, sides)
    for name in "nets", "logit", "trees":
        low, high, far, farther = (getattr(net.parts(moved(batch, 0, x)), name)[..., 0] for x in (-3, 3, 9, 15))
        assert (high - far >= low - high - 1e-4).all() and (low - high).max() > 0.1
        torch.testing.assert_close(far - farther, high - far, atol=1e-4, rtol=1e-4)


def test_a_direction_holds_against_the_data():
    frame = trips(400).with_columns(-pl.col("cost"))
    model = tc.load(tc.fit(tc.LongTable(frame, **TRIP_COLUMNS, monotone={"cost": "decreasing"})))
    car = frame["mode"] == "car"
    before, after = (tc.predict(model, frame.with_columns(pl.col("cost") + car.cast(int) * step)) for step in (0, 2))
    assert (after["probability"] - before["probability"]).filter(car).max() < 1e-6
    assert not model.model.net.logit.active.all()


def test_one_mistyped_price_leaves_demand_falling():
    frame = trips(400)
    mistyped = frame.with_columns(frame["cost"].clone().scatter([0, 200, 400], 5000.0))
    model = tc.load(tc.fit(tc.LongTable(mistyped, **TRIP_COLUMNS), tc.TCNet(trees=False)))
    assert model.schema.item_numbers[0].range[1] > 4000
    car = (pl.col("mode") == "car").cast(int)
    costs = [frame.with_columns(pl.col("cost") * (1 - car) + cost * car) for cost in (9, 90)]
    usual, dear = (tc.predict(model, each).filter(mode="car")["probability"].mean() for each in costs)
    assert dear < usual / 100


def test_conflicting_directions_are_refused():
    with pytest.raises(ChoiceError, match="`per_km` follows"):
        tc.TCNet().attach(directed_schema(monotone_conflicts=("`per_km` follows from `cost`.",)))


@pytest.mark.parametrize("name", ["ModeCanada", "Swissmetro"])
@torch.no_grad()
@pytest.mark.slow
def test_no_traveller_likes_a_mode_more_when_it_costs_more(real_data, name):
    data = getattr(tc, name)(data_dir=str(real_data / name.lower()))
    trained = tc.load(tc.fit(data, trainer={"max_epochs": 2}))
    model, batch = trained.model, next(iter(trained.prepare_data().batches("test")))
    feature, cost = next((k, number) for k, number in enumerate(model.schema.item_numbers) if number.name == "cost")
    before = model.probabilities(batch)
    above_zero = (batch.item_numbers[..., feature] + cost.centre / cost.scale).clamp(min=0)
    for item in range(1, len(model.schema.items)):
        own = (batch.item == item) & batch.offered
        for factor in 1.01, 1.1, 1.5, 10:
            numbers = batch.item_numbers.clone()
            numbers[..., feature] += own * (factor - 1) * above_zero
            change = (model.probabilities(replace(batch, item_numbers=numbers)) - before)[own]
            assert change.max() < 1e-6 and change.mean() < 0
