"""Simulated hotel searches with planted context effects, and their true choice probabilities."""

from typing import Any

import numpy as np
import polars as pl

HOTEL_COLUMNS: dict[str, Any] = {
    "situation": "search",
    "item": "hotel",
    "chosen": "booked",
    "item_features": ["price", "stars", "review", "distance"],
    "customer_features": ["purpose", "nights"],
    "no_purchase": True,
}
"""The arguments of a `LongTable` of these searches."""

CATALOGUE = 60


def simulate_hotels(searches: int = 20_000, seed: int = 0, smallest: int = 3, largest: int = 12) -> pl.DataFrame:
    """Simulated searches in one town, as a long table. `true_probability` is what a perfect model would say.

    Args:
        searches: How many.
        seed: Seeds the searches. The town's hotels are the same for every seed.
        smallest: The fewest hotels in a search.
        largest: The most hotels in a search.
    """
    town, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    count = max(CATALOGUE, largest)
    stars = town.integers(2, 6, count)
    review = np.clip(2.6 + 0.3 * stars + town.normal(0, 0.4, count), 1, 5).round(1)
    distance = town.gamma(2, 1.5, count).round(1)

    sizes = random.integers(smallest, largest + 1, searches)
    search = np.repeat(np.arange(searches), sizes)
    hotel = random.random((searches, count)).argsort(1)[np.arange(count) < sizes[:, None]]
    frame = pl.DataFrame(
        {
            "search": search + 1,
            "hotel": pl.Series([f"H{number + 1:02}" for number in range(count)]).gather(hotel),
            "price": (38 * stars[hotel] * random.lognormal(0, 0.25, len(hotel))).round(),
            "stars": stars[hotel],
            "review": review[hotel],
            "distance": distance[hotel],
            "purpose": random.choice(["business", "leisure"], searches, p=[0.4, 0.6])[search],
            "nights": random.integers(1, 8, searches)[search],
        }
    )
    frame = frame.with_columns(true_probability=true_probabilities(frame))
    upto, draw = pl.col("true_probability").cum_sum().over("search"), pl.lit(pl.Series(random.random(searches)[search]))
    return frame.with_columns(booked=((upto - pl.col("true_probability") <= draw) & (draw < upto)).cast(pl.Int8))


def true_probabilities(frame: pl.DataFrame) -> pl.Series:
    """The chance that each row's hotel is booked, for any assortments and prices. The rest is no purchase.

    Beside tastes that depend on the purpose, three effects of the set are planted, none of which a logit can show:
    prices are judged against the set's mean, hotels with the same stars draw on the same guests, and the
    best-reviewed hotel stands out.
    """
    price, business = pl.col("price") / 100, (pl.col("purpose") == "business").cast(pl.Float64)
    taste = (
        0.6 * (pl.col("stars") - 3)
        + 0.7 * (pl.col("review") - 3.7)
        - (0.1 + 0.25 * business) * pl.col("distance")
        - (1.2 - 0.7 * business + 0.08 * pl.col("nights")) * price
    )
    context = (
        -2.0 * (price - price.mean().over("search")).clip(lower_bound=0)
        - 0.9 * pl.len().over("search", "stars").log()
        + 1.2 * (pl.col("review") == pl.col("review").max().over("search")).cast(pl.Float64)
    )
    odds = frame.select("search", odds=(2.0 + taste + context).exp())
    return odds.select(pl.col("odds") / (1 + pl.col("odds").sum().over("search"))).to_series()


EXPEDIA_SHAPED_COLUMNS: dict[str, Any] = {
    "situation": "search",
    "item": "hotel",
    "chosen": "booked",
    "item_features": [f"item_{k}" for k in range(8)],
    "customer_features": [f"customer_{k}" for k in range(6)],
    "no_purchase": True,
}


def simulate_expedia_shaped(situations: int = 40_000, seed: int = 0) -> pl.DataFrame:
    """Simulated logit choices with the sizes of Expedia's searches, for timing.

    Sets hold 5 to 38 of 136,886 hotels (mean 25, most near 32), with 14 features and about 69% booked.
    """
    random = np.random.default_rng(seed)
    full_page = random.random(situations) < 0.5
    sizes = np.where(full_page, random.normal(32, 2.2, situations).round(), random.integers(5, 32, situations))
    sizes = sizes.clip(5, 38).astype(int)
    search = np.repeat(np.arange(situations), sizes)
    items = random.standard_normal((len(search), 8), np.float32)
    customers = random.standard_normal((situations, 6), np.float32)[search]
    utility = items @ np.linspace(-0.6, 0.6, 8) + 0.3 * items[:, 0] * customers[:, 0] + random.gumbel(size=len(search))
    best = np.maximum.reduceat(utility, np.cumsum(sizes) - sizes)
    best[random.random(situations) > 0.69] = np.inf
    hotel = (random.integers(0, 136_886, situations)[search] + 3001 * np.arange(len(search))) % 136_886
    names = EXPEDIA_SHAPED_COLUMNS["item_features"] + EXPEDIA_SHAPED_COLUMNS["customer_features"]
    columns = {"search": search + 1, "hotel": hotel, "booked": (utility == best[search]).astype(np.int8)}
    return pl.DataFrame(columns | dict(zip(names, [*items.T, *customers.T], strict=True)))
