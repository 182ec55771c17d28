"""The `explain` command: whichever figures and tables a trained model can give."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.analyses.calibration import calibration, draw_calibration
from tcnet_lightning.analyses.latents import draw_map, item_latents
from tcnet_lightning.analyses.view import View
from tcnet_lightning.callbacks.attention_maps import AttentionMap, draw_attention, has_attention
from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.figures import figure, label
from tcnet_lightning.data_modules.io.sources import Source, deliver
from tcnet_lightning.runtime.checkpoint import load
from tcnet_lightning.runtime.environment import default_accelerator

DEFAULT_SITUATIONS = 3
MAX_SITUATIONS = 20


def explain(
    ckpt_path: Any,
    output: str | None = None,
    situations: Sequence[str] = (),
    input: Source = None,
    taken: str | None = None,
    data: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a model's attention maps, item latents, calibration and coefficients, and return their data frames.

    Args:
        ckpt_path: A checkpoint or a run folder.
        output: The folder to write to. By default, explain/ beside the checkpoint.
        situations: The ids of the situations whose attention to draw. By default, the first three test situations.
        input: A table to look at in place of the run's test rows, laid out as for `predict`. It gives no calibration.
        taken: With `input`: the column that marks the items already taken.
        data: Settings for reading the input where they differ from training.
    """
    if input is None and (taken or data):
        raise ChoiceError("`taken` and `data` describe an `input` table. Give one, or leave them out.")
    situations = np.atleast_1d(situations).astype(str).tolist()
    if len(situations) > MAX_SITUATIONS:
        raise ChoiceError(f"One figure holds up to {MAX_SITUATIONS} situations, not {len(situations)}.")
    trained = load(ckpt_path, data)
    model: Any = trained.model.to(default_accelerator())
    name, folder = type(model).__name__, Path(output).expanduser() if output else trained.path.parent / "explain"
    if situations and not has_attention(model):
        raise ChoiceError(f"`situations` picks attention maps, and {name} has no attention layers. Leave it out.")
    tables = {"coefficients": pl.from_pandas(model.coefficients())} if hasattr(model, "coefficients") else {}
    try:
        view = View.of_run(trained) if input is None else View.of_input(trained, input, taken)
    except ChoiceError as error:
        if input is not None or not tables:
            raise
        console.note(f"The run's data cannot be read, so there is no calibration: {error}")
    else:
        tables |= _look(view, situations, folder)
    if not tables:
        raise ChoiceError(
            f"Calibration is all that {name} has to show, and it needs the run's own rows. Leave out `input`."
        )
    frames = {key: deliver(table, input, folder / f"{key}.csv") for key, table in tables.items()}
    model.show()
    console.out.print(f"Wrote {', '.join(frames)} to {folder}.", soft_wrap=True)
    return frames


def _look(view: View, situations: Sequence[str], folder: Path) -> dict[str, pl.DataFrame]:
    """Draws the figures, and returns the tables behind them."""
    tables = {}
    if not len(view.batches):
        raise ChoiceError(f"{view.table.name} has no situation with a candidate left.")
    if has_attention(view.model):
        positions = view.find(situations) or view.batches.situations[:DEFAULT_SITUATIONS].tolist()
        maps = {view.situation_id(position): view.attention(position) for position in positions}
        draw_attention(folder / "attention.png", {f"Situation {label(key)}": value for key, value in maps.items()})
        tables["attention"] = attention_table(maps)
    if hasattr(view.model.net, "latents"):
        tables["latents"] = items = item_latents(view)
        with figure(folder / "latents.png", 7, 6) as drawn:
            draw_map(axes := drawn.subplots(), items["x", "y"].to_numpy(), items["item"].to_list())
            axes.set_title("Item latents (t-SNE)")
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
