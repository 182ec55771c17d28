import json
from pathlib import Path

import polars as pl
import yaml

from tests.decisions.pages import DOCS, run_page


def test_the_tutorial_runs_as_written_on_fewer_searches_and_its_claims_hold(tcnet, capsys):
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8").replace("20_000", "6_000").replace("1_000", "50")
    outcomes = run_page(page, tcnet, "hotels.yaml")

    proposed = yaml.safe_load(outcomes["tcnet check hotels.csv"].out)["data"]["init_args"]
    assert yaml.safe_load(Path("hotels.yaml").read_text())["data"]["init_args"].items() <= proposed.items()
    ours, logit = (json.loads(Path("runs", name, "metrics.json").read_text())["test"] for name in ("tcnet", "mnl"))
    assert ours["cross_entropy"] < logit["cross_entropy"] - 0.02
    assert set(pl.read_csv("tcnet.csv")["search"].value_counts()["count"]) <= {3, 4, 5}
    revenues = {name: float(value) for name, value in map(str.split, capsys.readouterr().out.splitlines())}
    assert revenues["tcnet"] > revenues["mnl"] > revenues["everything"]
