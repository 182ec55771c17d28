"""The training recipe that the paper's baselines share."""

from math import ceil

from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.schema import Schema


class Baseline(ChoiceModel):
    def default_recipe(self, schema: Schema) -> Recipe:
        """Lengths are set in steps, so that a small table trains to convergence as a large one does."""

        def epochs(steps: int) -> int:
            return ceil(steps / ceil(max(schema.situations, 1) / Recipe.batch_size))

        return Recipe(
            learning_rate=0.01,
            weight_decay=0.1,
            averaging=epochs(30),
            patience=max(min(epochs(150), 30), 4),
            max_epochs=max(min(epochs(3000), 300), 50),
        )
