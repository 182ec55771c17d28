"""Scores of a model on the splits of its data, beside a uniform guess."""

from typing import Any

import torch
from torch import Tensor

from tcnet_lightning.core import console
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.storage.batching import Batches
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime.checkpoint import ModelSource, load
from tcnet_lightning.runtime.environment import default_accelerator
from tcnet_lightning.tasks.base import ChoiceTask, Net


def validate(ckpt_path: ModelSource) -> dict[str, float]:
    """Score a trained model on its run's validation rows.

    Args:
        ckpt_path: A checkpoint or a run folder.
    """
    return _score_saved(ckpt_path, "val")


def test(ckpt_path: ModelSource) -> dict[str, float]:
    """Score a trained model on its run's test rows.

    Args:
        ckpt_path: A checkpoint or a run folder.
    """
    return _score_saved(ckpt_path, "test")


def _score_saved(ckpt_path: ModelSource, split: str) -> dict[str, float]:
    trained = load(ckpt_path)
    data = trained.prepare_data()
    if not data.summary["splits"][split]:
        raise ChoiceError(f"The data of this run has no `{split}` rows.")
    results = score_splits(trained.model.to(default_accelerator()), data, [split])
    show_results(type(trained.model).__name__, results)
    return results[split]


def score_splits(model: ChoiceModel, data: ChoiceData, splits: list[str]) -> dict[str, Any]:
    """What `metrics.json` holds. Call this on every rank."""
    results: dict[str, Any] = {name: {} for name in ("val", "test", "train", "uniform")}
    for split in splits:
        results[split], results["uniform"][split] = _score(model, data.batches(split, device=model.device))
    for split, count in data.summary["splits"].items():
        results[split] |= {"situations": count} if count else {}
    return results


@torch.no_grad()
def _score(model: ChoiceModel, batches: Batches) -> list[dict[str, float]]:
    def indifferent(batch: Batch) -> Tensor:
        return torch.zeros(1, *batch.offered.shape, device=model.device)

    pairs: list[tuple[ChoiceTask, Net]] = [(model.task, model.eval().net), (model.task.uniform(), indifferent)]
    rivals = [(task, net, task.new_scores().to(model.device)) for task, net in pairs]
    for batch in batches:
        for task, net, scores in rivals:
            task.score(scores, net, batch)
    return [{name: float(value) for name, value in scores.compute().items()} for *_, scores in rivals]


def show_results(name: str, results: dict[str, Any]) -> None:
    columns: dict[str, dict[str, float]] = {}
    for split, uniform in results["uniform"].items():
        columns |= {split: results[split], f"{split}, uniform": uniform}
    scores = dict.fromkeys(score for column in columns.values() for score in column)
    rows = [[score.replace("_", " "), *(column.get(score) for column in columns.values())] for score in scores]
    console.show_table(name, ["", *columns], rows)
