"""The base class of models that are solved to convergence, such as the logits."""

from dataclasses import replace

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.recipe import Recipe


class SolvedModel(ChoiceModel):
    """Training is one step, which runs the solver over all training rows. Validation and checkpoints follow it."""

    def solve(self, data: ChoiceData) -> float:
        """Set the weights to the solution, and give the mean training loss there. It is called on every rank."""
        raise NotImplementedError

    def default_recipe(self, schema: Schema) -> Recipe:
        return Recipe(max_epochs=1)

    def build_for(self, data: ChoiceData) -> None:
        """The solution depends neither on a starting point nor on a recipe."""
        self.initialised_from = self.trained_on = None
        super().build_for(data)
        self.recipe = replace(self.recipe, averaging=0.0)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.trainer.accumulate_grad_batches = 1
            self.trainer.fit_loop.min_epochs = 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Lightning counts a step, and so saves a checkpoint, only where an optimiser has taken one."""
        return torch.optim.SGD(self.parameters())

    def training_step(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            loss = self.solve(self.data)
        self.serve(self.data)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        self.trainer.should_stop = True
        # At the solution the gradient is zero, for every weight that DDP expects one of.
        return loss + 0 * torch.cat([weights.flatten() for weights in self.parameters()]).nan_to_num().sum()
