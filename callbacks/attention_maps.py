"""The weights of TCNet's three attention layers, labelled by item."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.font_manager import FontProperties, findfont
from PIL import Image, ImageDraw, ImageFont

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.figures import label
from tcnet_lightning.core.files import atomic
from tcnet_lightning.models.base import ChoiceModel

TITLES = {
    "assortment": "Assortment → assortment",
    "candidates": "Candidates → candidates",
    "cross": "Candidates → assortment",
}
MAX_ITEMS = 50
MAX_SIDE, MAX_CELL, LINE, TITLE_SIZE, TEXT_SIZE = 720, 56, 22, 17, 15  # in pixels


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

    Pillow draws it, because matplotlib would take as long as a small table's epoch.
    """
    rows = {title: [_heat_map(TITLES[layer], one) for layer, one in maps.items()] for title, maps in situations.items()}
    width, height = np.max([panel.size for panels in rows.values() for panel in panels], 0).tolist()
    height += 2 * LINE
    title_width = 2 * LINE + max(int(_font(TITLE_SIZE, "bold").getlength(title)) for title in rows)
    image = Image.new("RGB", (max(width * max(map(len, rows.values())), title_width), height * len(rows)), "white")
    for row, (title, panels) in enumerate(rows.items()):
        ImageDraw.Draw(image).text((LINE, row * height + LINE // 2), title, "black", _font(TITLE_SIZE, "bold"))
        for column, panel in enumerate(panels):
            image.paste(panel, (column * width, row * height + 2 * LINE))
    with atomic(path) as scratch:
        image.save(scratch, "png", compress_level=1)
    return path


def _cropped(one: AttentionMap) -> AttentionMap:
    """Of a large set, the items that draw the most attention, and those that give them the most."""
    columns = np.sort(np.argsort(-one.weights.sum(0), kind="stable")[: MAX_ITEMS + 1])
    rows = np.sort(np.argsort(-one.weights[:, columns].sum(1), kind="stable")[: MAX_ITEMS + 1])
    return AttentionMap(
        one.weights[np.ix_(rows, columns)], [one.rows[k] for k in rows], [one.columns[k] for k in columns]
    )


def _heat_map(title: str, whole: AttentionMap) -> Image.Image:
    weights, rows, columns = _cropped(whole)
    rows, columns = ([f"{label(name)} " for name in names] for names in (rows, columns))
    highest = max(weights.max(), min(1, 2.5 / len(columns)))  # even attention stays pale
    scale = f"shades from 0 to {highest:.2g}" + ("; most attended items" if weights.sum(1).min() < 0.999 else "")
    cell = min(MAX_SIDE // max(weights.shape), MAX_CELL)
    font, size = _font(min(TEXT_SIZE, cell - 2)), (cell * len(columns), cell * len(rows))
    left, bottom = (LINE + int(max(map(font.getlength, names))) for names in (rows, columns))
    top, right = 2 * LINE, left + max(size[0], *(int(_font(TEXT_SIZE).getlength(line)) for line in (title, scale)))

    image = Image.new("RGB", (right + LINE, top + size[1] + bottom), "white")
    shades = Image.fromarray(colormaps["Blues"](weights / highest, bytes=True))
    image.paste(shades.resize(size, Image.Resampling.NEAREST), (left, top))
    image.paste(_labels(rows, font, left, cell), (0, top))
    image.paste(_labels(columns, font, bottom, cell).rotate(90, expand=True), (left, top + size[1]))
    draw = ImageDraw.Draw(image)
    draw.text((left, 0), f"{title}\n{scale}", "black", _font(TEXT_SIZE))
    if max(weights.shape) <= 6:
        for (row, column), weight in np.ndenumerate(weights):
            centre = left + (column + 0.5) * cell, top + (row + 0.5) * cell
            draw.text(centre, f"{weight:.2f}", "white" if weight > 0.6 * highest else "black", font, "mm")
    return image


def _labels(names: list[str], font: ImageFont.FreeTypeFont, width: int, cell: int) -> Image.Image:
    image = Image.new("RGB", (width, cell * len(names)), "white")
    for position, name in enumerate(names):
        ImageDraw.Draw(image).text((width, (position + 0.5) * cell), name, "black", font, "rm")
    return image


@cache
def _font(size: int, weight: str = "normal") -> ImageFont.FreeTypeFont:
    """The font that comes with matplotlib, as in the other figures."""
    return ImageFont.truetype(findfont(FontProperties(family=["DejaVu Sans"], weight=weight)), size)
