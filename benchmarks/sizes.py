"""Seconds per epoch through `fit` for every model, task and set size, on simulated data, and start-up times."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import tcnet_lightning as tc
from benchmarks.common import PAPER, TCNET, measure, quietly, scratch, show

ROWS = 100_000
MODELS = {"TCNet": {}, "PaperTCNet": {"config": PAPER}}
MODELS |= {name: {"model": name} for name in ("DeepMNL", "AssortNet", "SDANet", "FATENet", "MixedMNL", "DLCL")}
CASES = [("single", 3), ("single", 25), ("single", 200), ("single", 1000), ("sequential", 25), ("multi", 25)]


def table(task: str, size: int) -> Any:
    """`ROWS` rows with eight features, from a catalogue twice the size of a set."""
    random, count = np.random.default_rng(0), ROWS // size
    x = random.standard_normal((8, count * size))
    rank = (-x[0] - random.gumbel(size=count * size)).reshape(count, size).argsort(1).argsort(1)
    columns = {
        "situation": np.repeat(np.arange(count), size),
        "item": random.random((count, 2 * size)).argsort(1)[:, :size].ravel(),
        "chosen": rank.ravel() < (1 if task == "single" else 3),
    }
    features = {f"x{k}": values for k, values in enumerate(x)}
    roles = {name: name for name in columns}
    return tc.LongTable(pl.DataFrame(columns | features), **roles, item_features=list(features), task=task)


def epoch(data: Any, settings: dict[str, Any]) -> float | str:
    with scratch() as folder:
        try:
            quietly(tc.fit, data, **settings, run_dir=folder, trainer={"max_epochs": 3})
        except tc.ChoiceError:
            return "refused"
        return pl.read_csv(Path(folder, "metrics.csv"))["seconds"][1:].mean()


def start_up() -> Iterator[tuple[str, float]]:
    with scratch() as folder:
        data = table("single", 25)
        data.path.head(2500).write_csv(small := Path(folder, "small.csv"))
        flags = [
            f"--data.{key}={value}" for key, value in data.settings().items() if key in ("situation", "item", "chosen")
        ]
        fit = ["fit", "--data=LongTable", f"--data.path={small}", *flags, "--trainer.max_epochs=1"]
        commands = {
            "`import lightning`": [TCNET[0], "-c", "import lightning"],
            "`tcnet --help`": [*TCNET, "--help"],
            "`tcnet fit`, 100 situations, one epoch": [*TCNET, *fit, f"--run_dir={folder}/run"],
            "`tcnet predict`": [
                *TCNET,
                "predict",
                f"--ckpt_path={folder}/run",
                f"--input={small}",
                f"--output={folder}/p.csv",
            ],
        }
        for name, command in commands.items():
            yield name, measure(*command).seconds


if __name__ == "__main__":
    tables = [table(task, size) for task, size in CASES]
    rows = ([name, *(epoch(data, settings) for data in tables)] for name, settings in MODELS.items())
    show(f"Seconds per epoch on {ROWS:,} rows", ["Model", *(f"{task}, {size} items" for task, size in CASES)], rows)
    show("Start-up", ["Command", "Seconds"], start_up())
