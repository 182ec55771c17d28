"""From long rows to a checked table, or to one error that lists every problem."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.core.schema import LABEL_RULES, NO_PURCHASE_NAME, Schema, Task
from tcnet_lightning.data_modules.parsing import formulas
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.storage.panel import LATEST, STRANGER
from tcnet_lightning.data_modules.validation.outcomes import as_single_choices, read_labels
from tcnet_lightning.data_modules.validation.rows import Roles, Rows
from tcnet_lightning.data_modules.validation.sorted_columns import SortedColumns
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.data_modules.validation.totals import check_for_totals

LARGEST_SET = 2000


def check(rows: Rows, task: Task, no_purchase: bool, schema: Schema | None = None) -> Table:
    """Check and sort the rows. Given a trained model's `schema`, each feature is read as it was in training."""
    _check_roles(rows.roles, task)
    columns = SortedColumns(rows, schema)
    table = _read_table(columns, rows)
    labels = read_labels(columns, task, no_purchase, table.taken)
    table = replace(table, chosen=labels > 0, notes=columns.notes)
    _check_available(columns, table, needs_an_item=LABEL_RULES[task].empty and not no_purchase)
    _check_items(columns)
    if no_purchase:
        _check_no_purchase(columns, table, schema.no_purchase_name if schema else NO_PURCHASE_NAME)
    if rows.roles.chosen and schema is None:
        check_for_totals(columns, table, labels)
    columns.raise_problems()

    if not columns.available.all():
        table, labels = table.keep_rows(columns.available), labels[columns.available]
    table = as_single_choices(table, labels, no_purchase)
    if columns.opt_out.any():  # encoding adds the no-purchase option to every set
        table = table.keep_rows(table.row != table.no_purchase_row[table.owner])
    return table


def _check_roles(roles: Roles, task: Task) -> None:
    if roles.situation == roles.item:
        raise ChoiceError(f"`situation` and `item` are both {roles.item!r}. They must be different columns.")
    if twice := [name for name, count in Counter(roles.features).items() if count > 1]:
        raise ChoiceError(f"{format_list(twice)} is listed twice among the item and customer features.")
    for name in roles.categorical:
        if name not in (*roles.features, roles.item):
            hint = f" Nearest: {nearest(name, roles.features)}." if roles.features else ""
            raise ChoiceError(f"`categorical` names {name!r}, which is no item or customer feature.{hint}")
    if roles.taken and not LABEL_RULES[task].steps:
        raise ChoiceError(f"`taken` needs the task `sequential`, and this is `{task}`.")
    if roles.outcome != "chosen" and LABEL_RULES[task].several:
        raise ChoiceError(f"`{roles.outcome}` needs the task `single`, and this is `{task}`.")
    if roles.split_column and roles.time_column:
        raise ChoiceError("Give `split_column` or `time_column`, not both. For a customer's history, use `order`.")


