"""Training: from a config to a finished run folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from tcnet_lightning.callbacks.best import AveragedWeights, BestEpoch
from tcnet_lightning.callbacks.checkpoints import Checkpoints
from tcnet_lightning.callbacks.history import History
from tcnet_lightning.callbacks.preemption import Preemption
from tcnet_lightning.callbacks.tasks import task_callbacks
from tcnet_lightning.core import console
from tcnet_lightning.core.files import atomic
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.validation.splits import SPLITS
from tcnet_lightning.inference.scoring import score_splits, show_results
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.runtime import checkpoint, cluster, signals
from tcnet_lightning.runtime.environment import keep_freed_memory, quiet_libraries
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.runtime.tracking import Tracker
from tcnet_lightning.training.config import RunConfig, as_flags
from tcnet_lightning.training.trainer import make_trainer


@dataclass(frozen=True)
class Run:
    """A finished run. It serves wherever a `ckpt_path` is wanted."""

    path: Path
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


def fit(
    data: ChoiceData | dict[str, Any] | None = None,
    model: ChoiceModel | str | dict[str, Any] | None = None,
    *,
    config: str | Path | Sequence[str | Path] = (),
    flags: Sequence[str] = (),
    **settings: Any,
) -> Run:
    """Train a model, or resume its run, and score the best checkpoint on validation and test rows.

    Args:
        data: Such as `LongTable(frame, ...)`.
        model: Such as `TCNet(hidden_dim=64)` or "MNL". It is a description: `load(run).model` is the trained one.
        config: YAML files. Later ones override earlier ones, and the other arguments override them all.
        flags: Arguments as on the command line.
        settings: Other keys of a config, such as `run_dir="runs/trips"` or `trainer={"max_epochs": 3}`.
    """
    with quiet_libraries():
        return _run(RunConfig(as_flags(config, flags, {"data": data, "model": model} | settings)))


def _run(run: RunConfig) -> Run:
    model, data, name = run.model, run.datamodule, type(run.model).__name__
    data.prepare()
    keep_freed_memory()
    model.attach(data.schema)
    model.recipe = run.settle_recipe(model.recipe)
    data.batch_size, data.seed = model.recipe.batch_size, int(run.config.seed_everything)
    trainer = make_trainer(vars(run.config_init.trainer), model)
    first, named = trainer.is_global_zero, run.config.run_dir or cluster.job_run_dir(name, run.args, data.digest)

    if first and not (named and RunFolder.at(named).finished):
        run.config_init.wandb.check()
    # Only rank 0 writes, so the others can wait until the end to learn the name of a new folder.
    folder = RunFolder.at(named) if named else RunFolder.new(name) if first else RunFolder.at(f"runs/{name}.unnamed")
    run.config.run_dir = str(folder.path)
    config = run.as_dict()
    with ExitStack() as stack:
        if first and not folder.finished:
            stack.enter_context(folder.locked())
        folder.check(config, data.digest)
        if folder.finished:
            results = folder.results()
        else:
            tracker = None
            if first:
                _begin(folder, config, data)
            if first and run.config.wandb.mode != "disabled":
                tracker = stack.enter_context(Tracker(run.config_init.wandb, folder.path, config))
                trainer.loggers = [*trainer.loggers, tracker]
            results = _train(trainer, model, data, folder, config)
            if tracker:
                tracker.log_results(results)
            if first:
                folder.finish(results)
            folder = trainer.strategy.broadcast(folder)
    if first:
        show_results(f"{name}, saved in {folder.path}", results)
    return Run(folder.path, results)


def _begin(folder: RunFolder, config: dict[str, Any], data: ChoiceData) -> None:
    folder.begin(config, data.digest, data.summary)
    split = pl.DataFrame({"situation": data.situation_ids(), "split": np.array(SPLITS)[data.store.split]})
    with atomic(folder.split) as scratch:
        split.unique(maintain_order=True).write_csv(scratch)
    counts = ", ".join(f"{count:,} {name}" for name, count in data.summary["splits"].items() if count)
    console.note(f"Situations: {counts}. Sets of up to {data.summary['largest_set']:,} items.")
    for text in data.summary["notes"]:
        console.note(text)
    if folder.last.exists():
        console.note(f"Resuming from {folder.last}.")


def _train(
    trainer: Trainer, model: ChoiceModel, data: ChoiceData, folder: RunFolder, config: dict[str, Any]
) -> dict[str, Any]:
    best, history = BestEpoch(), History()
    checkpoints = Checkpoints(folder, checkpoint.contents(config, data), best, history)
    averaging = [AveragedWeights(model.recipe.averaging)] if model.recipe.averaging else []
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    callbacks[:] = [*averaging, *task_callbacks(model, folder), best, history, *callbacks, checkpoints]
    callbacks.append(Preemption(checkpoints))
    last = folder.last if folder.last.exists() else None
    if last:  # Lightning would meet a model whose code has changed with a traceback
        checkpoint.restore(model, checkpoint.read(last), last)
    try:
        trainer.fit(model, datamodule=data, ckpt_path=last, weights_only=True)
    except SIGTERMException as stop:  # Lightning's would exit with 0, as if the run were finished
        raise SystemExit(signals.STOPPED) from stop

    model.to(trainer.strategy.root_device).eval().load_state_dict(best.weights or model.state_dict())
    model.after_training(data)
    for callback in callbacks:
        if hasattr(callback, "on_trained"):
            callback.on_trained(trainer, model)
    if trainer.is_global_zero:
        checkpoints.save_best(model.state_dict())
        model.show()
    held_out = [split for split in ("val", "test") if data.summary["splits"][split]]
    return score_splits(model, data, held_out or ["train"]) | {"best_epoch": best.epoch + 1}
