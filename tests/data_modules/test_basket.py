from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from tcnet_lightning import BasketTable, ChoiceError
from tests.data_modules.reading import as_rows, chosen_sets, input_table, offered_sets


def frame(header, *rows):
    return pl.DataFrame(rows, schema=header.split(), orient="row")


LOG = frame("id item shop", (1, "tea", "A"), (2, "bun", "B"), (1, "bun", "A"), (1, "tea", "A"), (3, "pie", "B"))
BASKETS = {"1": {"tea", "bun"}, "2": {"bun"}, "3": {"pie"}}
GOODS = frame("item price kind", ("tea", 2, "drink"), ("bun", 1, "food"), ("pie", 4, "food"), ("gin", 9, "drink"))
SHELVES = frame("shop item price", ("A", "tea", 2), ("A", "bun", 1), ("B", "bun", 3), ("B", "pie", 4))


def baskets(log=LOG, **settings):
    if isinstance(log, str):
        Path("log.csv").write_text(log)
        log = "log.csv"
    return BasketTable(log, **{"basket": "id", "item": "item"} | settings)


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        (LOG, {}),
        ("1, tea, bun\n2, bun\n\n3, pie\n", {"columns": ["id", "item"], "one_per_line": True}),
        ("tea;bun;tea\nbun;;\npie", {"columns": ["item"], "one_per_line": True, "basket": None}),
        ("Sales\nid,item,more\n1,tea,bun\n2,bun,\n3,pie\n", {"one_per_line": True}),
        ('id,item\n1,"tea, bun"\n2,bun\n3,pie\n', {"item_separator": ","}),
        (frame("id item more", (1, "tea", "bun"), (2, "bun", None), (3, None, "pie")), {"one_per_line": True}),
        (pd.DataFrame({"basket": [["tea", "bun"], ["bun"], ["pie"]]}), {"basket": None, "item": "basket"}),
        ("id,item,n\n1,tea,2\n1,bun,0.5\n2,bun,1\n2,pie,1\n2,pie,-1\n3,pie,1\n3,tea,0\n", {"quantity": "n"}),
    ],
)
def test_every_layout_gives_the_same_baskets(log, settings):
    table = baskets(log, **settings).checked()
    assert chosen_sets(table) == BASKETS
    assert offered_sets(table) == dict.fromkeys(BASKETS, frozenset({"tea", "bun", "pie"}))


def test_a_key_of_several_columns():
    table = baskets(LOG.with_columns(id=1), basket=["shop", "id"]).checked()
    assert chosen_sets(table) == {"A|1": {"tea", "bun"}, "B|1": {"bun", "pie"}}


def test_ids_match_between_a_workbook_and_a_text_file():
    frame("day item more", (date(2024, 3, 1), 7, 8), (date(2024, 3, 2), 8, None)).write_excel("log.xlsx")
    Path("offers.csv").write_text("day,item\n2024-03-01,7\n2024-03-01,8\n2024-03-02,8\n")
    table = baskets(Path("log.xlsx"), basket="day", one_per_line=True, offers="offers.csv").checked()
    assert chosen_sets(table) == {"2024-03-01": {"7", "8"}, "2024-03-02": {"8"}}


def test_offers_give_the_sets_and_their_prices():
    data = baskets(catalogue=GOODS, offers=SHELVES, offer_key="shop", item_features=["price", "kind"])
    assert as_rows(data.checked())[:4] == [
        ("1", "bun", True, 1, "food"),
        ("1", "tea", True, 2, "drink"),
        ("2", "bun", True, 3, "food"),
        ("2", "pie", False, 4, "food"),
    ]
    new, shelf = frame("id item shop", (9, None, "C")), frame("shop item price", ("C", "tea", 5), ("C", "jam", 6))
    table = input_table(data, new, {"offers": shelf})
    assert as_rows(table) == [("9", "jam", False, 6, ""), ("9", "tea", False, 5, "drink")]
    with pytest.raises(ChoiceError, match=r"--data\.offers"):
        input_table(data, new)


def test_an_offer_without_a_purchase_is_a_no_purchase():
    offers = frame("id item", (1, "tea"), (1, "bun"), (2, "bun"), (3, "pie"), (4, "tea"))
    assert chosen_sets(baskets(offers=offers, no_purchase=True).checked()) == BASKETS | {"4": set()}


@pytest.mark.parametrize(
    ("settings", "expected", "items"),
    [
        ({"catalogue": GOODS, "keep": {"kind": "drink"}}, {"1": {"tea"}}, {"tea", "gin"}),
        ({"catalogue": GOODS[:2], "exclude": {"item": "pie"}}, {"1": {"tea", "bun"}, "2": {"bun"}}, {"tea", "bun"}),
        ({"keep": {"item": ["tea"]}, "task": "multi"}, {"1": {"tea"}, "2": set(), "3": set()}, {"tea"}),
        ({"keep": {"shop": ["B"]}}, {"2": {"bun"}, "3": {"pie"}}, {"bun", "pie"}),
    ],
)
def test_items_and_baskets_can_be_left_out(settings, expected, items):
    table = baskets(**settings).checked()
    assert chosen_sets(table) == expected
    assert offered_sets(table) == dict.fromkeys(expected, items)


