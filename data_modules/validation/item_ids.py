"""Item ids that a later table spells otherwise than the training table did."""

from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from tcnet_lightning.data_modules.parsing.cells import Labels

WHOLE_NUMBER = r"^(-?\d+)(\.0+|,00?)?$"


def as_in_training(items: Labels, known: Sequence[str]) -> Labels:
    """Where all `known` ids are whole numbers, `1` and `1.0` are one item, which gets its spelling in training."""
    spellings = whole_number_spellings(tuple(known))
    if not spellings or all(spellings.get(name) == name for name in items.names.to_list()):
        return items
    return items.renamed(pl.Series(respelt(items.names.to_list(), known), dtype=pl.String))


def respelt(ids: Sequence[str], known: Sequence[str]) -> list[str]:
    """Each id as `known` spells it, where those are all whole numbers."""
    spellings = whole_number_spellings(tuple(known))
    numbers = pl.Series(ids, dtype=pl.String).str.replace(WHOLE_NUMBER, "$1")
    return [spellings.get(number, number) for number in numbers] if spellings else list(ids)


@lru_cache(maxsize=8)
def whole_number_spellings(known: tuple[str, ...]) -> dict[str, str]:
    """The spelling of each whole number. It is empty if any id is something else, or two ids are the same number."""
    names = pl.Series(known, dtype=pl.String)
    numbers = names.str.extract(WHOLE_NUMBER)
    return {} if numbers.has_nulls() or numbers.is_duplicated().any() else dict(zip(numbers, known, strict=True))
