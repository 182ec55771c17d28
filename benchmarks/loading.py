"""A simulated Expedia train.csv at a tenth of its size and at full size: loading, one epoch and prediction.

Every figure is a whole process, start-up included. The model is the paper's TCNet at width 32.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import PAPER, ROOT, TCNET, Usage, measure, scratch, show

SEARCHES = 399_344
COLUMNS = "import tcnet_lightning as tc; print(tc.ExpediaBook().layout(None).roles.columns)"
PANDAS = """
import pandas as pd
pd.read_csv({path!r}, usecols={columns})
"""


def usages(searches: int) -> Iterator[tuple[str, Usage]]:
    with scratch() as name:
        folder = Path(name)
        table, cache = folder / "train.csv", {"TCNET_CACHE": str(folder / "cache")}
        measure(sys.executable, ROOT / "benchmarks/expedia_file.py", folder, "--searches", searches)
        columns = measure(sys.executable, "-c", COLUMNS)
        yield (
            "pandas, reading the columns used",
            measure(sys.executable, "-c", PANDAS.format(path=str(table), columns=columns.output)),
        )
        yield "`import lightning`", measure(sys.executable, "-c", "import lightning")

        fit = [*TCNET, "fit", "--config", PAPER, "--data", "ExpediaBook", "--data.data_dir", folder]
        first = [*fit, "--trainer.callbacks", "benchmarks.first_batch.FirstBatch", "--run_dir"]
        yield "`fit` to its first batch", measure(*first, folder / "cold", **cache)
        yield "The same from the cache", measure(*first, folder / "warm", **cache)
        for ranks in (1, 2):
            run, ranked = folder / f"run{ranks}", f"{ranks} rank{'s' * (ranks > 1)}"
            epoch = [*fit, "--trainer.max_epochs", 1, "--trainer.devices", ranks, "--run_dir", run]
            yield f"`fit`, one epoch and its scores, {ranked}", measure(*epoch, **cache)
            predict = [*TCNET, "predict", "--ckpt_path", run, "--input", table, "--output", folder / "out.parquet"]
            yield f"`predict` on every row, {ranked}", measure(*predict, "--devices", ranks, **cache)


if __name__ == "__main__":
    tenth, full = (dict(usages(searches)) for searches in (SEARCHES // 10, SEARCHES))
    rows = (
        [work, tenth[work].seconds, tenth[work].gigabytes, usage.seconds, usage.gigabytes]
        for work, usage in full.items()
    )
    show("Simulated Expedia", ["Work", "A tenth, s", "GB", "Full size, s", "GB"], rows)
