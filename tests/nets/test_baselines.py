"""Each baseline against its formula, written for one situation at a time without padding."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from tcnet_lightning.core.batch import DuplicateGroups
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import NO_PURCHASE, NumericFeature
from tcnet_lightning.nets.assortnet import AssortNetwork
from tcnet_lightning.nets.deep_mnl import DeepMNLNetwork
from tcnet_lightning.nets.fatenet import FATENetwork
from tcnet_lightning.nets.mixtures import DLCLNetwork, MixedMNLNetwork
from tcnet_lightning.nets.parts import SoftClip
from tcnet_lightning.nets.sdanet import SDANetwork
from tests.batches import make_batch, make_schema

BARE = {"item_numbers": 0, "customer_numbers": 0, "levels": ()}
SCHEMAS = {
    "features": make_schema("sequential"),
    "ids": make_schema("sequential", **BARE),
    "customers": make_schema(item_numbers=0, levels=()),
    "large catalogue": make_schema("sequential", items=300, largest_set=6),
    "large catalogue of ids": make_schema(items=300, largest_set=6, **BARE),
}


def network(sequence, x, activation):
    *hidden, last = [layer for layer in sequence if hasattr(layer, "weight")]
    for layer in hidden:
        x = activation(x @ layer.weight.T + layer.bias)
    return x @ last.weight.T + last.bias


def deep_mnl(net, one):
    assert len(net.utility) == 3
    return network(net.utility, net.rows(one)[0], F.relu)[:, 0]


def fatenet(net, one):
    x = net.rows(one)[0]
    context = F.selu(network(net.phi, x, F.selu)).mean(0)
    first = torch.cat([net.own.weight, net.context.weight], 1)
    hidden = F.selu(torch.cat([x, context.expand(len(x), -1)], 1) @ first.T + net.own.bias)
    return network(net.utility, hidden, F.selu)[:, 0]


def sdanet(net, one):
    utilities = 0
    for k in range(24):
        f = net.rows(one)[0] @ net.scores.weight[k] + net.scores.bias[k]
        w, r = (network(each, f[:, None], torch.tanh).mean() for each in (net.weight, net.reference))
        utilities += w * torch.where(f > r, torch.tanh(f - r), 1.5 * torch.tanh(f - r))
    return utilities


def assortnet(net, one, slots):
    places = one.item[0] - 1 if net.by_item else slots
    offer, scores = (torch.zeros(net.assortment.out_features).double() for _ in range(2))
    offer[places] = 1
    if net.scores is None:
        return (net.assortment.weight @ offer + net.assortment.bias)[places]
    rows = net.scores.rows
    item = network(net.scores.item, rows.items(one)[0], F.relu)
    customer = network(net.scores.customer, torch.cat([rows.customers(one)[0], torch.ones(1)]), F.relu)
    scores[places] = item @ (1 + customer / 8) / 8
    return (scores + net.gain * (net.assortment.weight @ torch.cat([offer, scores]) + net.assortment.bias))[places]


def mixture(net, one):
    x = net.rows(one)[0]
    assert net.classes == min(x.shape[1], 64)
    probabilities = 0
    for k, share in enumerate(net.class_logits.softmax(0)):
        slopes = net.slopes.weight[k] + (net.context.weight[k] * x[:, k].mean() if hasattr(net, "context") else 0)
        probabilities += share * (net.shared(one)[0] + x[:, : len(slopes)] @ slopes).softmax(0)
    return probabilities.log()


FORMULAS = {
    DeepMNLNetwork: deep_mnl,
    FATENetwork: fatenet,
    SDANetwork: sdanet,
    AssortNetwork: assortnet,
    MixedMNLNetwork: mixture,
    DLCLNetwork: mixture,
}


def shaken(kind, schema):
    torch.manual_seed(0)
    net = kind(schema).double()
    for parameter in net.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return net


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
@pytest.mark.parametrize("kind", FORMULAS)
def test_formula_and_gradients(kind, schema):
    net, batch = shaken(kind, schema), make_batch(schema, 6).double()
    utilities = net(batch)
    for row in range(len(batch)):
        one, slots = batch.select([row]), batch.candidates[row].nonzero()[:, 0]
        per_slot = ("item", "item_numbers", "item_codes", "offered", "candidates", "chosen")
        one = replace(one, **{name: getattr(one, name)[:, slots] for name in per_slot})
        expected = assortnet(net, one, slots) if kind is AssortNetwork else FORMULAS[kind](net, one)
        torch.testing.assert_close(utilities[row, slots], expected)
    assert utilities.isfinite().all()
    utilities.masked_fill(~batch.candidates, -torch.inf).log_softmax(1)[batch.chosen].sum().backward()
    assert all(each.grad is not None and each.grad.isfinite().all() for each in net.parameters())


@pytest.mark.parametrize("kind", FORMULAS)
def test_extreme_values_and_mixed_precision_stay_finite(kind):
    net, batch = kind(SCHEMAS["features"]), make_batch(SCHEMAS["features"])
    batch = replace(batch, item_numbers=batch.item_numbers.sign() * 1e6, customer_numbers=batch.customer_numbers * 1e6)
    with torch.autocast("cpu", torch.bfloat16):
        assert net(batch).isfinite().all()
    assert net(batch).isfinite().all()


@pytest.mark.parametrize("kind", FORMULAS)
def test_a_net_that_could_not_tell_items_apart_is_refused(kind):
    with pytest.raises(ChoiceError, match="item_ids"):
        kind(SCHEMAS["customers"], item_ids=False)


def test_assortnet_treats_an_unseen_item_as_the_mean_of_the_known_ones():
    net, batch = shaken(AssortNetwork, SCHEMAS["ids"]), make_batch(SCHEMAS["ids"], 20)
    unseen, *seen = (net(replace(batch, item=batch.item.index_fill(1, torch.tensor(0), k))) for k in range(13))
    torch.testing.assert_close(unseen[:, 1:], torch.stack(seen).mean(0)[:, 1:])


def test_assortnet_by_slot_keeps_a_place_for_no_purchase_and_takes_sets_larger_than_in_training():
    schema = make_schema(items=300, largest_set=4, no_purchase=True)
    net, batch = shaken(AssortNetwork, schema), make_batch(schema, 30).double()
    last = torch.arange(6) == batch.offered.sum(1, keepdim=True) - 1
    batch.item = batch.item.clamp(min=2).masked_fill(last, NO_PURCHASE)
    net.assortment.weight.data.zero_()
    added = (net(batch) - net.scores(batch)) / net.gain
    by_slot = F.pad(net.assortment.bias[1:], (0, 3))
    expected = torch.where(last, net.assortment.bias[0], by_slot)
    torch.testing.assert_close(added[batch.offered], expected[batch.offered])


def test_taming_keeps_ordinary_numbers_and_undoes_an_outliers_scale():
    ordinary, wild = (
        NumericFeature("a", 0, 1, (-3, -0.7, 0, 0.7, 3)),
        NumericFeature("b", 0, 1, (-0.002, -0.001, 0, 0.001, 80)),
    )
    tamed = SoftClip((ordinary, wild))(torch.tensor([[-3.0, -0.002], [2.0, 0.001], [5 * torch.e, 80]]))
    torch.testing.assert_close(tamed[:2], torch.tensor([[-3, -1], [2, 0.5]]))
    assert tamed[2, 0] == pytest.approx(10) and tamed[2, 1] < 60


@pytest.mark.parametrize("family", [DeepMNLNetwork, FATENetwork, SDANetwork])
def test_twins_share_work_and_keep_their_own_candidates(family):
    schema, kind = SCHEMAS["features"], torch.arange(20) % 3
    net, batch = family(schema), make_batch(schema, 3).select(kind)
    batch.candidates = batch.offered & (torch.rand(20, 6) < 0.6) | batch.chosen
    torch.testing.assert_close(net(replace(batch, duplicates=DuplicateGroups(torch.arange(3), kind))), net(batch))


def test_sdanets_interpolation_in_training_gives_the_exact_utilities_and_gradients():
    schema = make_schema("single")
    net, batch = SDANetwork(schema), make_batch(schema, 200)

    def outcome():
        utilities = net(batch)[batch.offered]
        return utilities, torch.cat(
            [each.flatten() for each in torch.autograd.grad(utilities.square().mean(), [*net.parameters()])]
        )

    with torch.enable_grad():
        (rough, rough_gradient), (exact, gradient) = outcome(), (net.eval(), outcome())[1]
    assert 0 < (rough - exact).abs().max() < 1e-3
    assert (rough_gradient - gradient).norm() < 1e-3 * gradient.norm()