def test_held_out_baskets_have_no_say_in_the_most_frequent_items():
    rows = [(day, item) for day in range(10) for item in ["tea", *["bun"] * (day < 3), *["pie"] * (day > 5)]]
    table = baskets(frame("id item", *rows), most_frequent=2, time_column="id").table()
    assert set(table.item.text()) == {"tea", "bun"}
    assert table.split.tolist() == [0] * 6 + [1, 1, 2, 2]


def test_a_huge_catalogue_is_refused_with_the_way_out():
    log = pl.DataFrame({"id": np.arange(100_000) // 2, "item": np.append(np.arange(20_000), np.arange(80_000) % 10)})
    with pytest.raises(ChoiceError, match=r"20,000 items.*`most_frequent: 200`"):
        baskets(log).checked()
    with pytest.raises(ChoiceError, match=r"rows. The limit is 30,000,000.*`most_frequent"):
        baskets(log, most_frequent=2000).checked()
    assert set(baskets(log, most_frequent=10).checked().item.text()) == set("0123456789")


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        (LOG, {"catalogue": GOODS[:2]}, "'item' holds 'pie' in 1 situation: 3.*no such item"),
        (LOG, {"offers": SHELVES[:3], "offer_key": "shop"}, "holds 'pie', not on offer, in 1 situation: 3"),
        (LOG, {"offers": SHELVES[:2], "offer_key": "shop"}, "matches no row of the offers in 2 situations"),
        (LOG, {"catalogue": SHELVES, "item_features": ["price"]}, "'bun' more than once"),
        (LOG, {"catalogue": GOODS, "item_features": ["prize"]}, "no column 'prize'. Nearest: 'price'"),
        (LOG, {"item_features": ["shop"]}, "must be a column of a `catalogue`"),
        (LOG.with_columns(id=1), {"customer_features": ["shop"]}, "'shop' varies from row to row"),
        (LOG, {"quantity": "shop"}, "must be a number"),
        (LOG.with_columns(item=pl.lit("")), {"catalogue": GOODS, "quantity": "id"}, "no rows|none of the items"),
        (LOG, {"task": "single"}, "marks several items"),
        ("a;b,c\nb;a,c\n", {"columns": ["item"], "one_per_line": True, "basket": None}, "`delimiter`"),
    ],
)
def test_faults_are_named(log, settings, message):
    with pytest.raises(ChoiceError, match=message):
        baskets(log, **settings).checked()


def test_the_items_of_a_basket_to_complete_are_taken():
    table = input_table(baskets(), frame("id item", (7, "tea"), (7, "jam"), (8, None)))
    assert offered_sets(table) == {"7": {"tea", "bun", "pie", "jam"}, "8": {"tea", "bun", "pie"}}
    assert table.item[table.taken].text().to_list() == ["jam", "tea"]


def test_a_whole_basket_is_predicted_from_its_id_alone():
    data = baskets("1,tea,bun\n2,bun\n", columns=["id", "item"], one_per_line=True, task="multi")
    Path("new.csv").write_text("5\n6,tea\n")
    table = input_table(data, "new.csv")
    assert offered_sets(table) == {"5": {"tea", "bun"}, "6": {"tea", "bun"}}
    assert not table.taken.any()


def test_both_layouts_of_bakery_give_the_same_data(real_data):
    goods = {
        "catalogue": real_data / "bakery/goods.csv",
        "catalogue_columns": ["item", "flavor", "food", "price", "type"],
        "item_features": ["flavor", "price"],
    }
    lines = baskets(real_data / "bakery/20000-out1.csv", columns=["id", "item"], one_per_line=True, **goods)
    log = baskets(real_data / "bakery/20000i.csv", columns=["id", "n", "item"], quantity="n", **goods)
    lines.prepare()
    log.prepare()
    assert lines.schema == log.schema
    assert np.array_equal(lines.store.chosen, log.store.chosen)
    assert "Chocolate" in lines.schema.item_codes[0].levels
    assert (lines.summary["situations"], lines.summary["largest_basket"]) == (20_000, 8)


@pytest.mark.parametrize(
    ("settings", "prices"),
    [({"catalogue": GOODS}, {100, 200, 400, 900}), ({"offers": SHELVES, "offer_key": "shop"}, {100, 200, 300, 400})],
)
@pytest.mark.parametrize("name", ["price", "cents"])
def test_item_features_can_be_derived(settings, prices, name):
    table = baskets(item_features=[name], derive={name: "price * 100"}, **settings).checked()
    assert set(table.item_features[name]) == prices


