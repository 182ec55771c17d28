from datetime import datetime, timedelta

import polars as pl
import pytest

from tcnet_lightning import ChoiceError, LongTable

DAYS = [datetime(2023, 11, 20, 15) + timedelta(days=11 * step) for step in (7, 0, 9, 3, 5, 1, 8, 2, 6, 4)]
SPLITS = [1, 0, 2, 0, 0, 0, 2, 0, 1, 0]


def splits(times, **settings):
    frame = pl.DataFrame({"id": range(len(times)), "item": "a", "chosen": 1, "time": times})
    data = LongTable(frame, situation="id", item="item", chosen="chosen", time_column="time", **settings)
    return data.table().split.tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d %H:%M",
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y",
        "%d.%m.%y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%a, %d %b %Y",
        "%Y%m%d %H:%M",
    ],
)
def test_the_earliest_situations_train_however_dates_are_spelt(spelling):
    assert splits([day.strftime(spelling) for day in DAYS]) == SPLITS


def test_typed_dates():
    assert splits(DAYS) == splits([day.date() for day in DAYS]) == SPLITS


def test_dates_with_two_readings_need_a_format():
    times = ["01/05/2024", "02/04/2024", "03/03/2024", "04/02/2024", "05/01/2024"]
    with pytest.raises(ChoiceError, match=r"'01/05/2024'.*`date_format`"):
        splits(times)
    assert splits(times, date_format="%m/%d/%Y") == [0, 0, 0, 1, 2]
    assert splits(times, date_format="%d/%m/%Y") == [2, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["13/01/2024", "01/14/2024"], "`date_format`"),
        ([day.strftime("%y/%m/%d") for day in DAYS], "`date_format`"),
        (["2024-01-01", "now"], "holds 'now'"),
        (["2024-01-01", "2024-02-30"], "holds '2024-02-30'"),
    ],
)
def test_unclear_times_are_refused(times, message):
    with pytest.raises(ChoiceError, match=message):
        splits(times)


@pytest.mark.parametrize(
    "spelling", ["%d%m%Y", "%m.%Y", "%b-%y", "%m.%y", "%d%m%y%H%M", "%a %d/%m/%Y", "%H:%M %d.%m.%Y"]
)
def test_dates_that_would_sort_wrongly_need_a_format(spelling):
    times = [datetime(2023 + month // 12, month % 12 + 1, 5).strftime(spelling) for month in (13, 10, 12, 9, 11)]
    with pytest.raises(ChoiceError, match="`date_format`"):
        splits(times)
    assert splits(times, date_format=spelling) == [2, 0, 1, 0, 0]


def test_numbers_that_only_resemble_such_dates_are_times():
    for first in 2019, 12019, 20191201:
        assert splits([first + step for step in range(5)]) == [0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("times", "spelling"),
    [
        (["020623", "150523", "010723", "300423", "200523"], "%d%m%y"),
        ([20623, 150523, 10723, 300423, 200523], "%d%m%y"),
        (["010224", "111523", "020124", "103023", "122023"], "%m%d%y"),
        (["23.11", "23.9", "23.12", "23.1", "23.10"], "%y.%m"),
        (["20241", "202311", "20242", "20239", "202312"], "%Y%m"),
        (["2023.11", "2023.9", "2023.12", "2023.1", "2023.10"], "%Y.%m"),
    ],
)
def test_numbers_that_are_dates_need_a_format(times, spelling):
    with pytest.raises(ChoiceError, match="`date_format`"):
        splits(times)
    assert splits(times, date_format=spelling) == [1, 0, 2, 0, 0]


def test_a_month_that_lost_its_zero_is_refused():
    with pytest.raises(ChoiceError, match="October"):
        splits([2023.9, 2023.10, 2023.11, 2023.12, 2024.1], date_format="%Y.%m")
