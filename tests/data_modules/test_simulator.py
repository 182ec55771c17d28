import hashlib

import polars as pl
import pytest

from tcnet_lightning.data_modules.simulator import simulate_expedia_shaped, simulate_hotels, true_probabilities


@pytest.mark.parametrize("guests", [None, 500])
def test_bookings_follow_the_true_probabilities(guests):
    frame = simulate_hotels(20_000, guests=guests)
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


def test_a_seed_gives_the_searches_of_the_first_release():
    assert hashlib.sha256(simulate_hotels(300, seed=3).write_csv().encode()).hexdigest()[:16] == "58b94d521f982e89"


def test_guests_keep_their_tastes():
    frame = simulate_hotels(2000, guests=20)
    assert frame.group_by("guest", "hotel").agg(pl.col("^true_(l|pri).*$").n_unique()).max().row(0)[2:] == (1, 1)
    as_strangers = true_probabilities(frame.drop("true_liking", "true_price_factor"))
    gain = (frame["true_probability"] / as_strangers).log().filter(frame["booked"] == 1).mean()
    assert gain > 0.2
