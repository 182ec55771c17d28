import math

import torch
from torch.testing import assert_close

from tcnet_lightning.nets.inputs.encodings import Encodings
from tcnet_lightning.nets.tcnet.trees import DEPTH, Trees, column_chances, columns
from tests.batches import make_batch, make_schema, plant_trees


def test_a_row_gets_each_leaf_by_its_chance_of_reaching_it(monkeypatch):
    monkeypatch.setattr("tcnet_lightning.nets.tcnet.trees.CELLS", {"cpu": 12})
    trees, rows = plant_trees(Trees(), 5, count=7), torch.randn(2, 3, 5)

    def by_hand(row):
        answers = ((row[trees.column] - trees.low) / (trees.high - trees.low)).clamp(0, 1)
        return sum(
            value * math.prod(own[d] if leaf >> d & 1 else 1 - own[d] for d in range(DEPTH))
            for own, leaves in zip(answers, trees.leaves, strict=True)
            for leaf, value in enumerate(leaves)
        )

    assert_close(trees(rows).flatten(), torch.stack([by_hand(row) for row in rows.flatten(0, 1)]))


def test_the_number_of_trees_comes_with_the_weights():
    trees, none = Trees(), Trees().state_dict()
    assert len(plant_trees(trees, 5, count=7)) == 7
    trees.load_state_dict(none)
    assert len(trees) == 0


def test_every_column_has_a_chance_and_the_set_is_among_them():
    schema = make_schema()
    encodings, batch = Encodings(schema, True, 0), make_batch(schema, 30)
    found, width = columns(encodings, batch), encodings.id_width
    assert column_chances(encodings).shape == found.shape[-1:]
    on_offer = torch.stack([((batch.item == item) & batch.offered).any(1) for item in range(1, len(schema.items))], 1)
    assert (found[:, 0, -width:] > 0.3)[:, -on_offer.shape[1] :].equal(on_offer)
