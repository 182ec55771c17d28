"""MixedLogit beside xlogit on a simulated panel: 360 people × 12 situations × 4 items, with 6 normal coefficients.

Both use 600 draws and give standard errors, on the same threads. Ours is the whole of `tc.fit`, and xlogit's time is
its fit alone. Each library simulates its own log-likelihood, so both estimates are also scored on the same draws.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import log_softmax, logsumexp, ndtri
from scipy.stats import qmc

import tcnet_lightning as tc
from benchmarks.common import RIVALS, ROOT, measure, quietly, scratch, seconds, show

PEOPLE, SITUATIONS, ITEMS, DRAWS = 360, 12, 4, 600
MEANS, DEVIATIONS = np.array([-1.0, -0.6, 0.8, 0.5, -0.3, 0.2]), np.array([0.5, 0.4, 0.9, 0.6, 0.7, 0.3])
FEATURES = [f"x{k}" for k in range(len(MEANS))]


def simulate() -> tuple[np.ndarray, np.ndarray]:
    """The features [people, situations, items, features], and which items are chosen."""
    random = np.random.default_rng(0)
    x = random.standard_normal((PEOPLE, SITUATIONS, ITEMS, len(FEATURES)))
    tastes = MEANS + DEVIATIONS * random.standard_normal((PEOPLE, len(FEATURES)))
    utility = np.einsum("ntlk,nk->ntl", x, tastes) + random.gumbel(size=x.shape[:3])
    return x, utility == utility.max(2, keepdims=True)


def common_log_likelihood(x: np.ndarray, chosen: np.ndarray, coefficients: list[float]) -> float:
    means, deviations = np.split(np.array(coefficients), 2)
    tastes = means + np.abs(deviations) * ndtri(qmc.Sobol(len(means), seed=0).random(2**14))
    by_draw = (
        log_softmax(features @ tastes.T, axis=1)[marks].sum(0) for features, marks in zip(x, chosen, strict=True)
    )
    return sum(logsumexp(each) - np.log(len(tastes)) for each in by_draw)


def results(folder: Path) -> Iterator[tuple[object, ...]]:
    (x, chosen), table = simulate(), folder / "table.parquet"
    person, situation, item = np.indices(chosen.shape).reshape(3, -1)
    columns = {"customer": person, "situation": person * SITUATIONS + situation, "item": item, "chosen": chosen.ravel()}
    frame = pl.DataFrame(columns | dict(zip(FEATURES, x.reshape(-1, len(FEATURES)).T, strict=True)))
    frame.write_parquet(table)

    def fit(rows: pl.DataFrame, name: str) -> None:
        roles = {role: role for role in columns}
        data = tc.LongTable(rows, **roles, item_features=FEATURES, split_fractions=[1, 0, 0])
        model = tc.MixedLogit(random=dict.fromkeys(FEATURES, "normal"), draws=DRAWS, item_constants=False)
        quietly(tc.fit, data, model, run_dir=str(folder / name))

    fit(frame.filter(pl.col("customer") < 30), "imports")  # as xlogit's are not timed either
    ours = seconds(lambda: fit(frame, "run"))
    found = tc.load(folder / "run").model.estimates
    rival = json.loads(measure(RIVALS, ROOT / "benchmarks/rivals/mixed_logit.py", table, DRAWS).output.splitlines()[-1])
    rows = [
        ("tcnet_lightning", ours, found.log_likelihood, found.coefficients),
        ("xlogit", rival["seconds"], rival["log_likelihood"], rival["coefficients"]),
    ]
    for name, time, own, coefficients in rows:
        common = common_log_likelihood(x, chosen, coefficients)
        yield name, time, f"{time / ours:.1f}×" if name == "xlogit" else "", f"{own:.2f}", f"{common:.2f}"


if __name__ == "__main__":
    with scratch() as name:
        header = ["Library", "Seconds", "Ours is faster by", "Own log-likelihood", "On the same 16,384 draws"]
        show(f"Mixed logit on {PEOPLE} simulated people, with {DRAWS} draws", header, results(Path(name)))
