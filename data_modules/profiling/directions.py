"""How each item's probability may respond to its own numeric features: by the user's setting, or by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.core.schema import NumericFeature, Schema
from tcnet_lightning.data_modules.lineage import Definition, Lineage, as_numbers, is_price, words
from tcnet_lightning.data_modules.profiling.quick_logit import CLEAR, z_scores
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.table import Table

DIRECTIONS = {"decreasing": -1, "increasing": 1, "none": 0}
WORDS = {direction: word for word, direction in DIRECTIONS.items()}
USUAL_WORDS = {
    -1: {"time", "tt", "ivt", "ivtt", "ovt", "ovtt", "wait", "waiting", "duration", "delay", "headway", "distance"},
    1: {"rating", "stars", "starrating", "quality", "discount", "freq", "frequency"},
}
PROBED_ROWS = 500


def with_directions(schema: Schema, table: Table, store: Store, monotone: Mapping[str, str]) -> tuple[Schema, str]:
    """The schema with its directions and their conflicts, and a line that says what was chosen."""
    names = [number.name for number in schema.item_numbers if not number.marks_missing]
    given, lineage = _given(monotone, names, table), Lineage(table)
    prices = [name for name in names if name not in given and is_price(name)]
    rising = _rising(prices, schema, store, lineage)
    directions = {name: -1 for name in prices if name not in rising} | given

    numbers = tuple(
        replace(number, direction=0 if number.marks_missing else directions.get(number.name, 0))
        for number in schema.item_numbers
    )
    conflicts = tuple(_conflicts(directions, names, lineage))
    reasons = {
        "as set in `monotone`": [f"{name} {WORDS[direction]}" for name, direction in given.items()],
        "by name": [f"{name} decreasing" for name in prices if name not in rising],
        "as a logit finds demand clearly rising with it": [f"{name} none" for name in rising],
    }
    line = "; ".join(f"{', '.join(chosen)} ({reason})" for reason, chosen in reasons.items() if chosen)
    return replace(schema, item_numbers=numbers, monotone_conflicts=conflicts), line and f"Directions: {line}."


def suggest_directions(schema: Schema, store: Store) -> dict[str, str]:
    """Directions for the features that have none by default, for a user to confirm.

    Demand must not clearly move the other way anywhere in the feature's range. And either its name suggests the
    direction, or its values cannot be codes and demand clearly follows it, both with the other features and without.
    """
    numbers = [number for number in schema.item_numbers if len(number.knots) > 2 and not is_price(number.name)]
    slopes, jumps = (z_scores(schema, store, steps=steps) if numbers else {} for steps in (0, 6))
    suggested = {}
    for number in (number for number in numbers if number.name in slopes):
        name, slope = number.name, slopes[number.name][0]
        direction = int(np.sign(slope))
        if not direction or (direction * jumps[name] < -CLEAR).any():
            continue
        if by_name := [usual for usual, known in USUAL_WORDS.items() if known & set(words(name))]:
            supported = by_name == [direction]
        else:
            others = {other.name for other in schema.item_numbers} - {name}
            is_clear = abs(slope) > CLEAR and not _could_be_codes(number)
            supported = is_clear and direction * z_scores(schema, store, without=others)[name][0] > 0
        if supported:
            suggested[name] = WORDS[direction]
    return suggested


def _could_be_codes(number: NumericFeature) -> bool:
    values = number.centre + number.scale * np.array(number.knots)
    return bool(np.allclose(values, values.round(), atol=1e-3) and np.ptp(values) < 12)


def _given(monotone: Mapping[str, str], names: Sequence[str], table: Table) -> dict[str, int]:
    if not isinstance(monotone, Mapping):
        raise ChoiceError("`monotone` must map features to directions, such as {price: decreasing}.")
    given = {}
    for name, value in monotone.items():
        word = str(value).lower()  # which also reads Python's None
        if name in table.customer_features:
            raise ChoiceError(f"`monotone` names {name!r}, a customer feature. Only item features have a direction.")
        if name in table.item_features and name not in names:
            raise ChoiceError(f"`monotone` names {name!r}, which is categorical. Only numbers have a direction.")
        if name not in names:
            hint = f" Nearest: {nearest(str(name), names)}." if names else ""
            raise ChoiceError(f"`monotone` names {name!r}, which is no numeric item feature.{hint}")
        if word not in DIRECTIONS:
            raise ChoiceError(f"`monotone` for {name!r} must be decreasing, increasing or none, not {value!r}.")
        given[name] = DIRECTIONS[word]
    return given


def _rising(prices: Sequence[str], schema: Schema, store: Store, lineage: Lineage) -> list[str]:
    """The prices with which demand clearly rises.

    A logit can hardly tell apart features that are computed from one column, so it sees one of them at a time.
    """
    scores: dict[frozenset[str], dict[str, np.ndarray]] = {}
    rising = []
    for name in prices:
        related = frozenset(other.feature for _, _, other in _dependants(name, lineage))
        if related not in scores:
            scores[related] = z_scores(schema, store, without=related)
        if name in scores[related] and scores[related][name][0] > CLEAR:
            rising.append(name)
    return rising


def _dependants(feature: str, lineage: Lineage) -> Iterator[tuple[Definition, str, Definition]]:
    """Each definition of a feature, the column that it stands for, and another feature that reads this column."""
    for own in lineage.of(feature):
        shared = any(other.feature != feature for name in own.inputs for other in lineage.readers(name))
        if shared and (column := lineage.source(own)):
            yield from ((own, column, other) for other in lineage.readers(column) if other.feature != feature)


def _conflicts(directions: Mapping[str, int], numeric: Sequence[str], lineage: Lineage) -> Iterator[str]:
    """Why a direction would not hold when the table's column changes, once for each pair of features."""
    reported = set()
    for name in filter(directions.get, directions):
        for own, column, other in _dependants(name, lineage):
            pair, feature = frozenset((name, other.feature)), other.feature
            own_trend, trend = _trend(own, column, lineage), None
            if feature in lineage.table.customer_features:
                fault = "is a customer feature, which has no direction"
            elif feature not in numeric:
                fault = "is categorical, so it has no direction"
            elif other.item != own.item and not any(d.item == other.item and d.reads(column) for d in lineage.of(name)):
                fault = f"describes another item, {other.item}"
            else:
                trend = _trend(other, column, lineage)
                fault = "may both rise and fall with it" if trend is None else "has no direction that agrees"
            needed = directions[name] * (own_trend or 0) * (trend or 0)
            if pair in reported or not own_trend or trend == 0 or (needed and directions.get(feature) == needed):
                continue
            reported.add(pair)
            fix = f"Set `monotone: {{{feature}: {WORDS[needed]}}}`" if needed else f"Leave {feature} out"
            yield (
                f"{name} is {WORDS[directions[name]]}, but the feature {feature} also depends on column {column!r}, "
                f"and {fault}. {fix}, or give up the guarantee with `monotone: {{{name}: none}}`."
            )


