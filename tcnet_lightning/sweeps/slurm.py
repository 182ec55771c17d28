"""Submits a sweep's runs as SLURM arrays, and finds them in the queue.

Each array has a list of run folders, `jobs/NAME.txt`, that is written before the submission and never changed, and
NAME is also its job name. So the queue alone says which runs are live, even if `sweep` was killed while submitting.
"""

import re
import shlex
import shutil
import subprocess
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import write_text

ARRAY_SCRIPT = Path(__file__).parents[1] / "slurm" / "array.sbatch"
DEFAULT_ARRAY_SIZE = 1000  # for a dry run on a machine that reaches no cluster


def live_runs(sweep_dir: Path) -> dict[str, str]:
    """`queued` or `running`, by the name of each run that SLURM still has to finish."""
    lists = {path.stem: path.read_text(encoding="utf-8").splitlines() for path in (sweep_dir / "jobs").glob("*.txt")}
    if not lists or not shutil.which("squeue"):
        return {}
    live = {}
    queue = _call("squeue", "--all", "--array", "--noheader", "--format=%j %K %T", f"--name={','.join(lists)}")
    for job, index, state in map(str.split, queue.splitlines()):
        live[lists[job][int(index)]] = "running" if state == "RUNNING" else "queued"
    return live


def submit(
    sweep_dir: Path, names: list[str], options: Sequence[str], script: Path, concurrency: int | None, dry_run: bool
) -> None:
    """Users' text reaches `sbatch` as arguments and the job as lines of a file, so no shell ever interprets it."""
    jobs, size, previous = sweep_dir.absolute() / "jobs", _array_size(dry_run), None
    throttle = f"%{concurrency}" if concurrency else ""
    for start in range(0, len(names), size):
        part, job = names[start : start + size], f"tcnet-{uuid.uuid4().hex[:10]}"
        listed = jobs / f"{job}.txt"
        command = ["sbatch", "--parsable", *options, f"--job-name={job}"]
        command += [f"--array=0-{len(part) - 1}{throttle}"]
        command += [f"--output={str(jobs).replace('%', '%%')}/%A_%a.out"]
        if concurrency and previous:  # the limit holds for one array, so the arrays take turns
            command.append(f"--dependency=afterany:{previous}")
        command += [str(script.absolute()), str(jobs.parent), str(listed), sys.executable]
        if dry_run:
            console.out.print(shlex.join(command), soft_wrap=True)
            previous = "PREVIOUS_ARRAY"
            continue
        write_text(listed, "".join(f"{name}\n" for name in part))
        try:
            previous = _call(*command).strip().partition(";")[0]
        except ChoiceError as error:
            raise ChoiceError(f"{error}\n{start:,} runs were submitted. The same command submits the rest.") from error
        console.note(f"Submitted {len(part):,} runs as job {previous}.")
    if dry_run:
        console.out.print(f"\n{script.read_text(encoding='utf-8')}", soft_wrap=True)


def _array_size(dry_run: bool) -> int:
    try:
        config = _call("scontrol", "show", "config")
    except ChoiceError:
        if dry_run:
            return DEFAULT_ARRAY_SIZE
        raise
    limits = re.findall(r"(?:MaxArraySize *|max_array_tasks)= *(\d+)", config)
    if not (size := min(map(int, limits), default=DEFAULT_ARRAY_SIZE)):
        raise ChoiceError("This cluster allows no job arrays. Run `tcnet sweep` without --slurm inside one job.")
    return size


def _call(*command: str) -> str:
    if not shutil.which(command[0]):
        raise ChoiceError(f"SLURM's `{command[0]}` is not on this machine. Use a login node, or leave out --slurm.")
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise ChoiceError(f"`{command[0]}` failed: {result.stderr.strip()}")
    return result.stdout
