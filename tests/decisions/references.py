"""Plain answers to check against, from `predict` on tables that are edited by hand."""

from itertools import combinations

import polars as pl

import tcnet_lightning as tc


def searches(count, smallest=3, largest=12, seed=5):
    frame = tc.simulate_hotels(count, seed, smallest, largest).drop("booked", "true_probability")
    return frame.with_columns(open=1)


def with_probabilities(run, frame):
    return frame.with_columns(p=tc.predict(run, frame)["probability"].head(len(frame)))


def shares(run, frame):
    weight = pl.col("guests") if "guests" in frame.columns else pl.lit(1)
    rows = with_probabilities(run, frame).with_columns(w=weight)
    total = rows.unique("search")["w"].sum()
    sold = pl.col("p") * pl.col("w") / total
    return rows.group_by("hotel").agg(share=sold.sum(), revenue=(sold * pl.col("price")).sum()).sort("hotel")


def subsets(items, largest, smallest=1, must=()):
    every = (subset for size in range(smallest, largest + 1) for subset in combinations(items, size))
    return [subset for subset in every if set(must) <= set(subset)]


def revenues(run, frame, plans, earned=None):
    """The revenue of each search under each plan, which is a list of hotels or a map from hotel to price factor."""
    rows = [(k, hotel, p[hotel] if isinstance(p, dict) else 1.0) for k, p in enumerate(plans) for hotel in p]
    offers = frame.join(pl.DataFrame(rows, ["plan", "hotel", "factor"], orient="row"), "hotel").with_columns(
        pl.col("price") * pl.col("factor"), original="search", search=pl.format("{}/{}", "search", "plan")
    )
    sales = pl.col("p") * (pl.col("price") if earned is None else earned)
    return with_probabilities(run, offers).group_by("original", "plan").agg(revenue=sales.sum())