def _trend(definition: Definition, column: str, lineage: Lineage) -> int | None:
    """+1 if a feature never falls as a column rises, −1 if it never rises, 0 if it stays, and None if it does both.

    The formula is tried on a sample of rows, at values across the column's range and far beyond it.
    """
    if definition.formula is None:
        return 1
    if not lineage.input(column).dtype.is_numeric():  # such as a flag that the formula compares with 'Y'
        return None
    inputs = lineage.inputs(definition).filter(definition.rows(lineage.table))
    seen = np.nan_to_num(as_numbers(lineage.input(column)))
    grid = np.quantile(seen, np.linspace(0, 1, 33))
    grid = np.unique(np.concatenate([grid, [0], np.outer(grid[[0, -1]], [0.5, 2, 10, 1000]).ravel()]))
    inputs = inputs.gather_every(1 + len(inputs) // PROBED_ROWS)
    repeated = inputs.select(pl.all().gather(np.arange(len(inputs)).repeat(len(grid))))
    values = as_numbers(definition.evaluate(repeated, column, np.tile(grid, len(inputs)))).reshape(-1, len(grid))
    before, after = values[:, :-1], values[:, 1:]
    moved = ~np.isclose(after, before, rtol=1e-12, atol=0)
    rises, falls = (moved & (after > before)).any(), (moved & (after < before)).any()
    return None if rises and falls else int(rises) - int(falls)
