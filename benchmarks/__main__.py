"""Run the named benchmarks, or all of them. Each has a process of its own, so that none warms or slows another."""

import subprocess
import sys

NAMES = ("speed", "serving", "epochs", "logit", "mixed_logit", "loading", "sizes")
NAMES += ("accuracy", "panels", "intervals", "assortment", "ablation")

for name in sys.argv[1:] or NAMES:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
