"""A log of purchases, in either layout, as its baskets and the items in them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.baskets.second_key import UNNAMED, find_second_key
from tcnet_lightning.data_modules.io.headers import plain
from tcnet_lightning.data_modules.io.sources import Source, collect, head, name_of
from tcnet_lightning.data_modules.parsing import cells, dates, formulas
from tcnet_lightning.data_modules.table_reader import TableReader
from tcnet_lightning.data_modules.validation.rows import Roles, holding, problem, refuse_empty_ids

BOUGHT = "(bought)"
ONE_VISIT = 3600  # seconds between a basket's first scan and its last
INSPECTED_LINES = 200_000


@dataclass(frozen=True)
class TransactionLog:
    name: str
    baskets: pl.DataFrame  # one row each, in the log's order: the id as text, then what describes the basket
    bought: pl.DataFrame  # basket id and item, each pair once
    id_type: pl.DataType  # the type of the ids in results
    notes: list[str]
    problems: dict[str, str]

    @property
    def situation(self) -> str:
        return self.baskets.columns[0]

    def among(self, catalogue: pl.DataFrame) -> Self:
        """With only the purchases of the catalogue's items."""
        return replace(self, bought=self.bought.join(catalogue, on=self.bought.columns[1], how="semi"))

    def without_empty_baskets(self) -> Self:
        kept = self.baskets.join(self.bought, on=self.situation, how="semi", maintain_order="left")
        if empty := len(self.baskets) - len(kept):
            self.notes.append(f"Left out {empty:,} of {len(self.baskets):,} baskets, which hold none of the items.")
        return replace(self, baskets=kept)

    def with_empty_baskets(self, keys: pl.DataFrame, roles: Roles) -> Self:
        """With the baskets that were offered something but have no row in the log."""
        keys = keys.unique(maintain_order=True).with_columns(_joined(keys.columns).alias(self.situation))
        unlogged = keys.join(self.baskets, on=self.situation, how="anti", maintain_order="left")
        if len(unlogged) and (needed := [column for column in roles.of_situations if column not in keys.columns]):
            advice = "They have offers but no row in the log. Give each a row there, with its item left empty."
            self.problems[needed[0]] = problem(needed[0], "is unknown", unlogged[self.situation], advice)
            return self
        return replace(self, baskets=pl.concat([self.baskets, unlogged], how="diagonal_relaxed"))


@dataclass(frozen=True)
class LogReader:
    """Reads a log. The fields mean what they do in `BasketTable`."""

    reader: TableReader
    item: str
    key: Sequence[str]  # the columns that identify a basket
    offer_key: Sequence[str]  # those that match it with its offers; none, without offers
    quantity: str | None
    one_per_line: bool
    item_separator: str | None
    merge_repeated_ids: bool

    def read(self, source: Source, roles: Roles, filtered: Sequence[str] = ()) -> TransactionLog:
        """A log to predict on needs its items only where they are the ones already taken."""
        name, situation = name_of(source), roles.situation
        lists_items = bool(roles.chosen or roles.taken)
        flags = [roles.taken] if roles.taken and roles.taken != BOUGHT else []
        amounts = [self.quantity, *flags] if self.quantity and lists_items else flags
        describing = list(dict.fromkeys([*roles.of_situations, *self.offer_key]))
        required = [*self.key, *describing, *filtered, *(amounts if roles.chosen else flags)]
        if lists_items or not required:
            required.append(self.item)
        rest = self.item if self.one_per_line else None
        typed = collect(self.reader.read(source, required, [*roles.numbers, *amounts], amounts, rest), name)
        frame, notes = self.reader.trim(self._with_basket_ids(typed, name, situation), name, filtered)
        log = frame.collect()
        if not len(log):
            raise ChoiceError(f"{name} has no rows.")

        problems: dict[str, str] = {}
        bought = pl.DataFrame(schema={situation: pl.String, self.item: pl.String})
        if lists_items:
            self._refuse_reused_ids(source, log, situation, filtered)
            bought = _purchases(self._one_item_a_row(log), situation, self.item, amounts, problems)
        baskets = _baskets(log, describing, roles, problems)
        id_type = typed.schema.get(situation, pl.String()) if self.key else pl.Int64()
        return TransactionLog(name, baskets, bought, id_type if id_type.is_integer() else pl.String(), notes, problems)

    def _with_basket_ids(self, lines: pl.DataFrame, name: str, situation: str) -> pl.LazyFrame:
        log = with_ids(lines, self.key)
        for column in self.key:
            refuse_empty_ids(name, column, (log[column] == "").to_numpy())
            if len(rows := (log[column] == column).arg_true()):
                raise ChoiceError(f"{name}: data row {rows[0] + 1:,} repeats the header. Delete such rows.")
        if not self.key and situation in log.columns:
            raise ChoiceError(
                f"{name}: the name {situation!r} is kept for the baskets' ids. Give that column as `basket`."
            )
        ids = _joined(self.key) if self.key else pl.int_range(1, pl.len() + 1).cast(pl.String)
        return log.lazy().with_columns(ids.alias(situation))

    def _refuse_reused_ids(self, source: Source, log: pl.DataFrame, situation: str, filtered: Sequence[str]) -> None:
        ids = log[situation]
        if self.merge_repeated_ids or ids.n_unique() in (1, len(ids)):
            return
        if log.schema[self.item].is_nested():
            advice = "Each line is a basket: add the column that tells them apart to `basket`, or leave `basket` out."
        elif (second := self._second_key(source, filtered)) is None:
            return
        else:
            key = ", ".join([second.name, *self.key])
            advice = f"They seem to restart with each {second.name!r}: set `basket: [{key}]`."
            if second.cast(pl.String).str.contains(":").any():
                advice += " If each line has its own time, `derive` the day and use that."
        advice += " If all rows with one id do form one basket, set `merge_repeated_ids: true`."
        reused = ids.filter(ids.is_duplicated()).unique(maintain_order=True)
        raise ChoiceError(f"{name_of(source)}: {problem(situation, 'reuses its ids', reused, advice)}")

    def _second_key(self, source: Source, filtered: Sequence[str]) -> pl.Series | None:
        known = set(map(plain, [*self.key, self.item, *filter(None, [self.quantity])]))
        with suppress(ChoiceError):  # a column that no setting names may be unreadable, and is then no key
            header = head(source, 1, self.reader.form, [*self.key, self.item]).columns
            others = [column for column in header if plain(column) not in known]
            frame = self.reader.read(source, [*self.key, self.item, *filtered], [], optional=others)
            lines = collect(frame.filter(self.reader.passes(filtered)).head(INSPECTED_LINES), name_of(source))
            ids = with_ids(lines, self.key).select(_joined(self.key)).to_series()
            found = find_second_key(ids, lines[self.item], lines.select(c for c in others if c in lines.columns))
            return None if found is None else lines.get_column(found, default=pl.Series(UNNAMED))
        return None

    def _one_item_a_row(self, log: pl.DataFrame) -> pl.DataFrame:
        if log.schema[self.item].is_nested():
            log = log.explode(self.item)
        if self.item_separator:
            log = log.with_columns(pl.col(self.item).cast(pl.String).str.split(self.item_separator)).explode(self.item)
        return with_ids(log, [self.item]).filter(pl.col(self.item) != "")


