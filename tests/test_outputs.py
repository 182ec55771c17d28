"""Outputs replace nothing that is read, and users' text stays text in them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tcnet_lightning as tc
from tcnet_lightning.core import console
from tcnet_lightning.data_modules.io.outputs import ADDED_ROW, deliver, write_table
from tcnet_lightning.runtime.outputs import check_outputs


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    pl.DataFrame({"receipt": range(30), "item": ["a", "b", "c"] * 10}).write_csv(folder / "till.csv")
    pl.DataFrame({"item": ["a", "b", "c"]}).write_csv(folder / "goods.csv")
    data = tc.BasketTable(folder / "till.csv", item="item", catalogue=folder / "goods.csv", task="single")
    tc.fit(data, "MNL", run_dir=folder / "run")
    return folder


@pytest.mark.parametrize("name", ["till.csv", "goods.csv", "run/split.csv", "absent/../till.csv"])
def test_no_file_of_a_run_is_an_output(shop, name):
    with pytest.raises(tc.ChoiceError, match="would overwrite"):
        check_outputs(tc.load(shop / "run"), table=shop / name)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_are_seen_through(shop, link):
    link(shop / "till.csv", "out.csv")
    link(shop / "run/best.ckpt", "out.onnx")
    for output in {"table": "out.csv"}, {"onnx": "out.onnx"}:
        with pytest.raises(tc.ChoiceError, match="would overwrite"):
            check_outputs(tc.load(shop / "run"), **output)


def test_a_catalogue_given_for_prediction_protects_both(shop):
    trained = tc.load(shop / "run", {"catalogue": shutil.copy(shop / "goods.csv", "new.csv")})
    for path in "new.csv", shop / "goods.csv":
        with pytest.raises(tc.ChoiceError, match="would overwrite"):
            check_outputs(trained, table=path)


def test_inputs_are_protected_and_earlier_results_are_not(shop):
    trained = tc.load(shop / "run")
    Path("parts").mkdir()
    for path in "history.csv", "old.csv":
        Path(path).touch()
    inputs = [pl.DataFrame(), None, "history.csv", "parts"]
    for path in Path("history.csv").absolute(), "parts/more.parquet":
        with pytest.raises(tc.ChoiceError, match="is the input"):
            check_outputs(trained, inputs, table=path)
    check_outputs(trained, inputs, table="old.csv", plot="new.png")
    with pytest.raises(tc.ChoiceError, match=r"must end in \.png"):
        check_outputs(trained, inputs, plot="plot.csv")


@pytest.mark.parametrize("name", ["p.csv", "results/p.parquet"])
def test_in_a_runs_folder_only_an_unedited_result_is_replaced(shop, name):
    run = Path(shutil.copytree(shop / "run", "run"))
    for receipts in [1], [1, 2]:
        tc.predict(run, {"receipt": receipts, "item": "a"}, output=run / name)
    result = (pl.read_csv if name == "p.csv" else pl.read_parquet)(run / name)
    assert len(result) == 6
    (run / name).write_text(mine := result.with_columns(probability=0).write_csv())
    for model in run, shop / "run":
        with pytest.raises(tc.ChoiceError, match="no earlier result"):
            tc.predict(model, shop / "till.csv", output=run / name)
    assert (run / name).read_text() == mine


def test_a_released_runs_results_are_replaced(shop):
    run = Path(shutil.copytree(Path(__file__).parent / "released/format1/layouts/finished_run", "run"))
    (run / "explain").mkdir()
    for name, header in {"p.csv": "trip,mode,probability", "explain/pairs.csv": "a,b", "notes.csv": "a,b"}.items():
        (run / name).write_text(f"{header}\n")
    trained = tc.load(run)
    check_outputs(trained, table=run / "p.csv")
    check_outputs(trained, table=run / "explain/pairs.csv")
    with pytest.raises(tc.ChoiceError, match="no earlier result"):
        check_outputs(trained, table=run / "notes.csv")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_full_disk_gets_a_message(ending, monkeypatch):
    write = getattr(pl.DataFrame, f"write_{ending}")
    monkeypatch.setattr(pl.DataFrame, f"write_{ending}", lambda frame, _: write(frame, "/dev/full"))
    with pytest.raises(tc.ChoiceError, match=r"Could not write out\..*No space left"):
        write_table(pl.DataFrame({"a": range(10_000)}), f"out.{ending}")
    assert not list(Path().iterdir())


def test_formulas_stay_text_in_a_csv():
    ids = ["=1+1", " @SUM(A1)", "-2+3", "+cmd", "-1", "a=b", None]
    frame = pl.DataFrame({"=id": ids, "level": pl.Series(ids, dtype=pl.Categorical), "change": -0.5})
    assert deliver(frame, frame, "out.csv").equals(frame)
    safe = ["'=1+1", "' @SUM(A1)", "'-2+3", "'+cmd", "-1", "a=b", None]
    assert pl.read_csv("out.csv").to_dict(as_series=False) == {"'=id": safe, "level": safe, "change": [-0.5] * 7}


def test_escape_codes_do_not_reach_the_terminal(capsys):
    console.note(text := "a\x1b[2J\x9b\rb")
    console.show_table(text, [text], [[text]])
    shown = "".join(capsys.readouterr())
    assert shown.count(r"a\x1b[2J\x9b\rb") == 4 and "\x1b" not in shown


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([4, 0, 3]),
        pd.Index(["c", "a", "b"], name="item"),
        pd.CategoricalIndex(["c", "a", "b"]),
        pd.to_datetime(["2024-01-03", "2024-01-01", "2024-01-02"]),
        pd.MultiIndex.from_tuples([(2, "a"), (1, "b"), (1, "a")], names=["trip", "item"]),
    ],
)
@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 1, 2, ADDED_ROW, ADDED_ROW], [2, ADDED_ROW, 0, 1]])
def test_a_result_can_be_assigned_to_its_pandas_input(index, rows):
    source = pd.DataFrame({"x": [0, 1, 2]}, index=index)
    result = deliver(pl.DataFrame({"item": "a", "p": rows}), source, rows=np.array(rows))
    source["p"] = result["p"]
    assert source["p"].tolist() == [0, 1, 2]
    assert result.index.is_unique and len(result.groupby("item")) == 1
