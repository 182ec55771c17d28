"""Each person's part-worths under a mixed logit, or class probabilities under a latent class logit."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import torch

from tcnet_lightning.analyses.view import View
from tcnet_lightning.core.figures import BLUE, GREY, figure, label
from tcnet_lightning.data_modules.storage.panel import STRANGER
from tcnet_lightning.models.extended_logit import MixtureLogit
from tcnet_lightning.models.latent_class import LatentClass

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHUNK_CELLS = 2**22  # situations × draws held at once
MAX_PANELS, PANELS_ACROSS = 12, 4
BINS = 24


def taste_tables(view: View, folder: Path) -> dict[str, pl.DataFrame]:
    """Draw tastes.png, and give the table `tastes`. Other models than the mixtures of logits have neither."""
    model = view.model
    if not isinstance(model, MixtureLogit):
        return {}
    table = person_tastes(model, view)
    if isinstance(model, LatentClass):
        draw_segments(folder / "tastes.png", model)
    else:
        draw_spread(folder / "tastes.png", model, table)
    return {"tastes": table}


def person_tastes(model: MixtureLogit, view: View) -> pl.DataFrame:
    """Means given all of a person's choices in a run's rows, or given their history in an input.

    There is a row for each customer, or without `customer` for each situation.
    """
    table, store = view.table, view.store
    if model.schema.panel:
        key, person, ids = table.roles.customer, store.customer, table.customer_ids
    else:
        key, person, ids = table.roles.situation, table.situation.codes, table.situation.names
    situations = np.flatnonzero(person != STRANGER)
    situations = situations[np.lexsort((store.order[situations], person[situations]))]
    starts = np.flatnonzero(np.diff(person[situations], prepend=STRANGER))
    ends = np.append(starts[1:], len(situations))
    names, values = model.component_values()

    means = np.empty((len(starts), len(names)))
    chunk = starts * model.net.components // CHUNK_CELLS
    for people in (np.flatnonzero(chunk == each) for each in np.unique(chunk)):
        log_weights = model.log_weights(store, situations[ends[people] - 1], with_history=view.split is None)
        if view.split:
            own = situations[starts[people[0]] : ends[people[-1]]]
            seen = model.choice_log_likelihoods(store, own) * store.labelled[own, None]
            log_weights += np.add.reduceat(seen, starts[people] - starts[people[0]])
        means[people] = torch.from_numpy(log_weights).double().softmax(1) @ values.T
    return pl.DataFrame({str(key): ids.gather(person[situations[starts]])} | dict(zip(names, means.T, strict=True)))


def draw_spread(path: Path, model: MixtureLogit, table: pl.DataFrame) -> None:
    names, values = model.component_values()
    for k, axes in _panels(path, names, "How tastes vary between people"):
        draws, people = values[k].numpy(), table[names[k]].to_numpy()
        low, high = np.quantile(draws, [0.005, 0.995])
        edges = np.linspace(low, high, BINS + 1).tolist()
        axes.hist(draws, edges, weights=np.full(len(draws), 1 / len(draws)), color=GREY, alpha=0.4, label="Population")
        shares = np.full(len(people), 1 / max(len(people), 1))
        axes.hist(people, edges, weights=shares, color=BLUE, histtype="step", label="People's own estimates")
        if low < 0 < high:
            axes.axvline(0, color="black", linewidth=0.6)
        axes.set(xlabel="Coefficient", yticks=[])
        axes.locator_params("x", nbins=5)


def draw_segments(path: Path, model: LatentClass) -> None:
    estimates, shares = model.coefficients().set_index("term"), model.class_shares
    terms = [term.removeprefix("class 1: ") for term in estimates.index if term.startswith("class 1: ")]
    for k, axes in _panels(path, terms, "Each class's coefficients, with 95% intervals"):
        for number, share in enumerate(shares, 1):
            row = estimates.loc[f"class {number}: {terms[k]}"]
            axes.bar(number, row.coefficient, yerr=1.96 * row.std_error, label=f"Class {number}: {share:.0%} of people")
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(xticks=range(1, len(shares) + 1), xlabel="Class")


def _panels(path: Path, names: list[str], title: str) -> Iterator[tuple[int, "Axes"]]:
    """A panel for each of the first names. The first panel's labels make the legend."""
    count = min(len(names), MAX_PANELS)
    down = math.ceil(count / PANELS_ACROSS)
    across = math.ceil(count / down)
    with figure(path, max(2.6 * across, 6), 2.2 * down + 0.8) as drawn:
        for k in range(count):
            yield k, drawn.add_subplot(down, across, k + 1, title=label(names[k]))
        drawn.suptitle(title if count == len(names) else f"{title}: the first {count} of {len(names)} terms")
        drawn.legend(*drawn.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
