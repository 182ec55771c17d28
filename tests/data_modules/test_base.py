"""Splits, encoding and the cache."""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import encode
from tcnet_lightning.data_modules.validation.splits import TEST, TRAIN, VAL
from tcnet_lightning.nets.inputs.rows import ItemRows
from tests.tables import TRIP_COLUMNS, trips

trip = pl.col("trip")


def prepared(source, **arguments):
    data = tc.LongTable(source, **TRIP_COLUMNS | arguments)
    data.prepare()
    return data


def test_a_random_split_keeps_groups_together():
    frame = trips(1000).with_columns(person=(trip - 1) // 10)
    split, other = (prepared(frame, group="person", split_seed=seed).store.split for seed in (0, 1))
    assert np.bincount(split).tolist() == [600, 200, 200]
    assert not np.ptp(split.reshape(100, 10), axis=1).any()
    assert (split != other).any()


def test_a_split_by_time_tests_on_the_latest():
    day = pl.date(2024, 12, 31) - pl.duration(days=(trip - 1) // 4)
    trips(100).with_columns(day=day).write_csv("trips.csv")
    assert prepared("trips.csv", time_column="day").store.split.tolist() == [TEST] * 20 + [VAL] * 20 + [TRAIN] * 60


def test_validation_rows_are_borrowed_from_train_and_never_from_test():
    frame = trips(100).with_columns(split=pl.when(trip > 80).then(pl.lit("Test")).otherwise(pl.lit("train")))
    split = prepared(frame, split_column="split").store.split
    assert np.bincount(split[:80]).tolist() == [60, 20] and (split[80:] == TEST).all()
    assert (prepared(frame.filter(trip <= 90), split_column="split").store.split == split[:90]).all()


def test_an_absurd_outlier_leaves_the_other_values_their_digits():
    frame = trips(300).with_columns(cost=pl.when(trip == 1).then(-1e100).otherwise("cost"))
    data = prepared(frame, split_fractions=[1, 0, 0])
    assert len(data.schema.item_numbers[0].knots) == 65
    assert tc.fit(data, trainer={"max_epochs": 1}).metrics["train"]["cross_entropy"] < 1.2


def test_copies_stay_with_their_purchase():
    data = prepared(trips(50), no_purchase_copies=4)
    store = data.store
    assert data.schema.copied_no_purchases and data.schema.no_purchase
    assert store.chosen[store.offsets[1:] - 1].tolist() == [0, 1, 1, 1, 1] * 50
    assert (store.total(store.chosen) == 1).all()
    for values in (store.split, store.group, store.unique_index):
        assert not np.ptp(values.reshape(50, 5), axis=1).any()
    with pytest.raises(tc.ChoiceError, match="purchases only"):
        prepared(trips(50).with_columns(pl.col("chosen") * (trip != 3)), no_purchase_copies=4)


def test_large_offsets_cost_no_precision():
    plain, shifted = (prepared(trips().with_columns(pl.col("time") + offset)) for offset in (0, 10**12))
    np.testing.assert_allclose(plain.store.item_numbers, shifted.store.item_numbers, atol=1e-5)


def test_the_store_follows_set_sizes_and_not_the_catalogue():
    frame = trips(2000).with_columns(mode=pl.int_range(pl.len()))
    data = prepared(frame)
    assert data.store.item.shape == (len(frame),) and ItemRows(data.schema).width < 10
    assert len(data.dataset) == 2000 and not data.store.item_numbers.flags.owndata


def test_a_changed_file_never_gets_a_stale_cache(monkeypatch):
    path = Path("trips.csv")
    trips().write_csv(path)
    before, stamp = prepared(path), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(tc.LongTable, "rows", None)  # the second time, nothing is read
        assert prepared(path).schema == before.schema
    path.write_text(path.read_text().replace("bus", "cab"))
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert "cab" in prepared(path).schema.items.levels
    assert prepared(path, categorical=["time"]).schema.item_codes


def test_float32_columns_in_any_order_give_the_store_of_sorted_float64_ones():
    narrow = trips().with_columns(pl.col("cost").cast(pl.Float32) + 1000)
    frames = narrow.cast({"cost": pl.Float64}).sort("trip", pl.col("mode").str.len_bytes(), "mode"), narrow.reverse()
    first, second = (tc.LongTable(frame, **TRIP_COLUMNS) for frame in frames)
    first.prepare(), second.prepare()
    assert first.schema == second.schema
    np.testing.assert_array_equal(first.store.item_numbers, second.store.item_numbers)


def test_values_far_out_keep_their_differences():
    data, offset = prepared(trips()), 1e9
    near, far = (
        next(iter(Batches(Slicer(encode(data.input_table(frame, data.schema), data.schema)), np.arange(1))))
        for frame in (trips(1), trips(1).with_columns(pl.col("cost") + offset))
    )
    assert near.exact() is near
    np.testing.assert_allclose(far.exact().item_numbers.diff(dim=1), near.item_numbers.diff(dim=1), atol=1e-6)


@pytest.mark.parametrize("ending", ["arrow", "json", "checksum"])
@pytest.mark.parametrize("damage", ["empty", "zeroed", "gone"])
def test_a_damaged_cache_entry_is_rebuilt(ending, damage, monkeypatch):
    monkeypatch.setenv("TCNET_CACHE", "cache")
    first = prepared(trips(30))
    expected = first.store.item_numbers.copy()
    (path,) = Path("cache").rglob(f"*.{ending}")
    content, third = bytearray(path.read_bytes()), path.stat().st_size // 3
    path.unlink()
    if damage != "gone":
        path.write_bytes(b"" if damage == "empty" else content[:third] + bytes(third) + content[2 * third :])
    second = prepared(trips(30))
    assert path.read_bytes() == content and second.schema == first.schema
    np.testing.assert_array_equal(second.store.item_numbers, expected)


def test_the_cache_tells_the_roles_of_a_file_apart():
    pl.DataFrame({"id": [1, 2], "item": ["a", "b"]}).write_csv("log.csv")
    pl.DataFrame({"id": [1, 1, 2, 2], "item": ["a", "b", "b", "c"]}).write_csv("side.csv")
    for role, size in ("catalogue", 3), ("offers", 2):
        data = tc.BasketTable("log.csv", basket="id", item="item", **{role: "side.csv"})
        data.prepare()
        assert data.store.sizes.tolist() == [size, size]
