"""Weights & Biases, which is off unless asked for and never the cause of a failed run."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import write_text

PRIVATE: dict[str, Any] = {
    "save_code": False,
    "disable_git": True,
    "console": "off",
    "x_disable_meta": True,  # the command line, paths and SLURM's variables
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
PATIENCE_SECONDS = 30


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

    def check(self) -> None:
        """Refuse an online run without a key, before any time is spent on it."""
        if self.mode != "online":
            return
        import wandb

        advice = "Run `wandb login` or set WANDB_API_KEY, or use `--wandb.mode offline`."
        try:
            found = wandb.run is not None or wandb.login(prompt=False, verify=False)
        except wandb.Error as error:
            raise ChoiceError(f"W&B cannot use your key: {error}\n{advice}") from error
        if not found:
            raise ChoiceError(f"W&B is set to online, but there is no API key. {advice}")


class Tracker(Logger):
    """One W&B run for a folder, with the same id each time the folder is taken up again. Make it on rank 0 only."""

    def __init__(self, options: Wandb, folder: Path, config: dict[str, Any]) -> None:
        import wandb

        super().__init__()
        self.wandb, self.folder = wandb, folder
        if not (saved := folder / "wandb" / "id").exists():
            write_text(saved, uuid.uuid4().hex[:12])
        self.id = saved.read_text()
        patience: dict[str, Any] = {"init_timeout": PATIENCE_SECONDS, "finish_timeout": 4 * PATIENCE_SECONDS}
        arguments: dict[str, Any] = vars(options) | {"name": options.name or folder.name, "id": self.id, "dir": folder}
        settings = wandb.Settings(quiet=True, **PRIVATE, **patience)
        arguments |= {"config": config, "reinit": "create_new", "settings": settings}
        self.run: Any = None
        if options.mode == "online":
            self.run = _survive("logging offline instead", lambda: wandb.init(**arguments, resume="allow"))
            if self.run is None and wandb.run is None:
                wandb.teardown()  # its service would still hold the id
        if self.run is None:
            arguments["mode"] = "offline"
            self.run = _survive("going on without it", lambda: wandb.init(**arguments))
        self._send(lambda run: run.define_metric("*", step_metric="epoch"))

    @property
    def name(self) -> str:
        return "wandb"

    @property
    def version(self) -> str:
        return self.id

    def _send(self, action: Callable[[Any], Any]) -> None:
        if self.run is not None:
            self.run = _survive("going on without it", lambda: (action(self.run), self.run)[1])

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The whole config went with the start of the run."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._send(lambda run: run.log(dict(metrics)))

    def log_image(self, key: str, images: Sequence[Any], step: int | None = None, **_: Any) -> None:
        """Take paths or matplotlib figures."""
        sources = [str(image) if isinstance(image, Path) else image for image in images]
        self._send(lambda run: run.log({key: [self.wandb.Image(source) for source in sources]}))

    def log_table(self, key: str, columns: Sequence[str], data: Sequence[Sequence[Any]], **_: Any) -> None:
        self._send(lambda run: run.log({key: self.wandb.Table(list(columns), [list(row) for row in data])}))

    def log_results(self, results: dict[str, Any]) -> None:
        final = {f"final/{split}_{k}": v for split in ("train", "val", "test") for k, v in results[split].items()}
        self._send(lambda run: run.summary.update(final))

    def close(self, failed: bool = False) -> None:
        self._send(lambda run: run.finish(exit_code=int(failed)))
        self.run = None

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        self.close(failed=kind is not None)


def _survive(consequence: str, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:
        console.note(f"W&B failed ({str(error).strip().partition(chr(10))[0]}); {consequence}.")
        return None
