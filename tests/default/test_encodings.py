from dataclasses import replace

import numpy as np
import torch
from torch.testing import assert_close

from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, CategoricalFeature
from tcnet_lightning.nets.inputs.crowding import Crowding
from tcnet_lightning.nets.inputs.encodings import (
    MAX_COLUMNS,
    MAX_RAMPS,
    Encodings,
    FreeFeatures,
    PiecewiseLinearEncoding,
    ShrunkEmbedding,
)
from tests.batches import make_batch, make_schema
from tests.default.nets import directed_schema


def test_ramps_span_the_piecewise_linear_functions():
    knots, heights = torch.tensor([-2.0, -0.5, 0.0, 3.0]), torch.tensor([1.0, -1.0, 4.0, 2.0])
    ramps, values = PiecewiseLinearEncoding({1: knots}), torch.linspace(-4, 5, 50)
    columns = ramps(torch.stack([torch.randn(50), values])[..., None])[..., 0].T / ramps.height + ramps.mean
    assert_close(heights[0] + columns @ heights.diff(), torch.tensor(np.interp(values, knots, heights)).float())


def test_many_numbers_get_fewer_ramps_each():
    number = replace(make_schema().item_numbers[0], knots=tuple(torch.linspace(-3, 3, 65).tolist()))
    assert len(FreeFeatures([number], [], 0, relative=False, ramps=True).ramps.source) == MAX_RAMPS
    assert len(FreeFeatures([number] * 20, [], 0, relative=True, ramps=True).ramps.source) < 1.5 * MAX_COLUMNS


def test_a_rare_level_counts_for_less_and_an_unseen_one_for_nothing():
    embedding = ShrunkEmbedding(CategoricalFeature("kind", ("?", "a", "b", "c"), (0, 500, 500, 2)))
    sizes = embedding(torch.arange(4)[None]).norm(dim=0)[0]
    assert sizes[0] == 0 < sizes[3] < sizes[1] / 4


def test_an_unseen_item_is_the_average_of_the_real_items():
    ids = ShrunkEmbedding.of_items(make_schema(no_purchase=True))
    vectors = ids(torch.arange(13)[None])[:, 0]
    assert_close(vectors[:, UNKNOWN], vectors[:, NO_PURCHASE + 1 :].mean(1))


def test_a_dropped_feature_goes_whole_and_for_the_whole_set():
    schema = make_schema()
    features, batch = FreeFeatures(schema.item_numbers, schema.item_codes, 0.5, True, True), make_batch(schema, 40)
    inputs = batch.item_numbers.permute(2, 1, 0), batch.item_codes.permute(2, 1, 0), batch.offered.T
    torch.manual_seed(0)
    noisy, clean = features(*inputs), features.eval()(*inputs)
    for feature in range(features.count):
        own = features.owner == feature
        lost = (noisy[own] == 0).all(0).all(0)
        assert lost.any() and not lost.all()
        assert_close(noisy[own][..., ~lost], 2 * clean[own][..., ~lost])


def test_no_purchase_is_no_part_of_the_comparisons_with_the_set():
    schema = directed_schema(no_purchase=True)
    batch, encodings = make_batch(schema), Encodings(schema, True, 0)
    batch.item[:], batch.offered[:] = torch.arange(6, 0, -1), True
    assert batch.item[0, -1] == NO_PURCHASE
    with_it, without = encodings(batch), encodings(replace(batch, offered=batch.item != NO_PURCHASE))
    assert_close(with_it.items[:, :5], without.items[:, :5])
    assert_close(with_it.monotone[:, :5], without.monotone[:, :5])


def test_every_column_has_a_label_of_its_own():
    schema = directed_schema(no_purchase=True)
    encodings = Encodings(schema, True, 0)
    labels = encodings.item_labels, encodings.customer_labels, encodings.monotone.labels
    assert [len(set(each)) for each in labels] == [len(each) for each in encodings(make_batch(schema))[:3]]


def test_crowding_counts_the_items_of_each_kind():
    schema = directed_schema(smallest_set=2, largest_set=6)
    batch = make_batch(schema, 20)
    knots = torch.tensor(schema.item_numbers[2].knots)
    batch.item_numbers[..., 2] = knots[torch.randint(5, (20, 6))]
    inputs = batch.item_numbers.permute(2, 1, 0), batch.item_codes.permute(2, 1, 0), batch.offered.T
    number, level, size = torch.cat(Crowding(schema)(*inputs)).exp().mT
    for found, values in (number, batch.item_numbers[..., 2]), (level, batch.item_codes[..., 0]):
        alike = ((values[:, :, None] == values[:, None]) & batch.offered[:, None]).sum(2)
        assert_close(found[batch.offered], alike[batch.offered].float())
    assert_close(size[:, 0], batch.offered.sum(1) / 4)
