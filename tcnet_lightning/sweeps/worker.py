"""A process that trains run after run, so that a sweep imports the libraries once and outlives a run that crashes.

It reads a run's folder from each line of its input, and answers with the exit code of `fit`.
"""

import json
import os
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.runtime.environment import keep_freed_memory
from tcnet_lightning.sweeps.layers import read_yaml
from tcnet_lightning.sweeps.trials import LOG, REQUEST
from tcnet_lightning.training.fitting import fit


def train(folder: Path) -> int:
    request = folder / REQUEST
    if read_yaml(request).get("trainer", {}).get("devices", 1) != 1:
        # Lightning starts the other ranks by repeating the command of this process.
        command = [sys.executable, "-m", "tcnet_lightning", "fit", f"--config={request}"]
        return subprocess.call(command, stdin=subprocess.DEVNULL)
    try:
        fit(config=request)
    except (ChoiceError, OSError) as error:
        console.note(f"Error: {error}")
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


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
    with suppress(KeyboardInterrupt):  # which also reaches the sweep
        serve()
