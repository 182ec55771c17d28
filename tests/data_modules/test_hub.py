"""The Hub libraries read a folder named OWNER/NAME as they would that data set, so these tests need no network."""

from pathlib import Path

import datasets
import huggingface_hub
import pytest

from tcnet_lightning import ChoiceError, LongTable
from tests.tables import TRIP_COLUMNS, trips


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")


def splits(address, **settings):
    data = LongTable(address, **TRIP_COLUMNS, **settings)
    data.prepare()
    return data.summary["splits"]


def test_a_data_set_keeps_its_splits_and_is_never_stale():
    Path("shop/trips").mkdir(parents=True)
    frame = trips(30)
    frame.filter(frame["trip"] <= 20).write_parquet("shop/trips/train.parquet")
    for count in 10, 4:
        frame.filter(frame["trip"] > 30 - count).write_parquet("shop/trips/validation.parquet")
        assert splits("hf://shop/trips", split_column="split") == {"train": 20, "val": count, "test": 0}


def test_one_file_of_a_data_set():
    revision = "a" * 40
    snapshot = Path("hub/datasets--shop--trips/snapshots", revision)
    snapshot.mkdir(parents=True)
    trips(10).write_csv(snapshot / "all.csv", separator=";", decimal_comma=True)
    assert splits(f"hf://datasets/shop/trips@{revision}/all.csv") == {"train": 6, "val": 2, "test": 2}


@pytest.mark.parametrize(("address", "message"), [("hf://shop/none", "cannot be fetched"), ("hf://x", "OWNER/NAME")])
def test_an_address_that_leads_nowhere(address, message):
    with pytest.raises(ChoiceError, match=message):
        splits(address)


def test_a_subset_with_a_dot_keeps_its_class_labels():
    Path("shop/trips").mkdir(parents=True)
    names = ["bike", "bus", "car", "train", "walk"]
    coded = datasets.Dataset.from_pandas(trips(10).to_pandas()).class_encode_column("mode")
    coded.to_parquet("shop/trips/all.parquet")
    Path("shop/trips/README.md").write_text("---\nconfigs:\n- config_name: v1.0\n  data_files: all.parquet\n---\n")
    assert sorted(LongTable("hf://shop/trips/v1.0", **TRIP_COLUMNS).checked().item.names) == names


@pytest.mark.parametrize("revision", ["refs/pr/1", "refs%2Fpr%2F1"])
def test_a_pull_request_is_a_revision(revision):
    cached, commit = Path("hub/datasets--shop--trips"), "b" * 40
    (cached / "refs/refs/pr").mkdir(parents=True)
    (cached / "refs/refs/pr/1").write_text(commit)
    (cached / "snapshots" / commit).mkdir(parents=True)
    trips(10).write_csv(cached / "snapshots" / commit / "all.csv")
    assert splits(f"hf://shop/trips@{revision}/all.csv") == {"train": 6, "val": 2, "test": 2}
