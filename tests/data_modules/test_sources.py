import gzip
import socket
from pathlib import Path

import datasets
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from tcnet_lightning import ChoiceError, LongTable
from tests.data_modules.reading import as_rows, input_table
from tests.tables import TRIP_COLUMNS, trips

CLEAN = """trip,mode,cost,chosen
007,café,1.5,1
007,NA,1200.25,0
8,café,,0
8,NA,3,1
"""
ROWS = [("8", "NA", True, 3), ("8", "café", False, None), ("007", "NA", False, 1200.25), ("007", "café", True, 1.5)]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def table(content, **settings):
    if isinstance(content, str | bytes):
        Path("t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        content = "t.csv"
    return LongTable(content, situation="trip", item="mode", chosen="chosen", item_features=["cost"], **settings)


SAVED = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "grouped with points": EUROPEAN.replace("1200", "1.200"),
    "grouped with spaces": EUROPEAN.replace("1200", "1\u00a0200").encode("cp1252"),
    "grouped with commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line break": CLEAN.rstrip(),
    "empty last cells, no final line break": CLEAN.replace("\n", ",\n").replace(",\n", ",note\n", 1).rstrip(),
    "Windows": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "gzip": gzip.compress(EUROPEAN.encode("cp1252")),
    "title": "Trips, by mode, with cost, été 2024\n\n" + EUROPEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "header case": CLEAN.replace("trip,mode", " Trip ,MODE"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "words": CLEAN.replace(",1\n", ",TRUE\n", 1).replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "NULL": CLEAN.replace(",,", ",NULL,"),
    "unused column twice": CLEAN.replace("\n", ",x,x\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_saved_gives_the_clean_rows(name):
    assert as_rows(table(SAVED[name]).checked()) == ROWS


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN.partition("\n")[2], {"columns": ["trip", "mode", "cost", "chosen"]}),
        (CLEAN, {"columns": ["trip", "mode", "cost", "chosen"]}),
        (CLEAN.replace(",", " "), {"delimiter": " "}),
        (CLEAN.encode("cp850"), {"encoding": "cp850"}),
        (CLEAN, {"encoding": "cp850", "decimal": ","}),  # settings settle doubts, and this file leaves none
    ],
)
def test_settings_say_how_a_file_is_saved(content, settings):
    assert as_rows(table(content, **settings).checked()) == ROWS


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_a_number_with_two_readings_needs_a_setting(cell, point, comma):
    text = f"trip;mode;cost;chosen\n1;a;{cell};1\n1;b;7;0\n"
    with pytest.raises(ChoiceError, match=f"'cost' holds '{cell}'.*`decimal`"):
        table(text).checked()
    assert [as_rows(table(text, decimal=mark).checked())[0][3] for mark in ".,"] == [point, comma]
    assert as_rows(table(text.replace(";7;", ";7,5;")).checked())[0][3] == comma
    Path("new.csv").write_text(text)
    assert as_rows(input_table(table(CLEAN), "new.csv", {"decimal": ","}))[0][3] == comma


def test_an_accent_far_down_decides_the_encoding():
    filler = "".join(f"{trip},a,1,1,{'x' * 5000}\n" for trip in range(1000))
    data = table(f"trip,mode,cost,chosen,note\n{filler}1000,café,1,1,\n".encode("cp1252"))
    assert as_rows(data.checked())[-1][1] == "café"


def test_cyrillic_is_detected():
    text = CLEAN.replace("café", "автобус").replace("NA", "поезд")
    assert {row[1] for row in as_rows(table(text.encode("cp1251")).checked())} == {"автобус", "поезд"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN[:-3], "row 5 has 3 cells.*cut off"),
        (CLEAN[:-3] + "\n", "row 5 has 3 cells.*cut off"),
        (CLEAN[:-2], "cut off"),
        (CLEAN[:-2] + '"1', "cut off"),
        (CLEAN.replace("1.5,1", '1.5,"1'), "quote is never closed"),
        (CLEAN.replace("1.5", "1,5"), "row 2 has 5 cells"),
        (gzip.compress(CLEAN.encode())[:-6], "cut off"),
        (CLEAN.encode("utf-16")[:-1], "cut off|damaged"),
        (CLEAN.replace("\n", ",cost\n"), "'cost' more than once, as columns 3 and 5"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "is empty"),
        (bytes(range(256)) * 20, "t.csv"),
    ],
)
def test_a_damaged_file_is_refused(content, message):
    with pytest.raises(ChoiceError, match=message):
        table(content).checked()


