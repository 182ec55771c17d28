"""LightGBM as a choice model: `trees.py ROWS.npz SEEDS`. It prints the test cross-entropy for each seed.

Each row gets a utility, and the loss is the softmax over its situation. Rows also carry each number's gap to its set's
mean. The size of the trees is chosen on the validation rows with the first seed, and their number with each seed.
"""

import json
import sys

import lightgbm as lgb
import numpy as np

GRID = [{"num_leaves": leaves, "min_data_in_leaf": rows} for leaves in (4, 16, 64) for rows in (20, 100)]


class Split:
    def __init__(self, arrays: np.lib.npyio.NpzFile, name: str) -> None:
        self.x, self.chosen, self.sizes = (arrays[f"{name}_{part}"] for part in ("x", "chosen", "sizes"))
        self.starts = np.cumsum(self.sizes) - self.sizes

    def probabilities(self, utilities: np.ndarray) -> np.ndarray:
        odds = np.exp(utilities - np.repeat(np.maximum.reduceat(utilities, self.starts), self.sizes))
        return odds / np.repeat(np.add.reduceat(odds, self.starts), self.sizes)

    def cross_entropy(self, utilities: np.ndarray) -> float:
        return float(-np.log(self.probabilities(utilities)[self.chosen]).mean())

    def gradients(self, utilities: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        p = self.probabilities(utilities)
        return p - self.chosen, p * (1 - p)


def main(path: str, seeds: int) -> list[float]:
    arrays = np.load(path)
    train, val, test = (Split(arrays, name) for name in ("train", "val", "test"))

    def fit(settings: dict[str, int], seed: int) -> lgb.Booster:
        rows = lgb.Dataset(train.x, train.chosen, categorical_feature=arrays["categorical"].tolist())
        shared = {"learning_rate": 0.05, "feature_fraction": 0.8, "lambda_l2": 1, "metric": "None", "verbose": -1}
        return lgb.train(
            shared | settings | {"objective": train.gradients, "seed": seed},
            rows,
            num_boost_round=3000,
            valid_sets=[rows.create_valid(val.x, val.chosen)],
            feval=lambda utilities, _: ("cross_entropy", val.cross_entropy(utilities), False),
            callbacks=[lgb.early_stopping(50, verbose=False)],
        )

    tried = [(fit(settings, 0), settings) for settings in GRID]
    first, best = min(tried, key=lambda pair: pair[0].best_score["valid_0"]["cross_entropy"])
    return [test.cross_entropy(model.predict(test.x)) for model in (first, *(fit(best, s) for s in range(1, seeds)))]


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
