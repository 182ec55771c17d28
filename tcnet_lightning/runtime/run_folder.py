"""A run's folder: what lies in it, and who may write to it."""

import itertools
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.files import write_text

PLACEMENT = ("accelerator", "devices", "num_nodes", "strategy", "enable_progress_bar")
FREE = ("run_dir", "wandb.", *(f"trainer.{name}" for name in PLACEMENT))
"""Settings that may change when a run is resumed: where it runs and what it shows, not what it learns."""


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
    metrics = property(lambda self: self.path / "metrics.json")

    @classmethod
    def at(cls, path: str | Path) -> Self:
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

    def results(self) -> dict[str, Any]:
        return json.loads(self.metrics.read_text(encoding="utf-8"))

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

    def check(self, config: dict[str, Any], digest: str) -> None:
        """Refuse a folder that holds anything other than a run of this config on this data."""
        advice = "Give another run_dir, or delete that folder."
        if not self.config.exists():
            if found := [path.name for path in (self.best, self.last, self.metrics, self.epochs) if path.exists()]:
                raise ChoiceError(f"{self.path} already holds {format_list(found)}. {advice}")
            return
        old, new = _flat(yaml.safe_load(self.config.read_text(encoding="utf-8"))), _flat(config)
        # A setting that only one side knows came with another release.
        keys = [key for key in new if key in old and old[key] != new[key] and not key.startswith(FREE)]
        if keys or not self.summary.exists():
            changes = format_list([f"{key} was {old[key]!r}, now {new[key]!r}" for key in keys], most=3)
            raise ChoiceError(f"{self.path} holds a run of another config{f' ({changes})' * bool(keys)}. {advice}")
        if json.loads(self.summary.read_text(encoding="utf-8"))["digest"] != digest:
            raise ChoiceError(f"{self.path} holds a run on other data: the file has changed since. {advice}")

    def begin(self, config: dict[str, Any], digest: str, summary: dict[str, Any]) -> None:
        write_text(self.summary, json.dumps({"digest": digest} | summary, indent=2))
        write_text(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def finish(self, results: dict[str, Any]) -> None:
        write_text(self.metrics, json.dumps(results, indent=2))


def _flat(config: Any, prefix: str = "") -> dict[str, Any]:
    """Dotted keys for the settings of each section. A setting's own value, such as a map of items, stays whole."""
    flat: dict[str, Any] = {}
    for key, value in config.items() if isinstance(config, dict) else ():
        section = isinstance(value, dict) and (not prefix or key == "init_args")
        flat |= _flat(value, f"{prefix}{key}.") if section else {f"{prefix}{key}": value}
    return flat
