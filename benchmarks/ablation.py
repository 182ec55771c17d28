"""Validation cross-entropy of the default TCNet with one part taken out, as a mean over three random splits.

`python -m benchmarks.ablation [TABLE ...]` does a part. Runs are kept under runs/benchmark and not repeated.
"""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np

import tcnet_lightning as tc
from benchmarks.accuracy import RUNS, SEEDS, table
from benchmarks.common import PAPER, quietly, show
from tcnet_lightning.nets.inputs.encodings import PiecewiseLinearEncoding


def no_ramps(ramps: PiecewiseLinearEncoding, numbers: Any) -> Any:
    return numbers.new_zeros(*numbers.shape[:-1], len(ramps.source))


MODULE = "tcnet_lightning.models.tcnet"
VARIANTS: dict[str, tuple[dict[str, Any], Any]] = {
    "The default": ({}, nullcontext()),
    "No trees": ({}, patch(f"{MODULE}.boost")),
    "No logit": ({}, patch(f"{MODULE}.solve")),
    "No ramps": ({}, patch.object(PiecewiseLinearEncoding, "forward", no_ramps)),
    "One member": ({"flags": ["--model.members=1"]}, nullcontext()),
    "AdamW for Muon": ({}, patch.object(tc.TCNet, "configure_optimizers", tc.ChoiceModel.configure_optimizers)),
    "The paper's net and recipe": ({"config": PAPER}, nullcontext()),
}


def loss(variant: str, name: str, seed: int) -> float:
    settings, change = VARIANTS[variant]
    with change:
        folder = RUNS / "ablation" / f"{name}-{seed}" / variant
        run = quietly(tc.fit, table(name, split_seed=seed), **settings, run_dir=folder, seed_everything=seed)
    return run.metrics["val"]["cross_entropy"]


def results(tables: list[str]) -> Iterator[list[str]]:
    for variant in VARIANTS:
        yield [variant, *(f"{np.mean([loss(variant, name, seed) for seed in range(SEEDS)]):.4f}" for name in tables)]


if __name__ == "__main__":
    tables = sys.argv[1:] or ["Swissmetro", "ModeCanada", "Car"]
    show("Validation cross-entropy", ["TCNet", *tables], results(tables))
