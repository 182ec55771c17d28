import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from tcnet_lightning.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TCNET_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["WANDB_ERROR_REPORTING"] = "false"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    """The folder of the public files, with a subfolder for each data set."""
    if not os.environ.get("TCNET_TEST_DATA"):
        pytest.skip("TCNET_TEST_DATA does not name a folder of the public data sets")
    return Path(os.environ["TCNET_TEST_DATA"])


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def tcnet(capsys):
    """The real command line, in this process. It must succeed, unless `fails` says otherwise."""

    def run(*args, fails=False):
        capsys.readouterr()
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code or 0
        outcome = Outcome(code, *capsys.readouterr())
        assert (code != 0) == fails, outcome.out + outcome.err
        return outcome

    return run
