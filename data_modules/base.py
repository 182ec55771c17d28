"""The LightningDataModule that every layout and data set builds on."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

import numpy as np
import polars as pl
import torch
import xxhash
from filelock import FileLock
from lightning.pytorch import LightningDataModule

from tcnet_lightning.core import console
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import cache_dir, write_text
from tcnet_lightning.core.schema import Schema, Task
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.profiling import evidence
from tcnet_lightning.data_modules.profiling.directions import with_directions
from tcnet_lightning.data_modules.profiling.summary import summarise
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
        if self.split_by not in get_args(splits.SplitBy):
            raise ChoiceError(f"`split_by` must be `random` or `latest`, not {self.split_by!r}.")
        if not isinstance(self.monotone, dict):
            raise ChoiceError("`monotone` must map features to directions, such as {price: decreasing}.")
        self.no_purchase = self.no_purchase or self.no_purchase_copies > 0
        for name in self.source_fields:
            if getattr(self, name) is not None:
                setattr(self, name, sources.pin(getattr(self, name)))
        self.batch_size, self.seed = 256, 0
        self.remembered: dict[str, Any] = {}
        self._slicer: Slicer | None = None
        self._stamps: list[Any] | None = None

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
    ) -> Rows:
        """The rows of a table to predict on, which is laid out as in training. The training files may be gone.

        Args:
            source: The table.
            taken: The column that marks the items already taken.
            extra: Item columns to read as numbers beside the features, such as revenue.
            weight: A column of weights. True means the one of training, if the table has it, times the total of
                the situation's counts, if the model was trained on counts and the table has them.
            trim: Apply those rules of `keep` and `exclude` whose columns the table has. A note gives the count.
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

    def to_remember(self) -> dict[str, Any]:
        """Plain values, known once `rows` has run, that `input_rows` will find in `remembered`."""
        return {}

    def files(self) -> list[str]:
        """Every file that `rows` reads."""
        return [getattr(self, name) for name in self.source_fields if getattr(self, name) is not None]

    def settings(self) -> dict[str, Any]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.init}

    def checked(self) -> Table:
        """The checked table, before it is split."""
        return check(self.rows(), self.task, self.no_purchase)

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
        """Lightning calls this on one process of each node, which so fills the cache for the others."""
        self.setup()

    def setup(self, stage: str | None = None) -> None:
        """Open the encoded data, unless it is open and its files are unchanged."""
        if self._stamps != sources.stamps(self.files()):
            self.prepare()

    def use_schema(self, schema: Schema) -> None:
        """Encode the data with a trained model's scaling and vocabularies."""
        if schema != self.schema:
            self.prepare(schema)

    def use_store(self, store: Store) -> None:
        """Serve batches from another store of the same situations, such as one with each customer's history."""
        self.store, self._slicer = store, None

    def prepare(self, schema: Schema | None = None) -> None:
        """Map the encoded data from the cache. Of the processes that find it missing, one writes it.

        Args:
            schema: A trained model's scaling and vocabularies, to use in place of learning them.
        """
        stamps, self.digest = sources.stamps(self.files()), sources.digest(self.files())
        path = cache_dir() / "stores" / f"{self._cache_key(schema)}.arrow"
        described = path.with_suffix(".json")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not (described.exists() and path.exists()):
                with console.progress() as bar:
                    bar.add_task("Reading and checking the data", total=None)
                    write_text(described, json.dumps(self._write_store(path, schema, stamps)))
        saved = json.loads(described.read_text(encoding="utf-8"))
        self.schema, self.summary = Schema.from_dict(saved["schema"]), saved["summary"]
        self.remembered = saved["remembered"]
        self.leave_one_out: bool = saved["leave_one_out"]
        self._ranked: bool = saved["ranked"]
        self.store, self.dataset = Store.open(path)
        self._slicer, self._stamps = None, stamps

    def _cache_key(self, schema: Schema | None) -> str:
        # The reading code is part of the key, so that an upgrade or an edited recipe never meets a stale store.
        own_file = getattr(sys.modules[type(self).__module__], "__file__", None)
        code = [*sorted(Path(__file__).parent.rglob("*.py")), *filter(None, [own_file])]
        settings = {name: value for name, value in self.settings().items() if name not in self.source_fields}
        parts = type(self).__qualname__, settings, schema, self.digest, sources.digest(code)
        return xxhash.xxh3_128(repr(parts).encode()).hexdigest()

    def _write_store(self, path: Path, schema: Schema | None, stamps: list[Any]) -> dict[str, Any]:
        table = self.table()
        if sources.stamps(self.files()) != stamps:
            raise ChoiceError(f"{table.name} changed while it was being read. Run again once it is complete.")
        learn = schema is None
        schema = schema or learn_schema(table, self.task, self.no_purchase, self.no_purchase_copies > 0)
        store, directions = encode(table, schema), ""
        if learn:
            usual = {name: word for name, word in self.usual_monotone.items() if name in table.item_features}
            given = {name: str(word) for name, word in self.monotone.items()}
            schema, directions = with_directions(schema, table, store, usual | given)
        store.save(path, table.situation.text())
        gaps = evidence.gaps(table)
        if gaps["always_bought"] and self.no_purchase:
            note = "`no_purchase` is on, but every situation has a purchase, so a model learns that nobody leaves."
            table = replace(table, notes=[*table.notes, note])
        return {
            "schema": asdict(schema),
            "summary": summarise(table, store, schema) | {"directions": directions},
            "remembered": self.to_remember() | gaps,
            "leave_one_out": self.task == "sequential" and not table.roles.taken,
            "ranked": table.roles.outcome == "rank",
        }

    def situation_ids(self) -> pl.Series:
        return pl.Series(self.dataset.data.column("situation"))

    def choosers(self) -> np.ndarray:
        """[N] codes from 0 that are equal for the situations of one customer, or failing that, of one ranking."""
        alone = self.situation_ids().rle_id().to_numpy() if self._ranked else np.arange(len(self.store))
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
        """An in-sample fit is steered by its training rows."""
        return self.batches("val" if self.summary["splits"]["val"] else "train")

    def test_dataloader(self) -> Batches:
        return self.batches("test")

    def predict_dataloader(self) -> Batches:
        """The situations of all splits."""
        return replace(self.batches("test"), situations=np.arange(len(self.store)))

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # it is made there
