"""Decisions on simulated hotel searches, judged by the simulator's true probabilities; and the speed of the search.

python -m benchmarks.assortment [--searches 20000] [--cases 200] [--images docs/images]
"""

import argparse
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import tcnet_lightning as tc
from benchmarks.common import quietly, scratch, seconds, show
from tcnet_lightning.data_modules.simulator import HOTEL_COLUMNS, true_probabilities
from tcnet_lightning.runtime.checkpoint import Trained

STEP = 0.05


def true_revenue(offers: pl.DataFrame) -> pl.DataFrame:
    sales = offers.with_columns(revenue=true_probabilities(offers) * pl.col("price"))
    return sales.group_by("search").agg(pl.col("revenue").sum(), size=pl.len()).sort("search")


def true_optimum(searches: pl.DataFrame, smallest: int, largest: int) -> pl.DataFrame:
    """The best rows of each search, by brute force. All searches have the same number of hotels."""
    hotels = len(searches) // searches["search"].n_unique()
    subsets = [subset for size in range(smallest, largest + 1) for subset in combinations(range(hotels), size)]
    numbers = pl.Series("search", np.repeat(np.arange(len(subsets)), [len(subset) for subset in subsets]))
    rows = np.concatenate(subsets)

    def best(search: pl.DataFrame) -> pl.DataFrame:
        return search[list(subsets[true_revenue(search[rows].with_columns(numbers))["revenue"].to_numpy().argmax()])]

    return pl.concat(map(best, searches.partition_by("search")))


def true_own_elasticities(searches: pl.DataFrame, hotels: list[str]) -> np.ndarray:
    def share(hotel: str, factor: float) -> float:
        mine = pl.col("hotel") == hotel
        moved = searches.with_columns(pl.col("price") * pl.when(mine).then(factor).otherwise(1))
        return float(true_probabilities(moved).filter(searches["hotel"] == hotel).sum())

    return np.array([(share(h, 1 + STEP) - share(h, 1 - STEP)) / (2 * STEP * share(h, 1)) for h in hotels])


def compare_assortments(models: dict[str, Trained], cases: int, smallest: int, largest: int = 5) -> None:
    searches = tc.simulate_hotels(cases, seed=1, smallest=12, largest=12)
    offers, promised = {"Offer everything": searches}, {}
    for name, model in models.items():
        kept = quietly(tc.optimize, model, searches, "price", largest, min_size=smallest)
        offers[name] = searches.join(kept, ["search", "hotel"], "semi")
        promised[name] = kept["expected_revenue"].sum() / cases
    offers["True optimum"] = true_optimum(searches, smallest, largest)
    results = {name: true_revenue(rows) for name, rows in offers.items()}
    best, rows = results["True optimum"]["revenue"].mean(), []
    for name, result in results.items():
        revenue = result["revenue"].to_numpy()
        error = (revenue - results["True optimum"]["revenue"].to_numpy()).std(ddof=1) / cases**0.5 / best
        share = f"{revenue.mean() / best:.1%} ± {error:.1%}" if error else f"{revenue.mean() / best:.1%}"
        own = f"{promised[name]:.1f}" if name in promised else ""
        rows.append([name, f"{result['size'].mean():.1f}", f"{revenue.mean():.1f}", share, own])
    title = f"{smallest} to {largest} of 12 hotels, in each of {cases} new simulated searches"
    show(title, ["", "hotels", "true revenue", "of the optimum", "model's forecast"], rows)


def compare_elasticities(models: dict[str, Trained], cases: int) -> None:
    searches = tc.simulate_hotels(10 * cases, seed=2)
    hotels = searches["hotel"].unique().sort().to_list()
    truth, rows = true_own_elasticities(searches, hotels), []
    for name, model in models.items():
        matrix = quietly(tc.elasticity, model, searches, "price", step=STEP)
        own = np.array([matrix.filter(hotel=hotel)[hotel].item() for hotel in hotels])
        rows.append([name, f"{own.mean():.2f}", f"{np.abs(own - truth).mean():.2f}"])
    title = f"Own price elasticities of {len(hotels)} hotels, over {10 * cases:,} new simulated searches"
    show(title, ["", "mean", "mean absolute error"], [*rows, ["Truth", f"{truth.mean():.2f}", ""]])


def compare_searches(models: dict[str, Trained], cases: int) -> None:
    searches, rows = tc.simulate_hotels(cases, seed=6, smallest=20, largest=20), []

    def revenues(model: Trained, exact_up_to: int) -> np.ndarray:
        kept = quietly(tc.optimize, model, searches, "price", 5, exact_up_to=exact_up_to)
        return kept.group_by("search").agg(pl.col("expected_revenue").sum()).sort("search")[:, 1].to_numpy()

    for name, model in models.items():
        gap = 1 - revenues(model, 0) / revenues(model, 10**5)
        rows.append([name, int((gap < 1e-5).sum()), f"{gap.max():z.2%}"])
    title = f"Local search beside enumeration: up to 5 of 20 hotels, in {cases} new simulated searches"
    show(title, ["", "as good", "worst gap"], rows)


def time_searches(models: dict[str, Trained]) -> None:
    one, many = tc.simulate_hotels(1, seed=3, smallest=100, largest=100), tc.simulate_hotels(500, seed=3)
    jobs: dict[str, tuple[pl.DataFrame, dict[str, Any]]] = {
        "up to 10 of 100 hotels, one search": (one, {"max_size": 10}),
        "exactly 10 of 100 hotels, one search": (one, {"max_size": 10, "min_size": 10}),
        "the same, with 5 prices": (one, {"max_size": 10, "min_size": 10, "min_price": "80%", "max_price": "120%"}),
        "up to 5 hotels in each of 500 searches": (many, {"max_size": 5}),
        "up to 20 of 60 hotels for 500 searches": (many, {"max_size": 20, "shared": True}),
    }

    def timed(model: Trained, table: pl.DataFrame, settings: dict[str, Any]) -> str:
        return f"{seconds(lambda: quietly(tc.optimize, model, table, 'price', **settings)):.1f}"

    rows = ([job, *(timed(model, *work) for model in models.values())] for job, work in jobs.items())
    show("Seconds for `optimize`, with the model loaded", ["", *models], rows)


def draw(model: Trained, folder: Path) -> None:
    """The tutorial's figures."""
    searches = tc.simulate_hotels(1_000, seed=1)
    quietly(tc.whatif, model, searches, change="H12:price+10%", plot=str(folder / "whatif.png"))
    quietly(tc.elasticity, model, searches, "price", plot=str(folder / "elasticity.png"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=20_000, help="simulated searches to train on")
    parser.add_argument("--cases", type=int, default=200, help="new searches to choose assortments for")
    parser.add_argument("--images", type=Path, help="a folder for the tutorial's figures")
    args = parser.parse_args()

    frame, models = tc.simulate_hotels(args.searches), {}
    with scratch() as folder:
        for name in ("MNL", "TCNet"):
            run = quietly(tc.fit, tc.LongTable(frame, **HOTEL_COLUMNS), name, run_dir=Path(folder, name))
            models[name] = tc.load(run)
    for smallest in (3, 1):  # the training searches hold at least 3 hotels
        compare_assortments(models, args.cases, smallest)
    compare_elasticities(models, args.cases)
    compare_searches(models, max(1, args.cases // 4))
    time_searches(models)
    if args.images:
        draw(models["TCNet"], args.images)


if __name__ == "__main__":
    main()
