"""An exponential moving average of a model's weights.

Lightning's `WeightAveraging` copies the whole module before its net has its final buffers, and swaps those too.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage:
    """From validation until the next step the model holds the average, so that is what checkpoints get."""

    def __init__(self) -> None:
        self.weights: list[Tensor] = []
        self.spare: list[Tensor] = []  # whichever of the average and the trained weights the model does not hold
        self.applied = False

    def follow(self, parameters: Iterable[Tensor]) -> None:
        self.weights = [parameter.data for parameter in parameters if parameter.requires_grad]
        spare = zip(self.spare or self.weights, self.weights, strict=True)
        self.spare = [values.to(weights.device, copy=True) for values, weights in spare]

    def update(self, steps: float) -> None:
        """Move the average toward the weights, so that it spans about so many steps."""
        if self.weights:
            get_ema_multi_avg_fn(1 - 1 / max(steps, 1))(self.spare, self.weights, None)

    def apply(self, wanted: bool) -> None:
        """Give the model the average, or its trained weights back."""
        if self.weights and self.applied != wanted:
            held = [weights.clone() for weights in self.weights]
            with torch.no_grad():
                for weights, spare in zip(self.weights, self.spare, strict=True):
                    weights.copy_(spare)
            self.spare, self.applied = held, wanted

    def state_dict(self) -> dict[str, Any]:
        return {"spare": self.spare, "applied": self.applied}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.spare, self.applied = state["spare"], state["applied"]
