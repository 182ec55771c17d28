"""A run's folder: what lies in it, and who may write to it."""

import itertools
import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from tcnet_lightning.checkpoints import format1
from tcnet_lightning.checkpoints.files import FORMAT_VERSION
from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.files import write_text
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.storage import frames

PLACEMENT = ("accelerator", "devices", "num_nodes", "strategy", "enable_progress_bar")
FREE = ("run_dir", "wandb.", *(f"trainer.{name}" for name in PLACEMENT))
"""Settings that may change when a run is resumed: where it runs and what it shows, not what it learns."""
RECIPE = ("batch_size", "training.", "trainer.max_epochs")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    config = property(lambda self: self.path / "config.yaml")
    summary = property(lambda self: self.path / "data.json")
    split = property(lambda self: self.path / "split.csv")
    epochs = property(lambda self: self.path / "metrics.csv")
    best = property(lambda self: self.path / "best.ckpt")
    last = property(lambda self: self.path / "last.ckpt")
    figures = property(lambda self: self.path / "figures")
    threshold_curve = property(lambda self: self.path / "threshold_curve.csv")
    metrics = property(lambda self: self.path / "metrics.json")

    def files(self) -> list[Path]:
        """Every file that a run may write."""
        tables = self.split, self.epochs, self.threshold_curve
        figures = (self.figures / name for name in ("attention.png", "threshold.png"))
        saved_frames = self.path.glob(f"*{frames.ENDING}")
        return [self.config, self.summary, self.best, self.last, self.metrics, *tables, *figures, *saved_frames]

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        return cls(Path(path).expanduser())

    @classmethod
    def new(cls, name: str) -> Self:
        """A folder under runs/ that nobody else has."""
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{name}"
        for attempt in itertools.count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        return cls(path)

    @property
    def finished(self) -> bool:
        return self.metrics.exists()

    def require_finished(self) -> None:
        """Refuse a run that was stopped. Format 1 runs open as they always did, since they cannot be resumed."""
        if not self.summary.exists() or self.finished:
            return
        if "format_version" in _read_json(self.summary):
            raise ChoiceError(
                f"The run in {self.path} has not finished. Repeat its `fit` command to resume it, or name "
                f"{self.best} to use the model as it was when training stopped."
            )
        console.note(f"The run in {self.path} never finished. To finish it, fit with `--init_from {self.path}`.")

    def results(self) -> dict[str, Any]:
        return _read_json(self.metrics)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The system lets go of it when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=1)
        except Timeout as error:
            raise ChoiceError(f"Another process is training in {self.path}. Wait, or give another run_dir.") from error
        with lock:
            yield

    def check(self, config: dict[str, Any], data: ChoiceData, given: Collection[str] = ()) -> None:
        """Refuse a folder that holds anything other than a run of this config on this data.

        Args:
            given: The keys of the recipe that the user set. Only those bind a run of an earlier format.
        """
        advice = "Give another run_dir, or delete that folder."
        if not self.config.exists():
            # `begin` writes the summary first, so one of ours may be left from a run that was killed at once.
            ours = self.summary.is_file() and self.summary.read_bytes().startswith(b'{\n  "digest"')
            if found := [path.name for path in self.files() if path.exists() and not (ours and path == self.summary)]:
                raise ChoiceError(f"{self.path} already holds {format_list(found)}. Give another run_dir.")
            return
        if not self.summary.exists():
            raise ChoiceError(f"{self.path} already holds a {self.config.name} that is no run's. Give another run_dir.")
        summary, saved = _read_json(self.summary), yaml.safe_load(self.config.read_text(encoding="utf-8"))
        is_format1 = "format_version" not in summary
        if is_format1:
            saved |= {section: format1.migrate_class(saved[section]) for section in ("model", "data")}
        old, new = _flat(saved), _flat(config)
        # A setting that only one side knows came with another release.
        keys = [key for key in new if key in old and old[key] != new[key] and not key.startswith(FREE)]
        keys = [key for key in keys if not frames.is_saved_frame(new[key])]  # the digest tells
        if is_format1:
            keys = [key for key in keys if key in given or not key.startswith(RECIPE)]
        if keys:
            changes = format_list([f"{key} was {old[key]!r}, now {new[key]!r}" for key in keys], most=3)
            raise ChoiceError(f"{self.path} holds a run of another config ({changes}). {advice}")
        if not data.has_digest(summary.get("digest", "")):
            raise ChoiceError(f"{self.path} holds a run on other data: the file has changed since. {advice}")
        if is_format1 and not self.finished:
            raise ChoiceError(
                f"{self.path} holds an unfinished run of an earlier release, which cannot be resumed. "
                f"Train on from it with `--init_from {self.path}` and another run_dir."
            )

    def begin(self, config: dict[str, Any], digest: str, summary: dict[str, Any]) -> None:
        write_text(self.summary, json.dumps({"digest": digest, "format_version": FORMAT_VERSION} | summary, indent=2))
        write_text(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def finish(self, results: dict[str, Any]) -> None:
        write_text(self.metrics, json.dumps(results, indent=2))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ChoiceError(f"{path} is damaged. Delete it and repeat the run's `fit`.") from error


def _flat(config: Any, prefix: str = "") -> dict[str, Any]:
    """Dotted keys for the settings of each section. A setting's own value, such as a map of items, stays whole."""
    flat: dict[str, Any] = {}
    for key, value in config.items() if isinstance(config, dict) else ():
        section = isinstance(value, dict) and (not prefix or key == "init_args")
        flat |= _flat(value, f"{prefix}{key}.") if section else {f"{prefix}{key}": value}
    return flat
