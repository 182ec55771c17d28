"""Sampled and completed baskets, from a trained model and a table."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.outputs import Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.inference.history import encode_with_history, read_history
from tcnet_lightning.inference.prediction import read_input, ready, typed_ids
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.checkpoint import ModelSource, Trained, load
from tcnet_lightning.tasks.decoding import BasketDecoder
from tcnet_lightning.tasks.metrics import purchasable

SLOTS_AT_ONCE = 2**21
ADDED = ("draw", "step", "probability")


def sample_baskets(
    ckpt_path: ModelSource,
    input: Source,
    draws: int = 1,
    items: int | None = None,
    taken: str | None = None,
    seed: int = 0,
    history: Source = None,
) -> Result:
    """Draw baskets from a model. The data frame has a row for each item drawn, so an empty basket has none.

    Its columns are the situation, the item, `draw` and `step` (both from 1), and the `probability` of that step's pick.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as for `predict`.
        draws: Baskets for each situation.
        items: The most items to draw. By default a `multi` model decides, and any other draws one.
        taken: The column that marks the items already in the basket.
        seed: Seeds the draws.
        history: The customers' earlier baskets, laid out as in training.
    """
    generator = torch.Generator().manual_seed(seed)
    return deliver(_baskets(load(ckpt_path), input, history, taken, items, draws, generator), input)


def complete_baskets(
    ckpt_path: ModelSource, input: Source, items: int | None = None, taken: str | None = None, history: Source = None
) -> Result:
    """Add the likeliest next item to each basket, again and again. The data frame has a row for each item added.

    Args:
        ckpt_path: A checkpoint or a run folder, of a `sequential` model or of TCNet with the stop head.
        input: A table laid out as for `predict`.
        items: The most items to add. By default the stop head goes on until stop is likeliest, and others add one.
        taken: The column that marks the items already in the basket.
        history: The customers' earlier baskets, laid out as in training.
    """
    return deliver(_baskets(load(ckpt_path), input, history, taken, items, 1, None).drop("draw"), input)


@torch.no_grad()
def _baskets(
    trained: Trained,
    source: Source,
    history: Source,
    taken: str | None,
    items: int | None,
    draws: int,
    random: torch.Generator | None,
) -> pl.DataFrame:
    model = ready(trained.model)
    if draws < 1 or (items is not None and items < 1):
        raise ChoiceError("`draws` and `items` must be 1 or more.")
    if model.task.single_choice and items not in (None, 1):
        raise ChoiceError("This model was trained to choose one item. For baskets, train with `sequential` or `multi`.")
    if _is_stepless(model) and (items or random is None):
        raise ChoiceError(
            "The threshold head judges each item alone, so it has no next item. "
            "Use `predict`, or train with the task `sequential` or with TCNet's `head: stop`."
        )
    table = read_input(trained, source, taken)
    store, parts = encode_with_history(trained, table, read_history(trained, history, table)), [np.zeros((5, 0))]
    for batch in Batches(Slicer(store, model.device), np.flatnonzero(store.sizes > store.total(store.taken))):
        for picks in _picks(model, batch, items or (None if model.task.whole_basket else 1), draws, random):
            parts.append(picks.cpu().numpy())
    situation, slot, draw, step, probability = np.concatenate(parts, 1)
    situation = situation.astype(int)
    rows = typed_ids(table, table.row[table.offsets[situation] + slot.astype(int)], ADDED)
    rows = rows.with_columns(draw=draw.astype(int), step=step.astype(int), probability=probability)
    return rows[np.lexsort((slot, step, draw, table.first_row[situation]))]


def _is_stepless(model: ChoiceModel) -> bool:
    return model.task.whole_basket and not model.task.stepwise


def _picks(
    model: ChoiceModel, batch: Batch, items: int | None, draws: int, random: torch.Generator | None
) -> Iterator[Tensor]:
    """[5, P] the situation, slot, draw, step and probability of some picks."""

    def uniforms(like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=random).to(like.device)

    def steps(owner: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        if isinstance(source, Tensor):
            baskets, slot = (uniforms(probabilities := source[owner]) < probabilities).nonzero(as_tuple=True)
            yield baskets, slot, probabilities[baskets, slot]
            return
        for baskets, probabilities, slot in islice(source.grow(owner, uniforms if random else None), items):
            going = slot < width
            yield baskets[going], slot[going], probabilities[going, slot[going]]

    source = (
        model.probabilities(batch) if _is_stepless(model) else BasketDecoder(model.net, batch, model.schema.no_purchase)
    )
    width, real = batch.item.shape[1], purchasable(batch, model.schema.no_purchase)
    for numbers in torch.arange(len(batch) * draws, device=model.device).split(SLOTS_AT_ONCE // width):
        for step, (baskets, slot, probability) in enumerate(steps(numbers // draws), 1):
            owner, draw = numbers[baskets] // draws, numbers[baskets] % draws + 1
            columns = batch.index[owner], slot, draw, torch.full_like(slot, step), probability
            yield torch.stack([column.double() for column in columns])[:, real[owner, slot]]
