"""How a user's table is read and filtered, in any layout."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.io.headers import CODES, held, locate, plain
from tcnet_lightning.data_modules.io.sources import ReadOptions, Source
from tcnet_lightning.data_modules.parsing import cells, formulas, quantities
from tcnet_lightning.data_modules.parsing.conventions import Conventions
from tcnet_lightning.data_modules.parsing.quantities import ColumnFormat
from tcnet_lightning.data_modules.validation.rows import Roles
from tcnet_lightning.data_modules.validation.table import Table

Value = str | int | float | bool


@dataclass(kw_only=True, eq=False)
class TableReader(ChoiceData):
    """The settings for reading a user's table, and for choosing its rows.

    Args:
        keep: Train and score only on rows with one of these values, such as `{purpose: [1, 3]}`.
        exclude: Leave out rows with one of these values, such as `{choice: [0]}`.
        derive: Columns to compute, each an SQL expression of the file's columns: `{fare: "price * (1 - discount)"}`.
        columns: The names of the columns, for a file without a header.
        encoding: The encoding of a text file that is not UTF-8, such as cp1250. By default it is detected.
        delimiter: The character between cells. By default it is detected.
        decimal: The mark before fractions, where a column such as 1,234 is ambiguous.
        date_format: How `time_column` is written, such as %d/%m/%Y, where 01/02/2024 is ambiguous.
        sheet: A workbook's sheet. By default, the one that holds the columns.
    """

    keep: dict[str, list[Value] | Value] = field(default_factory=dict)
    exclude: dict[str, list[Value] | Value] = field(default_factory=dict)
    derive: dict[str, str] = field(default_factory=dict)
    columns: list[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    sheet: str | None = None

    input_settings: ClassVar[tuple[str, ...]] = tuple(spec.name for spec in fields(ReadOptions))
    """Those that may be given anew for a table to predict on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.given_for_input: dict[str, Any] = {}
        self.replaced_sources: list[Source] = []
        self._computed: set[str] = set()
        self._settled = Conventions()  # by reading the training files

    @property
    def roles(self) -> Roles:
        raise NotImplementedError

    def learned_facts(self) -> TableFacts:
        return replace(super().learned_facts(), reading=asdict(self._settled))

    @property
    def conventions(self) -> Conventions:
        """What training has settled. Format 1 recorded only which features are numbers."""
        saved, schema = Conventions.saved(self.facts.reading), self.given_schema
        if schema and not saved.columns:
            names = {number.name for number in (*schema.item_numbers, *schema.customer_numbers)}
            derived = set(map(self._feature_of, self.derive))  # their columns in the file may be text
            saved.columns = dict.fromkeys(names - derived, ColumnFormat("flag", cells.ANY_LETTERS, self.decimal))
        return saved

    @property
    def dates_format(self) -> str | None:
        """`date_format`, or else the order of day and month that training found."""
        return self.date_format or self.facts.reading.get("date_order")

    def checked(self) -> Table:
        table = super().checked()
        unused = (name for name in self.derive if name not in self._computed)
        notes = [f"`derive` makes {name!r}, which no other setting names, so training ignores it." for name in unused]
        return replace(table, notes=[*table.notes, *notes])

    def for_input(self, settings: Mapping[str, Any]) -> Self:
        """A copy that reads a table to predict on with other settings than those of training."""
        if unknown := [name for name in settings if name not in self.input_settings]:
            raise ChoiceError(f"`data.{unknown[0]}` cannot be set here. These can: {', '.join(self.input_settings)}.")
        changed = copy.copy(self)
        vars(changed).update(settings, given_for_input=self.given_for_input | dict(settings))
        replaced = [getattr(self, name) for name in self.source_fields if name in settings]
        changed.replaced_sources = [*self.replaced_sources, *replaced]
        return changed

    @property
    def form(self) -> ReadOptions:
        delimiter = "\t" if self.delimiter in ("\\t", "tab") else self.delimiter
        if delimiter is not None and not (len(delimiter) == 1 and delimiter.isascii()):
            raise ChoiceError(f"`delimiter` must be one plain character or `tab`, not {delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise ChoiceError(f"`decimal` must be ',' or '.', not {self.decimal!r}.")
        return ReadOptions(self.columns, self.encoding, delimiter, self.decimal, self.sheet and str(self.sheet))

    def columns_of(self, name: str) -> set[str]:
        """The columns of the file that hold a feature or an amount, in their `plain` spelling."""
        return {plain(name)}

    @cached_property
    def _features(self) -> dict[str, str]:
        return {column: name for name in self.roles.item_features for column in self.columns_of(name)}

    def _feature_of(self, column: str) -> str:
        return self._features.get(plain(column), column)

    def has_column(self, source: Source, column: str, beside: Sequence[str], form: ReadOptions | None = None) -> bool:
        """Whether a column, or all that it is derived from, is in the header that holds the columns `beside` it."""
        needed = formulas.inputs(column, self.derive[column]) if column in self.derive else [column]
        header = sources.open_raw_table(source, beside, form or self.form, self.conventions.options).header
        return all(held(header, [name]) for name in needed)

    @property
    def filtered(self) -> list[str]:
        return list(dict.fromkeys([*self.keep, *self.exclude]))

    def read(
        self,
        source: Source,
        columns: Sequence[str],
        numbers: Sequence[str],
        optional: Sequence[str] = (),
        rest: str | None = None,
        form: ReadOptions | None = None,
    ) -> pl.LazyFrame:
        """Some columns of a table, derived ones included. Training settles how they are read.

        Args:
            source: The table. It is read for training if it is the very object that one of the settings holds.
            columns: Those that it must have.
            numbers: Those to respell as plain numbers, unless they hold text. Other cells stay as typed.
            optional: Further columns, read where it has them.
            rest: A column to read as a list of its own cell and all to its right.
            form: The settings for a table other than the main one.
        """
        name, form, roles = sources.name_of(source), form or self.form, self.roles
        training = any(source is getattr(self, key) for key in self.source_fields if key not in self.given_for_input)
        trained = Conventions() if training and not self.facts.reading.get("format1") else self.conventions
        derive = {column: text for column, text in self.derive.items() if column in (*columns, *optional)}
        inputs = [used for column, text in derive.items() for used in formulas.inputs(column, text)]
        required = [*(column for column in columns if column not in derive), *inputs]
        optional = [column for column in optional if column not in derive]

        table = sources.open_raw_table(source, [*required, *optional], form, trained.options, ragged=rest is not None)
        places = locate(name, table, required, optional)
        for column in places.keys() & numbers:
            coded = table.header[places[column]] + CODES  # a choice or a weight is a number, whatever its value labels
            if coded in table.header and self._feature_of(column) not in roles.features:
                places[column] = table.header.index(coded)
        features = {column: self._feature_of(column) for column in (*numbers, *inputs) if column in places}
        only_inputs = {*features.values()} - {features[c] for c in numbers if c in places and c not in derive}
        decimal = form.decimal if training or "decimal" in self.given_for_input else None
        with sources.reading(name):
            typed = sources.select(table, name, places, rest)
            delimiter = None if trained.format1 else table.form.delimiter  # it never made 1.549 ambiguous
            formats, respelt = quantities.settle(
                typed, name, features, decimal, delimiter, trained.columns, only_inputs
            )
            if training:
                self._computed.update(derive)
                self._settled.format1 = trained.format1
                self._settled.record(formats, table.form, is_main=source is getattr(self, self.source_fields[0]))
                if roles.order in places and not self.date_format:
                    self._settled.record_date_order(typed.select(roles.order))
            changes: dict[str, pl.Expr | pl.Series] = {c: respelt[c] for c in numbers if c in respelt}
            if derive:
                whole = sources.collect(typed, name, sources.engine_for(source))
                typed, by_column = whole.lazy(), {column: formats[features[column]] for column in inputs}
                changes |= formulas.compute(
                    whole, whole.with_columns(**respelt), name, derive, by_column, trained.format1
                )
            return typed.with_columns(**changes) if changes else typed

    def _matches(self, column: str, values: Sequence[Value]) -> pl.Expr:
        """Cells are compared as typed. A number feature has been respelt by now, so its values are too."""
        texts, feature = [str(value) for value in values if value is not None], self._feature_of(column)
        form = self._settled.columns.get(feature) or self.conventions.columns.get(feature)
        if form and form.kind == "number":
            texts = pl.select(quantities.respelt(pl.lit(pl.Series(texts, dtype=pl.String)), form)).to_series().to_list()
        return cells.is_among(pl.col(column), [*values, *texts])

    def passes(self, columns: Sequence[str]) -> pl.Expr:
        """Whether a row passes what `keep` and `exclude` say of these columns."""
        kept = (self._matches(column, listed(values)) for column, values in self.keep.items() if column in columns)
        left = (~self._matches(column, listed(values)) for column, values in self.exclude.items() if column in columns)
        return pl.all_horizontal(pl.lit(True), *kept, *left)

    def trim(self, frame: pl.LazyFrame, name: str, columns: Sequence[str]) -> tuple[pl.LazyFrame, list[str]]:
        """The rows that pass, and a note of how many do not."""
        if not columns:
            return frame, []
        passes = self.passes(columns)
        kept, total = sources.collect(frame.select(kept=passes.sum(), total=pl.len()), name).row(0)
        if total and not kept:
            raise ChoiceError(f"{name}: `keep` and `exclude` leave none of its {total:,} rows.")
        left_out = f"`keep` and `exclude` leave out {total - kept:,} of {total:,} rows."
        return frame.filter(passes), [left_out, *self.unmatched(frame, name, columns)]

    def unmatched(self, frame: pl.LazyFrame, name: str, columns: Sequence[str]) -> Iterator[str]:
        """Notes on values of `keep` and `exclude` that no row has. They are no error: next month's file may."""
        for column in columns:
            distinct = sources.collect(frame.select(pl.col(column).unique()), name)
            values: list[Value] = [*listed(self.keep.get(column, [])), *listed(self.exclude.get(column, []))]
            for value in values:
                if distinct.filter(self._matches(column, [value])).is_empty():
                    found = sorted(distinct.select(cells.comparable(pl.first())).to_series())
                    yield f"No row has {value!r} in column {column!r}. Nearest: {nearest(str(value).lower(), found)}."


def listed(values: Any) -> list[Any]:
    """A setting that takes one value or several, as a list."""
    return list(values) if isinstance(values, list | tuple) else [values]


def scan_as_trained(
    data: ChoiceData, source: Source, columns: Sequence[str], numbers: Sequence[str], optional: Sequence[str] = ()
) -> pl.LazyFrame:
    """Columns of a table with a layout of its own, such as new items, with numbers read as in training."""
    trained, form = Conventions(), ReadOptions()
    if isinstance(data, TableReader):
        trained, form = data.conventions, ReadOptions(decimal=data.given_for_input.get("decimal"))
    return sources.scan(source, columns, form, optional=optional, numbers=numbers, trained=trained)
