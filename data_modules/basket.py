"""The basket layouts: one row for each item bought, or one basket a line."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import Task
from tcnet_lightning.data_modules.baskets.offers import FORMULA_INPUTS, long_rows, one_row_each
from tcnet_lightning.data_modules.baskets.transaction_log import BOUGHT, LogReader, TransactionLog
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.io.sources import Source, collect, name_of
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.profiling.sample import Column, situation_columns
from tcnet_lightning.data_modules.table_reader import listed
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.data_modules.validation import splits
from tcnet_lightning.data_modules.validation.checks import check
from tcnet_lightning.data_modules.validation.item_ids import as_in_training
from tcnet_lightning.data_modules.validation.rows import Roles, Rows, holding, problem

SPLIT = "(split)"


@dataclass(eq=False)
class BasketTable(UserTable):
    """What was bought: a till log with one row for each item, or one basket a line.

    Args:
        path: The file. In Python, a data frame will do.
        item: The column of item ids, in the log, the catalogue and the offers alike.
        basket: The column or columns that identify a basket. Without any, each line is a basket.
        merge_repeated_ids: Rows with one id form one basket, even where the ids seem to restart, such as each day.
        one_per_line: The `item` column and every cell to its right hold the items, so lines may differ in length.
        item_separator: What separates several items within one cell.
        quantity: A column of amounts. An item is in a basket if its amounts sum to more than 0.
        catalogue: A table with one row for each item. By default, the items are those in the log.
        catalogue_columns: The names of the catalogue's columns, if it has no header.
        item_features: Columns of the catalogue or of the offers.
        offers: A table with one row for each item on offer. By default, the whole catalogue always is.
        offer_key: The columns, such as store and week, that match baskets with their offers. By default, `basket`.
        most_frequent: Keep only this many items: those in the most training baskets.
        most_rows: Refuse more pairs of a basket and an item than this, to save memory.
        task: `sequential` for the next item, `multi` for a whole basket, or `single` for baskets of one item.
    """

    path: Source
    _: KW_ONLY
    item: str
    basket: str | list[str] | None = None
    merge_repeated_ids: bool = False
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
    input_settings: ClassVar[tuple[str, ...]] = (
        *UserTable.input_settings,
        "offers",
        "catalogue",
        "most_rows",
        "merge_repeated_ids",
    )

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

    def file_columns(self) -> list[Column]:
        return situation_columns(self.path, self.form, self.key)

    def rows(self) -> Rows:
        roles, offers = self.roles, self._offers(self.offers, self.roles)
        catalogue = self._catalogue(self.catalogue, roles, offers, self.filtered)
        of_items = [c for c in self.filtered if c in ([self.item] if catalogue is None else catalogue.columns)]
        log = self._log(self.path, roles, offers, [column for column in self.filtered if column not in of_items])
        if catalogue is None:
            catalogue = self._items_seen(log, offers)
        self._check_known(log, catalogue, offers)
        if offers is not None and self.shared_key == self.key and self.keeps_empty and not self.filtered:
            log = log.with_empty_baskets(offers.select(self.key), roles)

        everything = len(catalogue)
        log.notes.extend(self.unmatched(catalogue.lazy(), log.name, of_items))
        wanted = [column for column in self.item_features if column in catalogue.columns]
        catalogue = catalogue.filter(self.passes(of_items)).select(self.item, *wanted, FORMULA_INPUTS)
        if self.most_frequent is not None and self.most_frequent < len(catalogue):
            log, roles = self._split_early(log, roles)
            training = log.baskets.filter(pl.col(SPLIT) == "train")
            counts = log.bought.join(training, on=roles.situation, how="semi").group_by(self.item).len("(count)")
            top = catalogue.join(counts, on=self.item).sort("(count)", self.item, descending=[True, False])
            catalogue = catalogue.join(top.head(self.most_frequent), on=self.item, how="semi", maintain_order="left")
        if not len(catalogue):
            cause = "`keep` and `exclude` leave no item" if everything else f"column {self.item!r} is empty"
            raise ChoiceError(f"{name_of(self.path if self.catalogue is None else self.catalogue)}: {cause}.")
        if len(catalogue) < everything:
            log.notes.append(f"Kept {len(catalogue):,} of {everything:,} items.")
        if len(unsold := catalogue.join(log.bought, on=self.item, how="anti", maintain_order="left")[self.item]):
            log.notes.append(f"On offer but never bought: {format_list(unsold[:5].to_list(), len(unsold))}.")
        self._kept_catalogue = catalogue
        rows = self._long_rows(log.among(catalogue), catalogue, offers, roles)
        return replace(rows, name=" with ".join(dict.fromkeys(map(name_of, self.files()))))

    @property
    def keeps_empty(self) -> bool:
        return self.label_rules.empty or (self.no_purchase and not self.no_purchase_copies)

    def learned_facts(self) -> TableFacts:
        catalogue = self._kept_catalogue.cast({~FORMULA_INPUTS: pl.String}).to_dict(as_series=False)
        return replace(super().learned_facts(), catalogue=catalogue, trimmed=bool(self.filtered or self.most_frequent))

    def new_rows(self, source: Source, roles: Roles, filtered: Sequence[str]) -> Rows:
        """Each basket with each item that it could hold. For `sequential`, an input's items are already taken."""
        if not roles.chosen and (roles.taken == self.item or (roles.taken is None and self.label_rules.steps)):
            roles = replace(roles, taken=BOUGHT)
        offers = self._offers(self.given_for_input.get("offers"), roles)
        catalogue = self._catalogue(self.given_for_input.get("catalogue"), roles, offers)
        catalogue = self._saved_catalogue(roles, offers) if catalogue is None else self._as_in_training(catalogue)
        of_log = [column for column in filtered if column != self.item and column not in catalogue.columns]
        log = self._log(source, roles, offers, of_log)
        log = replace(log, bought=self._as_in_training(log.bought).unique(maintain_order=True))
        if offers is not None:
            offers = self._as_in_training(offers)
        elif self.offers is not None:
            log.notes.append("Every item is taken to be on offer. Say what is with --data.offers FILE.")
        if self.facts.trimmed:
            purchases, log = len(log.bought), log.among(catalogue)
            if left_out := purchases - len(log.bought):
                log.notes.append(f"Left out {left_out:,} purchases of items that training did not keep.")
        elif offers is not None:
            new = offers.select(self.item).unique(maintain_order=True).join(catalogue, on=self.item, how="anti")
            catalogue = pl.concat([catalogue, new], how="diagonal")
        return self._long_rows(log, catalogue, offers, roles)

    def _long_rows(
        self, log: TransactionLog, catalogue: pl.DataFrame, offers: pl.DataFrame | None, roles: Roles
    ) -> Rows:
        if roles.chosen and not self.keeps_empty:
            log = log.without_empty_baskets()
        return long_rows(log, catalogue, offers, self.shared_key, roles, self.most_rows)

    def _log(
        self, source: Source, roles: Roles, offers: pl.DataFrame | None, filtered: Sequence[str]
    ) -> TransactionLog:
        offer_key = [] if offers is None else self.shared_key
        merge = self.merge_repeated_ids or self.was_trained_on(source)
        layout = self.quantity, self.one_per_line, self.item_separator, merge
        return LogReader(self, self.item, self.key, offer_key, *layout).read(source, roles, filtered)

    def _as_in_training(self, table: pl.DataFrame) -> pl.DataFrame:
        items = as_in_training(cells.labels(table[self.item]), list(map(str, self.facts.catalogue[self.item])))
        return table.with_columns(items.text().alias(self.item))

    def _items_seen(self, log: TransactionLog, offers: pl.DataFrame | None) -> pl.DataFrame:
        """The catalogue where none is given."""
        if wanted := [c for c in self.item_features if offers is None or c not in offers.columns]:
            raise ChoiceError(
                f"The item feature {wanted[0]!r} must be a column of a `catalogue` or of `offers`, because items "
                "that were not bought need it too. A log that gives each item one value can be its own `catalogue`."
            )
        seen = [table[self.item] for table in (log.bought, offers) if table is not None]
        return pl.concat(seen).unique().sort().to_frame()

    def _saved_catalogue(self, roles: Roles, offers: pl.DataFrame | None) -> pl.DataFrame:
        """The catalogue of training, without the columns that the offers give anew."""
        on_offer = [] if offers is None else offers.drop(self.item).columns
        saved = {column: values for column, values in self.facts.catalogue.items() if column not in on_offer}
        if absent := [c for c in (*self.item_features, *roles.extra) if c not in (*saved, *on_offer)]:
            table = "offers" if self.offers is not None else "catalogue"
            raise ChoiceError(f"This model does not hold {absent[0]!r}. Give a table that does: --data.{table} FILE.")
        return pl.DataFrame(saved).cast({~FORMULA_INPUTS: pl.String})

    def _side_table(
        self, source: Source, key: list[str], roles: Roles, optional: Sequence[str], columns: list[str] | None = None
    ) -> pl.DataFrame:
        name, form = name_of(source), replace(self.form, columns=columns, sheet=None, delimiter=None)
        # A derived column belongs to the table that holds its inputs. The ids of the key stay as they are.
        derived = [column for column in optional if column in self.derive]
        optional = [c for c in optional if c not in derived or self.has_column(source, c, key, form)]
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
        if source is None:
            return None
        wanted = [c for c in (*roles.item_features, *roles.extra) if offers is None or c not in offers.columns]
        table = self._side_table(source, [self.item], roles, [*wanted, *filtered], self.catalogue_columns)
        if not set(wanted) <= set(table.columns):
            form = replace(self.form, columns=self.catalogue_columns, sheet=None, delimiter=None)
            self.read(source, [self.item, *wanted], [], form=form)  # raises, with the nearest names
        return table

    def _check_known(self, log: TransactionLog, catalogue: pl.DataFrame, offers: pl.DataFrame | None) -> None:
        bought = log.bought.filter(self.passes([self.item]))
        if len(unknown := bought.join(catalogue, on=self.item, how="anti", maintain_order="left")):
            ids = unknown[log.situation].unique(maintain_order=True)
            advice = f"{name_of(self.catalogue)} has no such item. Add it there, or leave it out with `exclude`."
            log.problems[BOUGHT] = problem(self.item, holding(unknown[self.item]), ids, advice)
        if offers is not None and len(unknown := offers.join(catalogue, on=self.item, how="anti")):
            fault = f"Column {self.item!r} of {name_of(self.offers)} {holding(unknown[self.item])}"
            log.problems["(offers)"] = f"{fault}, which {name_of(self.catalogue)} lacks."

    def _split_early(self, log: TransactionLog, roles: Roles) -> tuple[TransactionLog, Roles]:
        """Split the baskets before their items are chosen, so that held-out baskets have no say in which are kept."""
        alone = replace(roles, item_features=(), customer_features=(), categorical=())
        frame = log.baskets.with_columns(pl.lit("any").alias(self.item), pl.lit(True).alias(BOUGHT)).lazy()
        table = check(Rows(log.name, frame, alone, problems=log.problems), self.task, self.no_purchase)
        split = np.empty(len(table), np.int8)
        split[table.first_row] = splits.assign(table, self.split_fractions, self.split_seed, self.split_by)
        baskets = log.baskets.with_columns(pl.Series(SPLIT, splits.SPLITS).gather(split))
        return replace(log, baskets=baskets), replace(roles, split_column=SPLIT, time_column=None)
