import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.decisions.pages import DOCS, run_page


def test_the_pricing_page_runs_as_written_and_its_claims_hold(tcnet, real_data):
    shutil.copy(real_data / "panels/Cracker.csv", ".")
    page = (DOCS / "pricing.md").read_text(encoding="utf-8")
    run_page(page.replace("--feature price\n", "--feature price --output matrix.csv\n"), tcnet, "crackers.yaml")

    ours, logit = (json.loads(Path("runs", name, "metrics.json").read_text())["test"] for name in ("tcnet", "mnl"))
    assert ours["cross_entropy"] / logit["cross_entropy"] == pytest.approx(0.5, abs=0.1)
    matrix = pl.read_csv("matrix.csv")
    own = [matrix.filter(item=brand)[brand].item() for brand in ("sunshine", "nabisco")]
    assert own == pytest.approx([-3, -1], abs=0.6)
    curve = pl.read_csv("curve.csv")
    assert (np.diff(curve["share"]) < 0).all()
    assert 70 <= curve["price"][curve["profit"].arg_max()] <= 80
    assert pl.read_csv("factor.csv")["price_factor"].item() == pytest.approx(0.8, abs=0.06)
