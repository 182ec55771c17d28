"""Muon (Jordan et al., 2024) for weight matrices and AdamW for the rest, as the one optimiser that Lightning steps.

`torch.optim.Muon` takes nothing but single matrices, and works in bfloat16, which most processors only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.99
WARM_UP_STEPS = 30


def orthogonalised(matrices: Tensor) -> Tensor:
    """Matrices [N, rows, columns] with their singular values moved to about 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """`matrices` may be stacks of matrices. They alone have weight decay, and their steps are as large as Adam's."""

    def __init__(self, matrices: Iterable[Tensor], others: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        groups = [
            {"params": list(matrices), "orthogonal": True, "weight_decay": weight_decay},
            {"params": list(others), "orthogonal": False, "weight_decay": 0.0},
        ]
        super().__init__(groups, {"lr": lr, "steps": 0})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [each for each in group["params"] if each.grad is not None]:
                    self._update(group, weights)
        return loss

    def _update(self, group: dict[str, Any], weights: list[Any]) -> None:
        steps = group["steps"] = group["steps"] + 1
        rate, gradients = group["lr"] * min(steps / WARM_UP_STEPS, 1), [each.grad for each in weights]
        means = self._average("mean", weights, gradients, MOMENTUM)
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        if not group["orthogonal"]:
            squares = self._average("square", weights, torch._foreach_mul(gradients, gradients), SQUARES_MOMENTUM)
            roots = torch._foreach_sqrt(squares)
            torch._foreach_add_(roots, 1e-8)
            unbiased = (1 - SQUARES_MOMENTUM**steps) ** 0.5 / (1 - MOMENTUM**steps)
            torch._foreach_addcdiv_(weights, means, roots, -rate * unbiased)
            return
        by_shape = defaultdict(list)  # small matrices cost more in calls than in arithmetic
        for weight, mean in zip(weights, means, strict=True):
            by_shape[weight.shape].append((weight, mean))
        for shape, pairs in by_shape.items():
            alike, momenta = zip(*pairs, strict=True)
            updates = orthogonalised(torch.stack(momenta).flatten(0, -3)).reshape(-1, *shape)
            torch._foreach_add_(alike, updates.unbind(), alpha=-rate * 0.2 * max(shape[-2:]) ** 0.5)

    def _average(self, name: str, weights: list[Tensor], values: Any, momentum: float) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        averages = [self.state[weight][name] for weight in weights]
        torch._foreach_lerp_(averages, values, 1 - momentum)
        return averages
