"""The long layout: one row for each item offered in each situation."""

from dataclasses import KW_ONLY, dataclass, field, fields, replace

from tcnet_lightning.data_modules.base import UserTable
from tcnet_lightning.data_modules.rows import Roles, Rows
from tcnet_lightning.data_modules.sources import Source, name_of, scan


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
        return Roles(**{spec.name: getattr(self, spec.name) for spec in fields(Roles)})

    def rows(self) -> Rows:
        return _read(self.path, self.roles)

    def input_rows(self, source: Source, taken: str | None = None) -> Rows:
        return _read(source, replace(self.roles.for_prediction(), taken=taken or self.taken))


def _read(source: Source, roles: Roles) -> Rows:
    return Rows(name_of(source), scan(source, roles.columns), roles)
