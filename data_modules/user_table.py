"""What the long, wide and basket layouts share: columns of the situation, and ways to read and trim a table."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self

import polars as pl

from tcnet_lightning.data_modules import cells, formulas, sources
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.headers import held
from tcnet_lightning.data_modules.rows import Roles
from tcnet_lightning.data_modules.sources import Form, Source
from tcnet_lightning.errors import ChoiceError

Value = str | int | float | bool


@dataclass(kw_only=True, eq=False)
class UserTable(ChoiceData):
    """The settings of a user's table in any layout.

    Args:
        customer_features: Columns with one value for each situation.
        categorical: Features whose numbers are codes. Text columns are categorical anyway.
        weight: A column that says how much each situation counts.
        group: A column, such as a person's id, whose situations a random split keeps together.
        split_column: A column that says train, val or test.
        time_column: A column of dates or numbers. The earliest situations train, and the latest test.
        keep: Train and score only on rows with one of these values, such as `{purpose: [1, 3]}`.
        exclude: Leave out rows with one of these values, such as `{choice: [0]}`.
        derive: Columns to compute, each an SQL expression of the file's columns: `{fare: "price * (1 - discount)"}`.
        columns: The names of the columns, for a file without a header.
        encoding: The encoding of a text file that is not UTF-8, such as cp1250. By default it is detected.
        delimiter: The character between cells. By default it is detected.
        decimal: The mark before fractions, where a column such as 1,234 leaves it open.
        date_format: How `time_column` is written, such as %d/%m/%Y, where 01/02/2024 leaves it open.
        sheet: A workbook's sheet. By default, the one that holds the columns.
    """

    customer_features: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    weight: str | None = None
    group: str | None = None
    split_column: str | None = None
    time_column: str | None = None
    keep: dict[str, list[Value] | Value] = field(default_factory=dict)
    exclude: dict[str, list[Value] | Value] = field(default_factory=dict)
    derive: dict[str, str] = field(default_factory=dict)
    columns: list[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    sheet: str | None = None

    source_fields: ClassVar[tuple[str, ...]] = ("path",)
    input_settings: ClassVar[tuple[str, ...]] = tuple(spec.name for spec in fields(Form))
    """Those that may be given anew for a table to predict on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.given_for_input: dict[str, Any] = {}

    def for_input(self, settings: Mapping[str, Any]) -> Self:
        """A copy that reads a table to predict on with other settings than those of training."""
        if unknown := [name for name in settings if name not in self.input_settings]:
            raise ChoiceError(f"`data.{unknown[0]}` cannot be set here. These can: {', '.join(self.input_settings)}.")
        changed = copy.copy(self)
        vars(changed).update(settings, given_for_input=self.given_for_input | dict(settings))
        return changed

    @property
    def form(self) -> Form:
        delimiter = "\t" if self.delimiter in ("\\t", "tab") else self.delimiter
        if delimiter is not None and not (len(delimiter) == 1 and delimiter.isascii()):
            raise ChoiceError(f"`delimiter` must be one plain character or `tab`, not {delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise ChoiceError(f"`decimal` must be ',' or '.', not {self.decimal!r}.")
        return Form(self.columns, self.encoding, delimiter, self.decimal, self.sheet and str(self.sheet))

    @property
    def roles(self) -> Roles:
        raise NotImplementedError

    def input_roles(self, source: Source, taken: str | None, extra: Sequence[str], weight: str | bool) -> Roles:
        column = weight if isinstance(weight, str) else None
        if weight is True and self.weight:
            header = sources.open_grid(source, self.roles.columns, self.form).header
            column = self.weight if self.weight in self.derive or held(header, [self.weight]) else None
        return self.roles.for_prediction(taken, extra, column)

    def roles_with(self, **layout: Any) -> Roles:
        """The roles of the shared columns, with those that the layout gives."""
        shared = "customer_features", "categorical", "weight", "group", "split_column", "time_column", "date_format"
        return Roles(**{name: getattr(self, name) for name in shared} | layout)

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
    ) -> pl.LazyFrame:
        """As `sources.scan`, with derived columns among those that can be asked for."""
        derived = {
            name: formulas.parse(name, text) for name, text in self.derive.items() if name in (*columns, *optional)
        }
        inputs = [column for formula in derived.values() for column in formula.meta.root_names()]
        frame = sources.scan(
            source,
            [*(column for column in columns if column not in derived), *inputs],
            self.form,
            optional=[column for column in optional if column not in derived],
            numbers=[*numbers, *inputs],
            rest=rest,
        )
        return formulas.apply(frame, sources.name_of(source), derived) if derived else frame

    def passes(self, columns: Sequence[str]) -> pl.Expr:
        """Whether a row passes what `keep` and `exclude` say of these columns."""
        tests = [pl.lit(True)]
        for rules, wanted in ((self.keep, True), (self.exclude, False)):
            for column in rules.keys() & set(columns):
                values = rules[column]
                texts = cells.comparables(values if isinstance(values, list | tuple) else [values])
                tests.append(cells.comparable(pl.col(column)).is_in(texts) == wanted)
        return pl.all_horizontal(tests)

    def trim(self, frame: pl.LazyFrame, name: str, columns: Sequence[str]) -> tuple[pl.LazyFrame, list[str]]:
        """The rows that pass, and a note of how many do not."""
        if not columns:
            return frame, []
        passes = self.passes(columns)
        kept, total = sources.collect(frame.select(kept=passes.sum(), total=pl.len()), name).row(0)
        if total and not kept:
            raise ChoiceError(f"{name}: `keep` and `exclude` leave none of its {total:,} rows.")
        return frame.filter(passes), [f"`keep` and `exclude` leave out {total - kept:,} of {total:,} rows."]
