"""What if: shares and revenue before and after a change."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.sources import Source, deliver
from tcnet_lightning.data_modules.profiling.summary import missing_notes, unseen_notes
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions import plots
from tcnet_lightning.decisions.edits import Change, add_items, open_items, read_items
from tcnet_lightning.decisions.offers import (
    Money,
    as_list,
    by_item,
    check_columns,
    demand,
    derived_notes,
    fixed_notes,
    item_names,
    numbers,
    plural,
    population,
    range_notes,
    read_offers,
    rows_with,
    wrong_sign,
)
from tcnet_lightning.runtime.checkpoint import Trained, load

SHOWN = 12
SHARES = {"single": "Shares", "sequential": "Shares of the next item", "multi": "Chances of being in the basket"}


def whatif(
    ckpt_path: Any,
    input: Source,
    remove: Sequence[str] = (),
    add: Sequence[str] = (),
    new_items: Source = None,
    change: Sequence[str] = (),
    only: Sequence[str] = (),
    revenue: str | None = None,
    cost: str | None = None,
    weight: str | None = None,
    taken: str | None = None,
    output: str | None = None,
    plot: str | None = None,
    data: dict[str, Any] | None = None,
) -> Any:
    """Give each item's share and revenue before and after a change, and where lost demand goes, as a data frame.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training. It needs no labels.
        remove: Items to take off offer.
        add: Items to offer also where the table marks them as unavailable.
        new_items: A table of items to offer in every situation: one row each, with its id and item features.
        change: Changes of item or customer features, such as price+10% price-5 price=120 H07:price+10% purpose=work.
        only: The items that the changes apply to. By default, all.
        revenue: The column of what a sale brings in. If it is changed, the revenue changes with it.
        cost: A column of what a sale costs, which is taken off its revenue.
        weight: A column that says how much each situation counts. By default, that of training, if the table has it.
        taken: For `sequential`: the column that marks the items already taken.
        output: A .csv or .parquet file to write.
        plot: A .png file to draw the changes in.
        data: Settings for reading the input where they differ from training.
    """
    remove, add, only = as_list(remove), as_list(add), as_list(only)
    change = [change] if isinstance(change, str) else change or ()
    if not (remove or add or change or new_items is not None):
        raise ChoiceError("Say what changes: give `remove`, `add`, `new_items` or `change`.")
    plots.check_paths(output, plot)
    trained = load(ckpt_path, data)
    money = Money.of(trained, revenue, cost)
    before = after = read_offers(trained, input, money, weight, taken)
    if add:
        rows = trained.data.input_rows(input, taken, extra=money.columns, weight=weight or True)
        after = open_items(trained, before, rows, add)
    if new_items is not None:
        after = add_items(after, read_items(trained, new_items, after))
    # An item that a customer has taken already stays in the basket.
    after = after.keep_rows(~rows_with(after, remove, "remove") | after.taken)
    changes = [Change.parse(text, after, only) for text in change]
    if only and not any(edit.items == only for edit in changes):
        raise ChoiceError("`only` says which items a `change` of an item feature applies to, and there is none.")
    for edit in changes:
        after = edit.apply(after)

    frame = _compare(trained, before, after, money)
    for text in _notes(trained, before, after, changes, money, frame):
        console.note(text)
    title = f"{SHARES[trained.schema.task]} over {population(before)}"
    moved = frame.sort(pl.col("change").abs(), descending=True, maintain_order=True).head(SHOWN)
    moved = moved.sort(pl.col("change") >= 0, maintain_order=True)
    title += f": the {SHOWN} largest of {len(frame):,} changes" * (len(frame) > SHOWN)
    _show(title, moved, frame, money)
    if plot is not None:
        plots.draw_changes(plot, title, moved)
    return deliver(frame, input, output)


def _outcome(trained: Trained, table: Table, money: Money, when: str) -> pl.DataFrame:
    earned = money.earned(table) if money.revenue else 0
    with console.progress() as bar:
        rows, nothing = demand(trained, table, bar)
    totals = {f"share_{when}": by_item(table, rows, nothing), f"{money.word}_{when}": by_item(table, rows * earned, 0)}
    frame = pl.DataFrame({name: total / table.weight.sum() for name, total in totals.items()})
    present = by_item(table, np.ones(len(rows)), trained.schema.no_purchase) > 0
    return frame.with_columns(item=item_names(table)).filter(present)


def _compare(trained: Trained, before: Table, after: Table, money: Money) -> pl.DataFrame:
    columns = ["share_before", "share_after", "change", "diversion"]
    columns += [f"{money.word}_before", f"{money.word}_after"] if money.revenue else []
    check_columns([before.roles.item, *columns])
    old, new = _outcome(trained, before, money, "before"), _outcome(trained, after, money, "after")
    frame = old.join(new, "item", "full", coalesce=True, maintain_order="left_right").fill_null(0.0)
    change = pl.col("share_after") - pl.col("share_before")
    lost = -change.clip(upper_bound=0).sum()
    diversion = pl.when(change > 0, lost > 1e-6).then(change / lost)  # any less is rounding
    return frame.with_columns(change=change, diversion=diversion).select(
        pl.col("item").alias(before.roles.item), *columns
    )


def _notes(
    trained: Trained, before: Table, after: Table, changes: Sequence[Change], money: Money, frame: pl.DataFrame
) -> Iterator[str]:
    schema = trained.schema
    said = {*missing_notes(before), *unseen_notes(before, schema)}
    yield from (
        f"After the change: {t}" for t in (*missing_notes(after), *unseen_notes(after, schema)) if t not in said
    )
    yield from range_notes(after, schema)
    changed = list(dict.fromkeys(edit.feature for edit in changes))
    yield from derived_notes(trained, after, changed)
    yield from fixed_notes(trained, changed)
    for name in changed:
        if name in money.columns and name not in numbers(schema.item_numbers):
            yield f"{name} is no feature of the model, so its change moves the {money.word} and no share."
    if not schema.no_purchase and (count := np.count_nonzero(after.count(~after.taken) == 0)):
        yield f"Nothing is left to choose in {plural(count, 'situation')}, so the shares lack their demand."
    if schema.copied_no_purchases:
        yield "The no-purchases were copied from purchases: their share is an assumption, and so is its response."
    if getattr(trained.model.head, "sampled", False):
        yield "This model's chances are estimated from sampled baskets, so small changes may be noise."
    if len(changes) == 1 and changed == [money.revenue] and np.array_equal(before.row, after.row):
        rise = np.subtract(*(np.asarray(table.item_features[changed[0]]) for table in (after, before)))
        items = before.item[changes[0].rows(before)].text().unique().implode()
        gain = float(frame.filter(pl.nth(0).is_in(items))["change"].sum())
        if abs(gain) > 1e-6 and (rise * gain >= 0).all():
            yield wrong_sign(changed[0], "the changed items")


def _show(title: str, moved: pl.DataFrame, frame: pl.DataFrame, money: Money) -> None:
    def percent(value: float | None, form: str) -> str:
        return "" if value is None else format(100 * value, form)

    header = [moved.columns[0], "before\n(%)", "after\n(%)", "change\n(points)", "diversion\n(%)"]
    rows = [[row[0], *map(percent, row[1:5], (".2f", ".2f", "+z.2f", ".1f")), *row[5:]] for row in moved.rows()]
    console.show_table(title, header + [name.replace("_", "\n") for name in moved.columns[5:]], rows)
    if money.revenue:
        old, new = (float(frame[f"{money.word}_{when}"].sum()) for when in ("before", "after"))
        relative = f" ({(new - old) / abs(old):+.1%})" if old else ""
        console.out.print(f"Expected {money.word} of a situation: {old:,.4f} before, {new:,.4f} after{relative}.")
