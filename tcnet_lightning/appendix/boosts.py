"""Appendix D.2: TCNet learns that one item boosts another, and a model without context cannot."""

from typing import Any, Literal

import polars as pl

from tcnet_lightning.analyses.explaining import attention_table
from tcnet_lightning.analyses.view import View
from tcnet_lightning.appendix.study import Study
from tcnet_lightning.callbacks.attention_maps import draw_attention
from tcnet_lightning.data_modules.boosts import BOOST_COLUMNS, ITEMS, simulate_boosts
from tcnet_lightning.data_modules.io.outputs import write_table
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.inference.prediction import predict
from tcnet_lightning.runtime.checkpoint import load
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.training.fitting import Run, fit

SETTINGS = {
    "model.hidden_dim": 6,
    "model.num_heads": 1,
    "training.learning_rate": 0.002,
    "training.weight_decay": 0.0005,
}
PROBES = pl.DataFrame(
    {"situation": ["A' taken"] * 4 + ["Nothing taken"] * 4, "item": ITEMS * 2, "taken": [0, 1, 0, 0, 0, 0, 0, 0]}
)
"""The paper's two inputs."""


def boosts(study: Study) -> pl.DataFrame:
    results = pl.DataFrame([_example(study, 1), _example(study, 2)])
    return study.report("Cross-entropy on simulated test rows (lower is better)", results)


def _example(study: Study, example: Literal[1, 2]) -> dict[str, Any]:
    name, frame = f"example{example}", simulate_boosts(example, study.situations or 24_000, study.seed)
    write_table(frame, path := study.folder / f"{name}.csv")
    data = LongTable(path, **BOOST_COLUMNS)
    tcnet = study.fit(f"{name}-tcnet", data, SETTINGS, epochs=20)
    # The baseline keeps its own recipe, which trains it to convergence.
    rival = fit(data, "DeepMNL", run_dir=study.folder / f"{name}-deep_mnl", seed_everything=study.seed)
    _draw(study, name, tcnet)
    test = pl.read_csv(RunFolder(tcnet.path).split).filter(split="test")
    truth = frame.filter(chosen=1).join(test, on="situation").select(-pl.col("true_probability").log().mean()).item()
    return {
        "example": example,
        "truth": truth,
        "TCNet": tcnet.metrics["test"]["cross_entropy"],
        "DeepMNL": rival.metrics["test"]["cross_entropy"],
        "uniform": tcnet.metrics["uniform"]["test"]["cross_entropy"],
    }


def _draw(study: Study, name: str, run: Run) -> None:
    view = View.of_input(trained := load(run.path), PROBES)
    maps = {view.situation_id(position): view.attention(position) for position in (0, 1)}
    probabilities = dict(predict(trained, PROBES).filter(item="A").select("situation", "probability").rows())
    titled = {
        f"{situation}: TCNet gives A {probabilities[situation]:.2f}": maps[situation] for situation in probabilities
    }
    draw_attention(study.folder / f"{name}_attention.png", titled)
    write_table(attention_table(maps), study.folder / f"{name}_attention.csv")
