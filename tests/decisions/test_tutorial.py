import re
import shlex
from pathlib import Path

import polars as pl
import yaml

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tutorial_runs_as_written_on_fewer_searches(tcnet, capsys):
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8").replace("20_000", "600").replace("1_000", "30")
    outcomes = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Path("hotels.yaml").write_text(block)
        elif language == "sh":
            for _, command, *flags in map(shlex.split, block.splitlines()):
                outcomes.append(tcnet(command, *flags, *["--trainer.max_epochs=1"] * (command == "fit")))

    proposed, saved = (yaml.safe_load(text)["data"] for text in (outcomes[0].out, Path("hotels.yaml").read_text()))
    assert saved["init_args"].items() <= proposed["init_args"].items()
    assert set(pl.read_csv("tcnet.csv")["search"].value_counts()["count"]) <= {3, 4, 5}
    revenues = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert float(revenues["mnl"]) > float(revenues["everything"])
    assert all((DOCS / "images" / name).exists() and Path(name).exists() for name in re.findall(r"images/(.+)\)", page))
