"""Appendix D.2's two simulated examples, in which item A' boosts item A."""

from typing import Any, Literal

import numpy as np
import polars as pl

ITEMS = ("A", "A'", "B", "L")
BOOST_COLUMNS: dict[str, Any] = {
    "situation": "situation",
    "item": "item",
    "chosen": "chosen",
    "taken": "taken",
    "task": "sequential",
}
"""The arguments of a `LongTable` of these steps."""


def simulate_boosts(example: Literal[1, 2], situations: int = 24_000, seed: int = 0) -> pl.DataFrame:
    """Simulated steps as a long table. `true_probability` is what a perfect model would say.

    A, A' and B are each offered, and then still a candidate, with probability 0.5. L, to leave, always is both.
    Every logit is 1, but A's is 100 while A' is a candidate (example 1), or once A' has been taken (example 2).
    """
    random = np.random.default_rng([example, seed])
    offered, kept = random.random((2, situations, len(ITEMS))) < [0.5, 0.5, 0.5, 1]
    candidates, taken = offered & kept, offered & ~kept
    logits = np.where(candidates, 1.0, -np.inf)
    logits[:, 0] += 99 * (candidates if example == 1 else taken)[:, 1]
    probability = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    choice = (logits + random.gumbel(size=logits.shape)).argmax(1)
    situation, item = offered.nonzero()
    return pl.DataFrame(
        {
            "situation": situation + 1,
            "item": np.array(ITEMS)[item],
            "taken": taken[offered].astype(np.int8),
            "chosen": (item == choice[situation]).astype(np.int8),
            "true_probability": probability[offered],
        }
    )
