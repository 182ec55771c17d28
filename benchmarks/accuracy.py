"""Test scores of the models with their default settings, and of boosted trees, on the public tables.

python -m benchmarks.accuracy [--splits 3] [--tables Car Swissmetro] [--models TCNet LightGBM] [--full]

The defaults make a quick check. `--full` takes every table and model, and whole baskets too. No model sees a
customer's earlier choices: benchmarks.panels compares those that do.
"""

import argparse
from typing import Any

import tcnet_lightning as tc
from benchmarks.common import show
from benchmarks.scoring import TREES, losses_on_splits, with_ties

TABLES = ["Car", "Swissmetro", "ModeCanada", "SFWork", "SFShop", "Hotel", "Bakery"]
NEURAL = ["DeepMNL", "AssortNet", "SDANet", "FATENet"]
MODELS = ["TCNet", "MNL", *TREES, *NEURAL, "MixedMNL", "DLCL"]


def compare(title: str, models: dict[str, Any], tables: list[str], splits: int, task: str | None = None) -> None:
    columns = [with_ties([losses_on_splits(each, name, splits, task) for each in models.values()]) for name in tables]
    title = f"{title}, the mean of {splits} random splits. Bold is the best, and what ties with it at 95%."
    show(title, ["Model", *tables], zip(models, *columns, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--tables", nargs="+", choices=TABLES)
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--full", action="store_true")
    args = parser.parse_args()

    tables = args.tables or (TABLES if args.full else TABLES[:3])
    names = args.models or (MODELS if args.full else MODELS[:4])
    models = {name: tc.TCNet(history=False) if name == "TCNet" else name for name in names}
    compare("Test cross-entropy", models, tables, args.splits)
    if args.full:
        heads = {"TCNet": "TCNet", "TCNet, stop head": tc.TCNet(head="stop")} | {name: name for name in NEURAL}
        compare("Test F1 loss of whole baskets", heads, ["Bakery"], args.splits, "multi")


if __name__ == "__main__":
    main()
