"""What the long, wide and basket layouts share: the roles of a situation's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.profiling import evidence
from tcnet_lightning.data_modules.table_reader import TableReader
from tcnet_lightning.data_modules.validation.rows import Roles
from tcnet_lightning.data_modules.validation.table import Table


@dataclass(kw_only=True, eq=False)
class UserTable(TableReader):
    """The column roles that all layouts of a user's table share.

    Args:
        customer_features: Columns with one value for each situation.
        categorical: Features whose numbers are codes. Text columns are categorical anyway.
        weight: A column that says how much each situation counts.
        group: A column, such as a person's id, whose situations a random split keeps together.
        split_column: A column that says train, val or test.
        time_column: A column of dates or numbers. The earliest situations train, and the latest test.
    """

    customer_features: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    weight: str | None = None
    group: str | None = None
    split_column: str | None = None
    time_column: str | None = None

    source_fields: ClassVar[tuple[str, ...]] = ("path",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._gaps: dict[str, Any] = {}

    def checked(self) -> Table:
        table = super().checked()
        notes = []
        self._gaps = evidence.gaps(table)
        if self._gaps["always_bought"] and self.no_purchase and not self.no_purchase_copies:
            notes.append(
                "`no_purchase` is on, but every situation has a purchase, so a model learns that nobody leaves."
            )
        return replace(table, notes=[*table.notes, *notes])

    def to_remember(self) -> dict[str, Any]:
        return super().to_remember() | self._gaps

    @property
    def roles(self) -> Roles:
        raise NotImplementedError

    def input_roles(self, source: Source, taken: str | None, extra: Sequence[str], weight: str | bool) -> Roles:
        column = weight if isinstance(weight, str) else None
        if weight is True and self.weight:
            column = self.weight if self.has_column(source, self.weight, self.roles.columns) else None
        return self.roles.for_prediction(taken, extra, column)

    def roles_with(self, **layout: Any) -> Roles:
        """The roles of the shared columns, with those that the layout gives."""
        shared = "customer_features", "categorical", "weight", "group", "split_column", "time_column", "date_format"
        return Roles(**{name: getattr(self, name) for name in shared} | layout)
