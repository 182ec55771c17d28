"""Simulated hotel searches with planted context effects, and their true choice probabilities."""

from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError

HOTEL_COLUMNS: dict[str, Any] = {
    "situation": "search",
    "item": "hotel",
    "chosen": "booked",
    "item_features": ["price", "stars", "review", "distance"],
    "customer_features": ["purpose", "nights"],
    "no_purchase": True,
}
"""The arguments of a `LongTable` of these searches."""

GUEST_COLUMNS: dict[str, Any] = HOTEL_COLUMNS | {"customer": "guest", "order": "search"}
"""The same, for searches by returning guests."""

CATALOGUE = 60


def simulate_hotels(
    searches: int = 20_000, seed: int = 0, smallest: int = 3, largest: int = 12, guests: int | None = None
) -> pl.DataFrame:
    """Simulated searches in one town, as a long table. `true_probability` is what a perfect model would say.

    Args:
        searches: How many.
        seed: Seeds the searches. The town's hotels are the same for every seed.
        smallest: The fewest hotels in a search.
        largest: The most hotels in a search.
        guests: How many returning guests make the searches. This adds the column `guest`, and each one's own tastes
            as `true_liking` and `true_price_factor`, which are no features. By default every search is a stranger's.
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
    if guests is not None:
        frame = _with_guests(frame, guests, search, hotel, np.random.default_rng([2, seed]))
    frame = frame.with_columns(true_probability=true_probabilities(frame))
    upto, draw = pl.col("true_probability").cum_sum().over("search"), pl.lit(pl.Series(random.random(searches)[search]))
    return frame.with_columns(booked=((upto - pl.col("true_probability") <= draw) & (draw < upto)).cast(pl.Int8))


def _with_guests(
    frame: pl.DataFrame, guests: int, search: np.ndarray, hotel: np.ndarray, random: np.random.Generator
) -> pl.DataFrame:
    """Guests differ in how readily they book, in their tastes for price, stars and distance, and in a favourite."""
    if guests < 1:
        raise ChoiceError(f"`guests` must be 1 or more, not {guests}.")
    guest = random.integers(0, guests, search[-1] + 1)[search]
    readiness, stars, distance, log_price_factor = random.normal(0, [0.8, 0.8, 0.3, 0.5], (guests, 4))[guest].T
    favourite = hotel == random.integers(0, CATALOGUE, guests)[guest]
    liking = stars * (frame["stars"].to_numpy() - 3.5) + distance * (frame["distance"].to_numpy() - 3)
    return frame.with_columns(
        guest=guest + 1, true_liking=readiness + liking + 3 * favourite, true_price_factor=np.exp(log_price_factor)
    )


def true_probabilities(frame: pl.DataFrame) -> pl.Series:
    """The probability that each row's hotel is booked, for any assortments and prices. The rest is no purchase.

    Beside tastes that depend on the purpose, three effects of the set are planted, none of which a logit can show:
    prices are judged against the set's mean, hotels with the same stars draw on the same guests, and the
    best-reviewed hotel stands out.
    """
    price, business = pl.col("price") / 100, (pl.col("purpose") == "business").cast(pl.Float64)
    price_slope = 1.2 - 0.7 * business + 0.08 * pl.col("nights")
    taste = (
        0.6 * (pl.col("stars") - 3)
        + 0.7 * (pl.col("review") - 3.7)
        - (0.1 + 0.25 * business) * pl.col("distance")
        - price_slope * price
    )
    if "true_liking" in frame.columns:
        taste += pl.col("true_liking") - (pl.col("true_price_factor") - 1) * price_slope * price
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
