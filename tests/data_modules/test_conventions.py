"""How a table is read is settled at training, and holds for the smallest table to predict on."""

from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

import tcnet_lightning as tc
from tcnet_lightning.core.typed_yaml import load_yaml, quote_flags
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.parsing import dates
from tcnet_lightning.data_modules.parsing.cells import labels
from tcnet_lightning.data_modules.table_reader import scan_as_trained
from tests.data_modules.reading import as_rows, input_table


def write(name, delimiter=",", items=None, encoding="utf-8", **columns):
    """A long table with one row in each situation."""
    count = len(next(iter(columns.values())))
    frame = pl.DataFrame({"s": range(count), "item": items or ["a"] * count, "chosen": 1, **columns})
    Path(name).write_text(frame.write_csv(separator=delimiter), encoding=encoding)
    return name


def long(path, features=("x",), **settings):
    roles = {"situation": "s", "item": "item", "chosen": "chosen", "item_features": list(features)}
    return tc.LongTable(path, **roles, split_fractions=[1, 0, 0], **settings)


def values(table):
    return [row[3] for row in as_rows(table)]


def read(cells, **settings):
    return values(long(write("t.csv", x=cells), **settings).checked())


def german():
    return long(write("t.csv", "\t", x=["426", "1.549"], y=["2,5", "3"]), "xy")


@pytest.mark.parametrize(
    ("delimiter", "y", "expected"), [("\t", "3", 1549), (";", "3", 1549), (",", "2,5", 1549), ("\t", "2.5", 1.549)]
)
def test_the_decimal_mark_of_training_holds_unless_the_file_shows_otherwise(delimiter, y, expected):
    assert values(input_table(german(), write("new.csv", delimiter, x=["1.549"], y=[y]))) == [expected]


def test_a_checkpoint_carries_the_decimal_mark():
    text = "s\titem\tchosen\tx\ty\n" + "".join(
        f"{s}\t{item}\t{int((s % 3 == 0) == (item == 'a'))}\t{x}\t{s % 2},5\n"
        for s in range(30)
        for item, x in (("a", f"1.{100 + 17 * s}"), ("b", 426))
    )
    Path("t.tsv").write_text(text)
    trained = tc.load(tc.fit(long("t.tsv", "xy"), "MNL", run_dir="run"))
    Path("one.tsv").write_text("s\titem\tx\ty\n1\ta\t1.549\t1\n1\tb\t426\t1\n")
    records = [{"s": 1, "item": item, "x": x, "y": 1} for item, x in (("a", 1549), ("b", 426))]
    assert (
        tc.predict(trained, "one.tsv")["probability"].tolist() == tc.predict(trained, records)["probability"].tolist()
    )
    assert scan_as_trained(trained.data, "one.tsv", ["x"], ["x"]).collect()["x"].to_list() == ["1549", "426"]


def test_a_mark_that_nothing_shows_is_asked_for():
    with pytest.raises(tc.ChoiceError, match=r"'1\.549'.*`decimal`"):
        long(write("t.csv", "\t", x=["426", "1.549"])).checked()
    with pytest.raises(tc.ChoiceError, match="`decimal`"):
        input_table(long(write("t.csv", "\t", x=["426", "549"])), write("new.csv", "\t", x=["1.549"]))
    with pytest.raises(tc.ChoiceError, match="`decimal`"):  # between commas, a decimal point is the custom
        input_table(german(), write("new.csv", x=["1.549"], y=["3"]))


def test_a_mark_far_down_counts(monkeypatch):
    monkeypatch.setattr("tcnet_lightning.data_modules.parsing.quantities.SAMPLE_ROWS", 2)
    assert values(long(write("t.csv", ";", x=["1", "2", "1.549", "2,5"])).checked()) == [1, 2, 1549, 2.5]


PRICES = ["CHF {}", "PHP {}", "{} kr", "US${}", "${}", "{} €", "Rs. {}", "${}/month", "${} per month"]
MEASURES = ["{} min", "{}km", "{} km/h", "{} m2", "{} sq ft", "{} L/100km", '{}"']


