"""Replays a training step's forward and backward pass as one CUDA graph.

A choice model's step is hundreds of tiny kernels, so a GPU spends most of it waiting for Python to launch them.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.tasks.base import ChoiceTask

PLAIN_STEPS = 3  # with each shape of batch, before it is worth recording
MAX_GRAPHS = 256


def step_loss(net: nn.Module, task: ChoiceTask, batch: Batch) -> Tensor:
    return (task.loss(net, batch) * batch.weight).sum()


class StepLoss(nn.Module):
    """`step_loss` as a module, whose parameters can be swapped for one call."""

    def __init__(self, net: nn.Module, task: ChoiceTask) -> None:
        super().__init__()
        self.net, self.task = net, task

    def forward(self, batch: Batch) -> Tensor:
        return step_loss(self.net, self.task, batch)

    def is_recordable(self) -> bool:
        """A graph skips Python. That is safe for this package's nets and tasks, and unknown for a user's own."""
        return all(type(module).__module__.startswith(("torch.", "tcnet_lightning.")) for module in self.modules())


class GraphedLoss:
    """Gives the loss of a `StepLoss`, and the same gradients, with one graph for each common shape of batch."""

    def __init__(self, loss: StepLoss) -> None:
        self.loss, self.parameters = loss, dict(loss.named_parameters())
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.steps: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, _Recording] = {}

    def __call__(self, batch: Batch) -> Tensor:
        weights = tuple((each.data_ptr(), each.requires_grad) for each in self.parameters.values())
        key = self.loss.net.training, weights, tuple(each.shape for each in batch.tensors())
        self.steps[key] += 1
        if self.steps[key] == PLAIN_STEPS + 1 and len(self.recordings) < MAX_GRAPHS:
            self.recordings[key] = _Recording(self, batch)
        recording = self.recordings.get(key)
        return recording.replay(batch) if recording else self.loss(batch)


class _Recording:
    """All graphs share one pool of memory, so their results must be copied before another one is replayed."""

    def __init__(self, owner: GraphedLoss, batch: Batch) -> None:
        self.batch, self.graph = batch.map(torch.clone), torch.cuda.CUDAGraph()
        # New leaves on the same memory, since autograd and DDP tie the parameters themselves to the default stream.
        leaves = {name: each.detach().requires_grad_() for name, each in owner.parameters.items() if each.requires_grad}

        def step() -> tuple[Tensor, dict[str, Tensor]]:
            with torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False):
                loss = torch.func.functional_call(owner.loss, leaves, (self.batch,))
            with torch.autocast("cuda", enabled=False):
                gradients = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
            used = zip(leaves, gradients, strict=True)
            return loss.detach(), {name: each.flatten() for name, each in used if each is not None}

        torch.cuda.synchronize()
        with torch.random.fork_rng([batch.item.device]), torch.cuda.stream(owner.stream):
            if not owner.recordings:
                step()  # libraries set themselves up on a stream's first use, which cannot be recorded
            self.graph.capture_begin(owner.pool, capture_error_mode="thread_local")
            self.value, gradients = step()
            self.gradient = torch.cat(list(gradients.values()))
            self.graph.capture_end()
        torch.cuda.synchronize()
        self.parameters = [owner.parameters[name] for name in gradients]

    def replay(self, batch: Batch) -> Tensor:
        for recorded, new in zip(self.batch.tensors(), batch.tensors(), strict=True):
            if new.numel():
                recorded.copy_(new)
        self.graph.replay()
        return _WithGradient.apply(self.value.clone(), self.gradient.clone(), *self.parameters)


class _WithGradient(torch.autograd.Function):
    """A loss whose gradient in the parameters is known already, as one flat tensor."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradient: Tensor, *parameters: Tensor) -> Tensor:
        ctx.gradient, ctx.shapes = gradient, [each.shape for each in parameters]
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        parts = (scale * ctx.gradient).split([shape.numel() for shape in ctx.shapes])
        return None, None, *map(Tensor.view, parts, ctx.shapes)
