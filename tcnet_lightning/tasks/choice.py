"""The tasks that choose one item from the candidates."""

from torch import Tensor
from torchmetrics import Metric

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.tasks.base import ChoiceTask, Net, log_softmax, mix
from tcnet_lightning.tasks.metrics import ChoiceScores


class SoftmaxTask(ChoiceTask):
    """A softmax over the candidates, trained by cross-entropy."""

    def loss(self, net: Net, batch: Batch) -> Tensor:
        return -log_softmax(self.utilities(net, batch), batch.candidates).masked_fill(~batch.chosen, 0).sum(2).mean(0)

    def log_probabilities(self, net: Net, batch: Batch) -> Tensor:
        return mix(log_softmax(self.utilities(net, batch), batch.candidates))

    def probabilities(self, net: Net, batch: Batch) -> Tensor:
        return self.log_probabilities(net, batch).exp()

    def new_scores(self) -> Metric:
        return ChoiceScores(ranking=self.stepwise, panel=self.schema.panel)

    def score(self, scores: Metric, net: Net, batch: Batch) -> None:
        scores.update(self.log_probabilities(net, batch), batch)

    def headline_losses(self, net: Net, batch: Batch) -> Tensor:
        return -self.log_probabilities(net, batch).masked_fill(~batch.chosen, 0).sum(1)


class SingleChoice(SoftmaxTask):
    """`single`: one item of the assortment."""

    single_choice = True


class NextItem(SoftmaxTask):
    """`sequential`: the next item, given those already taken."""

    stepwise = True
    shares_title = "Shares of the next item"
