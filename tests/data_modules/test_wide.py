import polars as pl
import pytest

from tcnet_lightning import ChoiceError, WideTable
from tests.data_modules.reading import as_rows, chosen_sets, input_table

SURVEY = pl.DataFrame(
    {
        "id": [30, 10, 20],
        "ic.bus": [1.0, 2, 3],
        "ic.car": [4, 5, 6],
        "bus_wait": [7, 8, 9],
        "av_car": [True, True, False],
        "age": [40, 50, 60],
        "choice": [2, 1, 1],
    }
)


def wide(frame=SURVEY, **settings):
    defaults = {
        "choice": "choice",
        "items": {"bus": 1, "car": 2},
        "item_features": {"cost": "ic.{item}", "wait": "{item}_wait"},
        "available": "av_{item}",
        "customer_features": ["age"],
    }
    return WideTable(frame, **defaults | settings)


def choosing(*codes):
    return SURVEY.with_columns(choice=pl.Series(codes))


def test_each_row_becomes_a_situation():
    assert as_rows(wide().checked()) == [
        ("1", "bus", False, 1, 7, 40),
        ("1", "car", True, 4, None, 40),
        ("2", "bus", True, 2, 8, 50),
        ("2", "car", False, 5, None, 50),
        ("3", "bus", True, 3, 9, 60),
    ]


def test_a_feature_can_be_given_item_by_item():
    table = wide(item_features={"wait": {"bus": "bus_wait", "car": 0}}).checked()
    assert [row[3] for row in as_rows(table)] == [7, 0, 8, 0, 9]


@pytest.mark.parametrize(
    ("frame", "settings", "expected"),
    [
        (choosing("Car ", "bus", "bus"), {"items": ["bus", "car"]}, {"1": {"car"}, "2": {"bus"}, "3": {"bus"}}),
        (choosing(2.0, 0.0, 1.0), {"exclude": {"choice": [0]}}, {"1": {"car"}, "3": {"bus"}}),
        (
            choosing(2, 0, 0),
            {"items": {"bus": 1, "car": 2, "no_purchase": 0}},
            {"1": {"car"}, "2": set(), "3": set()},
        ),
        (SURVEY.rename({"choice": "item"}), {"choice": "item"}, {"1": {"car"}, "2": {"bus"}, "3": {"bus"}}),
        (SURVEY, {"situation": "id"}, {"30": {"car"}, "10": {"bus"}, "20": {"bus"}}),
        (
            SURVEY.with_columns(got_bus=pl.Series([1, 0, 1]), got_car=pl.Series([1, 0, 0])),
            {"choice": "got_{item}", "task": "multi"},
            {"1": {"bus", "car"}, "2": set(), "3": {"bus"}},
        ),
    ],
)
def test_ways_to_say_what_was_chosen(frame, settings, expected):
    assert chosen_sets(wide(frame, **settings).checked()) == expected


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (choosing(2, 0, 1), {}, "'choice' holds '0' in 1 situation: 2.*`exclude"),
        (choosing(2, 0, 1), {"no_purchase": True}, "holds '0'"),
        (choosing(2, 1, 2), {}, "chosen item as unavailable in 1 situation: 3"),
        (SURVEY.with_columns(id=5), {"situation": "id"}, "'id' repeats.*`customer`"),
        (SURVEY, {"item_features": {"cost": "cost.{item}"}}, r"no column 'cost\.bus'. Nearest: 'ic\.bus'"),
        (SURVEY, {"item_features": {"cost": "ic.bus"}}, "must be a pattern"),
        (SURVEY, {"item_features": {"age": "ic.{item}"}}, "'age' would stand for two columns"),
        (SURVEY, {"item_features": {"cost": {"tram": 1}}}, "'tram', which is not in `items`"),
        (SURVEY, {"items": {"bus": 1, "car": 1}}, "a code of its own"),
        (SURVEY.clear(), {}, "no rows"),
    ],
)
def test_faults_are_named(frame, settings, message):
    with pytest.raises(ChoiceError, match=message):
        wide(frame, **settings).checked()


def test_prediction_keeps_every_row_and_needs_no_label():
    table = input_table(wide(exclude={"age": [50]}, weight="id"), SURVEY.drop("choice", "id"))
    assert table.typed.rows() == [(row, item) for row in (1, 2, 3) for item in ("bus", "car")]


@pytest.mark.parametrize("column", ["ic.car", "av_car"])
def test_a_column_of_training_cannot_go_missing_in_silence(column):
    with pytest.raises(ChoiceError, match=f"no column '{column}'"):
        input_table(wide(), SURVEY.drop(column))


def test_extra_columns_and_weights_can_be_read_for_decisions():
    frame = SURVEY.with_columns(margin_bus=0.5, margin_car=2)
    table = input_table(wide(weight="id"), frame, extra=["margin_{item}", "cost"], weight=True)
    assert table.item_features["margin_{item}"].tolist() == [0.5, 2, 0.5, 2, 0.5]
    assert table.weight.tolist() == [30, 10, 20]
    assert input_table(wide(weight="id"), frame.drop("id"), weight=True).weight.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {"items": {"bus": 1, "car": 2, "no_purchase": 0}},
        {"items": {"bus": 1, "car": 2, "none": 0}, "no_purchase_item": "none"},
    ],
)
def test_an_empty_choice_is_no_code_for_choosing_nothing(settings):
    with pytest.raises(ChoiceError, match="'choice' holds '' in 1 situation: 3"):
        wide(choosing(2, 0, None), **settings).checked()


@pytest.mark.parametrize(
    "settings",
    [{"choice": "choice", "no_purchase": True}, {"count": "sold_{item}"}, {"count": "sold_{item}", "situation": "id"}],
)
@pytest.mark.parametrize("summary", ["sum", "mean"])
def test_a_row_of_totals_is_refused(settings, summary):
    rows = pl.DataFrame({"id": list("uvwxyz"), "choice": list("ababab"), "sold_a": range(0, 12, 2), "sold_b": 3})
    rows = rows.with_columns(cost_a=pl.col("sold_a") / 7, cost_b=2.5)
    total = getattr(rows, summary)().with_columns(id=pl.lit("Total"))
    settings = settings | {
        "items": ["a", "b"],
        "item_features": {"cost": "cost_{item}"} if "choice" in settings else {},
    }
    assert WideTable(rows, **settings).checked()
    with pytest.raises(ChoiceError, match=r"1 situation: (7|Total)\. That is a row of totals"):
        WideTable(pl.concat([rows, total], how="vertical_relaxed"), **settings).checked()


def test_a_last_row_that_makes_a_choice_is_no_total():
    rows = pl.DataFrame({"choice": list("ababab"), "visits": [1, 1, 1, 1, 1, 5]})
    assert len(WideTable(rows, choice="choice", items=["a", "b"], customer_features=["visits"]).checked()) == 6


def test_an_empty_id_is_named_by_its_row_of_the_file():
    rows = pl.DataFrame({"choice": list("aba"), "id": ["x", "y", None]})
    with pytest.raises(ChoiceError, match=r"empty in data rows 3\.$"):
        WideTable(rows, choice="choice", items=["a", "b"], situation="id").checked()
