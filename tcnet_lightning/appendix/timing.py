"""Appendix E: the seconds that each model takes for an epoch."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.appendix.study import Study
from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.figures import BLUE, figure
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.public.expedia import ExpediaBook
from tcnet_lightning.data_modules.simulator import EXPEDIA_SHAPED_COLUMNS, simulate_expedia_shaped
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.logit import solve
from tcnet_lightning.models.mnl import SOLVER_TOKENS
from tcnet_lightning.nets.mnl import MNLNetwork
from tcnet_lightning.runtime.run_folder import RunFolder

WIDTH = {"model.hidden_dim": 32}
MODELS: dict[str, dict[str, Any]] = {
    "PaperTCNet": WIDTH,
    "DeepMNL": WIDTH,
    "AssortNet": WIDTH,
    "SDANet": WIDTH,
    "FATENet": WIDTH,
    "MixedMNL": {"model.warm_start": False},
    "DLCL": {"model.warm_start": False},
}
VALIDATION = 32  # searches: too few to count in an epoch's time


@dataclass(kw_only=True, eq=False)
class ExpediaSample(ExpediaBook):
    """The first searches of Expedia(book).

    Args:
        searches: How many.
    """

    searches: int = 40_000

    def checked(self) -> Table:
        table = super().checked()
        return table.select(np.arange(min(self.searches, len(table))))


def timing(study: Study) -> pl.DataFrame:
    with TemporaryDirectory() as scratch:  # a finished run would be read back, and not timed again
        data, source = _searches(study, Path(scratch))
        runs = replace(study, folder=Path(scratch))
        seconds = {}
        for name, settings in MODELS.items():
            run = runs.fit(name, data, ({} if name == "PaperTCNet" else {"model": name}) | settings, epochs=4)
            epochs = pl.read_csv(RunFolder(run.path).epochs)["seconds"].to_numpy()
            seconds[name] = float(np.median(epochs[len(epochs) > 1 :]))  # the first one warms up
        data.prepare()
        started = time.perf_counter()
        solve(MNLNetwork(data.schema), replace(data.batches("train"), scoring_tokens=SOLVER_TOKENS))
        seconds["MNL (whole solve)"] = time.perf_counter() - started
    title = f"Seconds per epoch on {data.schema.situations:,} {source} searches"
    with figure(study.folder / "seconds.png", 7, 3.2) as drawn:
        axes = drawn.subplots()
        axes.bar_label(axes.barh(list(seconds), list(seconds.values()), color=BLUE), fmt="%.2f", padding=3)
        axes.set(title=title, xlabel="Seconds")
        axes.invert_yaxis()
    return study.report(
        title, pl.DataFrame({"model": list(seconds), "seconds": list(seconds.values()), "data": source})
    )


def _searches(study: Study, scratch: Path) -> tuple[ChoiceData, str]:
    total = (study.situations or 40_000) + VALIDATION
    fractions = [1 - VALIDATION / total, VALIDATION / total, 0.0]
    real = ExpediaSample(study.data_dir, searches=total, split_fractions=fractions)
    try:
        real.files()
    except ChoiceError as error:
        console.note(f"{error}\nSimulated searches of the same shape stand in for it.")
        simulate_expedia_shaped(total, study.seed).write_parquet(path := scratch / "simulated.parquet")
        return LongTable(path, **EXPEDIA_SHAPED_COLUMNS, split_fractions=fractions), "simulated Expedia-shaped"
    return real, "Expedia(book)"
