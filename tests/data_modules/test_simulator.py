import polars as pl
import pytest

from tcnet_lightning.data_modules.simulator import simulate_expedia_shaped, simulate_hotels


def test_bookings_follow_the_true_probabilities():
    frame = simulate_hotels(20_000)
    assert frame.group_by("search").agg(pl.col("booked").sum())["booked"].max() == 1
    bins = frame.group_by(pl.col("true_probability").mul(5).floor()).agg(
        gap=(pl.col("booked") - pl.col("true_probability")).sum(), spread=pl.col("true_probability").sum().sqrt()
    )
    assert (bins["gap"].abs() < 4 * bins["spread"]).all()


def test_expedia_shaped_data_has_expedias_sizes():
    searches = simulate_expedia_shaped(5000).group_by("search").agg(pl.col("booked").sum(), pl.col("hotel").n_unique())
    assert (searches["hotel"].min(), searches["hotel"].max()) == (5, 38)
    assert searches["hotel"].mean() == pytest.approx(24.9, abs=0.5)
    assert searches["booked"].mean() == pytest.approx(0.69, abs=0.03)
