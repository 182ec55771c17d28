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

    def starting_point(self) -> None:
        """The solution depends on none."""

    def build_for(self, data: ChoiceData) -> None:
        super().build_for(data)
        self.recipe, self._solved = replace(self.recipe, averaging=0.0), False

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.trainer.accumulate_grad_batches = self.trainer.check_val_every_n_epoch = 1
            self.trainer.fit_loop.min_epochs = 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Lightning counts a step, and so saves a checkpoint, only where an optimiser has taken one."""
        return torch.optim.SGD(self.parameters())

    def _require_steps_left(self) -> None:
        """It needs none: see `_finish`."""

    def training_step(self, batch: Batch) -> Tensor:
        loss = self._solve()
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        self.trainer.should_stop = True
        # At the solution the gradient is zero, for every weight that DDP expects one of.
        return loss + 0 * torch.cat([weights.flatten() for weights in self.parameters()]).nan_to_num().sum()

    def _solve(self) -> float:
        with self._full_precision():
            loss = self.solve(self.data)
        self.serve(self.data)
        self._solved = True
        return loss

    def _finish(self) -> None:
        if not (self._solved or self.trainer.ckpt_path):  # the Trainer took no step, as on its second `fit`
            self._solve()
        super()._finish()
