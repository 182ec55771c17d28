"""Each shape of table gets the config that its author would write, whatever its columns are called."""

import numpy as np
import polars as pl
import pytest
import xlsxwriter
import yaml

import tcnet_lightning as tc
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.profiling.proposals.verified import propose

BRANDS = ["acme", "bolt", "cork"]
CHOSEN, UTILITY = pl.col("chosen"), pl.col("utility")


def survey(people=50, tasks=8, items=3):
    """Logit choices, with every column that the shapes below pick from."""
    random = np.random.default_rng(0)
    person, task, alt = np.indices((people, tasks, items)).reshape(3, -1)
    price, time = random.choice([1.5, 2.5, 3.5, 4.5], len(alt)), random.integers(5, 60, len(alt))
    frame = pl.DataFrame(
        {
            "row": np.arange(len(alt)) + 1,
            "id": person + 1,
            "task": task + 1,
            "session": person * tasks + task + 1,
            "alt": alt + 1,
            "item": np.array(BRANDS)[alt],
            "price": price,
            "time": time,
            "promo": random.integers(0, 2, len(alt)),
            "age": random.integers(18, 80, people)[person],
            "utility": 3 - 0.8 * price - 0.04 * time + random.gumbel(size=len(alt)),
        }
    )
    rank = UTILITY.rank("ordinal", descending=True).over("session")
    return frame.with_columns(rank=rank, chosen=(rank == 1).cast(pl.Int8))


def proposed(frame, disguise=False):
    """The settings proposed for a frame. In disguise, its columns have meaningless names while it is examined."""
    masks = {name: f"q{chr(122 - at) * 3}" for at, name in enumerate(frame.columns)} if disguise else {}
    proposal = propose(frame.rename(masks))
    assert proposal.problem is None and proposal.text.startswith("# Verified"), proposal
    text = proposal.text
    for name, mask in masks.items():
        text = text.replace(mask, name)
    return yaml.safe_load(text)["data"]["init_args"]


BASIC = {"situation": "session", "item": "item", "chosen": "chosen", "item_features": ["price"]}
NO_EXTRAS = {"customer": None, "customer_features": None, "no_purchase": None, "task": None}
WINNER = pl.col("item").filter(CHOSEN == 1).first().over("session")
COUNTS = (10 - 3 * pl.col("rank").cast(pl.Int64)) + pl.col("session") % 2 * (pl.col("rank").cast(pl.Int64) - 2) * 3
LONG = {
    "plain": ("session item price chosen", {}, BASIC | NO_EXTRAS),
    "row numbers and ids": (
        "row id session item price promo age chosen",
        {},
        BASIC | {"item_features": ["price", "promo"], "customer": "id", "customer_features": ["age"]},
    ),
    "tasks numbered for each person": (
        "task alt price chosen id",
        {},
        {"situation": ["task", "id"], "item": "alt", "customer": "id", "order": "task", "customer_features": None},
    ),
    "coded 1 and 2": ("session item price chosen", {"chosen": CHOSEN + 1}, {"derive": {"is_chosen": '"chosen" = 2'}}),
    "coded 2 and 1": ("session item price chosen", {"chosen": 2 - CHOSEN}, {"derive": {"is_chosen": '"chosen" = 1'}}),
    "crosses": ("session item price chosen", {"chosen": pl.when(CHOSEN == 1).then(pl.lit("x"))}, {"item": "item"}),
    "the chosen item in every row": (
        "session item price chosen",
        {"chosen": WINNER},
        {"derive": {"is_chosen": '"chosen" = "item"'}, "customer_features": None},
    ),
    "dummies of items": (
        "session item bolt price chosen",
        {"bolt": (pl.col("alt") == 2).cast(pl.Int8)},
        {"chosen": "chosen"},
    ),
    "no item": ("session price time chosen", {}, {"item": None, "item_features": ["price", "time"]}),
    "time": ("session item price time chosen", {}, {"item": "item"}),
    "ranks": ("session alt price rank", {}, {"item": "alt", "rank": "rank", "chosen": None}),
    "best three of more": (
        "session item price rank",
        {"rank": pl.when(pl.col("rank") <= 2 + pl.col("session") % 2).then("rank")},
        {"rank": "rank"},
    ),
    "counts": ("session item price count", {"count": COUNTS}, {"count": "count", "item_features": ["price"]}),
    "no purchases": (
        "id session item price promo chosen",
        {"chosen": CHOSEN * (UTILITY > 1)},
        {"situation": "session", "chosen": "chosen", "no_purchase": True},
    ),
    "baskets": ("session item price chosen", {"chosen": UTILITY > 0}, BASIC | {"task": "multi"}),
    "availability": (
        "session item price open chosen",
        {"open": (CHOSEN == 1) | (pl.col("row") % 4 > 0)},
        BASIC | {"available": "open"},
    ),
    "an opt-out row": (
        "session item price time chosen",
        {name: pl.when(pl.col("alt") < 3).then(name).otherwise(0) for name in ("price", "time")},
        {"no_purchase_item": "cork"},
    ),
    "give-aways": (
        "session item price paid spent chosen",
        {"paid": CHOSEN * pl.col("price"), "spent": (CHOSEN * pl.col("price")).sum().over("session")},
        BASIC | NO_EXTRAS,
    ),
}


