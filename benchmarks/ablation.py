"""What each part of the default TCNet gives, on test rows, which chose neither its epoch nor its blend.

python -m benchmarks.ablation [--splits 3] [--tables Swissmetro ModeCanada Car] [--paper]
"""

import argparse
from collections.abc import Iterator
from typing import Any

import tcnet_lightning as tc
from benchmarks.accuracy import TABLES
from benchmarks.common import PAPER, show
from benchmarks.scoring import difference, losses_on_splits

VARIANTS: dict[str, dict[str, Any]] = {
    "No trees": {"trees": False},
    "No logit": {"logit": False},
    "No ramps": {"ramps": False},
    "Two members": {"members": 2},
}


def rows(tables: list[str], splits: int, paper: bool) -> Iterator[list[str]]:
    default = [losses_on_splits(tc.TCNet(history=False), name, splits) for name in tables]
    yield ["The default", *(f"{losses['loss'].to_numpy().mean():.4f}" for losses in default)]
    variants: dict[str, dict[str, Any]] = {
        label: {"model": tc.TCNet(history=False, **settings)} for label, settings in VARIANTS.items()
    }
    if paper:
        variants["The paper's net and recipe"] = {"model": None, "config": PAPER}
    for label, variant in variants.items():
        changed = [losses_on_splits(table=name, splits=splits, **variant) for name in tables]
        changes = map(difference, changed, default)
        yield [label, *(f"{change.mean:+.4f} ± {change.high - change.mean:.4f}" for change in changes)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES[:3])
    parser.add_argument("--paper", action="store_true", help="add the paper's net, which takes minutes")
    args = parser.parse_args()
    title = f"Test cross-entropy over {args.splits} random splits, and each variant's change with its 95% interval"
    show(title, ["TCNet", *args.tables], rows(args.tables, args.splits, args.paper))
