"""The stages after training: boosting, blending and the last layer's draws."""

from dataclasses import replace

import pytest
import torch

from tcnet_lightning.nets.tcnet.ensemble import LOGIT_WEIGHT, Architecture, TCEnsemble
from tcnet_lightning.optim.blending import blend
from tcnet_lightning.optim.boosting import boost
from tcnet_lightning.optim.laplace import draw_last_layer, replicates
from tcnet_lightning.tasks.baskets import ThresholdBaskets
from tcnet_lightning.tasks.choice import SingleChoice
from tests.batches import make_batch, make_schema
from tests.default.nets import directed_schema, random_net

SCHEMA = directed_schema()


def drawn(utility, seed, situations=1500):
    batch = make_batch(SCHEMA, situations, seed=seed)
    probabilities = utility(batch).masked_fill(~batch.offered, -torch.inf).softmax(1)
    return replace(batch, chosen=torch.arange(6) == probabilities.multinomial(1))


def loss(utilities, batch):
    return float(-utilities.masked_fill(~batch.offered, -torch.inf).log_softmax(1)[batch.chosen].mean())


def interaction(batch):
    price, free = batch.item_numbers[..., 0].clamp(-1, 1), batch.item_numbers[..., 2].clamp(-1, 1)
    return 2.5 * free * batch.customer_numbers[:, :1].clamp(-1, 1) - 2 * price * (free > 0)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return TCEnsemble(SCHEMA, Architecture(8, 2)).eval().requires_grad_(False)


def test_trees_learn_interactions_from_the_rows_that_weigh(net):
    train, val, test = (drawn(interaction, seed) for seed in range(3))
    contrary = drawn(lambda batch: -interaction(batch), 3)
    boost(net, [train, replace(contrary, weight=contrary.weight * 0)], [val])
    best, uniform = loss(interaction(test), test), loss(torch.zeros(1500, 6), test)
    assert loss(net.parts(test).trees, test) < best + (uniform - best) / 3
    assert net.blend_weights.tolist() == pytest.approx([0.5, LOGIT_WEIGHT, 0.5])


def test_trees_that_learn_nothing_get_no_weight(net, monkeypatch):
    monkeypatch.setattr("tcnet_lightning.optim.boosting.MAX_TREES", 2)
    boost(net, [drawn(lambda batch: 9 * batch.item_numbers[..., 2], 0)], [drawn(lambda b: -b.item_numbers[..., 2], 1)])
    assert len(net.trees) == 0 and net.blend_weights.tolist() == pytest.approx([1, LOGIT_WEIGHT, 0])


@torch.no_grad()
def blend_of_choices_made_with(weights):
    net = random_net(SCHEMA, noise=0.3, members=1)
    batches = [drawn(lambda batch: net.parts(batch).blended(torch.tensor(weights))[0], seed) for seed in range(3)]
    net.blend_weights.fill_(0.5)
    blend(net, [replace(batch, weight=batch.weight / 1000) for batch in batches])
    return net.blend_weights.tolist()


def test_blending_recovers_the_weights_that_made_the_choices_unless_negative():
    assert blend_of_choices_made_with([0.8, 0.3, 0.6]) == pytest.approx([0.8, 0.3, 0.6], abs=0.15)
    assert 0 <= blend_of_choices_made_with([1, 1, -0.2])[2] < 0.01


@pytest.mark.parametrize("kind", [SingleChoice, ThresholdBaskets])
def test_a_shares_standard_error_is_the_binomial_one_and_copies_in_a_cluster_do_not_narrow_it(kind):
    schema = make_schema("multi" if kind.whole_basket else "single", 2, item_numbers=0, customer_numbers=0, levels=())
    net, task, batch = TCEnsemble(schema, Architecture(8, 2)).eval(), kind(schema), make_batch(schema, 1600, 2)
    original = torch.arange(1600) % 400
    batch.offered[:] = batch.candidates[:] = True
    batch.item[:], batch.chosen = torch.tensor([1, 2]), original[:, None] % 2 == torch.arange(2)

    def standard_error(clusters):
        draw_last_layer(net, task, [batch], clusters)
        return float((replicates(net, task, batch.select(slice(1)))[:, 0, 0] - 0.5).norm().detach())

    assert standard_error(None) == pytest.approx(0.5 / 40, rel=0.25)
    assert standard_error(original) == pytest.approx(0.5 / 20, rel=0.25)
