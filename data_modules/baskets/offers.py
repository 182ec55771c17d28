"""What a basket was chosen from: a catalogue of items, and the part of it that was on offer."""

from collections.abc import Sequence

import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.baskets.transaction_log import BOUGHT, TransactionLog, with_ids
from tcnet_lightning.data_modules.parsing import formulas
from tcnet_lightning.data_modules.validation.checks import LARGEST_SET
from tcnet_lightning.data_modules.validation.rows import Roles, Rows, holding, problem

FORMULA_INPUTS = pl.selectors.starts_with(formulas.INPUT)
WAYS_OUT = (
    "Keep the most frequent items with `most_frequent: 200`, one category with `keep: {category: [...]}`, "
    "or say what was on offer with `offers`."
)


def one_row_each(frame: pl.DataFrame, name: str, key: Sequence[str]) -> pl.DataFrame:
    """A catalogue or an offer table, whose last key column is the item. Rows that merely repeat are merged."""
    frame = with_ids(frame, key).filter(pl.col(key[-1]) != "").unique(maintain_order=True)
    if len(twice := frame.filter(frame.select(key).is_duplicated())):
        raise ChoiceError(
            f"{name}: column {key[-1]!r} {holding(twice[key[-1]])} more than once, with different values."
        )
    return frame


def long_rows(
    log: TransactionLog,
    catalogue: pl.DataFrame,
    offers: pl.DataFrame | None,
    key: Sequence[str],
    roles: Roles,
    most_rows: int,
) -> Rows:
    """One row for each basket and each item on offer to it, with its purchases marked. `key` matches the offers."""
    situation, item = roles.situation, roles.item
    if clash := set(log.baskets.columns) & {*roles.item_features, *roles.extra}:
        raise ChoiceError(f"{clash.pop()!r} cannot describe both the baskets and the items.")
    of_items = [*catalogue.columns, *([] if offers is None else offers.columns)]
    baskets = log.baskets.drop(FORMULA_INPUTS & pl.selectors.by_name(of_items, require_all=False))
    if offers is not None:
        baskets = with_ids(baskets, key)
        unmatched = baskets.join(offers, on=key, how="anti", maintain_order="left")[situation]
        not_offered = log.bought.join(baskets, on=situation, maintain_order="left")
        not_offered = not_offered.join(offers, on=[*key, item], how="anti", maintain_order="left")
        if len(unmatched):
            log.problems[BOUGHT] = problem("|".join(key), "matches no row of the offers", unmatched)
        elif len(not_offered):
            ids = not_offered[situation].unique(maintain_order=True)
            log.problems[BOUGHT] = problem(item, f"{holding(not_offered[item])}, not on offer,", ids)
    rows = _offered(baskets, catalogue, offers, key, most_rows)
    if offers is None and len(new := log.bought.join(catalogue, on=item, how="anti", maintain_order="left")):
        # An item that training never saw is in the set of a basket that has taken it, as an unknown one.
        rows = pl.concat([rows, baskets.join(new, on=situation, maintain_order="left").lazy()], how="diagonal")
    flag = roles.chosen or roles.taken or BOUGHT
    marks = log.bought.lazy().with_columns(pl.lit(True).alias(flag))
    rows = rows.join(marks, on=[situation, item], how="left", maintain_order="left")
    rows = rows.with_columns(pl.col(flag).fill_null(False), pl.col(situation).cast(log.id_type))
    return Rows(log.name, rows, roles, log.notes, log.problems)


def _offered(
    baskets: pl.DataFrame, catalogue: pl.DataFrame, offers: pl.DataFrame | None, key: Sequence[str], most_rows: int
) -> pl.LazyFrame:
    """The pairs of a basket and an item on offer. Too many are refused before they are made."""
    item = catalogue.columns[0]
    if offers is None:
        sizes = pl.repeat(len(catalogue), len(baskets), dtype=pl.Int64, eager=True)
        rows = baskets.lazy().join(catalogue.lazy(), how="cross", maintain_order="left_right")
    else:
        offers = offers.join(catalogue, on=item, maintain_order="left")
        sizes = baskets.select(key).join(offers.group_by(key).len("(size)"), on=key)["(size)"].cast(pl.Int64)
        rows = baskets.lazy().join(offers.lazy(), on=key, maintain_order="left_right")
    largest, total = max(sizes.top_k(1), default=0), sizes.sum()
    if largest > LARGEST_SET:
        raise ChoiceError(f"A basket is chosen from {largest:,} items, and the limit is {LARGEST_SET:,}. {WAYS_OUT}")
    if total > most_rows:
        raise ChoiceError(
            f"{len(baskets):,} baskets, each chosen from up to {largest:,} items, make {total:,} rows. The limit is "
            f"{most_rows:,}: raise `most_rows` if there is memory for it. {WAYS_OUT}"
        )
    return rows
