"""The long layout: one row for each item offered in each situation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.sources import Source, collect, name_of
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.table_reader import listed
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.data_modules.validation.rows import Roles, Rows


@dataclass(eq=False)
class LongTable(UserTable):
    """A table with one row for each item offered in each situation, in any order.

    Args:
        path: The file. In Python, a data frame will do.
        situation: The column or columns that say which rows were offered together.
        item: The column of item ids.
        chosen: The column that is 1 for a chosen item and 0 for the others.
        item_features: Columns that describe the item.
        available: A column that is 0 for items that could not be chosen.
        taken: For `sequential`: a column that marks the items taken before this step.
            Without it, `chosen` marks a whole basket.
    """

    path: Source
    _: KW_ONLY
    situation: str | list[str]
    item: str
    chosen: str
    item_features: list[str] = field(default_factory=list)
    available: str | None = None
    taken: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.key: list[str] = listed(self.situation)
        if not self.key or (len(self.key) > 1 and self.item in self.key):
            raise ChoiceError("`situation` must name one or more columns, and the `item` column is not among them.")

    @property
    def roles(self) -> Roles:
        own = "item", "chosen", "item_features", "available", "taken"
        return self.roles_with(situation="|".join(self.key), **{name: getattr(self, name) for name in own})

    def rows(self) -> Rows:
        name, roles = name_of(self.path), self.roles
        whole = self._read(self.path, roles, self.filtered)
        frame, notes = self.trim(whole, name, self.filtered)
        if self.filtered and (self.no_purchase or self.task == "multi"):
            notes += self._lost_choices(whole, name, roles)
        return Rows(name, frame, roles, notes)

    def input_rows(
        self, source: Source, taken: str | None = None, extra: Sequence[str] = (), weight: str | bool = False
    ) -> Rows:
        roles = self.input_roles(source, taken, extra, weight)
        return Rows(name_of(source), self._read(source, roles), roles)

    def _read(self, source: Source, roles: Roles, filtered: Sequence[str] = ()) -> pl.LazyFrame:
        others = [column for column in roles.columns if column != roles.situation]
        frame = self.read(source, [*self.key, *others, *filtered], roles.numbers)
        if len(self.key) == 1:
            return frame
        kinds = frame.collect_schema()
        parts = (cells.as_text(column, kinds[column]).replace("", None) for column in self.key)
        return frame.with_columns(pl.concat_str(parts, separator="|").alias(roles.situation))

    def _lost_choices(self, frame: pl.LazyFrame, name: str, roles: Roles) -> list[str]:
        """A situation that keeps some rows but not its chosen ones is no error here, so it needs a note."""
        kept, chosen = self.passes(self.filtered), cells.comparable(pl.col(self.chosen)) == "1"
        lost = frame.group_by(roles.situation).agg((kept.any() & chosen.any() & ~(kept & chosen).any()).alias("(lost)"))
        count = collect(lost.select(pl.col("(lost)").sum()), name).item()
        return [f"Situations that lose every chosen row, and so count as choosing nothing: {count:,}."] * bool(count)
