"""The vectors of which TCNet's utilities are a linear function, and their t-SNE map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from tcnet_lightning.analyses.view import View
from tcnet_lightning.batch import Batch
from tcnet_lightning.figures import BLUE, label

MOST_SITUATIONS = 5_000
MOST_ITEMS = 500
MOST_NAMES = 60


@torch.no_grad()
def latents(net: Any, batch: Batch) -> np.ndarray:
    """[B, L, hidden_dim]. Of an ensemble, the first member's: the members' spaces are unrelated."""
    vectors = net.latents(batch)
    return (vectors[0] if vectors.dim() == 4 else vectors)[:, : batch.item.shape[1]].cpu().numpy()


def item_latents(view: View) -> pl.DataFrame:
    """The most frequent items, each with its mean latent where it is a candidate, and its place on the map."""
    codes, vectors = [], []
    for batch in view.some_batches(MOST_SITUATIONS):
        candidates = batch.candidates.cpu().numpy()
        codes.append(view.items.codes[view.rows(batch)[candidates]])
        vectors.append(latents(view.model.net, batch)[candidates])
    rows = pl.DataFrame(np.concatenate(vectors), orient="row").rename(lambda name: name.replace("column", "latent"))
    means = rows.group_by(item=pl.lit(pl.Series(np.concatenate(codes)))).agg(
        pl.len().alias("situations"), pl.all().mean()
    )
    means = means.sort("situations", "item", descending=[True, False]).head(MOST_ITEMS)
    x, y = tsne(means.drop("item", "situations").to_numpy()).T
    names = view.items.names.gather(means["item"])
    return means.select(item=names, situations="situations", x=x, y=y).hstack(means.drop("item", "situations"))


def tsne(vectors: np.ndarray) -> np.ndarray:
    """[N, 2]"""
    from sklearn.manifold import TSNE

    if len(vectors) < 3:  # two points have no arrangement to find
        return np.eye(2)[: len(vectors)]
    return TSNE(perplexity=float(np.clip(len(vectors) / 5, 1.5, 30)), random_state=0).fit_transform(vectors)


def draw_map(axes: Any, points: np.ndarray, names: Sequence[str], colours: Any = BLUE) -> None:
    axes.scatter(*points.T, c=colours, s=22)
    for name, point in zip(names[:MOST_NAMES], points, strict=False):
        axes.annotate(label(name), point, (3, 3), textcoords="offset points", size=7)
    axes.set(xticks=[], yticks=[])
    axes.margins(0.12)
