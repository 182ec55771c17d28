"""The long layout: one row for each item offered in each situation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from tcnet_lightning.data_modules.rows import Roles, Rows
from tcnet_lightning.data_modules.sources import Source, name_of
from tcnet_lightning.data_modules.user_table import UserTable


@dataclass(eq=False)
class LongTable(UserTable):
    """A table with one row for each item offered in each situation, in any order.

    Args:
        path: The file. In Python, a data frame will do.
        situation: The column that says which rows were offered together.
        item: The column of item ids.
        chosen: The column that is 1 for a chosen item and 0 for the others.
        item_features: Columns that describe the item.
        available: A column that is 0 for items that could not be chosen.
        taken: For `sequential`: a column that marks the items taken before this step.
            Without it, `chosen` marks a whole basket.
    """

    path: Source
    _: KW_ONLY
    situation: str
    item: str
    chosen: str
    item_features: list[str] = field(default_factory=list)
    available: str | None = None
    taken: str | None = None

    @property
    def roles(self) -> Roles:
        own = "situation", "item", "chosen", "item_features", "available", "taken"
        return self.roles_with(**{name: getattr(self, name) for name in own})

    def rows(self) -> Rows:
        name, roles = name_of(self.path), self.roles
        frame = self.read(self.path, [*roles.columns, *self.filtered], roles.numbers)
        frame, notes = self.trim(frame, name, self.filtered)
        return Rows(name, frame, roles, notes)

    def input_rows(
        self, source: Source, taken: str | None = None, extra: Sequence[str] = (), weight: str | bool = False
    ) -> Rows:
        roles = self.input_roles(source, taken, extra, weight)
        return Rows(name_of(source), self.read(source, roles.columns, roles.numbers), roles)