@pytest.mark.parametrize("spelling", PRICES + MEASURES)
def test_amounts_in_one_unit_are_numbers(spelling):
    data = long(write("t.csv", x=[*(spelling.format(x) for x in ("5.00", "1,200.50", "-3")), "", "0"]))
    assert values(data.checked()) == [5, 1200.5, -3, None, 0]
    assert values(input_table(data, write("new.csv", x=[spelling.format("1,200"), "7"]))) == [1200, 7]
    with pytest.raises(tc.ChoiceError, match="holds '5 zł'"):
        input_table(data, write("new.csv", x=["5 zł"]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12%", "2,5 %", "-1%"], [0.12, 0.025, -0.01]),
        (["1 year", "2 years"], [1, 2]),
        (["-$3.50", "$1,20,000"], [-3.5, 120_000]),
        (["1.5", "."], [1.5, None]),
        (["1.5x", "2x"], [1.5, 2]),
        ([f"{x}K" for x in range(30, 40)], list(range(30, 40))),
        (["Y", "n", "yes"], [1, 0, 1]),
        (["T", "F", ""], [1, 0, None]),
    ],
)
def test_other_numbers(cells, expected):
    assert read(cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["F", "Y", "T", "N"],
        ["F", "Y"],
        ["1st", "2nd"],
        ["3G", "4G"],
        ["01.02.2024", "1.2.3"],
        ["Zone 1", "Zone 2"],
        ["18-24", "25-34", "65+"],
        ["nonstop", "1 stop", "2 stops"],
        ["None", "1 bag", "2 bags"],
        ["7 Up", "Cola", "Fanta"],
        [f"{row}{seat}" for row in range(1, 9) for seat in "AB"],
        ["256GB", "512GB", "1TB"] * 5,
        ["08:00", "12:30"] * 5,
        [f"Zone {x}" for x in range(30)],
        [f"{x}.05.2024" for x in range(1, 30)],
    ],
)
def test_names_stay_levels(cells):
    assert read(cells) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["5:02", "6:10"],
        ["1h 30min", "2h 05min"],
        ["CHF 5.00", "EUR 6.00"],
        ["5 min", "1 h", "2 h"],
        ["5 min", "6 min", "7"],
        ["5", "6", "7", "12%"],
        ["$5.00", "$6.00", "free"],
        ["KES 5.00", "KES 6.00"],
        ["CHF 5", "EUR 6"] * 5,
        ["5 min", "6 min"] * 30 + ["1 h"] * 5,
        ["0 days 00:34:00", "0 days 01:10:00"],
        ["1 hr 5 min", "2 hr 10 min"],
        *([text.format(x) for x in range(10, 40)] for text in ("R{}.50", "from ${}", "{}.5 out of 50", "'{}.25")),
    ],
)
def test_amounts_without_one_unit_are_refused(cells):
    with pytest.raises(tc.ChoiceError, match=r"'x' holds.*`categorical`"):
        read(cells)
    assert read(cells, categorical=["x"]) == cells


def test_a_wide_feature_has_one_format():
    def wide(a, b):
        frame = pl.DataFrame({"choice": "a", "x_a": a, "x_b": b})
        return tc.WideTable(frame, choice="choice", items=["a", "b"], item_features={"x": "x_{item}"}).checked()

    assert values(wide(["1,5 h"], ["1.200 h"])) == [1.5, 1200]
    assert values(wide(["F"], ["Y"])) == ["F", "Y"]
    with pytest.raises(tc.ChoiceError, match="same unit"):
        wide(["5 min"], ["1 h"])


@pytest.mark.parametrize(("trained", "cell"), [(["F", "T"], "Y"), (["1", "4"], "T"), (["12", "15"], "12%")])
def test_a_spelling_that_meant_nothing_in_training_is_refused(trained, cell):
    with pytest.raises(tc.ChoiceError, match=f"'x' holds '{cell}'"):
        input_table(long(write("t.csv", x=trained)), write("new.csv", x=[cell]))


