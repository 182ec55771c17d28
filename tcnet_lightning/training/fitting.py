"""`fit`: a config's data, model and Trainer, put together to fill a run folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from tcnet_lightning.callbacks.attention import AttentionLogging
from tcnet_lightning.callbacks.checkpoints import Checkpoints
from tcnet_lightning.callbacks.preemption import Preemption
from tcnet_lightning.callbacks.threshold import ThresholdCurve
from tcnet_lightning.core import console
from tcnet_lightning.core.memory import DEFAULT_VALUES_PER_ITEM
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.io.outputs import write_table
from tcnet_lightning.data_modules.validation.splits import SPLITS
from tcnet_lightning.inference.scoring import score_splits, show_results
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.models.solved import SolvedModel
from tcnet_lightning.runtime import cluster, signals
from tcnet_lightning.runtime.checkpoint import ModelSource
from tcnet_lightning.runtime.environment import one_thread, quiet_libraries, restoring_seed
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.runtime.tracking import Tracker
from tcnet_lightning.training.config import RunConfig
from tcnet_lightning.training.trainer import hardware, make_trainer

SMALL_TABLE_ITEMS = 50_000
SMALL_STEP_VALUES = 2**18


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
    init_from: ModelSource | None = None,
    **settings: Any,
) -> Run:
    """Train a model, or resume its run, and score the best checkpoint on validation and test rows.

    Args:
        data: Such as `LongTable(frame, ...)`.
        model: Such as `TCNet(hidden_dim=64)` or "MNL". A copy is trained: `load(run).model`.
            A model that is trained already gives the copy its first weights.
        config: YAML files. Later ones override earlier ones, and the other arguments override them all.
        flags: Arguments as on the command line.
        init_from: A run, checkpoint or trained model to start from. By default its class and settings are kept too.
        settings: Other keys of a config, such as `run_dir="runs/trips"` or `trainer={"callbacks": [a_callback]}`.
    """
    with quiet_libraries(), signals.listening(), restoring_seed():
        return _run(RunConfig.of(config, flags, {"data": data, "model": model, "init_from": init_from} | settings))


def _run(run: RunConfig) -> Run:
    model, data, name = run.model, run.datamodule, type(run.model).__name__
    data.setup()
    model.build_for(data)  # the Trainer's epochs and precision depend on it
    settings = run.trainer_settings()
    trainer = make_trainer(settings, model)
    first, named = trainer.is_global_zero, run.config.run_dir or cluster.job_run_dir(name, run.args, data.digest)

    if first and not (named and RunFolder.at(named).finished):
        run.config_init.wandb.check()
    # Only rank 0 writes, so the others can wait until the end to learn the name of a new folder.
    folder = RunFolder.at(named) if named else RunFolder.new(name) if first else RunFolder.at(f"runs/{name}.unnamed")
    data.run_folder = folder.path
    config = run.as_dict(folder)
    with ExitStack() as stack:
        if first and not folder.finished:
            stack.enter_context(folder.locked())
        folder.check(config, data, run.given_recipe_keys())
        if folder.finished:
            results = folder.results()
        else:
            tracker = None
            if first:
                _begin(folder, config, data, model, trainer)
            if first and run.config.wandb.mode != "disabled":
                tracker = stack.enter_context(Tracker(run.config_init.wandb, folder.path, config))
                trainer.loggers = [*trainer.loggers, tracker]
            if isinstance(model, SolvedModel) and not (data.summary["splits"]["val"] or settings["callbacks"]):
                trainer.limit_val_batches = 0  # there is no epoch to choose, and the same rows are scored afterwards
            if _is_small(model, data):
                stack.enter_context(one_thread())
            results = _train(trainer, model, data, folder)
            if tracker:
                tracker.log_results(results)
            if first:
                model.show()
                folder.finish(results)
            folder = trainer.strategy.broadcast(folder)
    if first:
        show_results(f"{name}, saved in {folder.path}", results)
    return Run(folder.path, results)


def _is_small(model: ChoiceModel, data: ChoiceData) -> bool:
    """Whether more threads would only wait for each other, which on a busy machine slows a fit many times over."""
    items, width = len(data.store.item), getattr(model.net, "values_per_item", DEFAULT_VALUES_PER_ITEM)
    step_values = model.recipe.batch_size * items / len(data.store) * width
    return items <= SMALL_TABLE_ITEMS and step_values <= SMALL_STEP_VALUES


def _begin(folder: RunFolder, config: dict[str, Any], data: ChoiceData, model: ChoiceModel, trainer: Trainer) -> None:
    folder.begin(config, data.digest, data.summary)
    data.save_frames()
    split = pl.DataFrame({"situation": data.situation_ids(), "split": np.array(SPLITS)[data.store.split]})
    write_table(split.unique(maintain_order=True), folder.split)
    counts = ", ".join(f"{count:,} {name}" for name, count in data.summary["splits"].items() if count)
    console.note(f"Situations: {counts}. Sets of up to {data.summary['largest_set']:,} items.")
    for text in data.summary["notes"]:
        console.note(text)
    console.note("Training on {device}, in precision {precision}.".format(**hardware(trainer)))
    if folder.last.exists():
        console.note(f"Resuming from {folder.last}.")
    elif model.learns_from_probabilities:
        console.note(f"Warm start: the weights of {config['init_from']} do not fit, so its probabilities are learnt.")
    elif model.initialised_from:
        console.note(f"Warm start: {model.inherited_share:.0%} of the weights come from {config['init_from']}.")
    elif config["init_from"]:
        console.note(f"{type(model).__name__} is solved to convergence, so it needs no weights to start from.")


def _train(trainer: Trainer, model: ChoiceModel, data: ChoiceData, folder: RunFolder) -> dict[str, Any]:
    checkpoints = Checkpoints(folder, model)
    trainer.callbacks += [  # type: ignore[attr-defined]
        AttentionLogging(folder, model),
        ThresholdCurve(folder),
        checkpoints,
        Preemption(checkpoints),
    ]
    try:
        trainer.fit(model, datamodule=data, ckpt_path=folder.last if folder.last.exists() else None, weights_only=True)
    except SIGTERMException as stop:  # Lightning's would exit with 0, as if the run were finished
        raise SystemExit(signals.STOPPED) from stop
    held_out = [split for split in ("val", "test") if data.summary["splits"][split]]
    results = score_splits(model.to(trainer.strategy.root_device), data, held_out or ["train"])
    best_epoch = model.best.epoch + 1 or trainer.current_epoch  # the last, if none was validated
    return results | {"best_epoch": best_epoch} | hardware(trainer)
