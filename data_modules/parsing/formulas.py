"""Columns derived by SQL expressions."""

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import combinations

import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, first_line
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.parsing.quantities import ColumnFormat

INPUT = "input:"
"""Precedes the name of each column that holds an input as the formulas saw it."""
QUOTED = r"'[^']*'|\"[^\"]*\""

MAKES_TEXT = r"\bconcat(_ws)?\s*\(|\|\||(\bas\s+|::)(text|varchar|string)\b"


@lru_cache(maxsize=1024)
def parse(column: str, text: str) -> pl.Expr:
    # Formulas travel in checkpoints, and a query could read other files.
    words = re.sub(rf"{QUOTED}|\bextract\s*\(\s*\w+\s+from\b|\bdistinct\s+from\b", " ", text.lower())
    if re.search(r"\b(select|from|table)\b", words):
        raise ChoiceError(f"`derive` for {column!r} must be an expression of one row's columns, not a query.")
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise ChoiceError(f"`derive` for {column!r} is no SQL expression: {error}") from error


def inputs(column: str, text: str) -> list[str]:
    return list(dict.fromkeys(parse(column, text).meta.root_names()))


def reads_other_rows(text: str) -> bool:
    """Whether it calls one of the functions over several rows that release 0.1.0 accepted."""
    return bool(
        re.search(r"\b((first|last|any)_value|\w+_agg|listagg|group_concat)\s*\(", re.sub(QUOTED, "", text.lower()))
    )


def compute(
    typed: pl.DataFrame,
    respelt: pl.DataFrame,
    name: str,
    derive: Mapping[str, str],
    formats: Mapping[str, ColumnFormat],
    format1: bool = False,
) -> dict[str, pl.Series]:
    """The derived columns and their inputs, from a table as `typed` and with its numbers `respelt`.

    Each input has the type of its format, whatever this table holds. In `format1`, 007 was 7, no text was NULL,
    and a formula such as `first_value(price)` could read other rows.
    """
    results, empty = {}, "" if format1 else None
    if format1:
        formats = {source: replace(form, padded=False) for source, form in formats.items()}
    for column, text in derive.items():
        used = inputs(column, text)
        try:
            as_text = _text_inputs(column, text, tuple(formats[source] for source in used), format1)
            values = [_text(typed[c], empty) if c in as_text else _numbers(respelt[c], name) for c in used]
            results[column] = evaluate(parse(column, text), typed.with_columns(values)).alias(column)
        except pl.exceptions.PolarsError as error:
            raise ChoiceError(f"{name}: `derive` cannot compute {column!r}: {first_line(error)}") from error
        results |= {INPUT + source.name: source for source in values}
    return results


def evaluate(formula: pl.Expr, table: pl.DataFrame) -> pl.Series:
    """Empty text is NULL only to a formula that tests for that, so that `mark = 'x'` is false there and not unknown."""
    if not re.search(r'(?<!"Column":)"(IsNull|IsNotNull|Coalesce|FillNull)"', formula.meta.serialize(format="json")):
        table = table.with_columns_seq(pl.col(pl.String).fill_null(""))
    return table.with_columns(formula.alias(INPUT))[INPUT]


@lru_cache(maxsize=1024)
def _text_inputs(column: str, text: str, formats: tuple[ColumnFormat, ...], format1: bool) -> frozenset[str]:
    """The text columns, and those flags, amounts or codes that the formula treats as text, as in `member = 'Y'`."""
    formula, used = parse(column, text), dict(zip(inputs(column, text), formats, strict=True))
    always = frozenset(source for source, form in used.items() if form.kind == "text")
    spelt = [source for source, form in used.items() if form.padded or (form.kind == "number" and form.unit)]
    either = [source for source, form in used.items() if form.kind in ("flag", None) or source in spelt]
    attempts = [chosen for count in (*range(4), len(either)) for chosen in combinations(either, count)]
    words = re.sub(QUOTED, "", text.lower())
    if re.search(MAKES_TEXT, words) and not re.search("[-+*/%<>]", words):
        attempts.insert(0, tuple(spelt))  # these take numbers too, and would turn 007 into 7.0
    errors = []
    for chosen in map(always.union, attempts):
        schema = pl.Schema({source: pl.String if source in chosen else pl.Float64 for source in used})
        try:
            pl.DataFrame(schema=schema).clear(1).select(formula)
        except pl.exceptions.PolarsError as error:
            errors.append(error)
            continue
        if format1 and reads_other_rows(text):
            console.note(
                f"`derive` for {column!r} depends on a table's other rows. It follows no change in a scenario."
            )
        elif not format1 and (reads_other_rows(text) or not _is_row_wise(formula, schema)):
            raise ChoiceError(
                f"`derive` for {column!r} must be an expression of one row's columns. One over several rows "
                "would mean something else in each table to predict on."
            )
        return chosen
    raise errors[0]


def _is_row_wise(formula: pl.Expr, schema: pl.Schema) -> bool:
    """Polars judges the formula's structure. It would object to DATE(day) for lacking a format, so that gets one."""
    tree = formula.meta.serialize(format="json").replace('"format":null', '"format":"%F"')
    return pl.Expr.deserialize(io.StringIO(tree), format="json").meta.is_row_separable(schema=schema)


def _text(column: pl.Series, empty: str | None) -> pl.Series:
    labels = cells.labels(column)
    return labels.text().set(pl.Series(cells.levels(labels).among("")), empty).alias(column.name)


def _numbers(column: pl.Series, name: str) -> pl.Series:
    if cells.is_number(column.dtype):
        values = column.cast(pl.Float64).to_numpy()  # as integers, SQL would round a quotient
        return pl.Series(column.name, values, nan_to_null=True)
    labels = cells.labels(column)
    values, words = cells.numbers(labels)
    if words.any():
        cell = labels[words].text()[0]
        raise ChoiceError(f"{name}: column {column.name!r} holds {cell!r} among numbers. Fix or empty such cells.")
    return pl.Series(column.name, values, nan_to_null=True)