@pytest.mark.parametrize("disguise", [False, True])
@pytest.mark.parametrize("shape", LONG)
def test_long_tables(shape, disguise):
    columns, changes, expected = LONG[shape]
    found = proposed(survey().with_columns(**changes).select(columns.split()), disguise)
    assert {name: found.get(name) for name in expected} == expected


def test_rows_in_any_order():
    frame = survey().select("id", "task", "item", "price", "age", "chosen").sample(fraction=1, shuffle=True, seed=0)
    found = proposed(frame, disguise=True)
    assert (found["situation"], found["customer"], found["order"]) == (["id", "task"], "id", "task")


def test_directions_are_proposed_where_the_data_agree():
    frame = survey().select("session", "item", "price", "time", "chosen", wait=pl.col("utility") + pl.col("row") % 7)
    assert proposed(frame)["monotone"]["time"] == "decreasing"
    assert proposed(frame)["monotone"].get("wait") is None


def test_pairs_coded_1_and_2_are_settled_by_prices_or_left_open():
    frame = survey(items=2).select("session", "item", "price", chosen=CHOSEN + 1)
    assert proposed(frame)["derive"] == {"is_chosen": '"chosen" = 2'}
    text = propose(frame.rename({"price": "x"})).text
    assert text.startswith("# Not verified") and '{"is_chosen": "?"}' in text


def test_a_fault_is_named_and_not_explained_away():
    frame = survey().select("session", "item", "price", chosen=(CHOSEN == 1) | (pl.col("session") == 7))
    proposal = propose(frame)
    assert "marks several items in 1 situation: 7" in proposal.problem
    assert proposal.text.startswith("# Not verified") and "multi" not in proposal.text


@pytest.mark.parametrize("columns", ["session item price time", "item price chosen", "row age time"])
def test_where_nothing_fits_a_form_is_shown(columns):
    with pytest.raises(ChoiceError, match=r'No layout fits(.|\n)*situation: "\?"'):
        propose(survey().select(columns.split()))


def widened(pattern, names, choice, items=3):
    frame = survey(items=items)
    columns = {
        pattern.format(feature=feature, item=name): frame[feature].gather_every(items, at)
        for feature in ("price", "time")
        for at, name in enumerate(names)
    }
    return frame.filter(CHOSEN == 1).select("row", "id", "age", "promo", y=choice).hstack(pl.DataFrame(columns))


@pytest.mark.parametrize(
    ("pattern", "names", "choice", "items"),
    [
        ("{feature}.{item}", BRANDS, pl.col("item"), BRANDS),
        ("{item}{feature}", BRANDS, pl.col("item"), BRANDS),
        ("{feature}_{item}", BRANDS, pl.col("alt"), {"acme": "1", "bolt": "2", "cork": "3"}),
        ("{item}_{feature}", BRANDS, pl.col("alt") - 1, {"acme": "0", "bolt": "1", "cork": "2"}),
        ("{feature}_{item}", BRANDS, 4 - pl.col("alt"), {"cork": "1", "bolt": "2", "acme": "3"}),
        ("{feature}{item}", "123", pl.col("alt"), ["1", "2", "3"]),
        ("{feature}{item}", "123", pl.col("alt") - 1, {"1": "0", "2": "1", "3": "2"}),
        ("{feature}_{item}", "AB", 2 - pl.col("alt"), {"B": "0", "A": "1"}),
        ("{feature}{item}", "123", pl.col("alt") * (UTILITY > 0), {"1": "1", "2": "2", "3": "3", "no_purchase": "0"}),
    ],
)
def test_wide_tables(pattern, names, choice, items):
    found = proposed(widened(pattern, names, choice, len(names)).rename({"y": "q"}))
    assert (found["choice"], found["items"], list(found["item_features"])) == ("q", items, ["price", "time"])
    assert (found["customer"], found["customer_features"]) == ("id", ["age", "promo"])


