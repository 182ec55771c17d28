"""A sweep's folder: the list of its runs, and the state that each is in."""

import json
import re
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import yaml

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.files import write_text
from tcnet_lightning.runtime.run_folder import RunFolder
from tcnet_lightning.sweeps import slurm
from tcnet_lightning.sweeps.layers import Flat, nest

MANIFEST, REQUEST, LOG = "sweep.json", "request.yaml", "log.txt"
ATTEMPT = "=== Started"  # heads each attempt in a run's log
LONG_TABLE = 20
ERROR = re.compile(r"^[\w.]*(?:Error|Exception)\b:? *(.*)", re.MULTILINE)


class State(NamedTuple):
    status: str  # finished, queued, running, failed, unfinished or not started
    reason: str = ""

    @property
    def needs_running(self) -> bool:
        return self.status not in ("finished", "queued", "running")


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    data: str
    model: str
    point: Flat  # its place in the grid
    seed: int
    name: str  # its folder, within the sweep's
    config: Flat = field(default_factory=dict)

    @property
    def settings(self) -> str:
        return ", ".join(f"{key.rpartition('.')[2]} {value}" for key, value in self.point.items())


@dataclass(frozen=True)
class Sweep:
    path: Path
    baseline: str
    trials: list[Trial]

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
            return cls(path, saved["baseline"], [Trial(**trial) for trial in saved["trials"]])
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ChoiceError(f"{path} is not the folder of a sweep: it has no {MANIFEST}.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise ChoiceError(f"{path / MANIFEST} is damaged. Run `tcnet sweep` again to write it anew.") from error

    def save(self) -> None:
        saved = {"baseline": self.baseline, "trials": [asdict(trial) for trial in self.trials]}
        write_text(self.path / MANIFEST, json.dumps(saved))

    def folder(self, trial: Trial) -> RunFolder:
        return RunFolder(self.path / trial.name)

    def request(self, trial: Trial) -> Path:
        """Write the config that `fit` is to get, and return the run's folder."""
        path = self.folder(trial).path
        write_text(path / REQUEST, yaml.safe_dump(nest(trial.config), sort_keys=False, allow_unicode=True))
        return path

    def states(self, ask_queue: bool = True) -> dict[str, State]:
        """By each run's name. The queue is read first, so that a run that ends meanwhile is not taken for failed."""
        ask_queue = ask_queue and not all(self.folder(trial).finished for trial in self.trials)
        live = slurm.live_runs(self.path) if ask_queue else {}
        return {trial.name: state_of(self.folder(trial), live.get(trial.name)) for trial in self.trials}

    def show(self, states: dict[str, State]) -> None:
        """Print the state of each run, with a column for each seed."""
        seeds = dict.fromkeys(f"seed {trial.seed}" for trial in self.trials)
        for data, trials in groupby(self.trials, lambda trial: trial.data):
            rows: dict[str, list[str]] = {}
            for trial in trials:
                rows.setdefault(f"{trial.model} {trial.settings}", []).append(states[trial.name].status)
            statuses = [status for row in rows.values() for status in row]
            if len(rows) > LONG_TABLE and len(set(statuses)) == 1:
                console.out.print(f"{data}: all {len(statuses):,} runs are {statuses[0]}.", soft_wrap=True)
            else:
                console.show_table(data, ["model", *seeds], [[name, *row] for name, row in rows.items()])
        for line in problems(states, ("failed",)):
            console.out.print(line, soft_wrap=True)
        console.out.print(tally(states))


def state_of(folder: RunFolder, in_queue: str | None = None) -> State:
    if folder.finished or in_queue:
        return State("finished" if folder.finished else str(in_queue))
    if (folder.path / ".lock").exists():
        try:
            with folder.locked():
                pass
        except ChoiceError:
            return State("running")
    if not (log := folder.path / LOG).exists():
        return State("not started")
    error = ERROR.search(log.read_text(encoding="utf-8", errors="replace").rpartition(ATTEMPT)[2])
    return State("failed", error[1] or error[0]) if error else State("unfinished")


def tally(states: dict[str, State]) -> str:
    statuses = [state.status for state in states.values()]
    counts = ", ".join(f"{statuses.count(status):,} {status}" for status in sorted(set(statuses)))
    return f"{len(statuses):,} runs: {counts}."


def problems(states: dict[str, State], statuses: tuple[str, ...]) -> list[str]:
    """A line for the runs that share a state and its reason."""
    groups: dict[State, list[str]] = {}
    for name, state in states.items():
        if state.status in statuses:
            groups.setdefault(state, []).append(name)
    lines = []
    for (status, reason), names in groups.items():
        line = f"{status.capitalize()}: {format_list(names, most=2)}"
        lines.append(f"{line} (see {LOG} there): {reason}" if reason else line)
    return lines
