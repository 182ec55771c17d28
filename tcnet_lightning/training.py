"""Training: from a config to a finished run folder."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from lightning.pytorch import Callback, Trainer

from tcnet_lightning import checkpoint, console
from tcnet_lightning.callbacks.best import AveragedWeights, BestEpoch
from tcnet_lightning.callbacks.checkpoints import Checkpoints
from tcnet_lightning.callbacks.history import History
from tcnet_lightning.callbacks.progress import TrainingProgress
from tcnet_lightning.callbacks.tasks import task_callbacks
from tcnet_lightning.config import RunConfig
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.splits import SPLITS
from tcnet_lightning.environment import default_accelerator, is_first_process, quiet_libraries
from tcnet_lightning.errors import ChoiceError
from tcnet_lightning.files import atomic
from tcnet_lightning.models.base import ChoiceModel
from tcnet_lightning.run_folder import RunFolder
from tcnet_lightning.scoring import score_splits, show_results

SHARED_RUN_DIR = "TCNET_RUN_DIR"
"""How the first process tells the ranks that Lightning starts which new folder it made."""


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
        return _train(RunConfig(as_flags(config, flags, {"data": data, "model": model} | settings)))


def as_flags(config: str | Path | Sequence[str | Path], flags: Sequence[str], settings: dict[str, Any]) -> list[str]:
    """Python arguments in the command line's form, so that both give the same config."""

    def plain(value: Any) -> Any:
        if isinstance(value, ChoiceModel | ChoiceData):
            arguments = value.settings() if isinstance(value, ChoiceData) else dict(value.hparams)
            return {"class_path": f"{type(value).__module__}.{type(value).__qualname__}", "init_args": arguments}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise ChoiceError(f"A run's config cannot hold {value!r}. Give it as {{'class_path': ..., 'init_args': ...}}.")

    files = [config] if isinstance(config, str | Path) else config
    given = json.dumps({key: value for key, value in settings.items() if value is not None}, default=plain)
    return [*(f"--config={file}" for file in files), *flags, *([f"--config={given}"] if given != "{}" else [])]


def _train(run: RunConfig) -> Run:
    model, data, first = run.model, run.datamodule, is_first_process()
    data.prepare()
    model.attach(data.schema)
    model.recipe = run.settle_recipe(model.recipe)
    data.batch_size, data.seed = model.recipe.batch_size, int(run.config.seed_everything)
    options = _trainer_options(run)

    with ExitStack() as stack:
        named = run.config.run_dir or (not first and os.environ.get(SHARED_RUN_DIR))
        folder = RunFolder(Path(named).expanduser()) if named else RunFolder.new(type(model).__name__)
        os.environ[SHARED_RUN_DIR] = run.config.run_dir = str(folder.path)
        config = run.as_dict()
        if first and not folder.finished:
            stack.enter_context(folder.locked())
        folder.check(config, data.digest)
        if not folder.finished:
            if first:
                _begin(folder, config, data)
            results = _run_trainer(model, data, folder, config, options)
            if first:
                folder.finish(results)
        else:
            results = folder.results()
    if first:
        show_results(f"{type(model).__name__}, saved in {folder.path}", results)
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


def _trainer_options(run: RunConfig) -> dict[str, Any]:
    options = dict(vars(run.config_init.trainer))
    if options["accelerator"] == "auto":
        options["accelerator"] = default_accelerator()
    if options["precision"] is None:
        options["precision"] = run.model.default_precision("cpu" if options["accelerator"] == "cpu" else "cuda")
    if str(options["precision"]) not in ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed"):
        raise ChoiceError("`trainer.precision` must be 32, bf16-mixed or 16-mixed: weights and scores stay in float32.")
    for name in ("callbacks", "plugins"):
        options[name] = options[name] if isinstance(options[name], list) else [*filter(None, [options[name]])]
    return options | {"max_epochs": run.model.recipe.max_epochs, "logger": options["logger"] or False}


def _run_trainer(
    model: ChoiceModel, data: ChoiceData, folder: RunFolder, config: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    best, history = BestEpoch(), History()
    checkpoints = Checkpoints(folder, checkpoint.contents(config, data), best, history)
    callbacks: list[Callback] = [best, history, checkpoints]
    if model.recipe.averaging:
        callbacks.insert(0, AveragedWeights(model.recipe.averaging))
    callbacks[:0] = task_callbacks(model, folder)
    if options["enable_progress_bar"] is not False:
        callbacks.append(TrainingProgress())
    ours = {
        "callbacks": callbacks + options["callbacks"],
        "plugins": [checkpoint.AtomicCheckpointIO(), *options["plugins"]],
        "default_root_dir": folder.path,
        "enable_checkpointing": True,
        "enable_progress_bar": False,
        "use_distributed_sampler": False,
    }
    trainer = Trainer(**options | ours)
    trainer.fit(model, datamodule=data, ckpt_path=folder.last if folder.last.exists() else None, weights_only=True)

    model.to(trainer.strategy.root_device).load_state_dict(best.weights or model.state_dict())
    model.after_training(data)
    if trainer.is_global_zero:
        checkpoints.save_best(model.state_dict())
        model.show()
    held_out = [split for split in ("val", "test") if data.summary["splits"][split]]
    return score_splits(model, data, held_out or ["train"]) | {"best_epoch": best.epoch + 1}
