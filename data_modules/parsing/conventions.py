"""How the training files were written. It is saved with the model, so that a small table never has to show it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.headers import ReadOptions
from tcnet_lightning.data_modules.parsing import cells, dates
from tcnet_lightning.data_modules.parsing.quantities import ColumnFormat


@dataclass
class Conventions:
    columns: dict[str, ColumnFormat] = field(default_factory=dict)  # by feature, or else by column
    encoding: str | None = None  # unless it was UTF-8
    delimiter: str | None = None
    date_order: str | None = None
    format1: bool = False  # the model is of release 0.1.0, and its tables are read by that release's rules

    @classmethod
    def saved(cls, saved: Mapping[str, Any]) -> Self:
        """From plain values."""
        columns = {key: ColumnFormat(**form) for key, form in saved.get("columns", {}).items()}
        return cls(**{**saved, "columns": columns})

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(encoding=self.encoding, delimiter=self.delimiter)

    def record(self, formats: Mapping[str, ColumnFormat], found: ReadOptions, is_main: bool) -> None:
        self.columns |= formats
        self.encoding = found.encoding or self.encoding
        self.delimiter = found.delimiter if is_main else self.delimiter

    def record_date_order(self, column: pl.LazyFrame) -> None:
        first = cells.labels(column.head(1).collect().to_series())
        if first.names.str.contains(dates.YEAR_LAST).any():
            distinct = cells.labels(column.unique().collect(engine="streaming").to_series())
            with suppress(ChoiceError):  # the checks report it
                self.date_order = dates.date_order(distinct.names)
