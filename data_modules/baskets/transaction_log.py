"""A log of purchases, in either layout, as its baskets and the items in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.baskets.offers import with_ids
from tcnet_lightning.data_modules.io.sources import Source, collect, name_of
from tcnet_lightning.data_modules.parsing import cells, dates, formulas
from tcnet_lightning.data_modules.validation.rows import Roles, holding, problem, refuse_empty_ids

if TYPE_CHECKING:
    from tcnet_lightning.data_modules.basket import BasketTable

BOUGHT = "(bought)"
ONE_VISIT = 3600  # seconds between a basket's first scan and its last


@dataclass(frozen=True)
class TransactionLog:
    name: str
    baskets: pl.DataFrame  # one row each, in the log's order: the id as text, then what describes the basket
    bought: pl.DataFrame  # basket id and item, each pair once
    id_type: pl.DataType  # what the ids are handed back as
    notes: list[str]
    problems: dict[str, str]

    @property
    def situation(self) -> str:
        return self.baskets.columns[0]

    def among(self, catalogue: pl.DataFrame) -> Self:
        return replace(self, bought=self.bought.join(catalogue, on=self.bought.columns[1], how="semi"))

    def without_empty_baskets(self) -> Self:
        kept = self.baskets.join(self.bought, on=self.situation, how="semi", maintain_order="left")
        if empty := len(self.baskets) - len(kept):
            self.notes.append(f"Left out {empty:,} of {len(self.baskets):,} baskets, which hold none of the items.")
        return replace(self, baskets=kept)

    def with_empty_baskets(self, keys: pl.DataFrame, roles: Roles) -> Self:
        """With the baskets that were offered something and left no trace in the log."""
        keys = keys.unique(maintain_order=True).with_columns(_joined(keys.columns).alias(self.situation))
        unlogged = keys.join(self.baskets, on=self.situation, how="anti", maintain_order="left")
        if len(unlogged) and (needed := [column for column in roles.of_situations if column not in keys.columns]):
            advice = "They have offers but no row in the log. Give each a row there, with its item left empty."
            self.problems[needed[0]] = problem(needed[0], "is unknown", unlogged[self.situation], advice)
            return self
        return replace(self, baskets=pl.concat([self.baskets, unlogged], how="diagonal_relaxed"))


def read_transaction_log(
    settings: "BasketTable", source: Source, roles: Roles, has_offers: bool, filtered: Sequence[str] = ()
) -> TransactionLog:
    """Read the log. One to predict on needs its items only where they are the ones already taken."""
    name, item, situation = name_of(source), settings.item, roles.situation
    lists_items = bool(roles.chosen or roles.taken)
    flag = roles.taken if roles.taken != BOUGHT else None
    amounts = [*filter(None, [settings.quantity, flag])] if lists_items else []
    describing = list(dict.fromkeys([*roles.of_situations, *(settings.shared_key if has_offers else [])]))
    required = [*settings.key, *describing, *filtered, *filter(None, [flag])]
    required += [item] if lists_items or not required else []
    required += amounts if roles.chosen else []
    rest = item if settings.one_per_line else None
    frame = settings.read(source, required, [*roles.numbers, *amounts], optional=amounts, rest=rest)
    log = with_ids(typed := collect(frame, name), settings.key)
    for column in settings.key:
        refuse_empty_ids(name, column, (log[column] == "").to_numpy())
    if not settings.key and situation in log.columns:
        raise ChoiceError(f"{name}: the name {situation!r} is kept for the baskets' ids. Give that column as `basket`.")
    ids = _joined(settings.key) if settings.key else pl.int_range(1, pl.len() + 1).cast(pl.String)
    frame, notes = settings.trim(log.lazy().with_columns(ids.alias(situation)), name, filtered)
    log, problems = frame.collect(), {}
    if not len(log):
        raise ChoiceError(f"{name} has no rows.")

    baskets = log.select(*dict.fromkeys([situation, *describing])).unique(maintain_order=True)
    if baskets[situation].is_duplicated().any():
        for column in baskets.columns[1:]:
            values = with_ids(baskets.select(situation, column), [column]).unique(maintain_order=True)[situation]
            if column in (roles.time_column, roles.order) and _scanned_in_one_visit(baskets, column, roles):
                continue
            if len(varying := values.filter(values.is_duplicated()).unique(maintain_order=True)):
                problems[column] = problem(column, "varies from row to row", varying, "A basket has one value of it.")
        baskets = baskets.unique(situation, keep="first", maintain_order=True)
    if inputs := [column for column in log.columns if column.startswith(formulas.INPUT)]:
        firsts = log.select(situation, *inputs).unique(situation, keep="first", maintain_order=True)
        baskets = baskets.join(firsts, on=situation, maintain_order="left")

    bought = pl.DataFrame(schema={situation: pl.String, item: pl.String})
    if lists_items:
        lines = _one_item_a_row(log, item, settings.item_separator)
        amount = np.ones(len(lines))
        for column in (column for column in amounts if column in log.columns):
            numbers = cells.numbers(cells.labels(lines[column]))[0]
            if len(unclear := lines.filter(~np.isfinite(numbers))):
                where = unclear[situation].unique(maintain_order=True)
                problems[column] = problem(column, holding(unclear[column]), where, "It must be a number in every row.")
            amount *= np.nan_to_num(numbers, nan=1)
        net = lines.select(situation, item).with_columns(pl.Series(BOUGHT, amount))
        net = net.group_by(situation, item, maintain_order=True).sum()
        bought = net.filter(pl.col(BOUGHT) > 1e-9).drop(BOUGHT)  # a return may cancel a weight only up to rounding
    id_type = typed.schema.get(situation, pl.String()) if settings.key else pl.Int64()
    return TransactionLog(name, baskets, bought, id_type if id_type.is_integer() else pl.String(), notes, problems)


def _scanned_in_one_visit(baskets: pl.DataFrame, column: str, roles: Roles) -> bool:
    """A till may stamp each line. Stamps far apart rather mean that two baskets share an id."""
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


def _one_item_a_row(log: pl.DataFrame, item: str, separator: str | None) -> pl.DataFrame:
    if log.schema[item].is_nested():
        log = log.explode(item)
    if separator:
        log = log.with_columns(pl.col(item).cast(pl.String).str.split(separator)).explode(item)
    return with_ids(log, [item]).filter(pl.col(item) != "")
