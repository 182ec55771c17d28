"""The training recipe that the paper's baselines share."""

from math import ceil
from typing import Any

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.recipe import Recipe
from tcnet_lightning.nets.inputs.rows import uses_ids

BATCH_SIZE = 256
LINEAR_RATE = 0.02  # a net without hidden layers needs larger weights, and so larger steps


class Baseline(ChoiceModel):
    item_ids: bool | None

    def resolve(self, schema: Schema) -> dict[str, Any]:
        if (width := self.hparams.get("hidden_dim", 1)) < 1:
            raise ChoiceError(f"`hidden_dim` must be 1 or more, not {width}.")
        return {"item_ids": uses_ids(schema, self.item_ids)}

    def default_recipe(self, schema: Schema) -> Recipe:
        """Lengths are set in steps, so that small tables converge too. Weight decay fades as the table grows,
        and again once there are more situations than weights."""
        situations, weights = max(schema.situations, 1), sum(each.numel() for each in self.net.parameters())
        steps_per_epoch = ceil(situations / BATCH_SIZE)

        def epochs(steps: int) -> int:
            return ceil(steps / steps_per_epoch)

        return Recipe(
            batch_size=BATCH_SIZE,
            learning_rate=0.005,
            weight_decay=min(8 / steps_per_epoch, 2.0) * min(weights / situations, 1.0),
            averaging=epochs(30),
            patience=max(min(epochs(150), 30), 4),
            max_epochs=max(min(epochs(3000), 300), 50),
        )
