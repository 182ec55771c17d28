"""How often the 95% interval of a share's change covers the truth, over simulated tables of hotel searches.

python -m benchmarks.intervals [--tables 40] [--searches 3000] [--truths logit context] [--models MNL TCNet]

The default number of tables makes a quick check. A coverage worth quoting needs 40 or more.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

import tcnet_lightning as tc
from benchmarks.common import quietly, scratch, show
from tcnet_lightning.data_modules.simulator import CATALOGUE, HOTEL_COLUMNS, true_probabilities

Truth = Callable[[pl.DataFrame], pl.Series]
NEW_SEARCHES = 500


def logit_probabilities(frame: pl.DataFrame) -> pl.Series:
    """A truth that MNL can express exactly."""
    stars, review, distance, price = map(pl.col, ("stars", "review", "distance", "price"))
    odds = (1.5 + 0.6 * (stars - 3) + 0.7 * (review - 3.7) - 0.2 * distance - 0.018 * price).exp()
    return frame.select(odds / (1 + odds.sum().over("search"))).to_series()


TRUTHS: dict[str, Truth] = {"logit": logit_probabilities, "context": true_probabilities}


def simulate(truth: Truth, searches: int, seed: int) -> pl.DataFrame:
    frame = tc.simulate_hotels(searches, seed)
    frame = frame.with_columns(true_probability=truth(frame))
    draw = pl.lit(pl.Series(np.random.default_rng([2, seed]).random(searches + 1)[frame["search"]]))
    upto = pl.col("true_probability").cum_sum().over("search")
    return frame.with_columns(booked=((upto - pl.col("true_probability") <= draw) & (draw < upto)).cast(pl.Int8))


def true_share(truth: Truth, frame: pl.DataFrame, item: str) -> float:
    probabilities = truth(frame)
    if item == "no_purchase":
        return 1 - probabilities.sum() / NEW_SEARCHES
    return probabilities.filter(frame["hotel"] == item).sum() / NEW_SEARCHES


def questions(frame: pl.DataFrame, hotel: str) -> Iterator[tuple[str, dict[str, str], pl.DataFrame, str]]:
    """A name, the arguments of `whatif`, the table as edited by hand, and the item whose share is asked for."""
    mine, price = pl.col("hotel") == hotel, pl.col("price")
    raised = frame.with_columns(price * pl.when(mine).then(1.1).otherwise(1))
    yield "a hotel's price +10%: its share", {"change": f"{hotel}:price+10%"}, raised, hotel
    yield "all prices +10%: no purchase", {"change": "price+10%"}, frame.with_columns(price * 1.1), "no_purchase"
    yield "a hotel closes: its share", {"remove": hotel}, frame.filter(~mine), hotel


def measure(truth: str, model: str, tables: int, searches: int) -> Iterator[dict[str, object]]:
    new = tc.simulate_hotels(NEW_SEARCHES, seed=10_000).drop("booked", "true_probability")
    for table in range(tables):
        data = tc.LongTable(simulate(TRUTHS[truth], searches, table), **HOTEL_COLUMNS)
        with scratch() as folder:
            trained = tc.load(quietly(tc.fit, data, model, run_dir=Path(folder, "run")))
            for question, scenario, edited, item in questions(new, f"H{table % CATALOGUE + 1:02}"):
                row = quietly(tc.whatif, trained, new, **scenario).filter(hotel=item)
                low, high = row.select("change_low", "change_high").row(0)
                true = true_share(TRUTHS[truth], edited, item) - true_share(TRUTHS[truth], new, item)
                figures = {"covered": low <= true <= high, "width": high - low, "true": true}
                yield {"question": question, "error": row["change"].item() - true} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=4, help="simulated tables for each truth")
    parser.add_argument("--searches", type=int, default=3_000, help="in each table, of which 60%% train")
    parser.add_argument("--truths", nargs="+", choices=TRUTHS, default=list(TRUTHS))
    parser.add_argument("--models", nargs="+", default=["MNL", "TCNet"])
    args = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for truth in args.truths:
            for model in args.models:
                results = pl.DataFrame(list(measure(truth, model, args.tables, args.searches)))
                means = results.group_by("question", maintain_order=True).mean()
                for question, error, covered, width, true in means.rows():
                    points = f"{100 * width:.3f}", f"{100 * true:+.3f}", f"{100 * error:+.3f}"
                    yield [truth, model, question, f"{covered:.0%}", *points]

    title = f"95% intervals of a share's change, in points, over {args.tables} simulated tables of {args.searches:,}"
    header = ["truth", "model", "question", "coverage", "mean width", "true change", "mean error"]
    show(f"{title} searches", header, rows())


if __name__ == "__main__":
    main()
