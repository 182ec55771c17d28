"""Boosted trees as choice models: `trees.py RIVAL ROWS.npz RESULT.npz`.

Each row gets a utility, and the loss is the softmax over its situation. Validation rows choose the number of trees,
and LightGBM's number of leaves. The result holds each test situation's loss, and the seconds to fit and to predict.
"""

import sys
import time
from collections.abc import Callable

import catboost
import lightgbm
import numpy as np

LEAVES = (4, 12, 31)
PATIENCE = 60
MAX_TREES = 3000
TIMED_ROWS = 150_000

Predict = Callable[[np.ndarray], np.ndarray]


class Split:
    def __init__(self, arrays: np.lib.npyio.NpzFile, name: str) -> None:
        self.x, self.chosen, self.sizes = (arrays[f"{name}_{part}"] for part in ("x", "chosen", "sizes"))
        self.starts = np.cumsum(self.sizes) - self.sizes

    def probabilities(self, utilities: np.ndarray) -> np.ndarray:
        odds = np.exp(utilities - np.repeat(np.maximum.reduceat(utilities, self.starts), self.sizes))
        return odds / np.repeat(np.add.reduceat(odds, self.starts), self.sizes)

    def losses(self, utilities: np.ndarray) -> np.ndarray:
        return -np.log(self.probabilities(utilities)[self.chosen])

    def gradients(self, utilities: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        p = self.probabilities(utilities)
        return p - self.chosen, p * (1 - p)


def fit_lightgbm(train: Split, val: Split, categorical: list[int], directions: list[int]) -> Predict:
    """Utility follows each feature's direction, in its value and in its gap to the set's mean."""
    settings = {"learning_rate": 0.05, "feature_fraction": 0.6, "lambda_l2": 5, "monotone_constraints": directions}
    rows = lightgbm.Dataset(train.x, train.chosen, categorical_feature=categorical)
    held_out = rows.create_valid(val.x, val.chosen)
    models = [
        lightgbm.train(
            settings | {"num_leaves": leaves, "objective": train.gradients, "metric": "None", "verbose": -1},
            rows,
            MAX_TREES,
            valid_sets=[held_out],
            feval=lambda utilities, _: ("cross_entropy", val.losses(utilities).mean(), False),
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        for leaves in LEAVES
    ]
    return min(models, key=lambda model: model.best_score["valid_0"]["cross_entropy"]).predict


def fit_catboost(train: Split, val: Split, categorical: list[int], directions: list[int]) -> Predict:
    """Without constraints, so its demand may rise with price."""

    def with_codes(x: np.ndarray) -> np.ndarray:
        cells = x.astype(object)
        cells[:, categorical] = x[:, categorical].astype(int)
        return cells

    def pool(split: Split) -> catboost.Pool:
        situation = np.repeat(np.arange(len(split.sizes)), split.sizes)
        return catboost.Pool(with_codes(split.x), split.chosen.astype(int), categorical, group_id=situation)

    settings = {"loss_function": "QuerySoftMax", "learning_rate": 0.06, "iterations": MAX_TREES}
    model = catboost.CatBoost(settings | {"one_hot_max_size": 64, "allow_writing_files": False, "verbose": False})
    model.fit(pool(train), eval_set=pool(val), early_stopping_rounds=PATIENCE)
    return lambda x: model.predict(with_codes(x))


if __name__ == "__main__":
    rival, source, target = sys.argv[1:]
    arrays = np.load(source)
    train, val, test = (Split(arrays, name) for name in ("train", "val", "test"))
    many = test.x[np.arange(TIMED_ROWS) % len(test.x)]
    started = time.perf_counter()
    fit = {"LightGBM": fit_lightgbm, "CatBoost": fit_catboost}[rival]
    predict = fit(train, val, arrays["categorical"].tolist(), arrays["directions"].tolist())
    fitted = time.perf_counter()
    predict(many)
    seconds = {"fit_seconds": fitted - started, "predict_seconds": time.perf_counter() - fitted}
    np.savez(target, losses=test.losses(predict(test.x)), **seconds)
