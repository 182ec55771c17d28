"""Columns derived by SQL expressions."""

import re
from collections.abc import Mapping

import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.sources import collect
from tcnet_lightning.data_modules.parsing import cells

INPUT = "input:"
ACROSS_ROWS = r"\)\s*over\b|\b(avg|sum|min|max|count|median|first|last|corr|(std|var|covar|quantile)\w*)\s*\("


def parse(column: str, text: str) -> pl.Expr:
    # Formulas travel in checkpoints, and a query could read other files.
    words = re.sub(r"'[^']*'|\"[^\"]*\"|\bextract\s*\(\s*\w+\s+from\b", " ", text.lower())
    if re.search(r"\b(select|from|table)\b", words):
        raise ChoiceError(f"`derive` for {column!r} must be an expression of one row's columns, not a query.")
    if re.search(ACROSS_ROWS, words):
        raise ChoiceError(
            f"`derive` for {column!r} must be an expression of one row's columns. One over several rows would mean "
            "something else in each table to predict on."
        )
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise ChoiceError(f"`derive` for {column!r} is no SQL expression: {error}") from error


def inputs(column: str, text: str) -> list[str]:
    return list(dict.fromkeys(parse(column, text).meta.root_names()))


def apply(frame: pl.LazyFrame, name: str, formulas: Mapping[str, pl.Expr]) -> pl.LazyFrame:
    """Add the derived columns. Each formula sees the file's own columns, as numbers unless they hold text."""
    used = dict.fromkeys(column for formula in formulas.values() for column in formula.meta.root_names())
    read, derived = collect(frame, name), []
    values = read.with_columns(_typed(read[column], name) for column in used)
    for column, formula in formulas.items():
        try:
            derived.append(values.with_columns(formula.alias(column))[column])
        except pl.exceptions.PolarsError as error:
            reason = str(error).strip().partition("\n")[0]
            raise ChoiceError(f"{name}: `derive` cannot compute {column!r}: {reason}") from error
    return read.with_columns(*derived, *(values[column].alias(INPUT + column) for column in used)).lazy()


def _typed(column: pl.Series, name: str) -> pl.Series:
    if column.dtype.is_numeric():
        return column.cast(pl.Float64)  # or else SQL would round a quotient
    labels = cells.labels(column)
    numbers, words = cells.numbers(labels)
    if cells.is_text(labels, numbers, words):
        return labels.text().alias(column.name)
    if words.any():
        cell = labels[words].text()[0]
        raise ChoiceError(f"{name}: column {column.name!r} holds {cell!r} among numbers. Mend or empty such cells.")
    return pl.Series(column.name, numbers, nan_to_null=True)
