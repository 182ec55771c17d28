"""Logging to Weights & Biases, which is off unless asked for and never the cause of a failed run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from lightning.pytorch.loggers import WandbLogger

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import write_text

if TYPE_CHECKING:
    from wandb import Run

PRIVACY_SETTINGS: dict[str, Any] = {
    "save_code": False,
    "disable_git": True,
    "console": "off",
    "x_disable_meta": True,  # the command line, paths and SLURM's variables
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
TIMEOUT_SECONDS = 30


@dataclass
class Wandb:
    """Weights & Biases.

    Args:
        mode: `online` needs a key. `offline` keeps the run in the run folder, for `wandb sync`.
        project: The W&B project.
        entity: The W&B user or team. By default, your own.
        group: A name that groups runs. A sweep sets it.
        name: The run's name. By default, its folder's.
    """

    mode: Literal["disabled", "offline", "online"] = "disabled"
    project: str = "tcnet_lightning"
    entity: str | None = None
    group: str | None = None
    name: str | None = None

    def effective_mode(self) -> str:
        """W&B's own switches, $WANDB_MODE and `wandb offline`, can turn `online` off but never on."""
        if self.mode != "online":
            return self.mode
        import wandb

        own = wandb.setup().settings.mode
        return {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}.get(own, "online")

    def check(self) -> None:
        """Refuse an online run without a key, before any time is spent on it."""
        if self.mode != "online":
            return
        import wandb

        advice = "Run `wandb login` or set WANDB_API_KEY, or use `--wandb.mode offline`."
        try:
            ready = self.effective_mode() != "online" or wandb.run or wandb.login(prompt=False, verify=False)
        except wandb.Error as error:
            raise ChoiceError(f"W&B cannot use your key: {error}\n{advice}") from error
        if not ready:
            raise ChoiceError(f"W&B is set to online, but there is no API key. {advice}")


def _never_failing(method: Callable[..., None]) -> Callable[..., None]:
    """After its first error, the tracker logs nothing more."""

    @wraps(method)
    def guarded(tracker: "Tracker", *args: Any, **kwargs: Any) -> None:
        if tracker.working:
            try:
                method(tracker, *args, **kwargs)
            except Exception as error:
                tracker.working = False
                _report(error, "going on without it")

    return guarded


class Tracker(WandbLogger):
    """Lightning's W&B logger, with one run for a folder however often that is resumed. Make it on rank 0 only."""

    log_hyperparams = _never_failing(WandbLogger.log_hyperparams)
    log_metrics = _never_failing(WandbLogger.log_metrics)
    log_image = _never_failing(WandbLogger.log_image)
    log_table = _never_failing(WandbLogger.log_table)

    def __init__(self, options: Wandb, folder: Path, config: dict[str, Any]) -> None:
        import wandb

        # A W&B sweep allows each trial one run, which the caller may have started to read its settings.
        self.owns_run = not (wandb.run and wandb.run.settings.sweep_id)
        run = _start_run(options, folder, config) if self.owns_run else wandb.run
        super().__init__(save_dir=folder, project=options.project, experiment=run)
        self.working = run is not None
        self._plot_against_epochs()

    @_never_failing
    def _plot_against_epochs(self) -> None:
        self.experiment.define_metric("*", step_metric="epoch")

    @_never_failing
    def log_results(self, results: dict[str, Any]) -> None:
        for split in ("train", "val", "test"):
            self.experiment.summary.update({f"final/{split}_{name}": value for name, value in results[split].items()})

    @_never_failing
    def close(self, failed: bool = False) -> None:
        if self.owns_run:
            self.experiment.finish(exit_code=int(failed))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.close(failed=error_type is not None)


def _start_run(options: Wandb, folder: Path, config: dict[str, Any]) -> "Run | None":
    """Start or resume the folder's run. If the server cannot be reached, it logs offline."""
    import wandb

    id_file = folder / "wandb" / "id"
    timeouts: dict[str, Any] = {"init_timeout": TIMEOUT_SECONDS, "finish_timeout": 4 * TIMEOUT_SECONDS}
    arguments: dict[str, Any] = vars(options) | {
        "name": options.name or folder.name,
        "id": id_file.read_text() if id_file.exists() else None,
        "resume": "allow",  # offline too, or `wandb sync` lets a later part of the run replace an earlier one
        "dir": folder,
        "config": config,
        "reinit": "create_new",
        "settings": wandb.Settings(quiet=True, **PRIVACY_SETTINGS, **timeouts),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for mode in dict.fromkeys([options.effective_mode(), "offline"]):
        arguments["mode"] = mode
        try:
            run = wandb.init(**arguments)
        except Exception as error:
            _report(error, "going on without it" if mode == "offline" else "logging offline instead")
            if mode == "online" and wandb.run is None:
                wandb.teardown()  # its service would still hold the id
        else:
            write_text(id_file, run.id)
            return run
    return None


def _report(error: Exception, consequence: str) -> None:
    first_line = str(error).strip().partition("\n")[0]
    console.note(f"W&B failed ({first_line}); {consequence}.")
