"""Write a simulated train.csv in the layout of Kaggle's expedia-personalized-sort. No row of it is real.

    python benchmarks/expedia_file.py FOLDER [--searches 399344] [--seed 0]

The default is the real file's size, about 9.9 million rows and 2.3 GB. Bookings and clicks follow a planted model.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.files import atomic

SEARCHES, HOTELS, BOOKING_SHARE = 399_344, 136_886, 0.69
CHUNK = 10_000  # searches
NEIGHBOURS = 64  # a search shows some of this many hotels of one destination
RIVALS_MISSING = [0.976, 0.59, 0.69, 0.94, 0.55, 0.95, 0.94, 0.61]  # how often each competitor has no rate


def write(path: Path, searches: int = SEARCHES, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    hotels = _hotels(random)
    with atomic(path) as scratch, scratch.open("wb") as file, console.progress() as bar:
        for first in bar.track(range(0, searches, CHUNK), description="Simulating searches"):
            chunk = _chunk(random, hotels, np.arange(first, min(first + CHUNK, searches)))
            chunk.write_csv(file, include_header=not first, null_value="NULL", datetime_format="%F %T")


def _hotels(random: np.random.Generator) -> dict[str, np.ndarray]:
    stars = random.choice(6, HOTELS, p=[0.03, 0.01, 0.18, 0.40, 0.30, 0.08])
    quality = random.normal(size=HOTELS)
    return {
        "id": random.permutation(140_821)[:HOTELS] + 1,
        "stars": stars,
        "quality": quality,
        "review": np.clip(np.round(7.6 + quality) / 2, 0, 5),
        "brand": (random.random(HOTELS) < 0.63).astype(np.int8),
        "location": np.clip(random.normal(2.9, 1.5, HOTELS), 0, 6.98).round(2),
        "log_price": 4.05 + 0.25 * stars + random.normal(0, 0.3, HOTELS),
    }


def _chunk(random: np.random.Generator, hotels: dict[str, np.ndarray], numbers: np.ndarray) -> pl.DataFrame:
    count = len(numbers)
    full_page = np.clip(random.normal(32, 1.7, count).round(), 5, 38).astype(int)
    sizes = np.where(random.random(count) < 0.525, full_page, random.integers(5, 30, count))
    search, starts = np.repeat(np.arange(count), sizes), np.cumsum(sizes) - sizes
    rows = len(search)

    def flag(share: float, length: int) -> np.ndarray:
        return (random.random(length) < share).astype(np.int8)

    def gaps(values: np.ndarray, missing: np.ndarray) -> pl.Series:
        return pl.Series(values).set(pl.Series(missing.astype(bool)), None)

    def rank(score: np.ndarray) -> np.ndarray:
        """0 for the highest score of each search."""
        return np.argsort(np.argsort(1000.0 * search - score)) - starts[search]

    destination = (random.random(count) ** 3 * HOTELS).astype(int)  # a few are very popular
    shown = random.random((count, NEIGHBOURS)).argsort(1)[np.arange(NEIGHBOURS) < sizes[:, None]]
    hotel = {name: values[(destination[search] + shown) % HOTELS] for name, values in hotels.items()}
    nights, window = random.geometric(0.42, count), random.gamma(0.55, 68, count).astype(int)
    children, shuffled, promotion = random.poisson(0.35, count), flag(0.3, count), flag(0.22, rows)
    season = random.normal(0, 0.2, count) + 1.8 * flag(0.033, count)  # these searches have prices over 1,000
    log_price = hotel["log_price"] + season[search] - 0.1 * promotion + random.normal(0, 0.15, rows)
    price = np.exp(log_price).round(2)

    # The planted model: price counts against the search's own mean, and the cheapest hotel shown gets a bonus.
    dearness = log_price - (np.add.reduceat(log_price, starts) / sizes)[search]
    appeal = 0.4 * hotel["stars"] + 0.15 * hotel["location"] + 0.15 * hotel["brand"] + 0.3 * hotel["quality"]
    appeal += 0.3 * promotion - (1.2 + 0.4 * children[search]) * dearness + 0.5 * (rank(-log_price) == 0)
    position = 1 + rank(appeal * (1 - shuffled[search]) + random.normal(size=rows))
    utility = appeal - 0.7 * np.log(position) + random.gumbel(size=rows)
    keenness = np.maximum.reduceat(utility, starts) - 2.5 * shuffled - 0.004 * window - random.gumbel(size=count)
    preference = rank(utility)
    booked = (keenness > np.quantile(keenness, 1 - BOOKING_SHARE))[search] & (preference == 0)
    clicks = 1 + flag(0.07, count) * random.geometric(0.65, count)

    newcomer = flag(0.95, count)[search]
    columns = {
        "srch_id": (numbers * 5 // 3 + 1)[search],
        "date_time": (np.datetime64("2012-11-01", "ms") + random.integers(242 * 86_400, size=count).astype("m8[s]"))[
            search
        ],
        "site_id": random.integers(1, 35, count)[search],
        "visitor_location_country_id": random.integers(1, 232, count)[search],
        "visitor_hist_starrating": gaps(random.uniform(1.5, 5, count).round(2)[search], newcomer),
        "visitor_hist_adr_usd": gaps(random.lognormal(5, 0.5, count).round(2)[search], newcomer),
        "prop_country_id": (230 - destination * 230 // HOTELS)[search],
        "prop_id": hotel["id"],
        "prop_starrating": hotel["stars"],
        "prop_review_score": gaps(hotel["review"], flag(0.0015, rows)),
        "prop_brand_bool": hotel["brand"],
        "prop_location_score1": hotel["location"],
        "prop_location_score2": gaps(random.beta(0.6, 4, rows).round(4), flag(0.22, rows)),
        "prop_log_historical_price": (hotel["log_price"] + 0.1).round(2) * flag(0.86, rows),
        "position": position,
        "price_usd": price,
        "promotion_flag": promotion,
        "srch_destination_id": (destination * 28_416 // HOTELS + 1)[search],
        "srch_length_of_stay": nights[search],
        "srch_booking_window": window[search],
        "srch_adults_count": (1 + random.binomial(3, 0.32, count))[search],
        "srch_children_count": children[search],
        "srch_room_count": random.geometric(0.9, count)[search],
        "srch_saturday_night_bool": flag(0.5, count)[search],
        "srch_query_affinity_score": gaps(-random.gamma(2.5, 10, rows).round(4), flag(0.936, count)[search]),
        "orig_destination_distance": gaps(random.lognormal(6, 1.4, count).round(2)[search], flag(0.324, count)[search]),
        "random_bool": shuffled[search],
    }
    for number, share in enumerate(RIVALS_MISSING, 1):
        rate, missing = flag(0.15, rows) - flag(0.13, rows), flag(share, rows)
        columns[f"comp{number}_rate"] = gaps(rate, missing)
        columns[f"comp{number}_inv"] = gaps(flag(0.03, rows), missing)
        columns[f"comp{number}_rate_percent_diff"] = gaps(random.integers(2, 40, rows), missing | (rate == 0))
    columns["click_bool"] = (preference < clicks[search]).astype(np.int8)
    columns["gross_bookings_usd"] = gaps((1.13 * price * nights[search]).round(2), ~booked)
    columns["booking_bool"] = booked.astype(np.int8)
    return pl.DataFrame(columns).sort("srch_id", "prop_id")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where train.csv goes")
    parser.add_argument("--searches", type=int, default=SEARCHES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.searches < 1:
        parser.error("--searches must be at least 1")
    if (arguments.folder / "train.csv").exists():
        parser.error(f"{arguments.folder / 'train.csv'} exists, and may be the real file: remove it first")
    write(arguments.folder / "train.csv", arguments.searches, arguments.seed)
