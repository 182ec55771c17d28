"""Teaches a net an older model's probabilities, where that model's weights do not fit it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import UNKNOWN, CategoricalFeature, Schema
from tcnet_lightning.tasks.base import ChoiceTask, log_softmax

STEPS, BATCH_SIZE, RATE = 150, 128, 0.01
ROWS = 100_000  # of the new data, on which the two are compared


def distil(
    net: nn.Module, task: ChoiceTask, teacher: nn.Module, old_task: ChoiceTask, batches: Sequence[Batch]
) -> None:
    """Minimise the cross-entropy from the teacher's probabilities. The batches extend the teacher's schema."""
    parts = [batch.select(part) for batch in batches for part in torch.randperm(len(batch)).split(BATCH_SIZE)]
    with torch.no_grad():
        targets = [old_task.probabilities(teacher, _as_known(part, old_task.schema)) for part in parts]
    optimizer = torch.optim.Adam([weights for weights in net.parameters() if weights.requires_grad], RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for part, target in islice(cycle(zip(parts, targets, strict=True)), STEPS):
        log_probabilities = log_softmax(task.utilities(net, part), part.candidates).masked_fill(~part.candidates, 0)
        optimizer.zero_grad()
        (-(log_probabilities * target).sum(2).mean()).backward()
        optimizer.step()
        schedule.step()
    optimizer.zero_grad()


def _as_known(batch: Batch, old: Schema) -> Batch:
    """The batch without the features that came later, and with the later ids and levels as unknown."""

    def known(codes: Tensor, features: Sequence[CategoricalFeature]) -> Tensor:
        codes = codes[..., : len(features)]
        return codes.where(codes < codes.new_tensor([len(feature) for feature in features]), UNKNOWN)

    return replace(
        batch,
        item=known(batch.item[..., None], [old.items])[..., 0],
        item_numbers=batch.item_numbers[..., : len(old.item_numbers)],
        item_codes=known(batch.item_codes, old.item_codes),
        customer_numbers=batch.customer_numbers[:, : len(old.customer_numbers)],
        customer_codes=known(batch.customer_codes, old.customer_codes),
    )
