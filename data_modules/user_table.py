"""What the long, wide and basket layouts share: the roles of a situation's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.table_reader import TableReader
from tcnet_lightning.data_modules.validation.rows import Outcome, Roles, Rows


@dataclass(kw_only=True, eq=False)
class UserTable(TableReader):
    """The column roles that all layouts of a user's table share.

    Args:
        customer_features: Columns with one value for each situation.
        categorical: Features whose numbers are codes. Text columns are categorical anyway.
        weight: A column that says how much each situation counts.
        customer: The column that says who chooses, so that their earlier choices can inform later ones. It also
            serves as `group`.
        order: A column of numbers or dates that orders one customer's situations. By default `time_column`, or else
            the table's order.
        group: A column, such as a household's id, whose situations a random split keeps together.
        split_column: A column that says train, val or test.
        time_column: A column of dates or numbers. The earliest situations train, and the latest test.
    """

    customer_features: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    weight: str | None = None
    customer: str | None = None
    order: str | None = None
    group: str | None = None
    split_column: str | None = None
    time_column: str | None = None

    source_fields: ClassVar[tuple[str, ...]] = ("path",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order and not self.customer:
            raise ChoiceError("`order` orders one customer's situations, so it needs `customer`.")
        if self.split_column and self.split_by != "random":
            raise ChoiceError("Give `split_column` or `split_by`, not both.")

    def new_rows(self, source: Source, roles: Roles, filtered: Sequence[str]) -> Rows:
        """The rows of a table other than that of training, with `keep` and `exclude` applied to these columns."""
        raise NotImplementedError

    def input_rows(
        self,
        source: Source,
        taken: str | None = None,
        extra: Sequence[str] = (),
        weight: str | bool = False,
        trim: bool = False,
        customers: bool = True,
    ) -> Rows:
        roles = self.roles

        def if_present(column: str | None) -> str | None:
            return column if column and self.provides(source, column) else None

        customer, weigh_as_in_training = if_present(roles.customer) if customers else None, weight is True
        unlabelled = replace(
            roles.for_history(),
            chosen=None,
            taken=taken or roles.taken,
            extra=list(dict.fromkeys(extra)),
            weight=if_present(roles.weight) if weigh_as_in_training else str(weight) if weight else None,
            size=if_present(roles.chosen) if weigh_as_in_training and roles.outcome == "count" else None,
            customer=customer,
            order=customer and if_present(roles.order),
        )
        return self.new_rows(source, unlabelled, self._filters_in(source) if trim else [])

    def history_rows(self, source: Source) -> Rows:
        if not self.customer:
            return super().history_rows(source)
        return self.new_rows(source, self.roles.for_history(), self._filters_in(source))

    def _filters_in(self, source: Source) -> list[str]:
        return [column for column in self.filtered if self.provides(source, column)]

    def was_trained_on(self, source: Source) -> bool:
        """Whether this is the table of an existing model. It stays readable, so that the run can be scored."""
        return self.given_schema is not None and source is getattr(self, self.source_fields[0])

    def provides(self, source: Source, column: str) -> bool:
        """Whether a table has a column that it may lack."""
        return self.has_column(source, column, self.roles.columns)

    def roles_with(self, **layout: Any) -> Roles:
        """The roles of the shared columns, with those that the layout gives."""
        # A column that a trained model knows as categorical stays so, whatever it looks like now.
        trained = (*self.given_schema.item_codes, *self.given_schema.customer_codes) if self.given_schema else ()
        features = *layout["item_features"], *self.customer_features
        return Roles(
            customer_features=self.customer_features,
            categorical=[*self.categorical, *(code.name for code in trained if code.name in features)],
            weight=self.weight,
            group=self.group,
            customer=self.customer,
            order=self.customer and (self.order or self.time_column),
            split_column=self.split_column,
            time_column=self.time_column,
            date_format=self.dates_format,
            derive=self.derive,
            **layout,
        )


@dataclass(kw_only=True, eq=False)
class OfferTable(UserTable):
    """What the long and wide layouts share, since both list every item on offer.

    Args:
        rank: In place of the choice: the column (in a wide table, the pattern) of ranks. 1 is best, and an empty rank
            is below all given ones.
        count: In place of the choice: the column (in a wide table, the pattern) of how often each item was chosen.
        no_purchase_item: The id of the table's own opt-out item, such as `none`. It is the no-purchase option.
    """

    rank: str | None = None
    count: str | None = None
    no_purchase_item: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        opt_out = self.no_purchase_item is not None
        self.no_purchase = self.no_purchase or opt_out
        if self.no_purchase_copies and (opt_out or self.rank):
            raise ChoiceError("`no_purchase_copies` is for logs of purchases only, without ranks or an opt-out item.")
        if self.count and self.no_purchase and not (opt_out or self.no_purchase_copies):
            raise ChoiceError(
                "With `count`, the table must say how many bought nothing. "
                "Give those an item of their own, and name it as `no_purchase_item`."
            )

    def label_roles(self, setting: str, choice: str | None) -> dict[str, Any]:
        """The roles that concern the labels, given the layout's own setting for a choice and its value."""
        columns: dict[Outcome, str | None] = {"chosen": choice, "rank": self.rank, "count": self.count}
        given = [outcome for outcome, column in columns.items() if column]
        if len(given) != 1:
            raise ChoiceError(f"Give exactly one of `{setting}`, `rank` and `count`.")
        opt_out = None if self.no_purchase_item is None else str(self.no_purchase_item)
        return {"outcome": given[0], "chosen": columns[given[0]], "no_purchase_item": opt_out}
