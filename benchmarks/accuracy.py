"""Test scores of every model with its default settings, and of LightGBM, on the public tables.

`python -m benchmarks.accuracy [MODEL or TABLE ...]` does a part. Runs are kept under runs/benchmark and not repeated.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

import tcnet_lightning as tc
from benchmarks.common import RIVALS, ROOT, data_dir, measure, quietly, scratch, show

SEEDS = 3
RUNS = Path("runs/benchmark")
TABLES = ["SFWork", "SFShop", "Car", "Swissmetro", "ModeCanada", "Hotel", "Bakery"]
NEURAL = ["TCNet", "DeepMNL", "AssortNet", "SDANet", "FATENet"]
MODELS = [*NEURAL, "MNL", "MixedMNL", "DLCL", "LightGBM"]
STOP = {"class_path": "TCNet", "init_args": {"head": "stop"}}


def table(name: str, **arguments: Any) -> Any:
    return getattr(tc, name)(data_dir=data_dir(name.lower()), **arguments)


def ours(data: Any, label: str, model: Any, score: str) -> list[float]:
    def one(seed: int) -> float:
        folder = RUNS / f"{type(data).__name__}-{data.task}" / f"{label}-{seed}"
        return quietly(tc.fit, data, model, run_dir=folder, seed_everything=seed).metrics["test"][score]

    return [one(seed) for seed in range(1 if model == "MNL" else SEEDS)]


def tree_rows(batch: Any, items: int, baskets: bool) -> torch.Tensor:
    """Each candidate's codes, then its numbers and their gaps to the set's mean, then what is in the basket."""
    mask = batch.candidates[..., None]
    gaps = batch.item_numbers - (batch.item_numbers * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)

    def spread(values: torch.Tensor) -> torch.Tensor:
        return values[:, None].expand(-1, mask.shape[1], -1)

    parts = [batch.item[..., None], batch.item_codes, spread(batch.customer_codes), batch.item_numbers, gaps]
    marked = batch.offered & ~batch.candidates if baskets else batch.offered  # else which items are on offer
    parts += [spread(batch.customer_numbers), spread((F.one_hot(batch.item, items) * marked[..., None]).sum(1))]
    return torch.cat([part.float() for part in parts], -1)[batch.candidates]


def lightgbm(data: Any) -> list[float]:
    saved = RUNS / f"{type(data).__name__}-{data.task}" / "LightGBM.json"
    if not saved.exists():
        data.prepare()
        schema = data.schema
        arrays = {"categorical": np.arange(1 + len(schema.item_codes) + len(schema.customer_codes))}
        for split in ("train", "val", "test"):
            batches = list(data.batches(split))
            parts = {
                "x": [tree_rows(batch, len(schema.items), data.leave_one_out) for batch in batches],
                "chosen": [batch.chosen[batch.candidates] for batch in batches],
                "sizes": [batch.candidates.sum(1) for batch in batches],
            }
            arrays |= {f"{split}_{name}": torch.cat(values).numpy() for name, values in parts.items()}
        with scratch() as folder:
            np.savez(rows := Path(folder, "rows.npz"), **arrays)
            output = measure(RIVALS, ROOT / "benchmarks/rivals/trees.py", rows, SEEDS).output
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(output.splitlines()[-1])
    return json.loads(saved.read_text())


def cell(values: list[float]) -> str:
    error = f" ± {np.std(values, ddof=1) / np.sqrt(len(values)):.4f}" if len(values) > 1 else ""
    return f"{np.mean(values):.4f}{error}"


def choice_rows(models: list[str], tables: list[str]) -> Iterator[list[str]]:
    for model in models:
        sets = map(table, tables)
        yield [
            model,
            *(cell(lightgbm(d) if model == "LightGBM" else ours(d, model, model, "cross_entropy")) for d in sets),
        ]


def basket_rows(models: list[str]) -> Iterator[list[str]]:
    data = table("Bakery", task="multi")
    heads = {"TCNet, stop head": STOP} if "TCNet" in models else {}
    for label, model in ({name: name for name in NEURAL if name in models} | heads).items():
        yield [label, *(cell(ours(data, label, model, score)) for score in ("f1_loss", "cross_entropy"))]


if __name__ == "__main__":
    models = [name for name in MODELS if name in sys.argv] or MODELS
    tables = [name for name in [*TABLES, "multi"] if name in sys.argv] or [*TABLES, "multi"]
    if single := [name for name in tables if name != "multi"]:
        title = f"Test cross-entropy, mean ± standard error over {SEEDS} seeds"
        show(title, ["Model", *single], choice_rows(models, single))
    if "multi" in tables:
        show("Bakery as whole baskets", ["Model", "F1 loss", "Cross-entropy"], basket_rows(models))
