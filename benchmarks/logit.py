"""MNL with standard errors on 400,000 simulated situations × 25 items × 13 features, beside torch-choice and xlogit.

Ours is the whole `tcnet fit` from a Parquet file with an empty cache. The rivals' time is their fit alone.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from benchmarks.common import RIVALS, ROOT, TCNET, measure, scratch, show

SITUATIONS, ITEMS = 400_000, 25
FEATURES = [f"x{k}" for k in range(13)]


def write_table(path: str) -> None:
    import polars as pl

    random = np.random.default_rng(0)
    x = random.standard_normal((len(FEATURES), SITUATIONS * ITEMS), np.float32)
    utility = (np.linspace(-1, 1, len(FEATURES)) @ x + random.gumbel(size=x.shape[1])).reshape(SITUATIONS, ITEMS)
    columns = {
        "situation": np.repeat(np.arange(SITUATIONS), ITEMS),
        "item": np.tile(np.arange(ITEMS), SITUATIONS),
        "chosen": (utility == utility.max(1, keepdims=True)).ravel().astype(np.int8),
    }
    pl.DataFrame(columns | dict(zip(FEATURES, x, strict=True))).write_parquet(path)


def results(folder: Path) -> Iterator[tuple[object, ...]]:
    table, config = folder / "table.parquet", folder / "config.yaml"
    measure(sys.executable, "-c", f"from benchmarks.logit import write_table; write_table({str(table)!r})")
    roles = {name: name for name in ("situation", "item", "chosen")}
    arguments = {"path": str(table), "item_features": FEATURES, "split_fractions": [1, 0, 0]} | roles
    model = {"class_path": "MNL", "init_args": {"item_constants": False}}
    config.write_text(yaml.safe_dump({"data": {"class_path": "LongTable", "init_args": arguments}, "model": model}))
    ours = measure(*TCNET, "fit", "--config", config, "--run_dir", folder / "run", TCNET_CACHE=str(folder / "cache"))
    yield "tcnet_lightning", ours.seconds, ours.gigabytes, "", ""

    script = (
        f"import tcnet_lightning as tc; print(list(tc.load({str(folder / 'run')!r}).model.coefficients().coefficient))"
    )
    coefficients = np.array(json.loads(measure(sys.executable, "-c", script).output))
    for name in ("torch-choice", "xlogit"):
        usage = measure(RIVALS, ROOT / "benchmarks/rivals/logit.py", name, table)
        fit = json.loads(usage.output.splitlines()[-1])
        gap = np.abs(coefficients - fit["coefficients"]).max()
        yield name, fit["seconds"], usage.gigabytes, f"{fit['seconds'] / ours.seconds:.1f}×", f"{gap:.0e}"


if __name__ == "__main__":
    with scratch() as name:
        header = ["Library", "Seconds", "Peak GB", "Ours is faster by", "Largest gap to our coefficients"]
        show(f"MNL on {SITUATIONS:,} situations", header, results(Path(name)))
