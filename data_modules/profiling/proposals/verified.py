"""The best draft for a table, put to the test by reading the whole table with it."""

import re
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.io.sources import ReadOptions, Source
from tcnet_lightning.data_modules.io.text_files import UnevenRows
from tcnet_lightning.data_modules.parsing.quantities import settle
from tcnet_lightning.data_modules.profiling.directions import suggest_directions
from tcnet_lightning.data_modules.profiling.leaks import give_aways
from tcnet_lightning.data_modules.profiling.proposals.baskets import propose_baskets, propose_lines
from tcnet_lightning.data_modules.profiling.proposals.draft import OPTIONAL, Draft, quoted
from tcnet_lightning.data_modules.profiling.proposals.long import propose_long
from tcnet_lightning.data_modules.profiling.proposals.wide import propose_wide
from tcnet_lightning.data_modules.profiling.sample import Column, columns_of
from tcnet_lightning.data_modules.storage.encoding import encode, learn_schema
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.data_modules.validation.totals import TOTAL

SAMPLE_CELLS = 3_000_000

TEMPLATE = """\
No layout fits {name}: no column marks one row in each group of rows, names an item that has columns of its own, or \
lists purchases, in its first {rows:,} rows. Its columns are {columns}.
Fill in each ? below, or see docs/data.md for the other layouts:

data:
  class_path: LongTable  # one row for each item offered in each situation
  init_args:
    path: {path}
    situation: "?"  # the column, or a list of columns, that says which rows were offered together
    item: "?"  # the items' ids; remove this line if they have none
    chosen: "?"  # 1 for the chosen item and 0 for the others; or give `rank` or `count` in its place
    item_features: ["?"]  # such as price"""


@dataclass(frozen=True)
class Proposal:
    text: str  # a config as YAML, with the reason for each setting
    problem: str | None = None  # why the table cannot be read with it


def propose(source: Source) -> Proposal:
    path = str(source) if sources.is_path(source) else "FILE"
    draft = _search(source, path)
    next_step = "Confirm each line marked GUESS, then run: tcnet check --config THIS_FILE"
    if not draft.complete:
        heading = ["Not verified: the table leaves each ? below open. Fill them in.", next_step]
        return Proposal(draft.as_yaml(path, heading))
    try:
        table = _verify(draft, source)
    except ChoiceError as error:
        heading = ["Not verified: the table cannot be read with this config, though it fits best.", next_step]
        return Proposal(draft.as_yaml(path, heading), str(error))
    count = table.situation.text().n_unique()
    heading = [f"Verified: the whole table was read with this config, as {count:,} situations.", next_step]
    return Proposal(draft.as_yaml(path, heading))


def _search(source: Source, path: str) -> Draft:
    name = sources.name_of(source)
    try:
        columns, made_up_names = _sample(source)
    except UnevenRows:
        lines = sources.collect(sources.scan(source, ["cells"], ReadOptions(columns=["cells"]), rest="cells"), name)
        if draft := propose_lines(lines["cells"]):
            return draft
        raise
    drafts = [draft for draft in (propose_wide(columns), propose_long(columns)) if draft]
    draft = max(drafts, key=lambda draft: draft.fit) if drafts else propose_baskets(columns)
    if draft is None:
        names = format_list([quoted(column.name) for column in columns], most=30)
        raise ChoiceError(TEMPLATE.format(name=name, rows=len(columns[0]), columns=names, path=quoted(path)))
    draft.mark_codes(columns)
    if made_up_names:
        draft.set("columns", made_up_names, "its first row holds numbers, so it has no header")
    return draft


def _sample(source: Source) -> tuple[list[Column], list[str] | None]:
    """The first rows' columns, and the names made up for them if the table has no header."""
    header = sources.open_raw_table(source, [], sources.AS_FOUND).header
    numbers = pl.Series(header).str.strip_chars().cast(pl.Float64, strict=False).count()
    headerless = numbers > len(header) / 2 and sources.is_path(source)
    names = [f"column{at + 1}" for at in range(len(header))] if headerless else None
    frame = sources.head(source, SAMPLE_CELLS // max(len(header), 1), ReadOptions(columns=names))
    if len(frame) > 1 and any(re.match(TOTAL, str(cell).strip()) for cell in frame.row(-1)):
        frame = frame[:-1]  # it would hide the table's structure; reading the whole table reports it
    for column in frame.columns:
        with suppress(ChoiceError):  # likewise, if the column is used. So does a number with two readings.
            frame = frame.with_columns(**settle(frame.lazy(), "", {column: column}, decimal=".")[1])
    if not len(frame) or not (columns := columns_of(frame)):
        raise ChoiceError(f"{sources.name_of(source)} has no rows.")
    return columns, names


def _verify(draft: Draft, source: Source) -> Table:
    """Read the whole table, and improve the draft with what only that shows."""
    table = _read(draft, source)
    if table.count(table.chosen).all():
        draft.settings.pop("no_purchase", None)
    leaking = give_aways(table)
    for name, evidence in leaking.items():
        draft.leave_out(name, f"it gives the choice away: {evidence}")
    data = draft.data(source)
    table = data.table() if leaking else table
    schema = learn_schema(table, data.task, data.no_purchase, False)
    reason = "by a logit on the training rows, and by their names; keep those that must hold"
    draft.set("monotone", suggest_directions(schema, encode(table, schema)), reason)
    return table


def _read(draft: Draft, source: Source) -> Table:
    """The table, read without any column that is at fault and that the config can do without."""
    try:
        return draft.data(source).table()
    except ChoiceError as error:
        for setting in OPTIONAL:
            if (column := draft.settings.get(setting)) and f"Column {column!r}" in str(error):
                draft.leave_out(column, f"it cannot be read as `{setting}` in every row")
                return _read(draft, source)
        raise
