"""The search for a log of purchases, which lists only what was bought."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tcnet_lightning.data_modules.basket import BasketTable
from tcnet_lightning.data_modules.profiling.proposals.draft import Draft
from tcnet_lightning.data_modules.profiling.proposals.long import Grouping, groupings
from tcnet_lightning.data_modules.profiling.sample import Column, by_situation, hints_at
from tcnet_lightning.data_modules.wide import SLOT, WideTable

MANY_ITEMS, KEPT_ITEMS = 1000, 200


def propose_baskets(columns: Sequence[Column]) -> Draft | None:
    if any(hints_at("chosen", column.name) and _has_two_values(column) for column in columns):
        return None  # it also lists what was not chosen
    return _listed_in_cells(columns) or _matrix(columns) or _spread_over_cells(columns) or _till_log(columns)


def _has_two_values(column: Column) -> bool:
    """But for a few stray cells."""
    return column.distinct > 1 and np.sort(column.sizes)[-2:].sum() >= 0.99 * len(column)


def propose_lines(lines: pl.Series) -> Draft | None:
    """One basket a line, unless so few lines differ in length that the file is more likely damaged."""
    if lines.list.len().unique_counts().top_k(1).item() > 0.8 * len(lines):
        return None
    return _one_per_line(has_ids=lines.list.first().is_unique().all())


def _one_per_line(has_ids: bool) -> Draft:
    draft = _draft()
    draft.set("one_per_line", True, "its lines differ in length")
    names = ["basket", "item"] if has_ids else ["item"]
    draft.set("columns", names, "it is taken to have no header; if it has one, use its names")
    draft.set("basket", "basket" if has_ids else None, "the first cell never repeats")
    draft.set("item", "item", "this cell and all that follow")
    return draft


def _draft() -> Draft:
    draft = Draft(BasketTable)
    draft.set("task", "sequential", "the next item; `multi` predicts whole baskets")
    return draft


def _listed_in_cells(columns: Sequence[Column]) -> Draft | None:
    for column in columns:
        for separator in ";|,":
            text = column.labels.text()
            items = text.str.split(separator).explode().str.strip_chars()
            lists = text.str.contains(rf"\D\{separator}|\{separator}\D").mean()
            if isinstance(lists, float) and lists > 0.5 and items.n_unique() <= len(items) / 2:
                draft = _draft()
                draft.set("item", column.name, "its cells list several items")
                draft.set("item_separator", separator, "between them")
                draft.describe_situations([other for other in columns if other is not column])
                return draft
    return None


def _matrix(columns: Sequence[Column]) -> Draft | None:
    """A row for each basket, and a column of 0 and 1 for each item."""
    flags = [column for column in columns if column.is_flag and not column.empty.any()]
    if len(flags) < 4 or not all(column in flags or column.distinct == len(column) for column in columns):
        return None
    draft = Draft(WideTable)
    draft.set("choice", SLOT, "each of these columns is 0 or 1")
    draft.set("items", [column.name for column in flags], "the columns' names")
    draft.set("task", "multi", "the whole basket; `sequential` predicts the next item")
    return draft


def _spread_over_cells(columns: Sequence[Column]) -> Draft | None:
    """One basket a line without a header, padded with empty cells."""
    filled = np.column_stack([~column.labels.among("") for column in columns])
    packed = (filled[:, :-1] >= filled[:, 1:]).all() and not filled.all()
    headerless = any(column.labels.among(columns[0].name).any() for column in columns)
    return _one_per_line(has_ids=False) if packed and headerless else None


def _till_log(columns: Sequence[Column]) -> Draft | None:
    """A row for each item bought: baskets of varying size, in which an item seldom repeats."""
    quantity = next((c for c in columns if hints_at("quantity", c.name) and not c.is_text), None)
    columns = [column for column in columns if column is not quantity]
    found = [(grouping, item) for grouping in groupings(columns, 1.1) if (item := _item(grouping))] if columns else []
    if not found:
        return None

    def likelihood(pair: tuple[Grouping, Column]) -> tuple[float, ...]:
        grouping, item = pair
        one_occasion = not any(hints_at("occasion", column.name) for column in grouping.varying)
        named = any(hints_at("situation", part.name) for part in grouping.parts)
        repeats = round(item.repeats_within(grouping.key) / len(item), 1)
        return grouping.key.is_contiguous, one_occasion, named, -repeats, -len(grouping.parts), grouping.key.distinct

    grouping, item = max(found, key=likelihood)
    draft, names = _draft(), [part.name for part in grouping.parts]
    reason = f"no column marks a choice, so each row is taken as an item bought, in {grouping.key.distinct:,} baskets"
    draft.set("basket", names if len(names) > 1 else names[0], reason)
    draft.set("item", item.name, "its values recur across baskets, and seldom within one")
    draft.set("quantity", quantity and quantity.name, "by its name")
    draft.set("most_frequent", item.distinct > MANY_ITEMS and KEPT_ITEMS, f"of {item.distinct:,} items")
    receipts = [name for name in names if not hints_at("customer", name)]  # their numbers recur, as a customer's do
    draft.describe_situations(
        [c for c in by_situation(columns, grouping.key) if c.is_date or c.name not in receipts], names
    )
    return draft


def _item(grouping: Grouping) -> Column | None:
    key, names = grouping.key, [part.name for part in grouping.parts]
    named = any(hints_at(role, name) for name in names for role in ("situation", "customer"))
    counted = any(part.looks_like_id for part in grouping.parts) and key.is_contiguous and np.ptp(key.sizes) > 0
    if not (named or counted) or any(hints_at("item", name) for name in names):
        return None

    def could_be_item(column: Column) -> bool:
        recurs = column.looks_like_id and 2 < column.distinct <= len(column) / 2
        counts_up = np.mean(np.diff(column.numbers) == 1) > 0.5  # as line numbers and questions do
        return hints_at("item", column.name) or (recurs and key.is_contiguous and not counts_up)

    items = [
        column for column in grouping.varying if could_be_item(column) and column.repeats_within(key) <= len(column) / 5
    ]
    item = max(items, key=lambda column: (hints_at("item", column.name), column.distinct), default=None)
    # Where every group has every item, the rows list what was on offer.
    return item if item is not None and len(key) < 0.8 * key.distinct * item.distinct else None
