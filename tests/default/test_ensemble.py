import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tcnet_lightning.core.batch import DuplicateGroups
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.nets.tcnet.encoder import Attention, LinearAttention
from tcnet_lightning.nets.tcnet.ensemble import Architecture, TCEnsemble
from tcnet_lightning.nets.tcnet.trees import DEPTH
from tests.batches import make_batch, make_schema
from tests.default.nets import KINDS, directed_schema, random_net

SLOTS = ("item", "item_numbers", "item_codes", "offered", "candidates", "chosen")


@pytest.mark.parametrize(("task", "stop"), KINDS)
def test_order_padding_and_neighbours_change_nothing(task, stop):
    schema = directed_schema(task, items=20)
    net, batch = random_net(schema, stop=stop), make_batch(schema, 30, 18)
    batch = replace(batch, candidates=batch.candidates & ~(stop & (batch.item % 3 == 0)) | batch.chosen)
    together = net(batch)
    assert together.shape == (2, 30, 18 + stop)
    for position in range(6):
        slots, one = torch.randperm(int(batch.offered[position].sum())), batch.select(slice(position, position + 1))
        alone = replace(one, **{name: getattr(one, name)[:, slots] for name in SLOTS})
        slots, used = slots.tolist() + [18] * stop, alone.candidates[0].tolist() + [True] * stop
        assert_close(net(alone)[:, 0, used], together[:, position, slots][:, used], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("flag", [False, True])
def test_shared_work_gives_the_same_utilities(groups, flag):
    schema = directed_schema("sequential")
    net, group = random_net(schema, candidate_flag=flag), torch.arange(40) % groups
    batch = make_batch(schema, 4, 8, seed=2).select(group)
    batch.candidates = batch.offered & (torch.rand(40, 8) < 0.7) | batch.chosen
    shared = replace(batch, duplicates=DuplicateGroups(torch.arange(groups), group))
    for utilities in (net(shared), net.decode(shared, net.encode(batch))):
        assert_close(utilities[:, batch.candidates], net(batch)[:, batch.candidates], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("task", "stop"), KINDS)
def test_every_trained_weight_has_a_finite_gradient_despite_outliers(task, stop):
    schema = directed_schema(task)
    net, batch = random_net(schema, stop=stop).train(), make_batch(schema)
    batch.item_numbers[0, 0], batch.customer_numbers[1] = 1e6, -1e6
    utilities = net(batch)
    gradients = torch.autograd.grad(utilities.sum(), [each for each in net.parameters() if each.requires_grad])
    assert utilities[:, 1:].abs().max() < 100 and all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("kind", [Attention, LinearAttention])
@pytest.mark.parametrize("width", [5, 20])
def test_the_maps_are_the_weights_with_which_attention_mixes_the_offered_items(kind, width):
    layer, x, offered = kind(8, 2), torch.randn(8, width, 3), torch.arange(width)[:, None] < torch.tensor([1, 3, width])
    maps, values = layer.maps(x, offered), layer.project(x)[16:].unflatten(0, (2, 4))
    assert_close((maps * offered.T[:, None, None]).sum(-1), torch.ones(3, 2, width))
    assert_close(layer(x, offered), layer.output(torch.einsum("bhij,hdjb->hdib", maps, values).flatten(0, 1)))


def test_a_row_gets_each_leaf_by_its_weight_in_it(monkeypatch):
    monkeypatch.setattr("tcnet_lightning.nets.tcnet.trees.CELLS", {"cpu": 18})
    trees = random_net(make_schema()).trees
    sides = torch.rand(len(trees.low), 6)

    def by_hand(row):
        return sum(
            value * math.prod(own[d] if leaf >> d & 1 else 1 - own[d] for d in range(DEPTH))
            for own, leaves in zip(row[trees.split_columns].tolist(), trees.leaves.tolist(), strict=True)
            for leaf, value in enumerate(leaves)
        )

    assert_close(trees.total(sides), torch.tensor([by_hand(row) for row in sides.T]))


def test_the_number_of_trees_comes_with_the_weights():
    net = random_net(make_schema())
    assert len(net.trees) == 20
    net.trees.load_state_dict(TCEnsemble(make_schema(), Architecture()).trees.state_dict())
    assert len(net.trees) == 0


def test_refusals():
    with pytest.raises(ChoiceError, match="members"):
        TCEnsemble(make_schema(), Architecture(members=0))
    with pytest.raises(ChoiceError, match="multiple of num_heads"):
        TCEnsemble(make_schema(), Architecture(num_heads=5))
    with pytest.raises(ChoiceError, match="look alike"):
        TCEnsemble(make_schema(item_numbers=0, levels=()), Architecture(item_ids=False))