def test_lines_stamped_in_one_visit_are_one_basket():
    stamps = [
        "2024-03-02 09:00:00",
        "2024-03-01 09:00:00",
        "2024-03-02 09:00:20",
        "2024-03-02 09:01",
        "2024-03-03 09:00",
    ]
    settings = {"time_column": "at", "split_fractions": [1 / 3] * 3}
    assert baskets(LOG.with_columns(at=pl.Series(stamps)), **settings).table().split.tolist() == [1, 0, 2]
    stamps[2] = "2024-03-09 09:00:20"
    for merge, message in (False, "restart with each 'at'"), (True, "'at' varies from row to row in 1 situation: 1"):
        with pytest.raises(ChoiceError, match=message):
            baskets(LOG.with_columns(at=pl.Series(stamps)), **settings, merge_repeated_ids=merge).table()


def test_the_item_is_no_item_feature():
    with pytest.raises(ChoiceError, match="is the `item` column"):
        baskets(catalogue=GOODS, item_features=["item"])


def restarting(second, order):
    """Twelve days or stores with 50 receipts each, beside columns that describe a line or an item."""
    random = np.random.default_rng(0)
    basket = np.repeat(np.arange(600), random.integers(1, 5, 600))
    item = random.integers(0, 20, len(basket))
    lines = {"kind": item % 3, "amount": random.integers(1, 3, len(basket)), "paid": random.random(len(basket))}
    log = pl.DataFrame({**lines, "key": [second(k) for k in basket // 50], "id": basket % 50 + 1, "item": item})
    orders = {"sale": log, "id": log.sort("id"), "random": log.sample(fraction=1, shuffle=True, seed=0)}
    return orders[order]


@pytest.mark.parametrize("order", ["sale", "id", "random"])
@pytest.mark.parametrize(
    "second", [lambda k: f"2024-03-{k + 1:02} 09:30", lambda k: f"store {k}"], ids=["day", "store"]
)
def test_receipt_numbers_that_restart_are_refused(second, order):
    log = restarting(second, order)
    with pytest.raises(ChoiceError, match=r"'id' reuses its ids.*`basket: \[key, id\]`"):
        baskets(log).checked()
    assert len(baskets(log, basket=["key", "id"]).checked()) == 600
    assert len(baskets(log, merge_repeated_ids=True).checked()) == 50
    assert len(baskets(log, keep={"key": [second(0)]}).checked()) == 50


@pytest.mark.parametrize("path", ["log.csv", "log.xlsx"])
def test_a_second_key_is_found_below_a_title_or_on_a_later_sheet(path):
    log = restarting(lambda k: f"store {k}", "random")
    Path("log.csv").write_text("Sales,by,store,March,2024,final\n" + log.write_csv())
    with xlsxwriter.Workbook("log.xlsx") as book:
        log.select(pl.all().name.suffix(" old")).write_excel(book, "Old")
        log.write_excel(book, "Log")
    with pytest.raises(ChoiceError, match=r"`basket: \[key, id\]`"):
        BasketTable(path, basket="id", item="item", task="sequential").checked()


def test_a_repeated_header_is_no_basket():
    with pytest.raises(ChoiceError, match="row 3 repeats the header"):
        baskets(pl.DataFrame({"id": ["1", "1", "id", "2"], "item": ["a", "b", "item", "a"]})).checked()


def test_receipt_numbers_that_restart_are_refused_without_a_second_key():
    with pytest.raises(ChoiceError, match="'id' reuses its ids"):
        baskets(restarting(str, "sale").select("id", "item")).checked()


@pytest.mark.parametrize("order", ["id", "item"])
def test_the_date_of_a_line_or_an_item_is_no_second_key(order):
    log = restarting(str, "sale").select("item", id=pl.struct("key", "id").rle_id()).unique(maintain_order=True)
    day = pl.col("item") if order == "item" else pl.int_range(pl.len()) % 20
    assert len(baskets(log.with_columns(ready=pl.date(2024, 3, day + 1)).sort(order)).checked()) == 600


def test_a_basket_a_line_has_an_id_of_its_own():
    with pytest.raises(ChoiceError, match="reuses its ids in 1 situation: 1"):
        baskets(pl.DataFrame({"id": [1, 2, 1], "item": [["a"], ["b"], ["a", "b"]]})).checked()


def test_whole_numbers_match_the_saved_catalogue_however_they_are_written():
    data = baskets(pl.DataFrame({"id": [1, 1, 2, 2], "item": [1, 2, 2, 3]}))
    table = input_table(data, pl.DataFrame({"id": [7], "item": ["2.0"]}))
    assert table.item.text().to_list() == ["1", "2", "3"] and table.taken.tolist() == [False, True, False]
