"""The basket layouts: one row for each item bought, or one basket a line."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import Task
from tcnet_lightning.data_modules.baskets.offers import offered, one_row_each, with_ids
from tcnet_lightning.data_modules.baskets.transaction_log import BOUGHT, TransactionLog, read_transaction_log
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.io.headers import held
from tcnet_lightning.data_modules.io.sources import Source, collect, name_of, open_raw_table
from tcnet_lightning.data_modules.parsing import formulas
from tcnet_lightning.data_modules.table_reader import listed
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.data_modules.validation import splits
from tcnet_lightning.data_modules.validation.checks import check
from tcnet_lightning.data_modules.validation.rows import Roles, Rows, holding, problem

SPLIT = "(split)"
FORMULA_INPUTS = pl.selectors.starts_with(formulas.INPUT)


@dataclass(eq=False)
class BasketTable(UserTable):
    """What was bought: a till log with one row for each item, or one basket a line.

    Args:
        path: The file. In Python, a data frame will do.
        item: The column of item ids, in the log, the catalogue and the offers alike.
        basket: The column or columns that identify a basket. Without any, each line is a basket.
        one_per_line: The `item` column and every cell to its right hold the items, so lines may differ in length.
        item_separator: What parts several items within one cell.
        quantity: A column of amounts. An item is in a basket if its amounts sum to more than 0.
        catalogue: A table with one row for each item. By default, the items are those in the log.
        catalogue_columns: The names of the catalogue's columns, if it has no header.
        item_features: Columns of the catalogue or of the offers.
        offers: A table with one row for each item on offer. By default, the whole catalogue always is.
        offer_key: The columns, such as store and week, that match baskets with their offers. By default, `basket`.
        most_frequent: Keep only this many items: those in the most training baskets.
        most_rows: Refuse more pairs of a basket and an item than this, to spare the memory.
        task: `sequential` for the next item, `multi` for a whole basket, or `single` for baskets of one item.
    """

    path: Source
    _: KW_ONLY
    item: str
    basket: str | list[str] | None = None
    one_per_line: bool = False
    item_separator: str | None = None
    quantity: str | None = None
    catalogue: Source = None
    catalogue_columns: list[str] | None = None
    item_features: list[str] = field(default_factory=list)
    offers: Source = None
    offer_key: str | list[str] | None = None
    most_frequent: int | None = None
    most_rows: int = 30_000_000
    task: Task = "sequential"

    source_fields: ClassVar[tuple[str, ...]] = ("path", "catalogue", "offers")
    input_settings: ClassVar[tuple[str, ...]] = (*UserTable.input_settings, "offers", "catalogue", "most_rows")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.key = listed(self.basket or [])
        self.shared_key = listed(self.offer_key or []) or self.key
        if self.item in (*self.key, *self.shared_key):
            raise ChoiceError(f"{self.item!r} is the `item` column, so it cannot identify a basket or an offer too.")
        if self.item in self.item_features:
            raise ChoiceError(f"{self.item!r} is the `item` column, which models use anyway. It is no item feature.")
        if self.offers is not None and not self.shared_key:
            raise ChoiceError(
                "`offers` needs `basket` or `offer_key`: the columns that match baskets with their offers."
            )
        if self.most_frequent is not None and self.most_frequent < 1:
            raise ChoiceError("`most_frequent` must be 1 or more.")

    @property
    def roles(self) -> Roles:
        situation = "|".join(self.key) or ("line" if self.item == "basket" else "basket")
        return self.roles_with(situation=situation, item=self.item, chosen=BOUGHT, item_features=self.item_features)

    def rows(self) -> Rows:
        roles, offers = self.roles, self._offers(self.offers, self.roles)
        catalogue = self._catalogue(self.catalogue, roles, offers, self.filtered)
        of_items = [c for c in self.filtered if c in ([self.item] if catalogue is None else catalogue.columns)]
        till = read_transaction_log(
            self, self.path, roles, offers is not None, [c for c in self.filtered if c not in of_items]
        )
        if catalogue is None:
            if wanted := [c for c in self.item_features if offers is None or c not in offers.columns]:
                raise ChoiceError(
                    f"The item feature {wanted[0]!r} must be a column of a `catalogue` or of `offers`, because items "
                    "that were not bought need it too. A log that gives each item one value can be its own `catalogue`."
                )
            seen = [table[self.item] for table in (till.bought, offers) if table is not None]
            catalogue = pl.concat(seen).unique().sort().to_frame()
        self._check_known(till, catalogue, offers)
        if offers is not None and self.shared_key == self.key and self.keeps_empty and not self.filtered:
            till = till.with_empty_baskets(offers.select(self.key), roles)

        everything = len(catalogue)
        till.notes.extend(self.unmatched(catalogue.lazy(), till.name, of_items))
        wanted = [column for column in self.item_features if column in catalogue.columns]
        catalogue = catalogue.filter(self.passes(of_items)).select(self.item, *wanted, FORMULA_INPUTS)
        if self.most_frequent is not None and self.most_frequent < len(catalogue):
            till, roles = self._split_early(till, roles)
            training = till.baskets.filter(pl.col(SPLIT) == "train")
            counts = till.bought.join(training, on=roles.situation, how="semi").group_by(self.item).len("(count)")
            top = catalogue.join(counts, on=self.item).sort("(count)", self.item, descending=[True, False])
            catalogue = catalogue.join(top.head(self.most_frequent), on=self.item, how="semi", maintain_order="left")
        if not len(catalogue):
            cause = "`keep` and `exclude` leave no item" if everything else f"column {self.item!r} is empty"
            raise ChoiceError(f"{name_of(self.path if self.catalogue is None else self.catalogue)}: {cause}.")
        if len(catalogue) < everything:
            till.notes.append(f"Kept {len(catalogue):,} of {everything:,} items.")
        if len(idle := catalogue.join(till.bought, on=self.item, how="anti", maintain_order="left")[self.item]):
            till.notes.append(f"On offer but never bought: {format_list(idle[:5].to_list(), len(idle))}.")
        self._kept, self._trimmed = catalogue, bool(self.filtered or self.most_frequent)
        till = till.among(catalogue)
        return self._lengthen(till if self.keeps_empty else till.without_empty_baskets(), catalogue, offers, roles)

    @property
    def keeps_empty(self) -> bool:
        return self.task == "multi" or (self.no_purchase and not self.no_purchase_copies)

    def learned_facts(self) -> TableFacts:
        catalogue = self._kept.cast({~FORMULA_INPUTS: pl.String}).to_dict(as_series=False)
        return replace(super().learned_facts(), catalogue=catalogue, trimmed=self._trimmed)

    def new_rows(self, source: Source, roles: Roles, filtered: Sequence[str]) -> Rows:
        """Each basket with each item that it could hold. For `sequential`, an input's items are already taken."""
        if not roles.chosen and (roles.taken == self.item or (roles.taken is None and self.task == "sequential")):
            roles = replace(roles, taken=BOUGHT)
        offers = self._offers(self.given_for_input.get("offers"), roles)
        catalogue = self._catalogue(self.given_for_input.get("catalogue"), roles, offers)
        if catalogue is None:
            saved = self.facts.catalogue
            catalogue = pl.DataFrame(
                saved, schema_overrides=dict.fromkeys(saved.keys() & self.item_features, pl.String)
            )
            on_offer = [] if offers is None else offers.columns
            catalogue = catalogue.select(self.item, *(c for c in saved if c != self.item and c not in on_offer))
            if absent := [c for c in (*self.item_features, *roles.extra) if c not in (*saved, *on_offer)]:
                table = "offers" if self.offers is not None else "catalogue"
                raise ChoiceError(
                    f"This model does not hold {absent[0]!r}. Give a table that does: --data.{table} FILE."
                )
        of_log = [column for column in filtered if column != self.item and column not in catalogue.columns]
        till = read_transaction_log(self, source, roles, offers is not None, of_log)
        if offers is None and self.offers is not None:
            till.notes.append("Every item is taken to be on offer. Say what is with --data.offers FILE.")
        if self.facts.trimmed:
            if left_out := len(till.bought) - len((till := till.among(catalogue)).bought):
                till.notes.append(f"Left out {left_out:,} purchases of items that training did not keep.")
        elif offers is not None:
            new = offers.select(self.item).unique(maintain_order=True).join(catalogue, on=self.item, how="anti")
            catalogue = pl.concat([catalogue, new], how="diagonal")
        if roles.chosen and not self.keeps_empty:
            till = till.without_empty_baskets()
        return self._lengthen(till, catalogue, offers, roles)

    def _side_table(
        self, source: Source, key: list[str], roles: Roles, optional: Sequence[str], columns: list[str] | None = None
    ) -> pl.DataFrame:
        name, form = name_of(source), replace(self.form, columns=columns, sheet=None, delimiter=None)
        # A derived column belongs to the table that holds its inputs. The ids of the key stay as they are.
        if derived := {c: formulas.inputs(c, self.derive[c]) for c in optional if c in self.derive}:
            header = open_raw_table(source, key, form).header
            optional = [c for c in optional if all(held(header, [needed]) for needed in derived.get(c, []))]
        side = copy.copy(self)
        side.derive = {column: self.derive[column] for column in derived}
        return one_row_each(collect(side.read(source, key, roles.numbers, optional, form=form), name), name, key)

    def _offers(self, source: Source, roles: Roles) -> pl.DataFrame | None:
        if source is None:
            return None
        return self._side_table(source, [*self.shared_key, self.item], roles, [*roles.item_features, *roles.extra])

    def _catalogue(
        self, source: Source, roles: Roles, offers: pl.DataFrame | None, filtered: Sequence[str] = ()
    ) -> pl.DataFrame | None:
        """The item column, then the features that the offers lack."""
        wanted = [c for c in (*roles.item_features, *roles.extra) if offers is None or c not in offers.columns]
        if source is None:
            return None
        table = self._side_table(source, [self.item], roles, [*wanted, *filtered], self.catalogue_columns)
        if not set(wanted) <= set(table.columns):
            form = replace(self.form, columns=self.catalogue_columns, sheet=None, delimiter=None)
            self.read(source, [self.item, *wanted], [], form=form)  # raises, with the nearest names
        return table

    def _check_known(self, till: TransactionLog, catalogue: pl.DataFrame, offers: pl.DataFrame | None) -> None:
        bought = till.bought.filter(self.passes([self.item]))
        if len(unknown := bought.join(catalogue, on=self.item, how="anti", maintain_order="left")):
            ids = unknown[till.situation].unique(maintain_order=True)
            advice = f"{name_of(self.catalogue)} has no such item. Add it there, or leave it out with `exclude`."
            till.problems[BOUGHT] = problem(self.item, holding(unknown[self.item]), ids, advice)
        if offers is not None and len(unknown := offers.join(catalogue, on=self.item, how="anti")):
            fault = f"Column {self.item!r} of {name_of(self.offers)} {holding(unknown[self.item])}"
            till.problems["(offers)"] = f"{fault}, which {name_of(self.catalogue)} lacks."

    def _split_early(self, till: TransactionLog, roles: Roles) -> tuple[TransactionLog, Roles]:
        """Split the baskets before their items are chosen, so that held-out baskets have no say in which are kept."""
        alone = replace(roles, chosen=None, item_features=(), customer_features=(), categorical=())
        frame = till.baskets.with_columns(pl.lit("any").alias(self.item)).lazy()
        table = check(Rows(till.name, frame, alone, problems=till.problems), self.task, self.no_purchase)
        split = np.empty(len(table), np.int8)
        split[table.first_row] = splits.assign(table, self.split_fractions, self.split_seed, self.split_by)
        baskets = till.baskets.with_columns(pl.Series(SPLIT, splits.SPLITS).gather(split))
        return replace(till, baskets=baskets), replace(roles, split_column=SPLIT, time_column=None)

    def _lengthen(
        self, till: TransactionLog, catalogue: pl.DataFrame, offers: pl.DataFrame | None, roles: Roles
    ) -> Rows:
        baskets, situation = till.baskets, roles.situation
        if clash := set(baskets.columns) & {*roles.item_features, *roles.extra}:
            raise ChoiceError(f"{clash.pop()!r} cannot describe both the baskets and the items.")
        of_items = [*catalogue.columns, *([] if offers is None else offers.columns)]
        baskets = baskets.drop(FORMULA_INPUTS & pl.selectors.by_name(of_items, require_all=False))
        if offers is not None:
            baskets = with_ids(baskets, self.shared_key)
            bare = baskets.join(offers, on=self.shared_key, how="anti", maintain_order="left")[situation]
            stray = till.bought.join(baskets, on=situation, maintain_order="left")
            stray = stray.join(offers, on=[*self.shared_key, self.item], how="anti", maintain_order="left")
            if len(bare):
                till.problems[BOUGHT] = problem("|".join(self.shared_key), "matches no row of the offers", bare)
            elif len(stray):
                ids = stray[situation].unique(maintain_order=True)
                till.problems[BOUGHT] = problem(self.item, f"{holding(stray[self.item])}, not on offer,", ids)
        rows = offered(baskets, catalogue, offers, self.shared_key, self.most_rows)
        if offers is None and len(new := till.bought.join(catalogue, on=self.item, how="anti", maintain_order="left")):
            # An item that training never saw is in the set of a basket that has taken it, as an unknown one.
            rows = pl.concat([rows, baskets.join(new, on=situation, maintain_order="left").lazy()], how="diagonal")
        flag = roles.chosen or roles.taken or BOUGHT
        marks = till.bought.lazy().with_columns(pl.lit(True).alias(flag))
        rows = rows.join(marks, on=[situation, self.item], how="left", maintain_order="left")
        rows = rows.with_columns(pl.col(flag).fill_null(False), pl.col(situation).cast(till.id_type))
        beside = [name_of(s) for s in (self.catalogue, self.offers) if s is not None and not self.facts.catalogue]
        return Rows(" with ".join(dict.fromkeys([till.name, *beside])), rows, roles, till.notes, till.problems)
