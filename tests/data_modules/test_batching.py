from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import torch
from hypothesis import given
from hypothesis import strategies as st

import tcnet_lightning as tc
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.table import offsets_of


def store_of(sizes, basket=1):
    """Item k of situation n has the number 1000 n + k, and the first `basket` items are chosen."""
    offsets, count = offsets_of(np.array(sizes)), len(sizes)
    slot = np.arange(offsets[-1]) - np.repeat(offsets[:-1], sizes)
    return Store.of(
        offsets=offsets,
        item=slot.astype(np.int32) + 1,
        item_numbers=(np.repeat(np.arange(count), sizes) * 1000 + slot).astype(np.float32)[:, None],
        item_codes=np.zeros((len(slot), 0), np.int32),
        chosen=(slot < basket).astype(np.uint8),
        taken=np.zeros(len(slot), np.uint8),
        customer_numbers=np.zeros((count, 0), np.float32),
        customer_codes=np.zeros((count, 0), np.int32),
        weight=np.ones(count, np.float32),
        group=np.arange(count),
        split=np.zeros(count, np.int8),
    )


def batches_of(sizes, basket=1, **options):
    return Batches(Slicer(store_of(sizes, basket)), np.arange(len(sizes)), **options)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=60), st.none() | st.integers(1, 16), st.integers(1, 4))
def test_ranks_share_every_situation_once_in_equally_many_batches(sizes, batch_size, ranks):
    shares = [list(batches_of(sizes, batch_size=batch_size, rank=rank, world_size=ranks)) for rank in range(ranks)]
    assert len({len(share) for share in shares}) == 1
    seen, weights = Counter(), []
    for batch in (batch for share in shares for batch in share if batch.weight.any()):
        seen.update(batch.index.tolist())
        weights += batch.weight.tolist()
        assert batch.offered.sum(1).tolist() == [sizes[n] for n in batch.index]
        expected = batch.index[:, None] * 1000 + torch.arange(batch.offered.shape[1])
        assert (batch.item_numbers[..., 0] == expected)[batch.offered].all()
    assert seen == Counter(range(len(sizes)))
    assert len(set(weights)) == 1


def test_each_epoch_has_its_own_order_and_little_padding():
    batches = batches_of(np.random.default_rng(0).integers(5, 39, 5000), batch_size=64)

    def members(epoch):
        batches.set_epoch(epoch)
        return [batch.index.tolist() for batch in batches]

    assert members(1) == members(1)
    assert len({frozenset(batch) for batch in members(0)} & {frozenset(batch) for batch in members(1)}) < 3
    assert sum(batch.offered.sum() for batch in batches) / sum(batch.offered.numel() for batch in batches) > 0.97


def test_large_sets_make_small_batches():
    shapes = {tuple(batch.offered.shape) for batch in batches_of([1000] * 8 + [10] * 256, batch_size=256)}
    assert shapes == {(4, 1000), (256, 10)}


def test_the_hidden_item_is_drawn_anew_for_training_only():
    def labels(batches, epoch):
        batches.set_epoch(epoch)
        [batch] = batches
        assert (batch.chosen.sum(1) == 1).all() and (batch.candidates[:, :3] == batch.chosen[:, :3]).all()
        assert batch.candidates[:, 3:].all()
        return batch.chosen.int().argmax(1)[batch.index.argsort()]

    training, scoring = (batches_of([5] * 900, 3, leave_one_out=True, batch_size=size) for size in (900, None))
    assert labels(scoring, 0).equal(labels(scoring, 1)) and not labels(training, 0).equal(labels(training, 1))
    assert labels(training, 0).bincount().min() > 250


def test_twins_are_exactly_the_identical_situations():
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"n": np.repeat(range(300), 2), "item": ["a", "b"] * 300, "chosen": [1, 0] * 300})
    frame = frame.with_columns(x=random.integers(0, 2, 600), z=np.repeat(random.integers(0, 2, 300), 2))
    data = tc.LongTable(
        frame, situation="n", item="item", chosen="chosen", item_features=["x"], customer_features=["z"]
    )
    data.prepare()
    [batch] = data.batches("train")
    assert len(batch.duplicates.first) == 8
    copies = batch.select(batch.duplicates.first[batch.duplicates.unique_index])
    assert copies.item_numbers.equal(batch.item_numbers) and copies.customer_numbers.equal(batch.customer_numbers)


def test_situations_with_different_histories_are_no_duplicates():
    data = tc.LongTable(
        pl.DataFrame({"id": np.arange(40) // 2, "item": [1, 2] * 20, "chosen": [1, 0] * 20}),
        situation="id",
        item="item",
        chosen="chosen",
    )
    data.prepare()
    assert not data.store.unique_index.any()
    by_item, by_customer = np.zeros((40, 1), np.float32), np.zeros((20, 2), np.float32)
    by_item[7], by_customer[5, 1] = 1, 1
    store = replace(data.store, item_history=by_item, customer_history=by_customer)
    assert sorted(Counter(store.unique_index).values()) == [1, 1, 18]
    (batch,) = Batches(Slicer(store), np.arange(20))
    shared = batch.select(batch.duplicates.first[batch.duplicates.unique_index])
    assert shared.item_history.equal(batch.item_history) and shared.customer_history.equal(batch.customer_history)
