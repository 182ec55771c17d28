import re
import shlex
from pathlib import Path

import polars as pl
import pytest

DOCS = Path(__file__).parents[2] / "docs"


def test_the_conjoint_page_runs_as_written_on_fewer_people(tcnet):
    page = (DOCS / "conjoint.md").read_text(encoding="utf-8").replace("people, tasks = 400", "people, tasks = 100")
    printed = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Path("survey.yaml").write_text(block)
        else:
            printed += [tcnet(*shlex.split(line)[1:]).out for line in block.splitlines()]

    plain, mixed, segments = map(float, re.findall(r"BIC ([\d.]+)", "".join(dict.fromkeys(printed[:2] + printed[5:6]))))
    assert plain > mixed > segments
    thrifty, keen = pl.read_csv("by_class.csv").filter(pl.col("group") != "overall").sort("wtp").rows(named=True)
    assert thrifty["low"] < 0.2 < thrifty["high"] and keen["low"] < 5 < keen["high"]
    assert pl.read_csv("runs/segments/explain/tastes.csv")["class 1"].mean() == pytest.approx(0.6, abs=0.12)
    assert pl.read_csv("shares.csv").filter(profile="ours")["change_high"].item() < 0
    assert all((DOCS / "images" / name).exists() for name in re.findall(r"images/(.+)\)", page))
