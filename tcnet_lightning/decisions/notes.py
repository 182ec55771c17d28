"""What the commands say beside their figures: whom they describe, and where the model can only extrapolate."""

from collections.abc import Iterator, Sequence

import numpy as np

from tcnet_lightning.core.errors import format_list
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.profiling import summary
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.runtime.checkpoint import Trained


def plural(count: int | np.integer, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def list_situations(table: Table, at: np.ndarray) -> str:
    return f"{plural(len(at), 'situation')}: {format_list(table.situation[at[:5]].text().to_list(), len(at))}"


def population(table: Table) -> str:
    weights = " and ".join(filter(None, [table.roles.weight, table.roles.size]))
    weighted = f", weighted by {weights}" if weights else ""
    return plural(len(table), "situation") + weighted


def between(low: float, high: float, form: str) -> str:
    """An interval as a table's cell, which is empty where it has no bounds."""
    if np.isnan(low):
        return ""
    return "unbounded" if np.isinf(low) else f"{low:{form}} to {high:{form}}"


def with_interval(low: float, high: float, form: str) -> str:
    """An interval as the end of a sentence."""
    return "" if np.isnan(low) else f", 95% interval {between(low, high, form)}"


def range_notes(table: Table, schema: Schema) -> Iterator[str]:
    """Values and set sizes that the training rows did not have."""
    yield from summary.range_notes(table, schema, margin=0)
    low, high = schema.smallest_set - schema.no_purchase, schema.largest_set - schema.no_purchase
    sizes = table.sizes[table.sizes > 0]
    if count := np.count_nonzero((sizes < low) | (sizes > high)):
        yield (
            f"Outside the range seen in training: sets hold {sizes.min():,} to {sizes.max():,} items, "
            f"and in training {low:,} to {high:,} ({plural(count, 'set')} outside)."
        )


def change_notes(trained: Trained, table: Table, changed: Sequence[str]) -> Iterator[str]:
    """What follows a change of these columns, and which of them never changed in training."""
    for name in changed:
        if followers := derived.followers(table, name):
            yield f"Derived columns that follow the change of {name}: {format_list(followers)}."
        if count := np.count_nonzero(derived.stuck_rows(table, name)):
            yield f"In {plural(count, 'row')}, the formula of {name} makes it 0, so no change applies there."
        if name in trained.data.facts.fixed_by_item:
            yield (
                f"In training, each item had one value of {name}, so the model never saw it change. "
                "Its effect cannot be told apart from the items' own appeal."
            )
