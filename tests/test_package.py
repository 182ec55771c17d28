"""The package as it is built and installed, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tcnet_lightning import catalogue
from tests.tables import trips, write_config

ROOT = Path(__file__).parents[1]
LINKED = ("data_modules", "callbacks", "configs", "slurm")


def run(*command, **options):
    return subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, **options)


@pytest.fixture
def checkout():
    Path("source").mkdir()
    for name in ("tcnet_lightning", *LINKED):
        shutil.copytree(ROOT / name, f"source/{name}", symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    return Path("source").absolute()


@pytest.mark.slow
def test_an_install_from_git_adds_one_name_and_trains(checkout):
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    run(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
        f"git+file://{checkout}",
        check=True,
    )
    assert {path.name for path in Path("site").iterdir() if path.suffix != ".dist-info"} == {"bin", "tcnet_lightning"}
    assert list(Path("site/tcnet_lightning/slurm").glob("*.sbatch"))

    Path("callbacks.py").write_text("raise SystemExit('the user has a callbacks.py of their own')")
    flags = ["fit", "--config", write_config(trips()), "--config", "configs/paper/tcnet.yaml"]
    script = (
        f"from tcnet_lightning import cli; print(cli.__file__); exit(cli.main({flags} + ['--trainer.max_epochs=1']))"
    )
    done = run("-c", script, env=os.environ | {"PYTHONPATH": str(Path("site").absolute())})
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(Path("site").absolute())) and "cross entropy" in done.stdout
    assert "Warning" not in done.stderr and len(done.stderr.splitlines()) <= 3


def test_a_checkout_without_links_does_not_build(checkout):
    (checkout / "tcnet_lightning/callbacks").unlink()
    (checkout / "tcnet_lightning/callbacks").write_text("../callbacks")
    done = run("-m", "build", "--wheel", "--no-isolation", checkout)
    assert done.returncode != 0 and "symbolic link" in done.stdout + done.stderr


def test_help_and_nets_import_little():
    done = run("-X", "importtime", "-m", "tcnet_lightning", "--help", check=True)
    assert "torch" not in done.stderr and all(name in done.stdout for name in catalogue.COMMANDS)
    done = run(
        "-X", "importtime", "-c", "import tcnet_lightning.nets.tcnet.paper, tcnet_lightning.nets.mnl", check=True
    )
    assert not {"lightning", "polars"} & {line.split()[-1] for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", catalogue.COMMANDS)
def test_every_command_has_help(tcnet, command):
    assert f"tcnet {command}" in tcnet(command, "--help").out


def test_the_readmes_python_runs():
    names = {}
    exec((ROOT / "README.md").read_text().split("```python")[1].split("```")[0].replace("2_000", "100"), names)
    assert names["probabilities"]["probability"].sum() == pytest.approx(100)


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page.name