@pytest.mark.parametrize(
    ("formula", "cells", "expected"),
    [
        ("c = 'F'", ["F", "M"], [1, 0]),
        ("c = 'Y'", ["Y", "N"], [1, 0]),
        ("c * 2", ["Y", "N"], [2, 0]),
        ("CONCAT(c, 'x')", ["01", "A1", "B1"], ["01x", "A1x", "B1x"]),
        ("CONCAT(c, 'x')", ["01", "02", "1A"], ["01x", "02x", "1Ax"]),
        ("c || '!'", ["16GB", "32GB"], ["16GB!", "32GB!"]),
        ("CONCAT('x', UPPER('y'), c)", ["01", "02"], ["xY01", "xY02"]),
        ("CAST(c AS TEXT) = '01'", ["01", "02"], [1, 0]),
        ("c IS DISTINCT FROM 2", ["", "2"], [1, 0]),
        ("c = '01'", ["01", "02"], [1, 0]),
        ("c = 1", ["01", "02"], [1, 0]),
        ("c = 'x'", ["", "x"], [0, 1]),
        ("c <> ''", ["", "x"], [0, 1]),
        ("COALESCE(c, 'other')", ["", "tea"], ["other", "tea"]),
        ("IFNULL(c, 'other')", ["", "tea"], ["other", "tea"]),
        ("c IS NOT NULL", ["", "tea"], [0, 1]),
        ("c IS NULL", ["", "3"], [1, 0]),
        ("c IN (1, 2)", ["1", "3"], [1, 0]),
        ("c / 2", ["CHF 5.00", "CHF 6.00"], [2.5, 3]),
        ("REPLACE(c, 'CHF ', '')", ["CHF 5.00", "CHF 6.00"], [5, 6]),
        ("CAST(SPLIT_PART(c, ':', 1) AS INT)", ["5:02", "6:10"], [5, 6]),
    ],
)
def test_a_formula_sees_the_types_of_training(formula, cells, expected):
    data = long(write("t.csv", c=cells), derive={"x": formula})
    assert values(data.checked()) == expected
    assert values(input_table(data, write("new.csv", c=cells[:1]))) == expected[:1]


@pytest.mark.parametrize(
    "formula",
    [
        "first_value(c)",
        "c - last_value(c)",
        "row_number() over (order by c)",
        "c + array_length(array_agg(c))",
        "lag(c) over (order by c)",
        "least(c, quantile_cont(c, 0.99))",
        "c * count(*)",
        "count(*)",
        "max(extract(month from date(day)))",
    ],
)
def test_a_formula_that_depends_on_other_rows_is_refused(formula):
    with pytest.raises(tc.ChoiceError, match="several rows"):
        long(write("t.csv", c=[1, 2], day=["2024-01-01"] * 2), derive={"x": formula}).checked()


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (["1", "2"], "1.0", "1"),
        (["1", "2"], "1,0", "1"),
        (["1.0", "2.0"], "1", "1.0"),
        (["1", "1.5"], "1.0", "1.0"),
        (["1", "2"], "01", "01"),
    ],
)
def test_whole_ids_match_however_they_are_saved(trained, given, expected):
    data = long(write("t.csv", items=trained * 2, x=[1, 2, 3, 4]))
    data.prepare()
    data.use_schema(data.schema)
    assert as_rows(data.input_table(write("new.csv", items=[given], x=[1]), data.schema))[0][1] == expected


@pytest.mark.parametrize("second", [2, 2.5])
def test_a_workbook_keeps_words_among_numeric_ids(second):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        rows = [["s", "item", "chosen", "x"], [1, 1, 1, 1 / 3], [1, second, 0, "NA"], [1, "None", 0, 2]]
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    found = [(row[1], row[3]) for row in as_rows(long("t.xlsx").checked())]
    assert found == [("1", pytest.approx(1 / 3, abs=1e-15)), (str(second), None), ("None", 2)]


def test_the_encoding_of_training_holds():
    data = long(write("t.csv", encoding="cp1251", x=["автобус", "поезд", "я"]))
    for encoding in "cp1251", "utf-16", "utf-8":
        assert values(input_table(data, write("new.csv", encoding=encoding, x=["я"]))) == ["я"]


