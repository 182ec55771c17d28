from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tests.tables import TRIP_COLUMNS, trips, write_config

FRAME = trips(120).with_columns(open=((pl.col("cost") < 8) | (pl.col("chosen") == 1)).cast(int))
FRAME = FRAME.filter((pl.col("mode") == "walk").any().over("trip")).with_columns(
    trip=pl.col("trip").rank("dense").cast(int), open=pl.col("open") | (pl.col("mode") == "walk").cast(int)
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def fit(name, **settings):
        data = tc.LongTable(FRAME, **TRIP_COLUMNS, available="open", **settings)
        return tc.load(tc.fit(data, name, run_dir=tmp_path_factory.mktemp("run"), trainer={"max_epochs": 2}))

    return {
        "plain": fit("MNL"),
        "outside": fit("TCNet", no_purchase=True),
        "own row": fit("MNL", no_purchase_item="walk"),
    }


@pytest.mark.parametrize("name", ["plain", "outside", "own row"])
@pytest.mark.parametrize("top", [1, 2, 9])
def test_top_gives_each_situations_likeliest_available_items_in_order(models, name, top):
    frame = FRAME.sample(fraction=1, shuffle=True, seed=0)
    everything = tc.predict(models[name], frame).filter(pl.col("probability") > 0)
    expected = [
        everything.filter(trip=trip).sort("probability", descending=True).head(top)
        for trip in frame["trip"].unique(maintain_order=True)
    ]
    assert tc.predict(models[name], frame, top=top).equals(pl.concat(expected))


@pytest.mark.parametrize("name", ["plain", "outside"])
def test_a_result_lines_up_with_a_shuffled_pandas_frame(models, name):
    frame = FRAME.to_pandas()
    expected = tc.predict(models[name], frame)["probability"][: len(frame)]
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled["p"] = tc.predict(models[name], shuffled)["probability"]
    np.testing.assert_allclose(shuffled["p"].sort_index(), expected, atol=1e-6)


def test_an_opt_out_row_is_answered_in_place_and_counted_once(models):
    frame = FRAME.filter((pl.col("mode") != "walk") | (pl.col("trip") > 3))
    found = tc.predict(models["own row"], frame)
    assert found[: len(frame)]["trip", "mode"].equals(frame["trip", "mode"])
    assert found[len(frame) :]["trip", "mode"].rows() == [(1, "walk"), (2, "walk"), (3, "walk")]
    np.testing.assert_allclose(found.group_by("trip").agg(pl.sum("probability"))["probability"], 1, atol=1e-6)


def test_situations_with_nothing_available_are_named(models, capsys):
    tc.predict(models["plain"], FRAME.with_columns(open=pl.col("open") * (pl.col("trip") % 37 > 0)))
    assert (
        "Nothing is available in these situations, so all their probabilities are 0: 37, 74." in capsys.readouterr().err
    )


def test_threads_share_a_loaded_model(models):
    situations = FRAME.partition_by("trip")
    expected = [tc.predict(models["outside"], each) for each in situations]
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda each: tc.predict(models["outside"], each), situations)
    assert all(one.equals(other) for one, other in zip(found, expected, strict=True))


def test_a_killed_run_is_refused_and_a_damaged_one_named(tcnet):
    command = "fit", "--config", write_config(FRAME), "--model", "MNL", "--run_dir", "run"
    tcnet(*command)
    Path("run/metrics.json").write_text("")
    assert "metrics.json is damaged" in tcnet(*command, fails=True).err
    Path("run/metrics.json").unlink()
    predict = "predict", "--input", "trips.csv", "--output", "out.csv", "--ckpt_path"
    assert "has not finished" in tcnet(*predict, "run", fails=True).err
    tcnet(*predict, "run/best.ckpt")


@pytest.mark.parametrize("name", ["split.csv", "data.json", "config.yaml", "figures/attention.png"])
def test_a_run_replaces_no_file_of_the_users(tcnet, name):
    Path("project/figures").mkdir(parents=True)
    FRAME.write_csv(f"project/{name}")
    error = tcnet("fit", "--config", write_config(FRAME), "--run_dir", "project", fails=True).err
    assert Path(name).name in error and pl.read_csv(f"project/{name}").equals(FRAME)
