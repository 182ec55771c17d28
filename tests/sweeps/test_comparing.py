import numpy as np
import polars as pl
import pytest
from scipy import stats

import tcnet_lightning as tc
from tcnet_lightning.sweeps.paired import clustered_mean
from tests.tables import TRIP_COLUMNS, trips

FRAME = trips(200).with_columns(
    person=pl.col("trip") // 4,
    part=pl.when(pl.col("trip") < 100).then(pl.lit("train")).otherwise(pl.lit("test")),
)


def fit(folder, frame=FRAME, **settings):
    frame.write_csv(folder.with_suffix(".csv"))
    data = tc.LongTable(folder.with_suffix(".csv"), **TRIP_COLUMNS | {"split_column": "part"} | settings)
    return tc.fit(data, "MNL", run_dir=folder)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One run that knows the people, and one with fewer features on the same rows in another order."""
    folder = tmp_path_factory.mktemp("compare")
    return fit(folder / "full", group="person"), fit(folder / "small", FRAME.reverse(), item_features=["time"])


def test_the_interval_is_students_over_the_peoples_mean_differences(runs):
    def losses(run):
        test = FRAME.filter(pl.col("trip").is_between(100, 200))
        test = test.with_columns(loss=-tc.predict(run, test)["probability"].log()).filter(chosen=1)
        return test["loss"].to_numpy(), test["person"].to_numpy()

    (full, person), (small, _) = map(losses, runs)
    gap = small - full
    totals = np.array([(gap - gap.mean())[person == who].sum() for who in np.unique(person)])
    margin = stats.t.ppf(0.975, len(totals) - 1) * totals.std(ddof=1) * np.sqrt(len(totals)) / len(gap)

    table = tc.compare(*runs)
    assert list(table["test"]) == pytest.approx([run.metrics["test"]["cross_entropy"] for run in runs], abs=1e-5)
    found = table.loc[1, ["difference", "difference_low", "difference_high"]]
    assert list(found) == pytest.approx([gap.mean(), gap.mean() - margin, gap.mean() + margin], abs=1e-5)
    assert tc.compare([tc.load(run) for run in runs])["difference_low"].equals(table["difference_low"])
    assert tc.compare(runs[::-1]).loc[1, "difference_high"] == pytest.approx(-found["difference_low"])


def test_the_command_gives_a_verdict(runs, tcnet):
    full, small = (run.path for run in runs)
    assert "two or more runs" in tcnet("compare", full, fails=True).err
    out = tcnet("compare", full, small, full).out
    assert "101 situations in 26 groups" in out
    assert f"{small} is worse than {full}." in out and f"{full} cannot be told apart from {full}." in out


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (FRAME, {"split_column": None}, "only one of them tests on the situations"),
        (FRAME.with_columns(pl.col("chosen").reverse().over("trip")), {}, "same ids, but other items, choices"),
        (FRAME, {"weight": "income"}, "same ids, but other items, choices or weights"),
    ],
)
def test_runs_on_other_test_sets_are_refused(runs, tmp_path, frame, settings, message):
    with pytest.raises(tc.ChoiceError, match=message):
        tc.compare(runs[0], fit(tmp_path / "other", frame, **settings))


def test_copies_in_a_group_do_not_narrow_an_interval_and_counts_do():
    values, ones, alone = np.random.default_rng(0).normal(size=30), np.ones(30), np.arange(30)
    assert clustered_mean(values, ones, alone, ones)[1:] == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    copied = (np.repeat(array, 5) for array in (values, ones, alone, ones))
    assert clustered_mean(*copied) == pytest.approx(clustered_mean(values, ones, alone, ones))
    counts = 1 + alone % 4
    assert clustered_mean(values, counts, alone, counts)[1:] == pytest.approx(
        stats.ttest_1samp(np.repeat(values, counts), 0).confidence_interval()
    )