@pytest.mark.parametrize("write", ["write_parquet", "write_excel"])
def test_a_cut_off_binary_file_is_refused(write):
    getattr(trips(), write)("whole.xlsx")
    with pytest.raises(ChoiceError, match="cut off"):
        table(Path("whole.xlsx").read_bytes()[:-50]).checked()


def test_every_source_gives_the_same_rows_without_a_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    frame = trips(20).with_columns((pl.col("cost") * 100).round() / 2**14)
    frame.write_parquet("t.parquet")
    frame.write_excel("t.xlsx")
    Path("t.tsv.gz").write_bytes(gzip.compress(frame.write_csv(separator="\t").encode()))
    shuffled = datasets.Dataset(frame.to_arrow(compat_level=pl.CompatLevel.oldest())).shuffle(seed=0)
    columns = "trip", "mode", "chosen", "cost", "time", "income", "purpose"
    expected = frame.sort("trip", pl.col("mode").str.len_bytes(), "mode").cast({"trip": pl.String})[columns].rows()
    indexed = frame.to_pandas().set_index(["trip", "mode"])
    for source in "t.parquet", "t.xlsx", "t.tsv.gz", frame, frame.lazy(), frame.to_pandas(), indexed, shuffled:
        data = LongTable(source, **TRIP_COLUMNS)
        data.prepare()
        assert as_rows(data.checked()) == expected


def test_a_workbook_is_searched_for_its_table():
    frame = pl.read_csv(CLEAN.encode(), schema_overrides={"trip": pl.String})
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet("About").write("A1", "Notes")
        for name, rows in {"2023": frame, "2024": frame.head(2)}.items():
            book.add_worksheet(name).write("B2", "Trips")
            rows.write_excel(book, name, position="B4")
    with pytest.raises(ChoiceError, match=r"'2023' and on '2024'.*`sheet`"):
        table(Path("t.xlsx")).checked()
    assert as_rows(table(Path("t.xlsx"), sheet="2023").checked()) == ROWS


def test_rows_can_be_left_out_and_columns_derived():
    frame = trips(30)
    settings = {"keep": {"purpose": ["Work", "shop"]}, "exclude": {"trip": 2}, "derive": {"cost": "time / income"}}
    rows = as_rows(LongTable(frame, **TRIP_COLUMNS, **settings).checked())
    expected = frame.filter(pl.col("purpose") != "visit", pl.col("trip") != 2).rows()
    assert {row[:2]: row[3] for row in rows} == {(str(row[0]), row[1]): row[3] / row[4] for row in expected}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": {"mode": ["tram"]}}, "leave none of its 4 rows"),
        ({"derive": {"cost": "cots * 2"}}, "no column 'cots'"),
        ({"derive": {"cost": "cost * * 2"}}, "no SQL expression"),
        ({"derive": {"cost": "mode * 2"}}, "cannot compute 'cost'"),
        ({"derive": {"cost": "cost IN (SELECT cost FROM read_csv('t.csv'))"}}, "not a query"),
        ({"delimiter": ";;"}, "one plain character"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ChoiceError, match=message):
        table(CLEAN, **settings).checked()


def test_a_file_that_grows_while_it_is_read_is_refused(monkeypatch):
    data = table(CLEAN + "9,a,1,1\n")
    read = data.table

    def read_then_grow():
        result = read()
        Path("t.csv").write_text(CLEAN + "9,a,1,1\n10,a,1,1\n")
        return result

    monkeypatch.setattr(data, "table", read_then_grow)
    with pytest.raises(ChoiceError, match="changed while"):
        data.prepare()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda n: pd.cut(n, [0, 1, 9]), ["(0, 1]", "(1, 9]"]),
        (lambda n: pd.to_datetime(n, unit="D").dt.to_period("D"), ["1970-01-02", "1970-01-03"]),
        (lambda n: n.map({1: 1, 2: "more"}).astype("category"), ["1", "more"]),
        (lambda n: pd.to_timedelta(n, "min"), [60, 120]),
        (lambda n: n.astype(pd.SparseDtype(int, 1)), [1, 2]),
    ],
)
def test_the_column_types_of_pandas(make, expected):
    frame = pd.DataFrame({"trip": [1, 2], "mode": "bus", "chosen": 1, "cost": make(pd.Series([1, 2]))})
    read = table(frame, categorical=["cost"] * isinstance(expected[0], str)).checked()
    assert [row[3] for row in as_rows(read)] == expected


def test_a_guessed_encoding_and_an_open_last_line_are_noted_once(capsys):
    table(CLEAN.rstrip().encode("cp1252")).prepare()
    notes = capsys.readouterr().err
    assert notes.count("read as cp1252. If 'café'") == notes.count("ends without a line break") == 1
