"""Fits a model or a rival afresh, and gives the loss of each test situation. No run is kept or reused."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional as F

import tcnet_lightning as tc
from benchmarks.common import RIVALS, ROOT, data_dir, measure, quietly, scratch
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.sweeps.paired import Interval, clustered_mean

TREES = ("LightGBM", "CatBoost")


def public_table(name: str, **arguments: Any) -> ChoiceData:
    return getattr(tc, name)(data_dir=data_dir(name.lower()), **arguments)


def tree_rows(batch: Batch, items: int, baskets: bool) -> Tensor:
    """Each candidate's codes, numbers, gaps to the set's mean and history, its customer, and the set or basket."""
    mask = batch.candidates[..., None]
    gaps = batch.item_numbers - (batch.item_numbers * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)

    def spread(values: Tensor) -> Tensor:
        return values[:, None].expand(-1, mask.shape[1], -1)

    parts = [batch.item[..., None], batch.item_codes, spread(batch.customer_codes), batch.item_numbers, gaps]
    marked = batch.offered & ~batch.candidates if baskets else batch.offered  # else which items are on offer
    parts += [
        batch.item_history,
        spread(batch.customer_numbers),
        spread((F.one_hot(batch.item, items) * marked[..., None]).sum(1)),
    ]
    return torch.cat([part.float() for part in parts], -1)[batch.candidates]


def run_rival(rival: str, data: ChoiceData) -> dict[str, np.ndarray]:
    """The result of rivals/trees.py, whose `losses` follow the order of the test batches. The data must be set up."""
    schema, arrays = data.schema, {}
    for split in ("train", "val", "test"):
        batches = list(data.batches(split))
        parts = {
            "x": [tree_rows(batch, len(schema.items), schema.task == "sequential") for batch in batches],
            "chosen": [batch.chosen[batch.candidates] for batch in batches],
            "sizes": [batch.candidates.sum(1) for batch in batches],
        }
        arrays |= {f"{split}_{name}": torch.cat(values).numpy() for name, values in parts.items()}
    codes = 1 + len(schema.item_codes) + len(schema.customer_codes)
    directions = [0] * codes + 2 * [number.direction for number in schema.item_numbers]
    arrays["directions"] = np.pad(directions, (0, arrays["test_x"].shape[1] - len(directions)))
    with scratch() as folder:
        rows, result = Path(folder, "rows.npz"), Path(folder, "result.npz")
        np.savez(rows, categorical=np.arange(codes), **arrays)
        measure(RIVALS, ROOT / "benchmarks/rivals/trees.py", rival, rows, result)
        return dict(np.load(result))


def model_losses(model: Any, data: ChoiceData, seed: int, **settings: Any) -> tuple[list[Batch], Tensor]:
    with scratch() as folder:
        trained = tc.load(quietly(tc.fit, data, model, run_dir=folder, seed_everything=seed, **settings))
        batches, fitted = list(trained.prepare_data().batches("test")), trained.model
    with torch.no_grad():
        return batches, torch.cat([fitted.task.headline_losses(fitted.net, batch) for batch in batches])


def losses_on_splits(model: Any, table: str, splits: int, task: str | None = None, **settings: Any) -> pl.DataFrame:
    """A row for each test situation of each random split. A split keeps a person's situations together."""
    frames = []
    for seed in range(splits):
        data = public_table(table, split_seed=seed, **({"task": task} if task else {}))
        data.setup()
        if model in TREES:
            batches, losses = list(data.batches("test")), run_rival(model, data)["losses"]
        else:
            batches, losses = model_losses(model, data, seed, **settings)
        index = torch.cat([batch.index for batch in batches]).numpy()
        columns = {"situation": index, "person": data.store.group[index], "loss": np.asarray(losses, float)}
        frames.append(pl.DataFrame(columns).sort("situation"))
    return pl.concat(frames)


def difference(one: pl.DataFrame, other: pl.DataFrame) -> Interval:
    """The mean loss of one minus the other's, with a 95% interval. A person counts once over all splits."""
    ones = np.ones(len(one))
    return clustered_mean((one["loss"] - other["loss"]).to_numpy(), ones, one["person"].to_numpy(), ones)


def with_ties(column: Sequence[pl.DataFrame]) -> list[str]:
    """Each model's mean loss, in bold where its paired interval against the best includes 0."""
    means = [losses["loss"].to_numpy().mean() for losses in column]
    best = column[int(np.argmin(means))]
    tied = [losses is best or difference(losses, best).low <= 0 for losses in column]
    return [f"**{mean:.4f}**" if bold else f"{mean:.4f}" for mean, bold in zip(means, tied, strict=True)]
