"""Appendices C and D.1, which look inside a TCNet trained on Bakery's next items."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from tcnet_lightning.analyses.explaining import attention_table
from tcnet_lightning.analyses.latents import draw_map, latents, tsne
from tcnet_lightning.analyses.view import View
from tcnet_lightning.appendix.study import Study
from tcnet_lightning.callbacks.attention_maps import attention_maps, draw_attention
from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.figures import BLUE, GREY, ORANGE, figure
from tcnet_lightning.data_modules.io.outputs import write_table
from tcnet_lightning.data_modules.public.bakery import Bakery
from tcnet_lightning.runtime.checkpoint import load

CONTROLS = 10
BASKET_SIZES = (2, 4)


class Probe(NamedTuple):
    """A logistic regression from an item's latent to its class. Items are Bakery's ids."""

    classes: tuple[str, str]
    train: tuple[list[int], list[int]]
    test: tuple[list[int], list[int]]


PROBES = {
    "cake or snack": Probe(("snack", "cake"), ([21, 22, 23, 24], [4, 5, 9, 11]), ([25, 26, 27, 28, 29], [0, 1, 2, 3])),
    "food or drink": Probe(("food", "drink"), ([*range(35, 40)], [*range(40, 45)]), ([*range(35)], [*range(45, 50)])),
}


def _trained(study: Study, width: int, heads: int, rate: float) -> View:
    settings = {"model.hidden_dim": width, "model.num_heads": heads, "training.learning_rate": rate}
    return View.of_run(load(study.fit("tcnet", Bakery(study.data_dir, task="sequential"), settings).path))


def _names(study: Study, view: View, batch: Batch) -> list[str]:
    """Such as "Lemon Cake", slot by slot."""
    goods = Bakery(study.data_dir).catalogue()
    return view.items[view.rows(batch)[0]].text().replace_strict(goods["item"], goods["name"]).to_list()


def attention_on_bakery(study: Study) -> pl.DataFrame:
    view = _trained(study, width=32, heads=1, rate=0.001)
    store, maps, results = view.batches.slicer.store, {}, []
    bought = store.total(store.chosen)[view.batches.situations]
    for size in BASKET_SIZES:
        position = int(view.batches.situations[np.abs(bought - size).argmin()])
        receipt, batch = view.situation_id(position), view.batch(position)
        names = np.array(_names(study, view, batch))
        maps[receipt] = attention_maps(view.model, batch, names.tolist())
        taken, label = (", ".join(names[mask[0].numpy()]) or "nothing" for mask in (~batch.candidates, batch.chosen))
        probability, likeliest = view.model.probabilities(batch)[0].max(0)
        results.append((receipt, taken, label, str(names[likeliest]), probability.item()))
    titled = {
        f"Receipt {receipt}. Taken: {taken}. Next: {label}": maps[receipt] for receipt, taken, label, *_ in results
    }
    draw_attention(study.folder / "attention.png", titled)
    write_table(attention_table(maps), study.folder / "attention.csv")
    columns = ["receipt", "taken", "next", "likeliest", "probability"]
    return study.report("The test receipts in the figure", pl.DataFrame(results, columns, orient="row"))


def probes(study: Study) -> pl.DataFrame:
    view = _trained(study, width=64, heads=4, rate=0.0005)
    batch = view.batch(view.batches.situations[0])
    batch = replace(batch, candidates=batch.offered)  # an empty basket, so that every item has a latent
    by_id = view.items[view.rows(batch)[0]].text().cast(int).arg_sort().to_numpy()
    names = np.array(_names(study, view, batch))[by_id].tolist()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(study.seed)
        nets = [view.model.net, *(view.model.build(view.model.schema).eval() for _ in range(CONTROLS))]
    vectors = [latents(net, batch)[0, by_id] for net in nets]
    probabilities = pl.concat(
        _probe(probe, one, names).with_columns(probe=pl.lit(name), network=number)
        for name, probe in PROBES.items()
        for number, one in enumerate(vectors)
    )
    write_table(probabilities, study.folder / "probes.csv")
    _draw_probes(study, probabilities)
    _draw_maps(study, vectors, names)
    scores = probabilities.group_by("probe", "network", maintain_order=True).agg(
        ((pl.col("probability") > 0.5) == pl.col("truth")).filter(pl.col("truth") == side).mean().alias(str(side))
        for side in (False, True)
    )
    accuracy, untrained = (pl.col("False") + pl.col("True")) / 2, pl.col("network") > 0
    results = scores.group_by("probe", maintain_order=True).agg(
        trained=accuracy.filter(~untrained).first(),
        untrained_mean=accuracy.filter(untrained).mean(),
        untrained_lowest=accuracy.filter(untrained).min(),
        untrained_highest=accuracy.filter(untrained).max(),
    )
    return study.report(f"Balanced accuracy on held-out items, beside {CONTROLS} untrained networks", results)


def _probe(probe: Probe, vectors: np.ndarray, names: list[str]) -> pl.DataFrame:
    from sklearn.linear_model import LogisticRegression

    (train, known), (test, truth) = (
        (first + second, [False] * len(first) + [True] * len(second)) for first, second in (probe.train, probe.test)
    )
    probability = LogisticRegression().fit(vectors[train], known).predict_proba(vectors[test])[:, 1]
    return pl.DataFrame({"item": [names[item] for item in test], "truth": truth, "probability": probability})


def _draw_probes(study: Study, probabilities: pl.DataFrame) -> None:
    with figure(study.folder / "probes.png", 10.5, 4.2) as drawn:
        for axes, (name, probe) in zip(drawn.subplots(1, 2, width_ratios=(1, 3.2)), PROBES.items(), strict=True):
            own = probabilities.filter(probe=name)
            trained, untrained = own.filter(network=0), own.filter(pl.col("network") > 0)
            places = np.arange(len(trained))
            axes.scatter(np.tile(places, CONTROLS), untrained["probability"], s=6, color=GREY, label="untrained")
            for side, colour in ((False, BLUE), (True, ORANGE)):
                shown = (trained["truth"] == side).to_numpy()
                axes.scatter(
                    places[shown], trained["probability"].filter(shown), color=colour, label=probe.classes[side]
                )
            axes.axhline(0.5, color=GREY, linewidth=0.6)
            axes.set_xticks(places, trained["item"], rotation=90, size=7)
            axes.set(ylim=(0, 1), ylabel=f"Probability of {probe.classes[1]}")
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=0.4, handletextpad=0)


def _draw_maps(study: Study, vectors: list[np.ndarray], names: list[str]) -> None:
    cakes, drinks = (probe.train[1] + probe.test[1] for probe in PROBES.values())
    colours = [ORANGE if item in drinks else BLUE if item in cakes else GREY for item in range(len(names))]
    with figure(study.folder / "latents.png", 13, 6) as drawn:
        for axes, title, one in zip(drawn.subplots(1, 2), ("Trained", "Untrained"), vectors, strict=False):
            draw_map(axes, tsne(one), names, colours)
            axes.set_title(f"{title}: item latents (t-SNE). Drinks are orange, and cakes blue")
