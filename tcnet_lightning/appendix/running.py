"""The `paper` command: one analysis of the paper's appendix, from data to figures."""

from pathlib import Path
from typing import Any, Literal

from tcnet_lightning.appendix.bakery import attention_on_bakery, probes
from tcnet_lightning.appendix.boosts import boosts
from tcnet_lightning.appendix.study import Study
from tcnet_lightning.appendix.timing import timing
from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError

ANALYSES = {"C": probes, "D1": attention_on_bakery, "D2": boosts, "E": timing}


def paper(
    analysis: Literal["C", "D1", "D2", "E"],
    output: str | None = None,
    data_dir: str | None = None,
    epochs: int | None = None,
    situations: int | None = None,
    seed: int = 0,
) -> Any:
    """Run one of the paper's analyses, write its figures and tables, and return its results as a data frame.

    Args:
        analysis: C probes Bakery's item latents. D1 draws attention on Bakery. D2 learns the two simulated boosts.
            E times an epoch of each model.
        output: The folder to write to. By default, runs/paper/ANALYSIS, or such as runs/paper/D2-seed=1.
        data_dir: The folder of Bakery's files (C, D1) or of Expedia's (E). By default, the per-user cache.
        epochs: In place of the paper's 100 (C, D1) or 20 (D2), or of the 4 that E runs.
        situations: In place of the paper's 24,000 (D2) or 40,000 (E).
        seed: Seeds the training, and simulated data.
    """
    if analysis not in ANALYSES:
        raise ChoiceError(f"`analysis` must be one of {', '.join(ANALYSES)}, not {analysis!r}.")
    if situations is not None and (analysis in ("C", "D1") or situations < 100):
        raise ChoiceError("`situations` is for D2 and E, and must be 100 or more.")
    if (epochs is not None and epochs < 1) or seed < 0:
        raise ChoiceError("`epochs` must be 1 or more, and `seed` 0 or more.")
    changes = {"epochs": epochs, "situations": situations, "seed": seed}
    name = "-".join([analysis, *(f"{key}={value}" for key, value in changes.items() if value)])
    folder = Path(output or f"runs/paper/{name}").expanduser()
    results = ANALYSES[analysis](Study(folder, data_dir, epochs, situations, seed))
    console.out.print(f"Figures and tables are in {folder}.", soft_wrap=True)
    return results.to_pandas()
