"""Training steps as CUDA graphs. A step is some hundred small kernels, and launching them takes longer than they do."""

from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor

from tcnet_lightning.batch import Batch

MOST_GRAPHS = 256


@dataclass(frozen=True)
class _Step:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor
    gradients: tuple[Tensor | None, ...]


class GraphedSteps(SingleDeviceStrategy):
    """One GPU. The forward and backward pass is recorded once for each shape of batch, and replayed.

    Buckets keep the same shapes in every epoch. The model's step must not read a tensor's value on the host.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.steps: dict[torch.Size, _Step] = {}
        self.replayed: _Step | None = None

    def on_train_start(self) -> None:
        assert self.lightning_module is not None
        self.parameters = [parameter for parameter in self.lightning_module.parameters() if parameter.requires_grad]
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(self.root_device)

    def training_step(self, batch: Batch) -> Any:  # type: ignore[override]
        batch = replace(batch, twins=None)  # their number varies, and a GPU has arithmetic to spare
        shape = batch.offered.shape
        if shape not in self.steps and len(self.steps) < MOST_GRAPHS:
            self.steps[shape] = self._record(batch)
        step = self.replayed = self.steps.get(shape)
        if step is None:
            return super().training_step(batch)
        torch._foreach_copy_(step.inputs, _tensors(batch))
        step.graph.replay()
        return step.loss.clone()

    def backward(self, closure_loss: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.replayed is None:
            return super().backward(closure_loss, *args, **kwargs)
        for parameter, gradient in zip(self.parameters, self.replayed.gradients, strict=True):
            parameter.grad = gradient
        return closure_loss

    def _record(self, batch: Batch) -> _Step:
        batch = batch.select(torch.arange(len(batch), device=self.root_device))  # a copy, for the graph to keep

        def step() -> tuple[Tensor, tuple[Tensor | None, ...]]:
            loss: Any = SingleDeviceStrategy.training_step(self, batch)
            gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True)
            return loss.detach(), tuple(None if g is None else g.contiguous() for g in gradients)

        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self.root_device)
        self.stream.wait_stream(current)
        # The warm-up must not use up random numbers: a resumed run records at other moments than an unbroken one.
        with torch.cuda.stream(self.stream), torch.random.fork_rng([self.root_device]):
            step()
            graph.capture_begin(self.pool)
            loss, gradients = step()
            graph.capture_end()
        current.wait_stream(self.stream)
        return _Step(graph, _tensors(batch), loss, gradients)

    def teardown(self) -> None:
        self.steps, self.replayed = {}, None
        super().teardown()


def _tensors(batch: Batch) -> list[Tensor]:
    return [getattr(batch, field.name) for field in fields(batch) if field.name != "twins"]
