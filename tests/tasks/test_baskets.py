import itertools
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from tcnet_lightning.core.batch import DuplicateGroups
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.nets.tcnet.paper import TCNetwork
from tcnet_lightning.tasks.decoding import BasketDecoder
from tcnet_lightning.tasks.stop import StopBaskets
from tests.batches import make_batch, make_schema

SCHEMA = make_schema("multi")


class Pair(nn.ModuleList):
    """An ensemble that has only `forward`."""

    def forward(self, batch):
        return torch.stack([net(batch) for net in self])


class Model(ChoiceModel):
    def __init__(self, stop=True, candidate_flag=False, pair=False, samples=256):
        super().__init__()
        torch.manual_seed(0)
        self.attach(SCHEMA)
        self.eval()

    def build(self, schema):
        settings = self.hparams
        nets = [TCNetwork(schema, 8, 2, 0.0, None, settings.candidate_flag, settings.stop) for _ in range(2)]
        return Pair(nets) if settings.pair else nets[0]

    def build_task(self, schema):
        return StopBaskets(schema, self.hparams.samples) if self.hparams.stop else super().build_task(schema)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def basket_batch(situations=6, width=4, seed=1):
    batch = make_batch(SCHEMA, situations, width, seed)
    marked = torch.rand(situations, width, generator=torch.Generator().manual_seed(seed)) < 0.6
    return replace(batch, chosen=batch.offered & marked)


def orders(model, batch, situation):
    """The probability of every sequence of items that ends in stop, from one plain pass for each prefix."""
    one, found = batch.select([situation]), {}

    def visit(prefix, chance):
        candidates = one.offered.clone()
        candidates[0, list(prefix)] = False
        if not candidates.any():
            found[prefix] = chance
            return
        options = [*candidates[0].nonzero()[:, 0].tolist(), -1]
        utilities = model.net(replace(one, candidates=candidates)).reshape(-1, candidates.shape[1] + 1)
        *items, stop = utilities[:, options].softmax(1).mean(0).tolist()
        found[prefix] = chance * stop
        for slot, probability in zip(options, items, strict=False):
            visit((*prefix, slot), chance * probability)

    visit((), 1.0)
    return found


@pytest.mark.parametrize("settings", [{}, {"candidate_flag": True}, {"pair": True}])
@pytest.mark.parametrize(("samples", "tolerance"), [(256, 0.04), (8192, 0.008)])
def test_sampled_inclusion_matches_enumeration(settings, samples, tolerance):
    model, batch = Model(samples=samples, **settings), basket_batch()
    exact = torch.zeros(batch.item.shape)
    for situation in range(len(batch)):
        for order, chance in orders(model, batch, situation).items():
            exact[situation, list(order)] += chance
    assert exact[batch.offered].std() > 0.1
    torch.testing.assert_close(model.probabilities(batch), exact, atol=tolerance, rtol=0)


def test_items_too_rare_to_be_drawn_still_get_their_probability():
    model, batch = Model(), basket_batch()
    model.net.body.head.weight *= 0.3

    class Reluctant(nn.Module):
        def __init__(self, net):
            super().__init__()
            self.net = net

        def forward(self, batch):
            return self.net(batch) + 12 * (torch.arange(5) == 4)

    model.net = Reluctant(model.net)
    exact = [sum(p for order, p in orders(model, batch, 0).items() if slot in order) for slot in range(4)]
    assert 0 < max(exact) < 1e-4
    assert model.probabilities(batch)[0].tolist() == pytest.approx(exact, rel=0.01)


def test_inclusion_ignores_slots_neighbours_and_the_global_seed():
    model, batch = Model(), basket_batch(12, 6)
    whole = model.probabilities(batch)
    order = torch.tensor([3, 0, 5, 1, 4, 2])
    per_slot = ("item", "item_numbers", "item_codes", "offered", "candidates", "chosen")
    shuffled = replace(batch, **{name: getattr(batch, name)[:, order] for name in per_slot})
    torch.manual_seed(5)
    torch.testing.assert_close(model.probabilities(shuffled), whole[:, order], atol=1e-7, rtol=0)
    for situation, size in enumerate(batch.offered.sum(1)):
        alone = replace(batch, **{name: getattr(batch, name)[:, :size] for name in per_slot}).select([situation])
        torch.testing.assert_close(model.probabilities(alone)[0], whole[situation, :size], atol=1e-7, rtol=0)


@pytest.mark.parametrize("stop", [False, True])
def test_twins_change_nothing(stop):
    model, kind = Model(stop), torch.tensor([0, 1, 0, 2, 1, 0])
    batch = replace(basket_batch().select(kind), index=torch.arange(6))
    batch.chosen = batch.offered & basket_batch(seed=2).chosen
    shared = replace(batch, duplicates=DuplicateGroups(torch.tensor([0, 1, 3]), kind))
    torch.testing.assert_close(model.probabilities(shared), model.probabilities(batch))
    losses = [(torch.manual_seed(0), model.task.loss(model.net, one))[1] for one in (shared, batch)]
    torch.testing.assert_close(*losses)


def test_growing_encodes_each_assortment_once_and_scores_each_partial_basket_once():
    model, batch = Model(), basket_batch()
    encoded, decoded = [], []
    model.net.body.assortment.register_forward_hook(lambda _, __, output: encoded.append(len(output)))
    model.net.body.cross.register_forward_hook(lambda _, __, output: decoded.append(len(output)))
    list(
        BasketDecoder(model.net, batch, False).grow(
            torch.arange(6).repeat(500), lambda baskets: torch.rand(len(baskets))
        )
    )
    assert encoded == [6]
    assert len(decoded) <= 4 and sum(decoded) <= (2 ** batch.offered.sum(1)).sum()


def test_stop_loss_and_score_average_to_the_mean_over_orders():
    model, batch, repeats = Model(), basket_batch(), 4000
    assert (batch.chosen == batch.offered).all(1).any() and (batch.chosen.sum(1) > 1).any()
    many = replace(batch.select(torch.arange(6).repeat(repeats)), index=torch.arange(6 * repeats))
    loss, score = (
        values.view(repeats, 6).mean(0)
        for values in (model.task.loss(model.net, many), model.task.cross_entropy(model.net, many))
    )
    for situation in range(6):
        basket, chances = batch.chosen[situation].nonzero()[:, 0].tolist(), orders(model, batch, situation)
        own = [chances[order] for order in itertools.permutations(basket)]
        expected = -sum(map(math.log, own)) / len(own) - math.log(len(own))
        assert loss[situation] == pytest.approx(expected, rel=0.05)
        assert score[situation] == pytest.approx(expected, rel=0.02)
        assert expected >= -math.log(sum(own)) - 1e-6


def test_threshold_head_trains_members_apart_and_mixes_their_probabilities():
    model, batch = Model(stop=False, pair=True), basket_batch()
    members, labels = model.net(batch).sigmoid(), batch.chosen.float()

    def cross_entropy(probabilities):
        return (nn.functional.binary_cross_entropy(probabilities, labels, reduction="none") * batch.offered).sum(1)

    torch.testing.assert_close(model.task.loss(model.net, batch), sum(map(cross_entropy, members)) / 2)
    torch.testing.assert_close(model.probabilities(batch), members.mean(0) * batch.offered)
    model.task.score(scores := model.task.new_scores(), model.net, batch)
    assert scores.compute()["cross_entropy"] == pytest.approx(cross_entropy(members.mean(0)).mean())
