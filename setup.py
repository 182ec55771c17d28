"""Refuse to build from a checkout without symbolic links, which would leave four folders out of the package."""

from pathlib import Path

from setuptools import setup

for name in ("data_modules", "callbacks", "configs", "slurm"):
    if not (Path(__file__).parent / "tcnet_lightning" / name).is_dir():
        raise SystemExit(
            f"tcnet_lightning/{name} must be a symbolic link to ../{name}, but this checkout has no links. "
            "Clone again with `git clone -c core.symlinks=true`."
        )

setup()
