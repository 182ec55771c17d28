"""The long layout: one row for each item offered in each situation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.sources import Source, collect, engine_for, name_of
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.profiling.sample import Column, situation_columns
from tcnet_lightning.data_modules.table_reader import listed
from tcnet_lightning.data_modules.user_table import OfferTable
from tcnet_lightning.data_modules.validation.rows import Roles, Rows


@dataclass(eq=False)
class LongTable(OfferTable):
    """A table with one row for each item offered in each situation, in any order.

    Args:
        path: The file. In Python, a data frame will do.
        situation: The column or columns that say which rows were offered together.
        item: The column of item ids. Without one, a row is known by its place in its situation, and has no constant.
        chosen: The column that is 1 for a chosen item and 0 for the others.
        item_features: Columns that describe the item.
        available: A column that is 0 for items that could not be chosen.
        taken: For `sequential`: a column that marks the items taken before this step.
            Without it, `chosen` marks a whole basket.
    """

    path: Source
    _: KW_ONLY
    situation: str | list[str]
    item: str | None = None
    chosen: str | None = None
    item_features: list[str] = field(default_factory=list)
    available: str | None = None
    taken: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.key: list[str] = listed(self.situation)
        if not self.key or (len(self.key) > 1 and self.item in self.key):
            raise ChoiceError("`situation` must name one or more columns, and the `item` column is not among them.")
        if self.roles.unlabelled and not self.item_features:
            raise ChoiceError("Give `item` or `item_features`: without either, nothing tells the items apart.")

    @property
    def roles(self) -> Roles:
        in_use = *self.key, *self.item_features, *self.customer_features, *self.filtered, self.chosen
        return self.roles_with(
            situation="|".join(self.key),
            item=self.item or ("(place)" if "item" in in_use else "item"),
            unlabelled=self.item is None,
            item_features=self.item_features,
            available=self.available,
            taken=self.taken,
            **self.label_roles("chosen", self.chosen),
        )

    def file_columns(self) -> list[Column]:
        return situation_columns(self.path, self.form, self.key)

    def rows(self) -> Rows:
        return self.new_rows(self.path, self.roles, self.filtered)

    def new_rows(self, source: Source, roles: Roles, filtered: Sequence[str]) -> Rows:
        name, whole = name_of(source), self._read(source, roles, filtered)
        frame, notes = self.trim(whole, name, filtered)
        if filtered and roles.chosen and roles.outcome == "chosen" and (self.no_purchase or self.label_rules.empty):
            notes += self._lost_choices(whole, name, roles, filtered)
        return Rows(name, frame, roles, notes, engine=engine_for(source))

    def _read(self, source: Source, roles: Roles, filtered: Sequence[str]) -> pl.LazyFrame:
        made = [roles.situation, roles.item] if roles.unlabelled else [roles.situation]
        others = [column for column in roles.columns if column not in made]
        frame = self.read(source, [*self.key, *others, *filtered], roles.numbers)
        if len(self.key) > 1:
            kinds = frame.collect_schema()
            parts = (cells.as_text(column, kinds[column]).replace("", None) for column in self.key)
            frame = frame.with_columns(pl.concat_str(parts, separator="|").alias(roles.situation))
        if roles.unlabelled:
            situation = cells.as_text(roles.situation, frame.collect_schema()[roles.situation])
            frame = frame.with_columns(pl.int_range(1, pl.len() + 1).over(situation).alias(roles.item))
        return frame

    def _lost_choices(self, frame: pl.LazyFrame, name: str, roles: Roles, filtered: Sequence[str]) -> list[str]:
        """A situation that keeps some rows but not its chosen ones is no error here, so it needs a note."""
        kept, chosen = self.passes(filtered), cells.comparable(pl.col(str(roles.chosen))) == "1"
        lost = frame.group_by(roles.situation).agg((kept.any() & chosen.any() & ~(kept & chosen).any()).alias("(lost)"))
        count = collect(lost.select(pl.col("(lost)").sum()), name).item()
        return [f"Situations that lose every chosen row, and so count as choosing nothing: {count:,}."] if count else []
