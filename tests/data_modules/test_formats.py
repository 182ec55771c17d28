"""Every kind of file and table in memory gives the same rows, and other kinds are named."""

import bz2
import gzip
import json
import pickle
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from tcnet_lightning import ChoiceError, LongTable
from tcnet_lightning.data_modules.io.sources import digest, stamps
from tests.data_modules.reading import as_rows

COLUMNS = {"trip": [1, 1, 2, 2], "mode": ["by bus", "car"] * 2, "cost": [1.5, None, 3, 4], "chosen": [1, 0, 0, 1]}
FRAME = pl.DataFrame(COLUMNS)
CODED = FRAME.to_pandas().assign(mode=[0, 1, 0, 1])
LABELS = {"mode": {0: "by bus", 1: "car"}, "chosen": {0: "passed over", 1: "picked"}}
ROWS = [("1", "car", False, None), ("1", "by bus", True, 1.5), ("2", "car", True, 4), ("2", "by bus", False, 3)]
R_TABLE = '"trip" "mode" "cost" "chosen"\n"1" 1 "by bus" 1.5 1\n"2" 1 "car" NA 0\n"3" 2 "by bus" 3 0\n"4" 2 "car" 4 1\n'


def table(source):
    return LongTable(source, situation="trip", item="mode", chosen="chosen", item_features=["cost"])


def write_zip(path, names=("data/trips.csv", "__MACOSX/data/._trips.csv", "data/")):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, FRAME.write_csv(separator=";", decimal_comma=True))


def write_parts(path):
    FRAME.to_pandas().to_parquet(path, partition_cols=["mode"])
    (path / "_SUCCESS").touch()


WRITERS = {
    "zip": write_zip,
    "bz2": lambda path: path.write_bytes(bz2.compress(FRAME.write_csv().encode())),
    "parts": write_parts,
    "feather": FRAME.write_ipc,
    "arrow stream": FRAME.write_ipc_stream,
    "stata": lambda path: CODED.to_stata(path, value_labels=LABELS, version=118),
    "old stata": lambda path: CODED.to_stata(path, value_labels=LABELS, version=114),
    "spss": lambda path: pyreadstat.write_sav(CODED, path, variable_value_labels=LABELS),
    "export with dots": lambda path: FRAME.write_csv(path, null_value="."),
    "R": lambda path: path.write_text(R_TABLE),
    "R with commas": lambda path: path.write_text(R_TABLE.replace(" ", ",").replace("by,", "by ")),
    "R without quotes": lambda path: path.write_text(R_TABLE.replace(" ", "\t").replace("y\t", "y ").replace('"', "")),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_gives_the_same_rows(kind):
    WRITERS[kind](Path("table"))
    data = table("table")
    data.prepare()
    assert as_rows(data.checked()) == ROWS


@pytest.mark.parametrize("kind", ["zip", "bz2", "feather", "stata", "spss"])
def test_a_cut_off_file_is_refused(kind):
    WRITERS[kind](path := Path("table"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ChoiceError, match="cut off"):
        table(path).checked()


def test_tables_in_memory():
    labelled = datasets.Dataset.from_pandas(CODED)
    for column, names in LABELS.items():
        labelled = labelled.cast_column(column, datasets.ClassLabel(names=list(names.values())))
    for source in COLUMNS, FRAME.to_dicts(), labelled, FRAME.to_pandas().astype(object):
        assert as_rows(table(source).checked()) == ROWS
    with pytest.raises(ChoiceError, match="same length"):
        table(COLUMNS | {"cost": [1]}).checked()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (gzip.compress(b"RDX3\nX\n\0\0\0\3"), r"\.rda"),
        (gzip.compress(b"X\n\0\0\0\3"), r"\.rds"),
        (json.dumps(FRAME.to_dicts()).encode(), "JSON"),
        (pickle.dumps(COLUMNS), "pickle"),
        (gzip.compress(b"PAR1"), "Parquet, compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_format(content, name):
    Path("table").write_bytes(content)
    with pytest.raises(ChoiceError, match=name):
        table("table").checked()


def test_an_archive_of_several_files_names_them():
    write_zip("two.zip", ["a.csv", "b.csv"])
    with pytest.raises(ChoiceError, match=r"a\.csv, b\.csv"):
        table("two.zip").checked()


def test_spss_names_its_extra(monkeypatch):
    WRITERS["spss"]("t.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ChoiceError, match=r"tcnet_lightning\[spss\]"):
        table("t.sav").checked()


def test_a_decimal_comma_in_every_row_is_no_row_name():
    Path("t.csv").write_text("trip,mode,cost,chosen\n1,a,1,5,1\n2,a,2,5,1\n")
    with pytest.raises(ChoiceError, match="5 cells"):
        table("t.csv").checked()


def test_digests_follow_the_content_alone():
    assert (
        digest([FRAME]) == digest([pl.concat([FRAME[:1], FRAME[1:]], rechunk=False)]) == digest([pd.DataFrame(COLUMNS)])
    )
    changed = FRAME.reverse(), FRAME.fill_null(0), FRAME.rename({"cost": "x"}), FRAME.with_columns(mode=pl.lit("car"))
    assert len({digest([frame]) for frame in (FRAME, *changed)}) == 5
    write_parts(Path("parts"))
    before = digest(["parts"]), stamps(["parts"])
    Path("parts/mode=car").rename("parts/mode=tram")
    assert digest(["parts"]) != before[0] and stamps(["parts"]) != before[1]


def test_threads_read_their_own_requests():
    data = table(FRAME)
    data.prepare()

    def read(cost):
        return as_rows(data.input_table({"trip": [1], "mode": ["car"], "cost": [f"{cost},5"]}, data.schema))[0][3]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(40))) == [cost + 0.5 for cost in range(40)]


def test_a_very_wide_file():
    Path("t.csv").write_text(FRAME.with_columns(**{f"{'x' * 200}{n}": n for n in range(700)}).write_csv())
    assert as_rows(table("t.csv").checked()) == ROWS
