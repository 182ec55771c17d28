"""A process that trains run after run, so that a sweep imports the libraries once and outlives a run that crashes.

It reads a run's folder from each line of its input, and answers with the exit code of `fit`.
"""

import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

from tcnet_lightning import cli
from tcnet_lightning.runtime.environment import keep_freed_memory
from tcnet_lightning.sweeps.layers import read_yaml
from tcnet_lightning.sweeps.trials import LOG, REQUEST


def train(folder: Path) -> int:
    args = ["fit", f"--config={folder / REQUEST}"]
    if read_yaml(folder / REQUEST).get("trainer", {}).get("devices", 1) != 1:
        # Lightning starts the other ranks by repeating the command of this process.
        return subprocess.call([sys.executable, "-m", "tcnet_lightning", *args], stdin=subprocess.DEVNULL)
    try:
        return cli.main(args)
    except Exception:
        traceback.print_exc()
        return 1


def serve() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        for line in sys.stdin:
            folder = Path(json.loads(line))
            with (folder / LOG).open("ab") as log:
                os.dup2(log.fileno(), sys.stdout.fileno())
                os.dup2(log.fileno(), sys.stderr.fileno())
            code = train(folder)
            sys.stdout.flush()
            print(code, file=answers, flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    serve()
