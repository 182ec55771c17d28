"""A few rows are read by shortcuts, which must give what a large table gives."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tcnet_lightning import LongTable
from tcnet_lightning.data_modules.parsing.cells import FEW_CELLS, labels
from tcnet_lightning.data_modules.validation.columns import SMALL_TABLE
from tests.data_modules.reading import as_rows

TEXTS = st.lists(st.none() | st.text("09aZe\u0301é \t\u00a0\u2003\x1f", max_size=4), min_size=1, max_size=20)
INTEGERS = st.lists(st.none() | st.integers(-(2**62), 2**62), min_size=1, max_size=20)


@given(TEXTS | INTEGERS)
def test_few_and_many_cells_get_the_same_labels(cells):
    few, many = labels(pl.Series(cells)), labels(pl.Series(cells * FEW_CELLS))
    assert few.names.to_list() == many.names.to_list()
    assert few.codes.tolist() == many.codes[: len(cells)].tolist()


def test_a_streamed_table_gives_the_rows_of_a_small_one():
    columns = {"plain": ["1e3", "NA"], "spaced": [" 2", "n/a"], "flag": ["yes", "no"], "level": ["3.0", "x"]}
    columns |= {"typed": [0.5, None], "amount": ["$1,200.50", "."]}
    situation = pl.DataFrame({"item": ["a", "b"], "chosen": [True, False], **columns})

    def first_rows(count):
        frame = pl.DataFrame({"id": range(count)}).join(situation, how="cross")
        roles = {"situation": "id", "item": "item", "chosen": "chosen", "item_features": list(columns)}
        return as_rows(LongTable(frame, **roles, categorical=["level"]).checked())[:2]

    expected = [("0", "a", True, 1000, 2, 1, "3", 0.5, 1200.5), ("0", "b", False, None, None, 0, "x", None, None)]
    assert first_rows(1) == first_rows(SMALL_TABLE) == expected
