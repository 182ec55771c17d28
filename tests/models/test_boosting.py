from dataclasses import replace

import pytest
import torch

from tcnet_lightning.nets.tcnet.ensemble import TCEnsemble
from tcnet_lightning.nets.tcnet.trees import column_chances
from tcnet_lightning.optim.blending import blend
from tcnet_lightning.optim.boosting import boost
from tests.batches import make_batch, make_schema, plant_trees

SCHEMA = make_schema()


def choosing(batch, utilities):
    chances = utilities.masked_fill(~batch.offered, -torch.inf).softmax(1)
    return replace(batch, chosen=torch.arange(6) == chances.multinomial(1))


def loss(utilities, batch):
    return float(-utilities.masked_fill(~batch.offered, -torch.inf).log_softmax(1)[batch.chosen].mean())


def interaction(batch):
    return 2.5 * batch.item_numbers[..., 0].clamp(-1, 1) * batch.customer_numbers[:, :1].clamp(-1, 1)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return TCEnsemble(SCHEMA, 8, 2).eval().requires_grad_(False)


def drawn(utility, seed):
    batch = make_batch(SCHEMA, 1500, seed=seed)
    return choosing(batch, utility(batch))


def test_trees_learn_an_interaction_from_the_rows_that_weigh(net):
    train, val, test = (drawn(interaction, seed) for seed in range(3))
    contrary = drawn(lambda batch: -interaction(batch), 3)
    boost(net, [train, replace(contrary, weight=contrary.weight * 0)], [val])
    best, uniform = loss(interaction(test), test), loss(torch.zeros(1500, 6), test)
    assert loss(net.parts(test)[2], test) < best + (uniform - best) / 3


def test_trees_start_from_a_logit_that_is_true(net):
    net.logit.coefficients.normal_()
    boost(net, [drawn(net.logit, 0)], [drawn(net.logit, 1)])
    assert net.shares.tolist() == [0.5, 0.75, 0.5]
    test = drawn(net.logit, 2)
    assert loss(sum(net.parts(test)[1:]), test) < loss(net.logit(test), test) + 0.01


@pytest.mark.parametrize("shares", [(0.0, 1.0, 0.0), (0.8, 0.3, 0.6)])
def test_blending_recovers_the_shares_that_made_the_choices(net, shares):
    for weight in (net.body.head.weight, net.logit.coefficients, net.items.weight):
        weight.normal_(std=0.7)
    plant_trees(net.trees, len(column_chances(net.encodings)), 100)
    net.shares.copy_(torch.tensor(shares))
    batches = [drawn(lambda batch: net(batch)[0], seed) for seed in range(3)]
    net.shares.fill_(0.5)
    blend(net, [replace(batch, weight=batch.weight / 1000) for batch in batches])
    assert net.shares.tolist() == pytest.approx(shares, abs=0.1)


def test_trees_that_learn_nothing_get_no_say(net, monkeypatch):
    monkeypatch.setattr("tcnet_lightning.optim.boosting.MAX_TREES", 2)
    boost(net, [drawn(lambda batch: 9 * batch.item_numbers[..., 0], 0)], [drawn(lambda b: -b.item_numbers[..., 0], 1)])
    assert len(net.trees) == 0 and net.shares.tolist() == [1, 0.5, 0]
