"""What the appendix's analyses share: a folder, and training with the paper's recipe."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.io.outputs import write_table
from tcnet_lightning.training.fitting import Run, fit

PAPER_CONFIG = Path(__file__).parents[1] / "configs" / "paper" / "tcnet.yaml"


@dataclass(frozen=True)
class Study:
    folder: Path
    data_dir: str | None = None
    epochs: int | None = None  # in place of the paper's
    situations: int | None = None  # in place of the paper's
    seed: int = 0

    def fit(self, name: str, data: ChoiceData, settings: dict[str, Any], epochs: int = 100) -> Run:
        """Train with Appendix B.3's recipe and the given changes, or resume the run that is already there."""
        settings = settings | {"trainer.max_epochs": self.epochs or epochs, "seed_everything": self.seed}
        flags = [f"--{key}={value}" for key, value in settings.items()]
        return fit(data, config=PAPER_CONFIG, flags=flags, run_dir=self.folder / name)

    def report(self, title: str, results: pl.DataFrame) -> pl.DataFrame:
        write_table(results, self.folder / "results.csv")
        console.show_table(title, [name.replace("_", " ") for name in results.columns], results.rows())
        return results
