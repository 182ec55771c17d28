"""Items' latent vectors in TCNet's last layer, and their t-SNE map."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch

from tcnet_lightning.analyses.view import View
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.figures import BLUE, GREY, figure, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SITUATIONS = 5_000
MAX_ITEMS = 500
MAX_NAMES = 60
MIN_MAP_ITEMS = 10  # fewer points have no arrangement for t-SNE to find
SHIFTS = 0.005 * np.array(sorted(range(-20, 21), key=abs))


@torch.no_grad()
def latents(net: Any, batch: Batch) -> np.ndarray:
    """[B, L, hidden_dim]. Of an ensemble, the first member's: the members' spaces are unrelated."""
    vectors = net.latents(batch)
    return (vectors[0] if vectors.dim() == 4 else vectors)[:, : batch.item.shape[1]].cpu().numpy()


def item_latents(view: View) -> pl.DataFrame:
    """The best sellers, each with its mean latent where it is a candidate, and its place on the map if there is one."""
    codes, vectors = [], []
    for batch in view.some_batches(MAX_SITUATIONS):
        candidates = batch.candidates.cpu().numpy()
        codes.append(view.items.codes[view.rows(batch)[candidates]])
        vectors.append(latents(view.model.net, batch)[candidates])
    rows = pl.DataFrame(np.concatenate(vectors), orient="row").rename(lambda name: name.replace("column", "latent"))
    means = rows.group_by(item=pl.lit(pl.Series(np.concatenate(codes)))).agg(
        pl.len().alias("situations"), pl.all().mean()
    )
    means = means[np.lexsort((means["item"], -view.sales[means["item"]]))[:MAX_ITEMS]]
    x = y = pl.lit(None, pl.Float32)
    if len(means) >= MIN_MAP_ITEMS:
        x, y = tsne(means.drop("item", "situations").to_numpy()).T
    names = view.items.names.gather(means["item"])
    return means.select(item=names, situations="situations", x=x, y=y).hstack(means.drop("item", "situations"))


def tsne(vectors: np.ndarray) -> np.ndarray:
    """[N, 2]"""
    from sklearn.manifold import TSNE

    return TSNE(perplexity=float(np.clip(len(vectors) / 5, 1.5, 30)), random_state=0).fit_transform(vectors)


def draw_latents(path: Path, items: pl.DataFrame) -> None:
    with figure(path, 7, 6) as drawn:
        axes = drawn.subplots()
        draw_map(axes, items["x", "y"].to_numpy(), items["item"].to_list())
        axes.set_title("Item latents (t-SNE), with the best sellers named")


def draw_map(axes: "Axes", points: np.ndarray, names: Sequence[str], colours: str | Sequence[str] = BLUE) -> None:
    """Plot the points on axes of about six inches square, and name the first ones, moving names apart."""
    points = (points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-9)
    axes.scatter(points[:, 0], points[:, 1], c=colours, s=22, zorder=3)
    taken = np.zeros((0, 3))  # each name's left, right and height
    leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.4, "relpos": (0, 0.5), "shrinkA": 0}
    for name, (x, y) in zip(map(label, names[:MAX_NAMES]), points, strict=False):
        left, right = x + 0.02, x + 0.02 + 0.012 * len(name)
        in_the_way = taken[(taken[:, 0] < right) & (left < taken[:, 1]), 2]
        in_the_way = np.append(in_the_way, points[(left < points[:, 0]) & (points[:, 0] < right), 1])
        height = y + SHIFTS[(np.abs(y + SHIFTS[:, None] - in_the_way) > 0.02).all(1).argmax()]
        axes.annotate(name, (x, y), (left, height), size=7, va="center", arrowprops=leader)
        taken = np.vstack([taken, [left, right, height]])
    axes.set(xticks=[], yticks=[], xlim=(-0.05, 1.2), ylim=(-0.1, 1.1))
