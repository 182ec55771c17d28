"""What a model family defines, and how a model is built from that, saved and loaded."""

import copy
import json
import os
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from tcnet_lightning.checkpoints import files, objects
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema, Task
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.models.warm_start import WarmStart
from tcnet_lightning.tasks.base import ChoiceTask
from tcnet_lightning.tasks.baskets import ThresholdBaskets
from tcnet_lightning.tasks.choice import NextItem, SingleChoice

TASKS: dict[Task, type[ChoiceTask]] = {"single": SingleChoice, "sequential": NextItem, "multi": ThresholdBaskets}


class ModelDefinition(LightningModule):
    """The part of `ChoiceModel` that needs no Trainer."""

    tasks: ClassVar[tuple[Task, ...]] = ("single", "sequential", "multi")
    replicate_scale: float = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)  # those of the subclass
        self.seed = 0
        self.recipe_changes: dict[str, Any] = {}
        self.initialised_from: WarmStart | None = None
        self.trained_on: dict[str, Any] | None = None  # the data's description, once there are weights worth keeping

    # What a model family defines. Only `build` is required.

    def resolve(self, schema: Schema) -> dict[str, Any]:
        """Settings that follow from the data. Checkpoints record them, and `build` finds them in `architecture`."""
        return {}

    def build(self, schema: Schema) -> nn.Module:
        """A net that maps a `Batch` to utilities [B, L], or to [M, B, L] for an ensemble of M members."""
        raise ChoiceError(f"{type(self).__name__} needs a method `build(self, schema)` that returns its net.")

    def build_task(self, schema: Schema) -> ChoiceTask:
        return TASKS[schema.task](schema)

    def default_recipe(self, schema: Schema) -> Recipe:
        return Recipe()

    def default_precision(self, device: str) -> str:
        """Lightning's name for the precision in which `tc.fit` trains, on `cpu` or `cuda`."""
        return "32-true"

    def before_training(self, data: ChoiceData) -> None:
        """Called on every rank before the first epoch. A resumed run skips it."""

    def after_training(self, data: ChoiceData) -> None:
        """Called on every rank, once the best epoch's weights are back in place."""

    def with_history(self, store: Store) -> Store:
        """The store with this model's summaries of each customer's earlier choices."""
        return store

    def why_no_intervals(self) -> str | None:
        """None for a model that has `replicates`."""
        return f"{type(self).__name__} has no method for intervals. TCNet and the logits do."

    def replicates(self, batch: Batch) -> Tensor:
        """[D, B, L] the probabilities under D perturbed copies of the model, which are the same on every call.

        A statistic's variance is `replicate_scale` times the sum of its squared changes over the copies.
        """
        raise ChoiceError(self.why_no_intervals())

    def show(self) -> None:
        """Print what the trained model has to say of itself, above its scores."""

    # What users call.

    def forward(self, batch: Batch) -> Tensor:
        """Utilities [M, B, L]. Training and scoring call the net itself, so change them in `build`."""
        return self.task.utilities(self.net, batch)

    def probabilities(self, batch: Batch) -> Tensor:
        """[B, L] each item's probability of being chosen."""
        return self.task.probabilities(self.net, batch)

    def with_recipe(self, **changes: Any) -> Self:
        """Replace parts of the model's own `Recipe`, such as `learning_rate=0.01`."""
        Recipe(**changes)  # which checks them
        self.recipe_changes |= changes
        return self

    def init_from(self, trained: "ModelDefinition | str | os.PathLike[str]") -> Self:
        """Start the next fit from the weights of a trained model, a checkpoint or a run folder."""
        model = trained if isinstance(trained, ModelDefinition) else self.load_from_checkpoint(trained)
        self.initialised_from, self.trained_on = model._as_start(), None
        return self

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: Any = None, **settings: Any
    ) -> Self:
        """Load a checkpoint of any release, or a run folder's best one, as the class that was saved."""
        path = files.locate(checkpoint_path)
        saved = files.read(path)
        model = objects.instantiate(saved["model"], ModelDefinition, path, settings, expected=cls)
        model.restore(saved)
        return model.eval().to(map_location or "cpu")

    def require_trained(self) -> None:
        if self.trained_on is None:
            raise ChoiceError(
                f"This {type(self).__name__} has not been trained in this process. Fit it first, or load a checkpoint."
            )

    # Building.

    def _as_start(self) -> WarmStart:
        self.require_trained()
        net = copy.deepcopy(self.net).cpu()
        return WarmStart(objects.describe_model(self), self.architecture, net, self.task, self._training_facts())

    def _training_facts(self) -> TableFacts:
        return TableFacts.from_json(self.trained_on["remembered"]) if self.trained_on else TableFacts()

    def starting_point(self) -> WarmStart | None:
        """What the next fit starts from. A model that is trained already starts from its own weights."""
        return self.initialised_from if self.trained_on is None else self._as_start()

    def _require_task(self, schema: Schema) -> None:
        if schema.task not in self.tasks:
            raise ChoiceError(
                f"{type(self).__name__} cannot serve the task `{schema.task}`, only {' and '.join(self.tasks)}."
            )

    def attach(self, schema: Schema, architecture: dict[str, Any] | None = None) -> None:
        """Make the net, the task and the recipe for data of this schema."""
        self._require_task(schema)
        self.schema = schema
        self.architecture = self.resolve(schema) if architecture is None else architecture
        self.task = self.build_task(schema)
        self.net = self.build(schema)
        self.train(self.training)  # a new module is in training mode, even where this one is not
        self.recipe = replace(self.default_recipe(schema), **self.recipe_changes)

    def build_for(self, data: ChoiceData) -> None:
        """Make the initial weights for a fit to this data. If the data is refused, a trained model stays so."""
        data.use_schema(None)
        self._require_task(data.schema)
        start, architecture = self.starting_point(), None
        if start:
            directions = data.summary["directions"]  # only the data's own schema comes with this note
            data.use_schema(start.extend(data.schema, data.facts))
            data.summary = data.summary | {"directions": directions}
            architecture = start.architecture if start.description == objects.describe_model(self) else None
        self.initialised_from, self.trained_on = start, None
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))  # where `seed_everything` keeps it
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            self.attach(data.schema, architecture)
        self.inherited_share = start.copy_to(self.net, self.schema) if start else 0.0
        self.learns_from_probabilities = bool(start and self.inherited_share < 0.5 and start.can_teach(self.task))
        data.batch_size, data.seed = self.recipe.batch_size, self.seed

    def serve(self, data: ChoiceData) -> None:
        """Have the data give batches as this model needs them: with its scaling, its codes and its history."""
        data.use_schema(self.schema)
        self._training_facts().refuse_other_units(data.facts)
        data.net = self.net
        data.use_store(self.with_history(data.store))

    # Saving and restoring.

    def contents(self) -> dict[str, Any]:
        """All that a checkpoint needs besides the weights, as plain values and tensors."""
        self.require_trained()
        weights = self.state_dict().keys()
        return files.HEADER | {
            "model": objects.describe_model(self),
            "architecture": self.architecture,
            "encodings": {name: buffer for name, buffer in self.named_buffers() if name not in weights},
            "schema": json.dumps(asdict(self.schema)),  # one string, because pickling a large vocabulary is slow
            "data": self.trained_on,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Become the model of a checkpoint in today's format."""
        with torch.random.fork_rng(devices=[]):
            self.attach(Schema.from_dict(json.loads(saved["schema"])), saved["architecture"])
        try:
            self.load_state_dict(saved["state_dict"])
            for name, values in saved["encodings"].items():
                owner, _, attribute = name.rpartition(".")
                self.get_submodule(owner).register_buffer(attribute, values.cpu(), persistent=False)
        except (RuntimeError, AttributeError, KeyError) as error:
            raise ChoiceError(f"The checkpoint's weights do not fit {type(self).__name__} as it is now.") from error
        self.trained_on = saved["data"]
