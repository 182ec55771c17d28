"""The `compare` command."""

import os
from collections.abc import Sequence

import pandas as pd
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.runtime.checkpoint import ModelSource, Trained, load
from tcnet_lightning.sweeps import paired


def compare(*runs: ModelSource | Sequence[ModelSource]) -> pd.DataFrame:
    """Give the test score of each run, and its difference from the first run's with a paired 95% interval.

    Args:
        runs: Two or more run folders or checkpoints that share a test set. The first is the baseline.
    """
    listed: list[ModelSource] = []
    for given in runs:
        listed += [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    if len(listed) < 2:
        raise ChoiceError("`compare` needs two or more runs. `test` scores a single one.")
    trained = [load(run) for run in listed]
    names = list(map(_name, listed, trained))
    for name, run in zip(names, trained, strict=True):
        if run.schema.task != trained[0].schema.task:
            raise ChoiceError(f"{name} has the task `{run.schema.task}`, and {names[0]} `{trained[0].schema.task}`.")
    losses = [paired.situation_losses(run) for run in trained]
    for name, own in zip(names, losses, strict=True):
        if not paired.same_situations(own, losses[0]):
            raise ChoiceError(
                f"{name} and {names[0]} are not on the same split: {_mismatch(own, losses[0])}.\nTrain them on the "
                "same table, with the same `split_column`, or the same `split_seed` and `group`."
            )

    differences = [(None, None, None), *(paired.paired_interval([own], losses[:1]) for own in losses[1:])]
    scores = {
        "run": names,
        "model": [type(run.model).__name__ for run in trained],
        "score": trained[0].model.task.headline,
        "test": [paired.mean_loss(own) for own in losses],
    }
    bounds = pl.DataFrame(differences, schema=["difference", "difference_low", "difference_high"], orient="row")
    frame = pl.DataFrame(scores).hstack(bounds)
    _show(frame, losses)
    return frame.to_pandas()


def _name(given: ModelSource, trained: Trained) -> str:
    return os.fspath(given if isinstance(given, str | os.PathLike) else trained.path)


def _mismatch(one: pl.DataFrame, other: pl.DataFrame) -> str:
    ours, theirs = set(one["situation"]), set(other["situation"])
    if ours != theirs:
        return f"only one of them tests on the situations {format_list(sorted(ours ^ theirs))}"
    return "their test situations have the same ids, but other items, choices or weights"


def _show(frame: pl.DataFrame, losses: list[pl.DataFrame]) -> None:
    rows, verdicts, baseline = [], [], frame["run"][0]
    for run, model, _, test, difference, low, high in frame.iter_rows():
        if difference is None:
            rows.append([run, model, test, None, None])
            continue
        rows.append([run, model, test, f"{difference:+.4f}", f"[{low:+.4f}, {high:+.4f}]"])
        verdict = "is better than" if high < 0 else "is worse than" if low > 0 else "cannot be told apart from"
        verdicts.append(f"{run} {verdict} {baseline}.")
    situations, clusters = len(losses[0]), min(own["cluster"].n_unique() for own in losses)
    title = f"Test {paired.SCORE_NAMES[frame['score'][0]]} on {situations:,} situations"
    if clusters < situations:
        title += f" in {clusters:,} groups"
    header = ["run", "model", "test", "difference", f"{paired.CONFIDENCE:.0%} interval"]
    console.show_table(f"{title} (lower is better)", header, rows)
    console.out.print("\n".join(verdicts), soft_wrap=True)
