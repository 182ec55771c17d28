"""A data frame stays in memory, and is saved only with a run."""

import io
import shutil
from pathlib import Path

import lightning
import polars as pl
import pytest
import xxhash

import tcnet_lightning as tc
from tests.tables import TRIP_COLUMNS, trips

FRAME = trips(40).with_columns(pl.col("purpose").cast(pl.Categorical), note=pl.lit("confidential"))


def table(frame=FRAME):
    return tc.LongTable(frame, **TRIP_COLUMNS)


def test_a_frame_is_kept_with_its_run_and_nowhere_else(monkeypatch):
    monkeypatch.setenv("TCNET_CACHE", "cache")
    data = table()
    assert not list(Path().iterdir())
    run = tc.fit(data, "MNL", run_dir="first")
    assert list(Path().rglob("*.parquet")) == [Path("first/path.frame.parquet")]

    shutil.rmtree("cache")
    shutil.move("first", "moved")
    assert tc.test("moved")["cross_entropy"] == pytest.approx(run.metrics["test"]["cross_entropy"])
    assert tc.fit(table(), "MNL", run_dir="moved").metrics == run.metrics
    with pytest.raises(tc.ChoiceError, match="other data"):
        tc.fit(table(trips(41)), "MNL", run_dir="moved")
    assert pl.read_parquet("moved/path.frame.parquet").equals(FRAME)


def test_a_checkpoint_of_your_own_trainer_holds_no_rows():
    trainer = lightning.Trainer(logger=False, enable_progress_bar=False, enable_checkpointing=False)
    trainer.fit(tc.MNL(), datamodule=table())
    trainer.save_checkpoint("own.ckpt")
    assert b"confidential" not in Path("own.ckpt").read_bytes()
    assert len(tc.predict("own.ckpt", FRAME)) == len(FRAME)
    with pytest.raises(tc.ChoiceError, match="trained on a data frame"):
        tc.test("own.ckpt")


def test_a_frame_still_matches_the_digest_of_its_format_1_run():
    FRAME.write_parquet(cached := io.BytesIO(), compression="lz4")
    digest = xxhash.xxh3_128(cached.getvalue() + b"\0").hexdigest()
    assert table().has_digest(digest) and not table(trips(41)).has_digest(digest)
