"""How a user's table is read and filtered, in any layout."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.io.headers import held, plain
from tcnet_lightning.data_modules.io.sources import ReadOptions, Source
from tcnet_lightning.data_modules.parsing import cells, formulas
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
        decimal: The mark before fractions, where a column such as 1,234 leaves it open.
        date_format: How `time_column` is written, such as %d/%m/%Y, where 01/02/2024 leaves it open.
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

    def formula_inputs(self, name: str) -> list[set[str]]:
        """For each of `columns_of` that is derived, the columns that it is computed from."""
        own = [column for column in self.derive if plain(column) in self.columns_of(name)]
        return [set(map(plain, formulas.inputs(column, self.derive[column]))) for column in own]

    def has_column(self, source: Source, column: str, beside: Sequence[str]) -> bool:
        """Whether a column is derived, or is in the header that holds the columns `beside` it."""
        return column in self.derive or bool(held(sources.open_raw_table(source, beside, self.form).header, [column]))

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
        """As `sources.scan`, with derived columns among those that can be asked for."""
        derived = {
            name: formulas.parse(name, text) for name, text in self.derive.items() if name in (*columns, *optional)
        }
        self._computed.update(derived)
        inputs = [column for formula in derived.values() for column in formula.meta.root_names()]
        frame = sources.scan(
            source,
            [*(column for column in columns if column not in derived), *inputs],
            form or self.form,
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
                texts = cells.comparables(listed(rules[column]))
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
        left_out = f"`keep` and `exclude` leave out {total - kept:,} of {total:,} rows."
        return frame.filter(passes), [left_out, *self.unmatched(frame, name, columns)]

    def unmatched(self, frame: pl.LazyFrame, name: str, columns: Sequence[str]) -> Iterator[str]:
        """Notes on values of `keep` and `exclude` that no row has. They are no error: next month's file may."""
        for column in columns:
            found = sources.collect(frame.select(cells.comparable(pl.col(column).unique())), name).to_series().to_list()
            values = [*listed(self.keep.get(column, [])), *listed(self.exclude.get(column, []))]
            for value, text in zip(values, cells.comparables(values), strict=True):
                if text not in found:
                    yield f"No row has {value!r} in column {column!r}. Nearest: {nearest(text, sorted(found))}."


def listed(values: Any) -> list[Any]:
    """A setting that takes one value or several, as a list."""
    return list(values) if isinstance(values, list | tuple) else [values]


def scan_as_trained(data: ChoiceData, source: Source, columns: Sequence[str], numbers: Sequence[str]) -> pl.LazyFrame:
    """Columns of a table with a layout of its own, such as new items, with numbers and ids read as in training."""
    return sources.scan(source, columns, ReadOptions(decimal=getattr(data, "decimal", None)), numbers=numbers)
