"""The `explain` command: whichever figures and tables a trained model can give."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.analyses.calibration import calibration, draw_calibration
from tcnet_lightning.analyses.importance import HISTORY, draw_history, draw_importance, history_effect, importance
from tcnet_lightning.analyses.latents import MIN_MAP_ITEMS, draw_latents, item_latents
from tcnet_lightning.analyses.pairs import basket_pairs, show_pairs
from tcnet_lightning.analyses.responses import draw_responses, responses
from tcnet_lightning.analyses.tastes import taste_tables
from tcnet_lightning.analyses.view import View
from tcnet_lightning.callbacks.attention_maps import AttentionMap, draw_attention, has_attention
from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.figures import label
from tcnet_lightning.data_modules.io.outputs import Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.runtime.checkpoint import ModelSource, load
from tcnet_lightning.runtime.environment import default_accelerator
from tcnet_lightning.runtime.outputs import check_outputs

DEFAULT_SITUATIONS = 3
MAX_SITUATIONS = 20
SHOWN_FEATURES = 10
OUTPUTS = (
    *("importance", "responses", "history", "pairs", "calibration"),
    *("attention", "latents", "coefficients", "tastes"),
)


def explain(
    ckpt_path: ModelSource,
    output: str | None = None,
    situations: Sequence[str] = (),
    input: Source = None,
    taken: str | None = None,
    data: dict[str, Any] | None = None,
    history: Source = None,
) -> dict[str, Result]:
    """Write the tables and figures that explain a model, such as its features' importance, and return the tables.

    Args:
        ckpt_path: A checkpoint or a run folder.
        output: The folder to write to. By default, explain/ beside the checkpoint.
        situations: The ids of the situations whose attention to draw. By default, the first three test situations.
        input: A table to read in place of the run's test rows, laid out as for `predict`. It gives no calibration.
        taken: With `input`: the column that marks the items already taken.
        data: Settings for reading the input where they differ from training.
        history: With `input`: its customers' earlier situations with their choices, laid out as in training.
    """
    if input is None and (taken or data or history is not None):
        raise ChoiceError("`taken`, `data` and `history` describe an `input` table. Give one, or leave them out.")
    situations = np.atleast_1d(situations).astype(str).tolist()
    if len(situations) > MAX_SITUATIONS:
        raise ChoiceError(f"One figure holds up to {MAX_SITUATIONS} situations, not {len(situations)}.")
    trained = load(ckpt_path, data)
    model = trained.model.to(default_accelerator()).eval()
    name, folder = type(model).__name__, Path(output).expanduser() if output else trained.path.parent / "explain"
    for key in OUTPUTS:
        check_outputs(trained, [input, history], table=folder / f"{key}.csv", plot=folder / f"{key}.png")
    if situations and not has_attention(model):
        raise ChoiceError(f"`situations` picks attention maps, and {name} has no attention layers. Leave it out.")
    coefficients = getattr(model, "coefficients", None)
    tables = {"coefficients": pl.from_pandas(coefficients())} if coefficients else {}
    try:
        view = View.of_run(trained) if input is None else View.of_input(trained, input, taken, history)
    except ChoiceError as error:
        if input is not None or not tables:
            raise
        console.note(f"The run's data cannot be read, so there is no calibration or importance: {error}")
    else:
        if not len(view.batches):
            raise ChoiceError(f"{view.table.name} has no situation with a candidate left.")
        tables |= _internals(view, situations, folder) | _behaviour(view, folder) | taste_tables(view, folder)
    if not tables:
        raise ChoiceError(f"{name} has no features to explain, and calibration needs labels. Leave out `input`.")
    frames = {key: deliver(table, input, folder / f"{key}.csv") for key, table in tables.items()}
    model.show()
    if "importance" in tables:
        shown = tables["importance"].head(SHOWN_FEATURES)
        console.show_table("Importance", [column.replace("_", " ") for column in shown.columns], shown.rows())
    if "pairs" in tables:
        show_pairs(tables["pairs"])
    console.out.print(f"Wrote {', '.join(frames)} to {folder}.", soft_wrap=True)
    return frames


def _internals(view: View, situations: Sequence[str], folder: Path) -> dict[str, pl.DataFrame]:
    """Draw what a Transformer computes on its way, and return the tables behind the figures."""
    tables = {}
    if has_attention(view.model):
        positions = view.find(situations) or view.batches.situations[:DEFAULT_SITUATIONS].tolist()
        maps = {view.situation_id(position): view.attention(position) for position in positions}
        draw_attention(folder / "attention.png", {f"Situation {label(key)}": value for key, value in maps.items()})
        tables["attention"] = attention_table(maps)
    if hasattr(view.model.net, "latents"):
        tables["latents"] = item_latents(view)
        if len(tables["latents"]) >= MIN_MAP_ITEMS:
            draw_latents(folder / "latents.png", tables["latents"])
    return tables


def _behaviour(view: View, folder: Path) -> dict[str, pl.DataFrame]:
    """Draw what any model's probabilities show, and return the tables behind the figures."""
    tables = {}
    if len(ranking := importance(view)):
        tables["importance"] = ranking
        draw_importance(folder / "importance.png", ranking)
    if len(curves := responses(view, [name for name in ranking["feature"] if name != HISTORY])):
        tables["responses"] = curves
        draw_responses(folder / "responses.png", curves)
    if len(effect := history_effect(view)):
        tables["history"] = effect
        draw_history(folder / "history.png", effect, view.model.task.headline)
    if (pairs := basket_pairs(view)) is not None:
        tables["pairs"] = pairs
    if view.split:
        tables["calibration"] = calibration(view)
        draw_calibration(folder / "calibration.png", tables["calibration"], view.split)
    return tables


def attention_table(situations: dict[str, dict[str, AttentionMap]]) -> pl.DataFrame:
    """One row for each weight: `item` attends `to` another."""
    return pl.concat(
        pl.DataFrame(
            {
                "situation": situation,
                "layer": layer,
                "item": pl.Series(one.rows).gather(np.arange(one.weights.size) // len(one.columns)),
                "to": one.columns * len(one.rows),
                "weight": one.weights.ravel(),
            }
        )
        for situation, maps in situations.items()
        for layer, one in maps.items()
    )
