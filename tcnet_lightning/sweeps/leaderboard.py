"""The numbers of a sweep's leaderboard. Settings are picked on validation scores, before any test score is read."""

import json
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any

import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import atomic
from tcnet_lightning.runtime.checkpoint import load
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.sweeps.paired import mean_loss, paired_interval, situation_losses
from tcnet_lightning.sweeps.trials import State, Sweep, Trial

TOLERANCE = 1e-3  # between a run's test score and the same on another device


@dataclass(frozen=True)
class Entry:
    """One model on one data set. Lower scores are better, and `difference` is this model's minus the baseline's."""

    data: str
    model: str
    settings: str | None = None
    score: str | None = None
    seeds: int = 0  # finished runs of these settings
    val: float | None = None
    test: float | None = None
    standard_error: float | None = None
    baseline: str | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    accuracy: float | None = None
    runs: int = 0  # of all settings
    finished: int = 0
    failed: int = 0
    best_run: str | None = None  # of the seeds, by its validation score


def leaderboard(sweep: Sweep, states: dict[str, State], baseline: str) -> tuple[list[Entry], list[str]]:
    """An entry for every data set and model, best first by validation score, and notes on what could not be done."""
    grouped: dict[str, dict[str, list[Trial]]] = {}
    for trial in sweep.trials:
        grouped.setdefault(trial.data, {}).setdefault(trial.model, []).append(trial)
    board, notes = [], []
    with console.progress() as bar:
        for data, models in bar.track(grouped.items(), description="Comparing the models"):
            done = [trial for trials in models.values() for trial in trials if states[trial.name].status == "finished"]
            _require_same_data(sweep, done)
            results = {trial.name: sweep.folder(trial).results() for trial in done}
            picked = {model: _pick(trials, results) for model, trials in models.items()}
            entries = {model: _entry(sweep, models[model], picked[model], results, states) for model in models}
            if any(not result["val"] or not result["test"] for result in results.values()):
                notes.append(f"{data} lacks validation or test rows, so its models cannot be compared.")
            elif picked.get(baseline) and len(models) > 1:
                try:
                    entries |= _compare(sweep, entries, picked, baseline)
                except ChoiceError as error:
                    notes.append(f"{data} has no paired intervals. {error}")
            elif done and len(models) > 1:
                notes.append(f"{data} has no paired intervals, as it has no finished run of {baseline}.")
            board += sorted(entries.values(), key=lambda entry: (entry.val is None, entry.val))
    return board, notes


def _require_same_data(sweep: Sweep, trials: list[Trial]) -> None:
    first = {json.loads(sweep.folder(trial).summary.read_bytes())["digest"]: trial for trial in trials}
    # Runs of different releases may record the same files under different digests.
    if len(first) > 1 and not all(map(load(sweep.folder(trials[0]).path).data.has_digest, first)):
        one, other, *_ = first.values()
        raise ChoiceError(
            f"The files of {one.data} changed between the runs {one.name} and {other.name}, so their scores cannot "
            f"be compared. Delete {sweep.folder(one).path.parents[1]} and run the sweep again."
        )


def _headline(scores: dict[str, Any]) -> str:
    return "f1_loss" if "f1_loss" in scores else "cross_entropy"


def _pick(trials: list[Trial], results: dict[str, Any]) -> list[Trial]:
    """The finished runs of the best settings, best first. Only the settings with the most finished seeds compete."""

    def loss(trial: Trial) -> float:
        return results[trial.name]["val"][_headline(results[trial.name]["val"])]

    points: dict[str, list[Trial]] = {}
    for trial in trials:
        if results.get(trial.name, {}).get("val"):
            points.setdefault(repr(trial.point), []).append(trial)
    return sorted(min(points.values(), key=lambda runs: (-len(runs), fmean(map(loss, runs))), default=[]), key=loss)


def _entry(
    sweep: Sweep, trials: list[Trial], picked: list[Trial], results: dict[str, Any], states: dict[str, State]
) -> Entry:
    statuses = [states[trial.name].status for trial in trials]
    counts: dict[str, Any] = {
        "runs": len(statuses),
        "finished": statuses.count("finished"),
        "failed": statuses.count("failed"),
    }
    entry = Entry(trials[0].data, trials[0].model, **counts)
    if not picked:
        return entry

    def values(split: str, name: str) -> list[float]:
        return [results[trial.name][split][name] for trial in picked if name in results[trial.name][split]]

    score = _headline(results[picked[0].name]["val"])
    tests, accuracies = values("test", score), values("test", "accuracy")
    return replace(
        entry,
        settings=picked[0].settings,
        score=score,
        seeds=len(picked),
        val=fmean(values("val", score)),
        test=fmean(tests) if tests else None,
        standard_error=stdev(tests) / len(tests) ** 0.5 if len(tests) > 1 else None,
        accuracy=fmean(accuracies) if accuracies else None,
        best_run=str(sweep.folder(picked[0]).path),
    )


def _compare(
    sweep: Sweep, entries: dict[str, Entry], picked: dict[str, list[Trial]], baseline: str
) -> dict[str, Entry]:
    losses = {model: [_saved_losses(sweep.folder(trial)) for trial in trials] for model, trials in picked.items()}
    compared = {}
    for model in picked.keys() - {baseline}:
        if losses[model]:
            mean, low, high = paired_interval(losses[model], losses[baseline])
            compared[model] = replace(
                entries[model], baseline=baseline, difference=mean, difference_low=low, difference_high=high
            )
    return compared


def _saved_losses(folder: RunFolder) -> pl.DataFrame:
    """The run's `situation_losses`. They are saved in its folder, so that a second report is quick."""
    path = folder.path / "situation_losses.parquet"
    if not (path.exists() and path.stat().st_mtime >= folder.metrics.stat().st_mtime):
        losses, scores = situation_losses(load(folder.path)), folder.results()["test"]
        before, now = scores[_headline(scores)], mean_loss(losses)
        if abs(now - before) > TOLERANCE:
            raise ChoiceError(
                f"{folder.path} scored {before:.4f}, and now scores {now:.4f}. If the model's code has changed, "
                f"delete {folder.path.parent} and run the sweep again."
            )
        with atomic(path) as scratch:
            losses.write_parquet(scratch)
    return pl.read_parquet(path, glob=False)