def test_the_order_of_day_and_month_holds():
    data = long(write("t.csv", x=[1, 2], day=["01/13/2024", "01/02/2024"]), customer="chosen", order="day")
    data.prepare()
    earlier, later = dates.times(labels(pl.Series(["01/05/2024", "02/04/2024"])), data.dates_format)
    assert later - earlier == 30 * 86_400


@pytest.mark.parametrize(
    ("rule", "cells", "kept"),
    [
        ("010", ["010", "8", "10"], [0]),
        ("1.10", ["1.10", "1.1"], [0]),
        ("on", ["on", "true"], [0]),
        ("1:30", ["1:30", "90"], [0]),
        ("3", ["3.0", "30"], [0]),
        ("010", [10, 8], [0]),
        ("1.10", [1.1, 1.01], [0]),
    ],
)
def test_keep_takes_values_as_typed(rule, cells, kept):
    frame = pl.DataFrame({"s": range(len(cells)), "item": "a", "chosen": 1, "x": range(len(cells)), "c": cells})
    in_file = load_yaml(f"data.keep: {{c: [{rule}]}}")["data.keep"]
    assert in_file == load_yaml(quote_flags(["--data.keep", f"{{c: [{rule}]}}"])[1])
    assert values(long(frame, keep=in_file).checked()) == kept


def test_exclude_matches_an_amount_as_typed():
    assert read(["$3.50", "$4.00"], exclude={"x": "$3.50"}) == [4]
    assert read(["3,5", "4,5"], exclude={"x": ["3,5", 1]}) == [4.5]


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["F", "Y", "T", "N"], {}, [0, 1, 1, 0]),
        (["1.549", "2.301", "1.000", "2.000"], {}, [1.549, 2.301, 1, 2]),
        (["01", "02", "03", "04"], {"derive": {"x": "CONCAT(x, '')"}}, [1, 2, 3, 4]),
        (["3", "4", "5", "6"], {"derive": {"x": "x - first_value(x)"}}, [0, 1, 2, 3]),
        (["a", "", "b", ""], {"derive": {"x": "x IS NULL"}}, [0, 0, 0, 0]),
        (["2023.1", "2023.2", "2023.11", "2023.12"], {"time_column": "x"}, [2023.1, 2023.2, 2023.11, 2023.12]),
    ],
)
def test_a_model_of_format_1_reads_its_tables_as_that_release_did(cells, settings, expected):
    numeric = long(write("numbers.csv", x=[1, 2]))
    numeric.prepare()
    data = long(write("t.csv", "\t", x=cells), **settings)
    data.facts, data.given_schema = TableFacts.from_json("{}"), numeric.schema
    assert values(data.checked()) == expected
    assert values(data.input_table("t.csv", numeric.schema)) == expected


def test_a_run_of_format_1_keeps_its_split_and_its_formula_over_several_rows():
    days = ["Sat 03/09/2022", "Mon 26/09/2022", "Mon 03/10/2022", "Fri 02/12/2022"]
    numeric = long(write("numbers.csv", x=[1, 2], c=[1, 2]), "xc")
    numeric.prepare()
    data = long(write("t.csv", c=[3, 4, 5, 6], day=days), "xc", derive={"x": "c - first_value(c)"}, time_column="day")
    data.facts, data.given_schema = TableFacts.from_json("{}"), numeric.schema
    table = data.checked()
    assert table.time.argsort().tolist() == [3, 0, 2, 1]  # month first, where a date allows it
    assert derived.followers(table, "c") == []


def test_a_mark_that_was_set_holds_for_any_file():
    data = long(pl.read_csv(write("t.csv", x=[1, 5])), decimal=",")
    assert values(input_table(data, write("new.csv", x=["1,549"]))) == [1.549]


def test_a_trained_model_needs_its_own_units():
    def facts(*cells):
        data = long(write("t.csv", x=cells))
        data.prepare()
        return data.facts

    trained = facts("5 min", "6 min")
    trained.refuse_other_units(facts("7", "8"))
    with pytest.raises(tc.ChoiceError, match="'x' is in 'h', but the model was trained on 'min'"):
        trained.refuse_other_units(facts("5 h", "6 h"))