def with_ids(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """With these columns as text, so that they join whatever kind of file each table came from."""
    return frame.with_columns(cells.labels(frame[column]).text().alias(column) for column in dict.fromkeys(columns))


def _baskets(log: pl.DataFrame, describing: Sequence[str], roles: Roles, problems: dict[str, str]) -> pl.DataFrame:
    """The first line of each basket. A describing column that varies within a basket is added to `problems`."""
    situation = roles.situation
    distinct = log.select(*dict.fromkeys([situation, *describing])).unique(maintain_order=True)
    for column in distinct.columns[1:] if distinct[situation].is_duplicated().any() else ():
        if column in (roles.time_column, roles.order) and _scanned_in_one_visit(distinct, column, roles):
            continue
        ids = with_ids(distinct.select(situation, column), [column]).unique(maintain_order=True)[situation]
        if len(varying := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
            problems[column] = problem(column, "varies from row to row", varying, "A basket has one value of it.")
    first_lines = log.filter(pl.col(situation).is_first_distinct())
    return first_lines.select(*distinct.columns, pl.selectors.starts_with(formulas.INPUT))


def _purchases(
    lines: pl.DataFrame, situation: str, item: str, amounts: Sequence[str], problems: dict[str, str]
) -> pl.DataFrame:
    """The pairs of a basket and an item whose amounts sum to more than 0."""
    amount = np.ones(len(lines))
    for column in (column for column in amounts if column in lines.columns):
        numbers = cells.numbers(cells.labels(lines[column]))[0]
        if len(unclear := lines.filter(~np.isfinite(numbers))):
            where = unclear[situation].unique(maintain_order=True)
            problems[column] = problem(column, holding(unclear[column]), where, "It must be a number in every row.")
        amount *= np.nan_to_num(numbers, nan=1)
    net = lines.select(situation, item).with_columns(pl.Series(BOUGHT, amount))
    net = net.group_by(situation, item, maintain_order=True).sum()
    return net.filter(pl.col(BOUGHT) > 1e-9).drop(BOUGHT)  # a return may cancel a weight only up to rounding


def _scanned_in_one_visit(baskets: pl.DataFrame, column: str, roles: Roles) -> bool:
    """A till may stamp each line with its own time. Stamps far apart mean that two baskets share an id."""
    stamps = cells.labels(baskets[column])
    if not stamps.names.str.contains(":").all():
        return False
    try:
        seconds = pl.DataFrame({"id": baskets[roles.situation], "at": dates.times(stamps, roles.date_format)})
    except ChoiceError:
        return True  # the checks report it, with the column's name
    spans = seconds.group_by("id").agg(pl.col("at").max() - pl.col("at").min())["at"]
    return bool((spans <= ONE_VISIT).all())


def _joined(key: Sequence[str]) -> pl.Expr:
    return pl.concat_str(key, separator="|")