def _read_table(columns: SortedColumns, rows: Rows) -> Table:
    """Every row and every column, apart from the labels."""
    roles, count, starts = rows.roles, len(columns.ids), columns.offsets[:-1]
    if categories := set(roles.extra) & set(columns.categorical):
        raise ChoiceError(f"{categories.pop()!r} holds categories, and numbers are needed here.")
    item_features = {name: columns.feature(name) for name in roles.item_features}
    item_features |= {name: columns.extra(name) for name in roles.extra if name not in item_features}
    first_row = np.minimum.reduceat(columns.row, starts)
    no_purchase_row = np.full(count, -1)
    no_purchase_row[columns.owner[columns.opt_out]] = columns.row[columns.opt_out]
    weight = columns.weight(roles.weight) if roles.weight else np.ones(count)
    if roles.size:
        weight = weight * np.add.reduceat(columns.counts(roles.size), starts)

    customers = Labels(np.full(count, STRANGER, np.int32), pl.Series(dtype=pl.String))
    if roles.customer:
        customers = columns.customers(roles.customer)
    strangers = customers.codes == STRANGER
    own_group = np.where(strangers, len(customers.names) + np.arange(count), customers.codes)
    time = columns.time(roles.time_column) if roles.time_column else None
    if roles.order is None:
        order = first_row.astype(float) if roles.chosen else np.full(count, LATEST)
    elif time is not None and roles.order == roles.time_column:
        order = time
    else:
        order = columns.time(roles.order, may_be_empty=strangers | (roles.chosen is None))

    return Table(
        name=rows.name,
        roles=roles,
        typed=pl.DataFrame([columns.raw_labels[name].alias(name) for name in (roles.situation, roles.item)]),
        situation=Labels(np.arange(count), columns.ids),
        first_row=first_row,
        no_purchase_row=no_purchase_row,
        offsets=columns.offsets,
        row=columns.row,
        item=columns.item,
        chosen=np.zeros(len(columns.row), bool),
        taken=columns.flag(roles.taken),
        item_features=item_features,
        customer_features={name: columns.customer_feature(name) for name in roles.customer_features},
        weight=weight,
        group=columns.group(roles.group) if roles.group else own_group,
        customer=customers.codes,
        customer_ids=customers.names,
        order=order,
        labelled=np.full(count, roles.chosen is not None),
        frequency=np.ones(count),
        split=columns.split(roles.split_column) if roles.split_column else None,
        time=time,
        inputs=rows.frame.select(pl.selectors.starts_with(formulas.INPUT)) if roles.derive else None,
    )


def _check_available(columns: SortedColumns, table: Table, needs_an_item: bool) -> None:
    column = table.roles.available
    if column is None or column in columns.faulty:
        return
    marked = {"a chosen item": table.chosen, "a taken item": table.taken, "the no-purchase option": columns.opt_out}
    for what, rows in marked.items():
        columns.report(column, f"marks {what} as unavailable", columns.owner[rows & ~columns.available])
    if needs_an_item and table.roles.chosen:
        columns.report(column, "leaves no item", np.flatnonzero(columns.count(columns.available) == 0))


def _check_items(columns: SortedColumns) -> None:
    column, item, owner = columns.roles.item, columns.item, columns.owner
    columns.report(column, "is empty", owner[item.among("")])
    again = np.append(False, (np.diff(item.codes) == 0) & (np.diff(owner) == 0))
    if again.any() and column not in columns.faulty:
        advice = f"Give each item one row; the first one repeated is {item.names[int(item.codes[again][0])]!r}."
        columns.report(column, "has the same item twice", owner[again], advice)
    sizes = columns.count(columns.available)
    advice = f"The limit is {LARGEST_SET:,} items in a set."
    too_large = np.flatnonzero(sizes > LARGEST_SET)
    columns.report(columns.roles.situation, f"has up to {sizes.max():,} items", too_large, advice)


def _check_no_purchase(columns: SortedColumns, table: Table, name: str) -> None:
    """Every set gets the no-purchase option, so the table must neither add a second one nor deny it."""
    column, item, own_id = table.roles.item, columns.item, table.roles.no_purchase_item
    if own_id is None:
        advice = f"That id is kept for the no-purchase option. Remove those rows, or set `no_purchase_item: {name}`."
        columns.report_cells(column, item, item.among(name), advice)
    elif not columns.trained and not columns.opt_out.any():
        found = f"no row has it in column {column!r}. Nearest: {nearest(own_id, item.names[:10_000])}."
        columns.problems.append(f"`no_purchase_item` is {own_id!r}, but {found}")
    elif not columns.trained and (columns.opt_out & ~table.chosen).any():  # or else it is logged only where chosen
        advice = "Every situation offers it. If these did not, drop `no_purchase_item` to make it an ordinary item."
        columns.report(column, f"has no row for {own_id!r}", np.flatnonzero(table.no_purchase_row < 0), advice)
