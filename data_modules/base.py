"""The LightningDataModule that every layout and data set builds on."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

import numpy as np
import polars as pl
import torch
import xxhash
from lightning.pytorch import LightningDataModule

from tcnet_lightning.core import schema as schema_module
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import LABEL_RULES, LabelRules, Schema, Task
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.profiling import evidence
from tcnet_lightning.data_modules.profiling.directions import with_directions
from tcnet_lightning.data_modules.profiling.sample import Column
from tcnet_lightning.data_modules.profiling.summary import summarise
from tcnet_lightning.data_modules.storage import cache, frames
from tcnet_lightning.data_modules.storage.batching import CPU, Batches, Slicer
from tcnet_lightning.data_modules.storage.encoding import encode, learn_schema
from tcnet_lightning.data_modules.storage.panel import STRANGER
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation import splits
from tcnet_lightning.data_modules.validation.checks import check
from tcnet_lightning.data_modules.validation.rows import Rows
from tcnet_lightning.data_modules.validation.table import Table


@dataclass(kw_only=True, eq=False)
class ChoiceData(LightningDataModule):
    """Choice data. A subclass says how to get long rows; checks, splits, encoding and batches are shared.

    Args:
        task: `single` for one item, `sequential` for the next item, or `multi` for a whole basket.
        no_purchase: Add the option of choosing nothing to every situation. It is chosen where no item is.
        no_purchase_copies: For a log of purchases only: add this many copies of each, in which nothing is bought.
        monotone: How an item's probability may respond to its own numeric features: `decreasing`, `increasing` or
            `none`, such as `{cost: decreasing}`. By default, prices are decreasing.
        split_by: `random`, or `latest` to hold out each customer's latest situations.
        split_fractions: The shares of train, val and test in a split that no column gives.
        split_seed: Seeds the random split, apart from `seed_everything`, so that runs can share one test set.
    """

    task: Task = "single"
    no_purchase: bool = False
    no_purchase_copies: int = 0
    monotone: dict[str, str | None] = field(default_factory=dict)
    split_by: splits.SplitBy = "random"
    split_fractions: list[float] = field(default_factory=lambda: [0.6, 0.2, 0.2])
    split_seed: int = 0

    source_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that hold a path or a data frame."""
    usual_monotone: ClassVar[dict[str, str]] = {}
    """A data set's directions for those of its features that `monotone` does not name."""

    def __post_init__(self) -> None:
        super().__init__()
        if self.no_purchase_copies < 0 or self.split_seed < 0:
            raise ChoiceError("`no_purchase_copies` and `split_seed` must be 0 or more.")
        if self.task not in LABEL_RULES:
            raise ChoiceError(f"`task` must be one of {', '.join(LABEL_RULES)}, not {self.task!r}.")
        if self.split_by not in get_args(splits.SplitBy):
            raise ChoiceError(f"`split_by` must be `random` or `latest`, not {self.split_by!r}.")
        if not isinstance(self.monotone, dict):
            raise ChoiceError("`monotone` must map features to directions, such as {price: decreasing}.")
        self.no_purchase = self.no_purchase or self.no_purchase_copies > 0
        for name in self.source_fields:
            if getattr(self, name) is not None:
                setattr(self, name, frames.hold(getattr(self, name)))
        self.batch_size, self.seed = 256, 0
        self.net: torch.nn.Module | None = None  # whose size limits that of the scoring batches
        self.facts = TableFacts()
        self.given_schema: Schema | None = None  # a trained model's, where the data follows it in place of its own
        self.run_folder: Path | None = None  # where data frames are saved
        self._slicer: Slicer | None = None
        self._stamps: list[Any] | None = None
        self._opened: dict[Schema | None, cache.Encoded] = {}

    @property
    def label_rules(self) -> LabelRules:
        return LABEL_RULES[self.task]

    def rows(self) -> Rows:
        """The labelled rows to train and score on."""
        raise NotImplementedError

    def input_rows(
        self,
        source: Source,
        taken: str | None = None,
        extra: Sequence[str] = (),
        weight: str | bool = False,
        trim: bool = False,
        customers: bool = True,
    ) -> Rows:
        """The rows of a table to predict on, which is laid out as in training. The training files may be gone.

        Args:
            source: The table.
            taken: The column that marks the items already taken.
            extra: Item columns to read as numbers beside the features, such as revenue.
            weight: A column of weights. True means the one of training, if the table has it, times the total of
                the situation's counts, if the model was trained on counts and the table has them.
            trim: Apply those rules of `keep` and `exclude` whose columns the table has. A note gives the count.
            customers: Read the `customer` and `order` columns, if the table has them. Only a history needs them.
        """
        raise NotImplementedError

    def history_rows(self, source: Source) -> Rows:
        """The labelled rows of customers' earlier situations, which are laid out and filtered as in training."""
        raise ChoiceError("This model was trained without `customer`, so it cannot use a history.")

    def input_table(self, source: Source, schema: Schema, **options: Any) -> Table:
        """The checked `input_rows`, with each feature read as in the training of this schema."""
        return check(self.input_rows(source, **options), schema.task, schema.no_purchase, schema)

    def history_table(self, source: Source, schema: Schema) -> Table:
        """The checked `history_rows`, with each feature read as in the training of this schema."""
        return check(self.history_rows(source), schema.task, schema.no_purchase, schema)

    def for_input(self, settings: dict[str, Any]) -> Self:
        """The same layout, with other settings for reading a table to predict on."""
        raise ChoiceError(f"{type(self).__name__} has no settings for reading its input.")

    def learned_facts(self) -> TableFacts:
        """What `rows` has established about the table. It becomes `facts`, here and in every trained model's data."""
        return TableFacts()

    def file_columns(self) -> list[Column]:
        """The file's columns that describe its first situations, used or not, which may show who chooses."""
        return []

    def files(self) -> list[Source]:
        """Every source that `rows` reads."""
        return [getattr(self, name) for name in self.source_fields if getattr(self, name) is not None]

    def settings(self) -> dict[str, Any]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.init}

    def settings_for_run(self) -> dict[str, Any]:
        """The settings without any rows: a data frame is replaced by its file in `run_folder`, or by a placeholder."""
        return self.settings() | {name: frames.file_for(name, self.run_folder) for name in self._frames()}

    def save_frames(self) -> None:
        """Write the data frames into `run_folder`, so that the run can be resumed and scored."""
        assert self.run_folder is not None
        for name, frame in self._frames().items():
            frames.save(frame, frames.file_for(name, self.run_folder))

    def _frames(self) -> dict[str, pl.DataFrame]:
        return {name: value for name, value in self.settings().items() if isinstance(value, pl.DataFrame)}

    def has_digest(self, digest: str) -> bool:
        """Whether the sources hold what they did when a run recorded this digest."""
        self._notice_changes()
        return digest == self.digest or digest == frames.format1_digest(self.files())

    def checked(self) -> Table:
        """The checked table, before it is split."""
        return check(self.rows(), self.task, self.no_purchase, self.given_schema)

    def table(self) -> Table:
        """The checked and split table, read afresh."""
        table = self.checked()
        table = replace(table, split=splits.assign(table, self.split_fractions, self.split_seed, self.split_by))
        if table.roles.outcome != "chosen" and not table.roles.group:
            # The steps of a ranking and the rows of a count share a split, but count as independent choices.
            alone = table.group.max() + 1 + np.arange(len(table))
            table = replace(table, group=np.where(table.customer == STRANGER, alone, table.group))
        return splits.copy_purchases(table, self.no_purchase_copies) if self.no_purchase_copies else table

    def prepare_data(self) -> None:
        """Lightning calls this on one process of each node, which fills the cache for the others."""
        self.setup()

    def setup(self, stage: str | None = None) -> None:
        """Open the encoded data, unless it is open and its files are unchanged."""
        self._notice_changes()
        if not self._opened:
            self.use_schema(self.given_schema)

    def prepare(self, schema: Schema | None = None) -> None:
        """As `use_schema`, but hash the sources again even if they look unchanged."""
        self._stamps = None
        self.use_schema(schema)

    def use_schema(self, schema: Schema | None) -> None:
        """Encode the data with a trained model's scaling and vocabularies, or with None, learn them from the data."""
        self._notice_changes()
        self.given_schema = schema
        if schema not in self._opened:
            encoded = self._opened[schema] = self._open(schema)
            self._opened[encoded.description.schema] = encoded
        encoded = self._opened[schema]
        self._description = description = encoded.description
        self.schema, self.summary, self.facts = description.schema, description.summary, description.facts
        self.dataset, self.leave_one_out = encoded.dataset, description.leave_one_out
        self.use_store(encoded.store)

    def use_store(self, store: Store) -> None:
        """Serve batches from another store of the same situations, such as one with each customer's history."""
        self.store, self._slicer = store, None

    def _notice_changes(self) -> None:
        if self._stamps != (stamps := sources.stamps(self.files())):
            self.digest = frames.digest(self.files())
            self._stamps, self._opened = stamps, {}

    def _open(self, schema: Schema | None) -> cache.Encoded:
        if schema is not None and None not in self._opened and (learned := self._cache_entry(None)).is_intact():
            encoded = learned.read()
            if encoded.description.schema == schema:  # as when a run is scored on its own data
                return encoded
        return self._cache_entry(schema).read_or_build(lambda: self._encode(schema))

    def _cache_entry(self, schema: Schema | None) -> cache.Entry:
        # The reading code is part of the key, so that an upgrade or an edited recipe never meets a stale store.
        own_file = getattr(sys.modules[type(self).__module__], "__file__", None)
        code = [*sorted(Path(__file__).parent.rglob("*.py")), schema_module.__file__, *filter(None, [own_file])]
        # The digest covers the sources' content in order, and this says which setting each one belongs to.
        settings = self.settings() | {name: getattr(self, name) is not None for name in self.source_fields}
        parts = type(self).__qualname__, settings, schema, self.digest, sources.digest(code)
        return cache.Entry(xxhash.xxh3_128(repr(parts).encode()).hexdigest())

    def _encode(self, given: Schema | None) -> tuple[cache.Description, Store, pl.Series]:
        table = self.table()
        if sources.stamps(self.files()) != self._stamps:
            raise ChoiceError(f"{table.name} changed while it was being read. Run again once it is complete.")
        schema = given or learn_schema(table, self.task, self.no_purchase, self.no_purchase_copies > 0)
        store, directions = encode(table, schema), ""
        if given is None:
            usual = {name: word for name, word in self.usual_monotone.items() if name in table.item_features}
            stated = {name: str(word) for name, word in self.monotone.items()}
            schema, directions = with_directions(schema, table, store, usual | stated)
        facts = replace(self.learned_facts(), **evidence.gaps(table))
        if facts.always_bought and self.no_purchase:
            note = "`no_purchase` is on, but every situation has a purchase, so a model learns that nobody leaves."
            table = replace(table, notes=[*table.notes, note])
        description = cache.Description(
            schema,
            summarise(table, store, schema, self.file_columns) | {"directions": directions},
            facts,
            leave_one_out=self.label_rules.steps and not table.roles.taken,
            ranked=table.roles.outcome == "rank",
        )
        return description, store, table.situation.text()

    def situation_ids(self) -> pl.Series:
        """[N] the id of each situation in `store`, as text."""
        return pl.Series(self.dataset.data.column("situation"))

    def choosers(self) -> np.ndarray:
        """[N] codes from 0 that are equal for the situations of one customer, or failing that, of one ranking."""
        alone = self.situation_ids().rle_id().to_numpy() if self._description.ranked else np.arange(len(self.store))
        customer = self.store.customer
        return np.unique(np.where(customer == STRANGER, -1 - alone.astype(np.int64), customer), return_inverse=True)[1]

    def clusters(self) -> torch.Tensor | None:
        """Each situation's group, where some share one: those are not independent."""
        group = self.store.group
        return torch.tensor(group) if len(np.unique(group)) < len(group) else None

    def batches(self, split: str, training: bool = False, device: torch.device = CPU) -> Batches:
        """This rank's batches of a split. They are the same on every pass, unless they are for `training`."""
        trainer = self.trainer
        device = trainer.strategy.root_device if trainer else device
        if self._slicer is None or self._slicer.device != device:
            self._slicer = Slicer(self.store, device)
        return Batches(
            self._slicer,
            np.flatnonzero(self.store.split == splits.SPLITS.index(split)),
            batch_size=self.batch_size if training else None,
            leave_one_out=self.leave_one_out,
            seed=self.seed if training else self.split_seed,
            rank=trainer.global_rank if trainer else 0,
            world_size=trainer.world_size if trainer else 1,
            net=self.net,
        )

    def sample(self, split: str, rows: int) -> list[Batch]:
        """A split's situations that have weight, or a random part with about so many rows. All ranks get the same."""
        whole = self.batches(split)
        situations = whole.situations[self.store.weight[whole.situations] > 0]
        situations = np.random.default_rng(self.split_seed).permutation(situations)
        sizes = self.store.sizes[situations]
        return list(replace(whole, situations=situations[sizes.cumsum() - sizes < rows], rank=0, world_size=1))

    def train_dataloader(self) -> Batches:
        return self.batches("train", training=True)

    def val_dataloader(self) -> Batches:
        """An in-sample fit validates on its training rows."""
        return self.batches("val" if self.summary["splits"]["val"] else "train")

    def test_dataloader(self) -> Batches:
        return self.batches("test")

    def predict_dataloader(self) -> Batches:
        """The situations of all splits."""
        return replace(self.batches("test"), situations=np.arange(len(self.store)))

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # batches are made on their device
