"""The demo: TCNet and MNL on simulated hotel searches, beside a uniform guess and the truth."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import polars as pl
import yaml

from tcnet_lightning.core import console
from tcnet_lightning.core.files import write_text
from tcnet_lightning.data_modules.simulator import HOTEL_COLUMNS, simulate_hotels
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.training.fitting import fit


def demo(folder: str = "runs/demo", searches: int = 20_000) -> dict[str, float]:
    """Train TCNet and MNL on simulated hotel searches, and give their test cross-entropies beside the truth's.

    Args:
        folder: Where the table (hotels.csv), its config (hotels.yaml) and both runs go.
        searches: How many searches to simulate.
    """
    table, config = Path(folder, "hotels.csv"), Path(folder, "hotels.yaml")
    frame = simulate_hotels(searches)
    data = {"class_path": "LongTable", "init_args": {"path": str(table)} | HOTEL_COLUMNS}
    write_text(table, frame.write_csv(float_precision=6))
    write_text(config, yaml.safe_dump({"data": data}, sort_keys=False))
    console.note(f"Wrote {searches:,} simulated hotel searches to {table}.")

    runs = {}
    for name in ("MNL", "TCNet"):
        console.note(f"Fitting {name}, in {Path(folder, name.lower())}.")
        # Their own tables, and the notes on MNL's coefficients, would bury the comparison.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO() if name == "MNL" else sys.stderr):
            runs[name] = fit(model=name, config=config, run_dir=Path(folder, name.lower()))
    test = pl.read_csv(RunFolder(runs["MNL"].path).split).filter(split="test")["situation"]
    truth, booked = pl.col("true_probability"), pl.col("booked")
    likelihood = (truth * booked).sum() + (1 - booked.sum()) * (1 - truth.sum())
    likelihoods = frame.filter(pl.col("search").is_in(test.implode())).group_by("search").agg(p=likelihood)
    scores = {
        "Uniform guess": runs["MNL"].metrics["uniform"]["test"]["cross_entropy"],
        **{name: run.metrics["test"]["cross_entropy"] for name, run in runs.items()},
        "True probabilities": likelihoods.select(-pl.col("p").log().mean()).item(),
    }
    title = f"{len(test):,} simulated test searches (lower is better)"
    console.show_table(title, ["", "cross-entropy"], scores.items())
    return scores