@pytest.mark.parametrize(("column", "setting"), [("chosen", "choice"), ("rank", "rank")])
def test_wide_tables_with_an_outcome_for_each_item(column, setting):
    frame = survey().pivot("item", index="session", values=["price", column])
    found = proposed(frame.rename(lambda name: name.replace(column, "q")))
    assert (found[setting], found["item_features"]) == ("q_{item}", {"price": "price_{item}"})


@pytest.mark.parametrize("disguise", [False, True])
def test_a_till_log_with_customers(disguise):
    random = np.random.default_rng(0)
    basket, item = np.nonzero(random.random((300, 40)) < 0.1)
    frame = pl.DataFrame({"customer": basket // 6, "receipt": basket, "product": [f"p{k}" for k in item]})
    found = proposed(frame.with_columns(promo=random.integers(0, 2, len(item))), disguise)
    assert (found["basket"], found["item"], found["customer"]) == ("receipt", "product", "customer")


@pytest.mark.parametrize(
    ("name", "changes", "log_likelihood"),
    [
        (
            "TravelMode",
            {
                "item_features": ["gcost", "wait", "air_income"],
                "customer_features": [],
                "monotone": {},
                "derive": {"air_income": "CASE WHEN mode = 'air' THEN income ELSE 0 END"},
            },
            -199.128,
        ),
        ("Fishing", {}, -1215.138),
        ("cars_us", {"weight": None}, -4616.952),
        ("cars_us", {}, -3425.630),
    ],
)
def test_textbook_files_go_from_check_to_their_published_logits(name, changes, log_likelihood, real_data):
    data = yaml.safe_load(tc.check(real_data / "textbook" / f"{name}.csv"))["data"]
    assert set(changes.get("item_features", [])[:2]) <= set(data["init_args"]["item_features"])
    data["init_args"] |= changes | {"split_fractions": [1, 0, 0]}
    run = tc.fit(data, tc.MNL())
    assert tc.load(run).model.log_likelihood == pytest.approx(log_likelihood, abs=2e-3)


PLAIN_LONG = survey().select("session", "item", "price", "chosen")


@pytest.mark.parametrize(
    ("name", "values"), [("member", ["yes", "no"]), ("card", ["visa", "amex"]), ("person", [1, 2, 3])]
)
def test_a_few_values_under_a_name_for_people_are_a_feature(name, values):
    frame = PLAIN_LONG.with_columns(pl.Series(name, np.random.default_rng(0).choice(values, 400).repeat(3)))
    assert f'customer_features: ["{name}"]' in propose(frame).text


def test_a_receipt_number_that_restarts_is_no_customer():
    log = survey().filter(UTILITY > 0).select(day=pl.date(2024, 1, "task"), receipt="id", product="item")
    text = propose(log.sort("day", "receipt").with_columns(pl.col("product") + pl.col("receipt").mod(3).cast(str))).text
    assert 'basket: ["day", "receipt"]' in text and "customer:" not in text


def test_a_row_of_totals_is_named():
    total = pl.DataFrame({"session": "Total", "price": PLAIN_LONG["price"].sum(), "chosen": 400})
    proposal = propose(pl.concat([PLAIN_LONG, total], how="diagonal_relaxed"))
    assert "LongTable" in proposal.text and "row of totals" in proposal.problem


def test_a_number_with_two_readings_is_not_dropped_as_an_id():
    proposal = propose(
        PLAIN_LONG.with_columns(size=pl.Series([f"{1000 + 7 * (37 * row % 1001):,}" for row in range(1200)]))
    )
    assert 'item_features: ["price", "size"]' in proposal.text and "`decimal`" in proposal.problem


def test_a_workbooks_largest_sheet_is_the_table():
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet("About").write("A1", "Notes")
        PLAIN_LONG.write_excel(book, "Data")
    assert propose("t.xlsx").text.startswith("# Verified")
