"""Simulated baskets with planted structure, and plain references for their scores."""

import numpy as np
import polars as pl

import tcnet_lightning as tc

GOODS = ["cake", "coffee", "jam", "milk", "tea"]
COLUMNS = {"situation": "basket", "item": "good", "chosen": "bought", "item_features": ["price"]}


def baskets(count=200, seed=0, empty=0.0):
    """Coffee comes with cake, or else tea with milk. Jam is not always on offer, and sells when it is cheap."""
    random = np.random.default_rng(seed)
    coffee, price = random.random(count) < 0.6, random.choice([1.0, 2.0, 3.0], (count, 5))
    bought = np.stack([coffee, coffee, random.random(count) < 1.2 - 0.35 * price[:, 2], ~coffee, ~coffee], 1)
    bought &= random.random((count, 1)) >= empty
    basket, good = (random.random((count, 5)) < [1, 1, 0.7, 1, 1]).nonzero()
    columns = {"good": np.array(GOODS)[good], "price": price[basket, good], "bought": bought[basket, good].astype(int)}
    situations = {"weight": random.integers(1, 4, count), "split": np.resize(["train"] * 3 + ["val", "test"], count)}
    return pl.DataFrame({"basket": basket} | columns | {name: values[basket] for name, values in situations.items()})


def table(frame, task="multi", **more):
    return tc.LongTable(frame, **COLUMNS | {"task": task, "weight": "weight", "split_column": "split"} | more)


def fit(frame, model, run_dir, task="multi", epochs=2, data=None, **settings):
    settings = {"trainer": {"max_epochs": epochs}, "batch_size": 64} | settings
    return tc.fit(table(frame, task, **data or {}), model, run_dir=run_dir, **settings)


def paper_net(**init_args):
    """Settings for `fit` that give the paper's small, plain TCNet, at a rate that suits a few epochs."""
    model = {"class_path": "PaperTCNet", "init_args": {"hidden_dim": 16, "num_heads": 2} | init_args}
    return {"model": model, "config": "configs/paper/tcnet.yaml", "training": {"learning_rate": 0.01, "thresholds": []}}


def with_predictions(ckpt_path, frame, **options):
    return frame.join(tc.predict(ckpt_path, frame, **options), on=["basket", "good"])


def set_scores(predicted, true):
    if not predicted and not true:
        return 0, 1, 1
    hits = len(predicted & true)
    return 1 - 2 * hits / (len(predicted) + len(true)), hits / max(len(predicted), 1), hits / max(len(true), 1)


def scores_at(rows, threshold):
    """Weighted F1 loss, precision and recall, basket by basket."""
    goods = pl.col("good")
    sets = rows.group_by("basket", "weight").agg(
        predicted=goods.filter(pl.col("probability") > threshold), true=goods.filter(pl.col("bought") == 1)
    )
    scores = [set_scores(set(predicted), set(true)) for predicted, true in sets["predicted", "true"].rows()]
    return np.average(scores, axis=0, weights=sets["weight"])


def lowest_f1_loss(rows):
    return min(scores_at(rows, threshold)[0] for threshold in [0, *rows["probability"].unique()])
