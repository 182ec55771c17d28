"""The `sweep` command."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from tcnet_lightning.catalogue import find_class
from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.runtime.checkpoint import load
from tcnet_lightning.runtime.environment import quiet_libraries, restoring_seed
from tcnet_lightning.sweeps.layers import find_file
from tcnet_lightning.sweeps.local import run_here
from tcnet_lightning.sweeps.plan import check, plan
from tcnet_lightning.sweeps.slurm import ARRAY_SCRIPT, submit
from tcnet_lightning.sweeps.trials import Sweep, Trial


def sweep(
    config: str | Path,
    *,
    sweep_dir: str | None = None,
    data_dir: str | None = None,
    only: Sequence[str] = (),
    overrides: dict[str, Any] | None = None,
    wandb: Literal["disabled", "offline", "online"] | None = None,
    concurrency: int | None = None,
    dry_run: bool = False,
    slurm: bool = False,
    partition: str | None = None,
    account: str | None = None,
    gpus: int = 0,
    nodes: int | None = None,
    cpus: int | None = None,
    memory: str | None = None,
    time: str | None = None,
    script: str | None = None,
) -> Sweep:
    """Run data × models × grid × seeds. Running it again does only what is unfinished or failed.

    Args:
        config: The sweep file.
        sweep_dir: The folder for its runs. By default, runs/ and the file's name.
        data_dir: Where the files of the public data sets are.
        only: Names of data sets or models: run these, and leave the others for later.
        overrides: Settings for every run, such as '{trainer.max_epochs: 3}'.
        wandb: Log the runs to Weights & Biases, as one group.
        concurrency: The most runs at a time. By default, one here and no limit on SLURM.
        dry_run: Show the state of each run, and with --slurm the command and the script. Start nothing.
        slurm: Submit the runs as a job array, and return at once.
        partition: For SLURM: the queue.
        account: For SLURM: the account to charge.
        gpus: For SLURM: GPUs on each of a run's nodes, with one process for each.
        nodes: For SLURM: nodes for each run.
        cpus: For SLURM: cores for each process.
        memory: For SLURM: memory on each node, such as 16G.
        time: For SLURM: each run's time limit, such as 02:00:00. A run that needs more is saved and requeued.
        script: For SLURM: your edited copy of slurm/array.sbatch.
    """
    resources = {"partition": partition, "account": account, "cpus-per-task": cpus, "mem": memory, "time": time}
    if not slurm and any([*resources.values(), gpus, nodes, script]):
        raise ChoiceError("Options for SLURM were given without --slurm.")
    if any(count is not None and count < 1 for count in (concurrency, nodes, cpus)) or gpus < 0:
        raise ChoiceError("`concurrency`, `nodes` and `cpus` must be 1 or more, and `gpus` 0 or more.")
    overrides = (overrides or {}) | ({"wandb.mode": wandb} if wandb else {})
    with quiet_libraries(), restoring_seed():
        whole = plan(find_file(config), sweep_dir, data_dir, overrides)
    wanted = _select(whole.trials, [only] if isinstance(only, str) else only)

    # The lock keeps two submissions from both finding a run missing from the queue.
    with nullcontext() if dry_run else FileLock(whole.path / ".submitting"):
        states = whole.states()
        todo = [trial for trial in wanted if states[trial.name].needs_running]
        with quiet_libraries(), restoring_seed():
            check(todo)
        if not dry_run:
            finished = [trial for trial in whole.trials if states[trial.name].status == "finished"]
            _require_unchanged_data(whole, finished)
            _require_unchanged_models(whole, finished, todo)
            whole.save()
        if slurm and todo:
            shape = {
                "nodes": nodes or _largest(todo, "num_nodes"),
                "ntasks-per-node": gpus or _largest(todo, "devices"),
            }
            options = resources | shape | {"gres": gpus and f"gpu:{gpus}"}
            flags = [f"--{name}={value}" for name, value in options.items() if value]
            job_script = find_file(script) if script else ARRAY_SCRIPT
            for trial in [] if dry_run else todo:
                whole.request(trial)
            submit(whole.path, [trial.name for trial in todo], flags, job_script, concurrency, dry_run)
    if not (slurm or dry_run):
        run_here(whole, todo, concurrency or 1)

    states = whole.states()
    whole.show(states)
    if not dry_run:
        console.note(f"For the leaderboard: tcnet report {whole.path}")
        if failed := [trial for trial in todo if not slurm and states[trial.name].needs_running]:
            raise ChoiceError(f"{len(failed):,} of the runs failed. The same command tries them again.")
    return whole


def _select(trials: list[Trial], only: Sequence[str]) -> list[Trial]:
    """The runs of the named data sets and models. If no data set is named, all are taken; likewise for models."""
    datasets, models = {trial.data for trial in trials}, {trial.model for trial in trials}
    for name in set(only) - datasets - models:
        raise ChoiceError(
            f"The sweep has no data or model {name!r}. The nearest are {nearest(name, datasets | models)}."
        )
    datasets, models = datasets.intersection(only) or datasets, models.intersection(only) or models
    return [trial for trial in trials if trial.data in datasets and trial.model in models]


def _require_unchanged_data(whole: Sweep, finished: list[Trial]) -> None:
    for name, trial in {trial.data: trial for trial in finished}.items():
        try:
            trained = load(whole.folder(trial).path)
            unchanged = trained.data.has_digest(trained.digest)
        except ChoiceError:  # results outlive their files, and a new run would say what is missing
            continue
        if not unchanged:
            raise ChoiceError(
                f"The files of {name} have changed since its runs were trained. Put them back, give another "
                f"--sweep_dir, or delete {whole.folder(trial).path.parents[1]}."
            )


def _require_unchanged_models(whole: Sweep, finished: list[Trial], todo: list[Trial]) -> None:
    """An earlier release's default loads as a class of its own. Its runs must not be averaged with today's."""
    examples = {(trial.data, trial.model): trial for trial in finished}
    for key in examples.keys() & {(trial.data, trial.model) for trial in todo}:
        trial, path = examples[key], whole.folder(examples[key]).path
        if type(load(path).model) is not find_class(trial.config["model.class_path"]):
            raise ChoiceError(
                f"The finished runs of {trial.model} are of an earlier release's model, so they cannot be continued "
                f"with today's. Give another --sweep_dir, or delete {path.parent}."
            )


def _largest(trials: list[Trial], setting: str) -> int:
    """The largest value of a trainer setting among the runs, as all tasks of an array get the same resources."""
    counts = [trial.config.get(f"trainer.{setting}", 1) for trial in trials]
    if not all(type(count) is int and count > 0 for count in counts):
        raise ChoiceError(f"With --slurm, `trainer.{setting}` must be a number. Or give --gpus and --nodes.")
    return max(counts)
