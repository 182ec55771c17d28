"""The wide layout: one row for each situation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import NO_PURCHASE_NAME
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.io.headers import plain
from tcnet_lightning.data_modules.io.sources import Source, collect, engine_for, name_of
from tcnet_lightning.data_modules.parsing import cells, formulas
from tcnet_lightning.data_modules.profiling.sample import Column, situation_columns
from tcnet_lightning.data_modules.table_reader import Value
from tcnet_lightning.data_modules.user_table import OfferTable
from tcnet_lightning.data_modules.validation.rows import Parts, Roles, Rows, holding, problem, refuse_empty_ids

SLOT = "{item}"

Pattern = str | dict[str | int, float | str]
"""A column name with `SLOT` in it, or a map from item to column or number."""


@dataclass(eq=False)
class WideTable(OfferTable):
    """A table with one row for each situation, and a column for each feature of each item.

    Args:
        path: The file. In Python, a data frame will do.
        choice: The column that holds the chosen item's code, or a pattern of 0/1 columns such as `bought_{item}`.
        items: The items as their columns name them, or a map from each to its code in `choice`.
            The item `no_purchase` gives the code for choosing nothing.
        item_features: A map from each feature to the pattern of its columns, such as `{cost: "ic.{item}"}`, or to a
            map from item to column or number. An item without such a column has the feature missing.
        available: The pattern of columns that are 0 where an item could not be chosen. An item without one always can.
        taken: For `sequential`: the pattern of columns that mark the items taken before this step.
        situation: A column of ids, one for each row. By default, rows are numbered from 1.
    """

    path: Source
    _: KW_ONLY
    choice: str | None = None
    items: list[str | int] | dict[str | int, Value]
    item_features: dict[str, Pattern] = field(default_factory=dict)
    available: str | None = None
    taken: str | None = None
    situation: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = list(self.items.items() if isinstance(self.items, dict) else zip(self.items, self.items, strict=True))
        self.codes = dict(zip(cells.comparables([code for _, code in pairs]), (str(i) for i, _ in pairs), strict=True))
        self.names = [name for name in self.codes.values() if name != NO_PURCHASE_NAME]
        self.no_purchase = self.no_purchase or (NO_PURCHASE_NAME in self.codes.values() and not self.label_rules.empty)
        if not self.names or len(self.codes) < len(pairs):
            raise ChoiceError("`items` must list each item once, each with a code of its own.")
        if not isinstance(self.item_features, dict):
            raise ChoiceError("`item_features` must map each feature to a pattern, such as {cost: 'cost_{item}'}.")
        roles = self.roles
        if roles.outcome != "chosen":
            self._expand(roles.outcome, str(roles.chosen))  # raises, unless it is a pattern
        if roles.no_purchase_item not in (None, *self.names):
            raise ChoiceError(f"`no_purchase_item` is {self.no_purchase_item!r}, which is not in `items`.")

    @property
    def roles(self) -> Roles:
        return self.roles_with(
            situation=self.situation or "situation",
            item="alternative" if self.choice == "item" else "item",
            item_features=list(self.item_features),
            available=self.available,
            taken=self.taken,
            **self.label_roles("choice", self.choice),
        )

    def file_columns(self) -> list[Column]:
        return situation_columns(self.path, self.form, [])

    def rows(self) -> Rows:
        return self._lengthen(self.path, self.roles, self.filtered, {})

    def learned_facts(self) -> TableFacts:
        """Which items had which columns: one that is absent at prediction is then an error, not a missing value."""
        return replace(super().learned_facts(), parts=self._parts)

    def new_rows(self, source: Source, roles: Roles, filtered: Sequence[str]) -> Rows:
        return self._lengthen(source, roles, filtered, self.facts.parts)

    def provides(self, source: Source, column: str) -> bool:
        beside = [part for parts in self.facts.parts.values() for part in parts.values() if isinstance(part, str)]
        beside += self.roles.columns
        return all(self.has_column(source, name, beside) for name in {column.replace(SLOT, i) for i in self.names})

    def columns_of(self, name: str) -> set[str]:
        if name not in self.item_features and SLOT not in name:
            return super().columns_of(name)
        parts = self._expand(name, self.item_features.get(name, name))
        return {plain(part) for part in parts.values() if isinstance(part, str)}

    def _patterns(self, roles: Roles) -> dict[str, Pattern]:
        """What gives each long column that differs between items."""
        labels = [roles.chosen] if SLOT in (roles.chosen or "") else []
        own = [*labels, roles.size, roles.available, roles.taken, *roles.extra]
        patterns: dict[str, Pattern] = {**{name: name for name in filter(None, own)}, **self.item_features}
        made = [*patterns, roles.item, *([] if self.situation else [roles.situation])]
        taken_names = [*roles.of_situations, self.situation, None if labels else roles.chosen]
        taken_names += [column for column in self.filtered if column == roles.situation]
        if clash := [name for name in made if made.count(name) > 1 or name in taken_names]:
            raise ChoiceError(f"The name {clash[0]!r} would stand for two columns. Rename the feature or the column.")
        return patterns

    def _expand(self, name: str, pattern: Pattern) -> Parts:
        if isinstance(pattern, dict):
            if unknown := [item for item in map(str, pattern) if item not in self.names]:
                raise ChoiceError(f"The feature {name!r} names the item {unknown[0]!r}, which is not in `items`.")
            return {str(item): part for item, part in pattern.items()}
        if SLOT not in pattern:
            raise ChoiceError(f"{pattern!r} must be a pattern of columns, with {SLOT} in place of the item's name.")
        is_label = pattern in (self.choice, self.rank, self.count)  # the no-purchase option has no other columns
        without = None if is_label else self.roles.no_purchase_item
        return {item: pattern.replace(SLOT, item) for item in self.names if item != without}

    def _read(
        self, source: Source, roles: Roles, filtered: Sequence[str], known: dict[str, Parts]
    ) -> tuple[pl.DataFrame, dict[str, Parts], list[str]]:
        """The wide columns, which of them make up each long column, and notes on those that an item lacks."""
        patterns = self._patterns(roles)
        parts = {column: known.get(column) or self._expand(column, pattern) for column, pattern in patterns.items()}
        may_lack = [
            column
            for column, pattern in patterns.items()
            if column in (*self.item_features, self.available) and isinstance(pattern, str) and column not in known
        ]

        def wide(columns: Sequence[str]) -> list[str]:
            return [part for c in columns for part in parts.get(c, {c: c}).values() if isinstance(part, str)]

        required = [c for c in roles.columns if c not in (*may_lack, roles.item, roles.situation)]
        required = [*filter(None, [self.situation]), *wide(required), *filtered]
        numbers = [column for column in roles.numbers if column in parts or column != roles.chosen]
        frame = self.read(source, required, wide(numbers), optional=wide(may_lack))
        present, notes = frame.collect_schema().names(), []
        if empty := [column for column in may_lack if not set(wide([column])) & set(present)]:
            self.read(source, [wide([column])[0] for column in empty], [])  # raises, with the nearest names
        for column in may_lack:
            if lacking := {item: part for item, part in parts[column].items() if part not in present}:
                outcome = "availability is taken as 1" if column == self.available else f"{column} is missing"
                notes.append(
                    f"No column {format_list(list(lacking.values()))}: {outcome} for {format_list(list(lacking))}."
                )
                parts[column] = {item: part for item, part in parts[column].items() if item not in lacking}
        return collect(frame, name_of(source), engine_for(source)), parts, notes

    def _lengthen(self, source: Source, roles: Roles, filtered: Sequence[str], known: dict[str, Parts]) -> Rows:
        name, (wide, parts, notes) = name_of(source), self._read(source, roles, filtered, known)
        if not self.situation:
            wide = wide.hstack([pl.Series(roles.situation, np.arange(1, len(wide) + 1))])
        frame, trimmed = self.trim(wide.lazy(), name, filtered)
        if self.situation:  # before the rows multiply
            ids = frame.select(self.situation).collect(engine=engine_for(wide)).to_series()
            refuse_empty_ids(name, self.situation, cells.labels(ids).among(""))
        if not known:
            self._parts = parts

        coded = roles.chosen if roles.chosen not in parts else None  # the one column of codes, if there is one
        kinds, absent = wide.schema, {roles.available: 1, roles.taken: 0}
        long = frame.select_seq(
            *dict.fromkeys(filter(None, [roles.situation, *roles.of_situations, coded])),
            *(self._by_item(kinds, parts[column], absent.get(column)).alias(column) for column in parts),
            pl.selectors.starts_with(formulas.INPUT),
            pl.lit(self.names, pl.List(pl.String)).alias(roles.item),
        ).explode(*parts, roles.item)
        if coded:
            picked = cells.comparable(pl.col(coded)).replace_strict(self.codes, default=None)
            long = long.with_columns(picked.eq_missing(pl.col(roles.item)).alias(coded))
        problems = self._problems(frame, roles, coded, strict=not self.was_trained_on(source))
        return Rows(name, long, replace(roles, parts=parts), [*trimmed, *notes], problems, engine_for(wide))

    def _by_item(self, kinds: pl.Schema, parts: Parts, absent: int | None) -> pl.Expr:
        values = [parts.get(item, absent) for item in self.names]
        typed = [kinds[value] for value in values if isinstance(value, str)]
        kind = pl.Float64 if all(kind.is_float() or kind.is_integer() for kind in typed) else pl.String
        return pl.concat_list(
            (pl.col(value) if isinstance(value, str) else pl.lit(value)).cast(kind) for value in values
        )

    def _problems(self, wide: pl.LazyFrame, roles: Roles, coded: str | None, strict: bool) -> dict[str, str]:
        found = {}
        if self.situation:
            ids = wide.select(self.situation).collect().to_series()
            if len(again := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
                advice = "`situation` takes an id of the row. A person's id belongs under `customer`."
                found[roles.item] = problem(self.situation, "repeats", again, advice)
        if coded:
            # Where choosing nothing has a code of its own, an empty cell is an unanswered question or a row of totals.
            has_code = NO_PURCHASE_NAME in self.codes.values() or roles.no_purchase_item is not None
            may_be_empty = (self.no_purchase or self.label_rules.empty) and not (has_code and strict)
            valid = [*self.codes, *(cells.MISSING_WORDS if may_be_empty else [])]
            if len(wrong := wide.filter(~cells.comparable(pl.col(coded)).is_in(valid)).collect()):
                hint = "" if has_code else f" (as `{NO_PURCHASE_NAME}` if nothing was chosen)"
                advice = (
                    f"That is no code in `items`. Add it there{hint}, "
                    f"or leave those rows out with `exclude: {{{coded}: [...]}}`."
                )
                found[coded] = problem(coded, holding(wrong[coded]), wrong[roles.situation], advice)
        return found
