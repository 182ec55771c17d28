"""The layouts through the command line, with the examples of docs/data.md."""

import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
import torch

import tcnet_lightning as tc
from tests.tables import trips

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "data.md").read_text(encoding="utf-8")
EXAMPLES = {"trips": 9, "survey": 27, "till": 20, "baskets": 40}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_runs_as_printed(name, tcnet):
    shutil.copytree(DOCS / "examples", ".", dirs_exist_ok=True)
    for ending in "csv", "yaml":
        assert Path(f"{name}.{ending}").read_text() in PAGE
    fit, predict = (
        shlex.split(line)[1:] for line in re.findall(rf"^tcnet (?:fit|predict) .*runs/{name}.*", PAGE, re.M)
    )
    tcnet(*fit, "--trainer.max_epochs=1")

    Path(f"{name}.csv").rename("new.csv")
    Path("products.csv").unlink()
    tcnet(*predict, "--input=new.csv")
    result = pl.read_csv("out.csv")
    assert len(result) == EXAMPLES[name]
    assert ",".join(result.columns) in PAGE
    if name != "baskets":
        assert result.group_by(pl.first()).agg("probability")["probability"].list.sum().to_numpy() == pytest.approx(1)


def test_the_page_describes_every_argument():
    arguments = set()
    for layout in tc.LongTable, tc.WideTable, tc.BasketTable:
        arguments |= {name for name, spec in layout.__dataclass_fields__.items() if "ClassVar" not in str(spec.type)}
    pages = PAGE + (DOCS / "files.md").read_text(encoding="utf-8")
    assert [name for name in arguments if f"`{name}`" not in pages] == []


def test_a_table_to_predict_on_may_be_saved_another_way(tcnet):
    shutil.copytree(DOCS / "examples", ".", dirs_exist_ok=True)
    tcnet("fit", "--config=trips.yaml", "--model=MNL", "--run_dir=run")
    Path("new.csv").write_text("trip;mode;cost;time;income\n1;bus;2,125;40;30\n1;car;6;20;30\n")
    command = "predict", "--ckpt_path=run", "--input=new.csv", "--output=out.csv"
    assert "`decimal`" in tcnet(*command, fails=True).err
    tcnet(*command, "--data.decimal", ",")
    clean = pl.read_csv("new.csv", separator=";", decimal_comma=True)
    assert pl.read_csv("out.csv")["probability"].to_list() == pytest.approx(tc.predict("run", clean)["probability"])


def test_long_wide_and_basket_forms_give_the_same_model():
    long = trips(60)
    bought = long.filter(chosen=1)
    wide = long.with_columns(open=1).pivot("mode", index=["trip", "income"], values=["cost", "open"])
    wide = wide.with_columns(pl.col("^open_.*$").fill_null(0), choice=bought["mode"])
    modes, shared = ["walk", "car", "bus", "train", "bike"], {"customer_features": ["income"], "task": "single"}
    forms = {
        "long": tc.LongTable(long, situation="trip", item="mode", chosen="chosen", item_features=["cost"], **shared),
        "wide": tc.WideTable(
            wide, choice="choice", items=modes, item_features={"cost": "cost_{item}"}, available="open_{item}", **shared
        ),
        "basket": tc.BasketTable(bought, basket="trip", item="mode", offers=long, item_features=["cost"], **shared),
    }
    runs = {name: tc.fit(data, run_dir=name, trainer={"max_epochs": 2}) for name, data in forms.items()}
    inputs = {"long": (long, None), "wide": (wide, None), "basket": (bought.drop("mode"), {"offers": long})}
    results = {name: tc.predict(runs[name], table, data=settings) for name, (table, settings) in inputs.items()}
    for name in "wide", "basket":
        assert runs[name].metrics == runs["long"].metrics
        torch.testing.assert_close(*(list(tc.load(runs[n]).model.parameters()) for n in (name, "long")), rtol=0, atol=0)
        assert sorted(results[name].filter(pl.col("probability") > 0).rows()) == sorted(results["long"].rows())


def in_sample_logit(name, path, *flags):
    flags = [f"--data.path={path}", "--data.split_fractions=[1,0,0]", *flags]
    return tc.fit(config=DOCS / f"examples/{name}.yaml", flags=["--model=MNL", *flags], run_dir="run")


def test_swissmetro_as_published_gives_biogemes_logit(real_data):
    run = in_sample_logit("swissmetro", real_data / "swissmetro/swissmetro.dat")
    assert run.metrics["train"]["situations"] == 6768
    assert tc.load(run).model.log_likelihood == pytest.approx(-5331.252, abs=0.01)


def test_car_as_published(real_data):
    path = real_data / "car/car_wide_format.csv"
    run = in_sample_logit("car", path)
    result, chosen = tc.predict(run, str(path)), pl.read_csv(path)["choice"].str.tail(1).cast(int)
    assert len(result) == 4654 * 6
    # A logit with item constants reproduces the observed shares.
    shares = chosen.value_counts(normalize=True).sort("choice")["proportion"].to_list()
    assert result.groupby("item")["probability"].mean().tolist() == pytest.approx(shares, abs=1e-4)
