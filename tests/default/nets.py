"""The default TCNet's net with random weights, for tests of what holds by construction."""

from dataclasses import replace

import torch

from tcnet_lightning.nets.tcnet.ensemble import Architecture, TCEnsemble
from tests.batches import make_schema

KINDS = [("single", False), ("sequential", False), ("multi", False), ("multi", True)]


def directed_schema(task="single", **others):
    """Number 0 is a price from 0 to 6, number 1 is increasing, and number 2 is free."""
    schema = make_schema(task, **others)
    price, stars, free = schema.item_numbers
    price = replace(price, centre=3.0, knots=tuple(torch.linspace(-3, 3, 17).tolist()), direction=-1)
    return replace(schema, item_numbers=(price, replace(stars, direction=1), free))


def plant_trees(trees, count=20):
    """Random trees, half of whose splits are on the last 60 columns, which hold any monotone ramps."""
    width = len(trees.low)
    columns = torch.cat([torch.randint(width, (count, 2)), torch.randint(width - 60, width, (count, 2))], 1)
    planted = {"low": torch.full((width,), -0.3), "span": torch.full((width,), 0.6), "split_columns": columns}
    trees.load_state_dict(planted | {"leaves": torch.randn(count, 16) * 0.3, "tails": torch.randn_like(trees.tails)})


def random_net(schema, seed=0, noise=0.1, **settings):
    """With every weight disturbed, so that no path is switched off."""
    torch.manual_seed(seed)
    net = TCEnsemble(schema, Architecture(**{"hidden_dim": 16, "num_heads": 2, "members": 2} | settings)).eval()
    for parameter in net.parameters():
        parameter.data += noise * torch.randn_like(parameter)
    if schema.task == "single":
        plant_trees(net.trees)
        net.blend_weights.fill_(1)
    return net
