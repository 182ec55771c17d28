"""The weights of TCNet's three attention layers, labelled by item."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.figures import figure, label
from tcnet_lightning.models.base import ChoiceModel

TITLES = {
    "assortment": "Assortment → assortment",
    "candidates": "Candidates → candidates",
    "cross": "Candidates → assortment",
}
MAX_ITEMS = 50


class AttentionMap(NamedTuple):
    weights: np.ndarray  # [rows, columns], averaged over the heads. Each row sums to 1.
    rows: list[str]
    columns: list[str]


def has_attention(model: ChoiceModel) -> bool:
    return hasattr(model.net, "attention")


@torch.no_grad()
def attention_maps(model: ChoiceModel, batch: Batch, names: Sequence[str] | None = None) -> dict[str, AttentionMap]:
    """The maps of a batch's first situation.

    Args:
        names: Its items' names, slot by slot. By default those in the schema, where rare ids share one name.
    """
    batch = batch.select(slice(1))
    names = names or [model.schema.items.levels[code] for code in batch.item[0].tolist()]
    offered, candidates = (mask[0].nonzero()[:, 0].tolist() for mask in (batch.offered, batch.candidates))
    named = {slot: names[slot] if slot in candidates else f"{names[slot]} (taken)" for slot in offered}
    if model.task.extra_slots:
        named[stop := batch.item.shape[1]] = "(stop)"
        candidates.append(stop)
    attention: Any = model.net.attention
    axes = {"assortment": (offered, offered), "candidates": (candidates, candidates), "cross": (candidates, offered)}
    layers = {layer: weights[0].mean(0).cpu().numpy() for layer, weights in attention(batch).items()}
    return {
        layer: AttentionMap(layers[layer][np.ix_(*slots)], *([named[slot] for slot in axis] for axis in slots))
        for layer, slots in axes.items()
        if layer in layers
    }


def draw_attention(path: Path, situations: dict[str, dict[str, AttentionMap]]) -> Path:
    """One row of heat maps for each titled situation.

    It is laid out by hand, with plain text for ticks: matplotlib's own ways take longer than a small table's epochs.
    """
    shown = [{layer: _cropped(one) for layer, one in maps.items()} for maps in situations.values()]
    names = [[*one.rows, *one.columns] for maps in shown for one in maps.values()]
    count = max(max(one.weights.shape) for maps in shown for one in maps.values())
    side = float(np.clip(0.45 * count, 2.2, 4.6))
    points = min(9.0, 66 * side / count)
    margin = 0.2 + 0.0085 * points * max(len(label(name)) for axis in names for name in axis)
    width, height = len(shown[0]) * (margin + side + 0.15), len(shown) * (margin + side + 0.75)
    with figure(path, width, height, layout=None) as drawn:
        for row, (title, maps) in enumerate(zip(situations, shown, strict=True)):
            top = 1 - row / len(shown)
            drawn.text(0.1 / width, top - 0.1 / height, title, va="top", size=10, weight="bold")
            for column, (layer, one) in enumerate(maps.items()):
                left = column / len(maps) + margin / width
                axes = drawn.add_axes((left, top - (0.75 + side) / height, side / width, side / height))
                _heat_map(axes, TITLES[layer], one, points)
    return path


def _cropped(one: AttentionMap) -> AttentionMap:
    """Of a large set, the items that draw the most attention, and those that give them the most."""
    columns = np.sort(np.argsort(-one.weights.sum(0), kind="stable")[: MAX_ITEMS + 1])
    rows = np.sort(np.argsort(-one.weights[:, columns].sum(1), kind="stable")[: MAX_ITEMS + 1])
    return AttentionMap(
        one.weights[np.ix_(rows, columns)], [one.rows[k] for k in rows], [one.columns[k] for k in columns]
    )


def _heat_map(axes: Any, title: str, one: AttentionMap, points: float) -> None:
    highest = max(one.weights.max(), min(1, 2.5 / len(one.columns)))  # even attention stays pale
    cropped = one.weights.sum(1).min() < 0.999
    axes.set_axis_off()
    axes.pcolormesh(one.weights, cmap="Blues", vmin=0, vmax=highest)
    axes.invert_yaxis()
    scale = f"shades from 0 to {highest:.2g}" + ("; most attended items" if cropped else "")
    axes.text(0.5, 1.02, f"{title}\n{scale}", transform=axes.transAxes, ha="center", va="bottom")
    for position, name in enumerate(one.rows):
        axes.text(0, position + 0.5, f"{label(name)} ", size=points, ha="right", va="center")
    for position, name in enumerate(one.columns):
        axes.text(position + 0.5, len(one.rows), f"{label(name)} ", size=points, ha="center", va="top", rotation=90)
    if max(one.weights.shape) <= 6:
        for (row, column), weight in np.ndenumerate(one.weights):
            colour = "white" if weight > 0.6 * highest else "black"
            axes.text(column + 0.5, row + 0.5, f"{weight:.2f}", size=8, ha="center", va="center", color=colour)
