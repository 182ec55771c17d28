from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tcnet_lightning.core.batch import DuplicateGroups
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NO_PURCHASE, CategoricalFeature
from tcnet_lightning.nets.inputs.encodings import (
    MAX_RAMPS,
    Encodings,
    Features,
    PiecewiseLinearEncoding,
    ShrunkEmbedding,
)
from tcnet_lightning.nets.tcnet.ensemble import TCEnsemble
from tcnet_lightning.nets.tcnet.trees import column_chances
from tests.batches import make_batch, make_schema, plant_trees

SLOTS = ("item", "item_numbers", "item_codes", "offered", "candidates", "chosen")
KINDS = pytest.mark.parametrize(
    ("task", "stop"), [("single", False), ("sequential", False), ("multi", False), ("multi", True)]
)


def make_net(schema, members=3, **options):
    """With every weight disturbed, so that no path is switched off."""
    torch.manual_seed(0)
    net = TCEnsemble(schema, 16, 2, members=members, **options).eval()
    for parameter in net.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    if schema.task == "single":
        plant_trees(net.trees, len(column_chances(net.encodings)))
        net.shares.fill_(1)
    return net


def in_slots(batch, slots):
    return replace(batch, **{name: getattr(batch, name)[:, slots] for name in SLOTS})


def test_ramps_span_the_piecewise_linear_functions():
    knots, heights = torch.tensor([-2.0, -0.5, 0.0, 3.0]), torch.tensor([1.0, -1.0, 4.0, 2.0])
    ramps, values = PiecewiseLinearEncoding({1: knots}), torch.linspace(-4, 5, 50)
    columns = ramps(torch.stack([torch.randn(50), values], 1)) / ramps.height + ramps.mean
    assert_close(heights[0] + columns @ heights.diff(), torch.tensor(np.interp(values, knots, heights)).float())


def test_many_numbers_get_fewer_ramps_each():
    number = replace(make_schema().item_numbers[0], knots=tuple(torch.linspace(-3, 3, 65).tolist()))
    assert len(Features([number], [], 0, relative=False).ramps.source) == 64
    assert len(Features([number] * 20, [], 0, relative=True).ramps.source) <= MAX_RAMPS


def test_a_rare_level_counts_for_less_and_an_unseen_one_for_nothing():
    sizes = ShrunkEmbedding(CategoricalFeature("kind", ("?", "a", "b", "c"), (0, 500, 500, 2)))(torch.arange(4)).norm(
        dim=1
    )
    assert sizes[0] == 0 < sizes[3] < sizes[1] / 4


def test_a_dropped_feature_goes_whole_and_for_the_whole_set():
    schema = make_schema()
    features, batch = Features(schema.item_numbers, schema.item_codes, 0.5, relative=True), make_batch(schema, 40)
    inputs = batch.item_numbers, batch.item_codes, batch.offered
    torch.manual_seed(0)
    noisy, clean = features(*inputs), features.eval()(*inputs)
    for feature in range(features.count):
        own = features.owner == feature
        lost = (noisy[..., own] == 0).all(2).all(1)
        assert lost.any() and not lost.all()
        assert_close(noisy[~lost][..., own], 2 * clean[~lost][..., own])


def test_no_purchase_is_no_part_of_the_sets_mean():
    schema = make_schema(no_purchase=True)
    batch, encodings = make_batch(schema), Encodings(schema, True, 0)
    batch.item[:], batch.offered[:] = torch.arange(6, 0, -1), True
    assert batch.item[0, -1] == NO_PURCHASE
    assert_close(encodings(batch).items[:, :5], encodings(in_slots(batch, slice(5))).items)


@KINDS
def test_order_padding_and_neighbours_change_nothing(task, stop):
    schema = make_schema(task)
    net, batch = make_net(schema, stop=stop), make_batch(schema, 30, 8)
    batch = replace(batch, candidates=batch.candidates & ~(stop & (batch.item % 3 == 0)) | batch.chosen)
    together = net(batch)
    assert together.shape == (3, 30, 8 + stop)
    for position in range(6):
        slots = torch.randperm(int(batch.offered[position].sum()))
        alone = in_slots(batch.select(slice(position, position + 1)), slots)
        slots, used = slots.tolist() + [8] * stop, alone.candidates[0].tolist() + [True] * stop
        assert_close(net(alone)[:, 0, used], together[:, position, slots][:, used], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("kinds", [1, 4])
@pytest.mark.parametrize("flag", [False, True])
def test_shared_work_gives_the_same_utilities(members, kinds, flag):
    schema = make_schema("sequential")
    net, kind = make_net(schema, members, candidate_flag=flag), torch.arange(40) % kinds
    batch = make_batch(schema, 4, 8, seed=2).select(kind)
    batch.candidates = batch.offered & (torch.rand(40, 8) < 0.7) | batch.chosen
    duplicates, expected = (
        replace(batch, duplicates=DuplicateGroups(torch.arange(kinds), kind)),
        net(batch)[:, batch.candidates],
    )
    for utilities in (net(duplicates), net.decode(duplicates, net.encode(batch))):
        assert_close(utilities[:, batch.candidates], expected, atol=1e-4, rtol=1e-4)


@KINDS
def test_every_trained_weight_has_a_finite_gradient_despite_outliers(task, stop):
    schema = make_schema(task)
    net, batch = make_net(schema, stop=stop).train(), make_batch(schema)
    batch.item_numbers[0, 0], batch.customer_numbers[1] = 1e6, -1e6
    utilities = net(batch)
    gradients = torch.autograd.grad(utilities.sum(), [each for each in net.parameters() if each.requires_grad])
    assert utilities.abs().max() < 100 and all(gradient.isfinite().all() for gradient in gradients)


def test_attention_falls_on_present_items():
    schema = make_schema("sequential")
    batch = make_batch(schema)
    layers = make_net(schema).attention(batch)
    for name, present in {"assortment": batch.offered, "candidates": batch.candidates, "cross": batch.offered}.items():
        assert_close((layers[name] * present[:, None, None]).sum(-1), torch.ones(5, 2, 6))


def test_refusals():
    with pytest.raises(ChoiceError, match="members"):
        TCEnsemble(make_schema(), 8, 2, members=0)
    with pytest.raises(ChoiceError, match="look alike"):
        TCEnsemble(make_schema(item_numbers=0, levels=()), 8, 2, item_ids=False)
