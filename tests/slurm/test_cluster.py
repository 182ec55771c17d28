import json
import os
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
import torch
import yaml

import tcnet_lightning as tc
from tests import public_files
from tests.tables import trips, write_config

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("TCNET_TEST_CLUSTER" not in os.environ, reason="`make test-slurm` starts the cluster"),
]

ROOT = Path(__file__).parents[2]
SETTINGS = {
    "batch_size": 16,
    "model": {"class_path": "TCNet", "init_args": {"hidden_dim": 8, "num_heads": 2}},
    "training": {"patience": 0},
    "trainer": {"max_epochs": 5, "callbacks": [{"class_path": "tests.slurm.pauses.Pause"}]},
}
FIT = ["--config=trips.yaml", "--config=settings.yaml"]


@pytest.fixture(autouse=True)
def configs(in_scratch_folder, monkeypatch):
    write_config(trips())
    Path("settings.yaml").write_text(yaml.safe_dump(SETTINGS))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def call(*command, **variables):
    return subprocess.run(
        command, check=True, capture_output=True, text=True, env=os.environ | variables
    ).stdout.strip()


def submit(script, *args, **variables):
    return call("sbatch", "--parsable", "--cpus-per-task=1", ROOT / "slurm" / script, *FIT, *args, **variables)


def field(job, name):
    return call("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}")


def logs():
    return "\n".join(path.read_text() for path in sorted(Path().glob("*.out")))


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, logs() + call("squeue")
        time.sleep(0.3)


def has_ended(job):
    return field(job, "State") in ("COMPLETED", "FAILED", "CANCELLED")


def wait_for_end(job, state="COMPLETED", restarts=0):
    wait_until(lambda: has_ended(job))
    assert (field(job, "State"), int(field(job, "RestartCnt"))) == (state, restarts), logs()


def wait_for_pause(job, start):
    wait_until(lambda: Path(f"paused{start}").exists() or has_ended(job))
    assert not has_ended(job), logs()


def assert_same_run(one, other):
    for name in ("best.ckpt", "last.ckpt"):
        weights = [torch.load(Path(folder, name))["state_dict"] for folder in (one, other)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert pl.read_csv(Path(one, "metrics.csv"))["epoch"].to_list() == [1, 2, 3, 4, 5]


def test_a_job_over_two_uneven_nodes_is_signalled_and_ends_as_an_unbroken_one():
    unbroken = submit("nodes.sbatch", "--run_dir=unbroken")
    wait_for_end(unbroken)
    assert "Rank 0 of 2 on n1" in logs() and "Rank 1 of 2 on n2" in logs()

    job = submit("nodes.sbatch", PAUSES="slow")  # without a run_dir, which the requeued job must find again
    wait_for_pause(job, 0)
    call("scancel", "--signal=USR1", job)
    wait_for_end(job, restarts=1)
    assert "Rank 1 of 2 on n2 from epoch 3." in logs()
    (folder,) = Path("runs").iterdir()
    assert_same_run(folder, "unbroken")


@pytest.mark.slow
def test_a_job_signalled_while_starting_and_then_in_a_long_epoch_ends_as_an_unbroken_one():
    job = submit("fit.sbatch", "--run_dir=signalled", PAUSES="import stuck", TCNET_GRACE_SECONDS="1")
    for start in (0, 1):
        wait_for_pause(job, start)
        call("scancel", "--signal=USR1", job)
    unbroken = tc.fit(flags=FIT)
    wait_for_end(job, restarts=2)
    assert "from epoch 2." in logs()
    assert_same_run("signalled", unbroken)


@pytest.mark.slow
def test_an_array_sweep_through_to_its_report(tcnet):
    folder = "it's 100%j $(touch ran) `touch ran`"
    models = {"MNL": None, "DeepMNL": None, "Broken": {"class_path": "TCNet", "init_args": {"num_heads": 7}}}
    spec = {"data": ["trips.yaml"], "models": models, "shared": {"trainer.max_epochs": 2}, "seeds": [0, 1]}
    Path("sweep.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    command = ["sweep", "--config=sweep.yaml", f"--sweep_dir={folder}", "--slurm", "--cpus=1", "--partition=test"]
    command += ["--time=1:00:00", "--concurrency=2"]

    assert "Invalid partition" in tcnet(*command, "--partition=none", fails=True).err
    first = tcnet(*command).err
    assert "Submitted 4 runs" in first and "Submitted 2 runs" in first  # this cluster's arrays hold 4
    assert "Submitted" not in tcnet(*command).err  # the failing runs are still in the queue, as they come last

    names = ",".join(path.stem for path in Path(folder, "jobs").glob("*.txt"))
    wait_until(lambda: not call("squeue", "--noheader", f"--name={names}"))
    assert "6 runs: 2 failed, 4 finished." in tcnet("report", folder).out
    board = {row["model"]: row for row in pl.read_csv(Path(folder, "leaderboard.csv"), glob=False).to_dicts()}
    assert board["Broken"]["failed"] == 2 and board["DeepMNL"]["seeds"] == 2
    assert board["DeepMNL"]["difference"] == pytest.approx(board["DeepMNL"]["test"] - board["MNL"]["test"], abs=1e-6)
    assert "--array=0-1%2" in tcnet(*command, "--dry_run").out  # only the failed ones would go again
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_cancelled_job_is_not_requeued():
    job = submit("fit.sbatch", "--run_dir=cancelled", PAUSES="slow")
    wait_for_pause(job, 0)
    call("scancel", job)
    wait_for_end(job, "CANCELLED")
    assert "Requeuing" not in logs() and not Path("cancelled/metrics.json").exists()
    assert torch.load("cancelled/last.ckpt")["epoch"] == 2


@pytest.mark.slow
def test_tasks_that_the_config_would_leave_idle_are_refused():
    result = subprocess.run(
        ["srun", "--nodes=2", sys.executable, "-m", "tcnet_lightning", "fit", *FIT], capture_output=True
    )
    assert result.returncode == 1 and b"SLURM started 1(x2) task(s)" in result.stderr
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_plain_fit_works_inside_an_allocation_of_two_tasks():
    job = call("sbatch", "--parsable", "--ntasks=2", f"--wrap=python -m tcnet_lightning fit {' '.join(FIT)}")
    wait_for_end(job)
    assert "Rank 0 of 1" in logs()


@pytest.mark.slow
def test_jobs_and_steps_started_from_an_interactive_shell_get_their_own_ranks():
    """They inherit the variables of the shell's step, which has two tasks."""
    run = tc.fit(config="trips.yaml", model="MNL", run_dir="run")
    predict = "python -m tcnet_lightning predict --ckpt_path=run --input=trips.csv --devices=2"
    script = f"""
        set -e
        [ "$SLURM_PROCID" = 0 ] || exit 0
        exec >shell.out 2>&1
        python -m tcnet_lightning fit {" ".join(FIT)} --trainer.max_epochs=1
        srun --overlap {predict} --output=step.csv
        sbatch --wait --ntasks=3 --wrap="{predict} --output=job.csv"
        sbatch --wait --cpus-per-task=1 "{ROOT}/slurm/nodes.sbatch" {" ".join(FIT)} --trainer.max_epochs=1
    """
    ours, terminal = os.openpty()
    with os.fdopen(ours), os.fdopen(terminal):
        command = ["srun", "--pty", "--nodes=1", "--ntasks=2", "bash", "-c", script]
        shell = subprocess.run(command, stdin=terminal, stdout=terminal, timeout=600)
    assert shell.returncode == 0, logs()
    assert "Rank 0 of 1" in logs() and "Rank 0 of 2 on n1" in logs() and "Rank 1 of 2 on n2" in logs()
    expected = list(tc.predict(run, "trips.csv")["probability"])
    for name in ("step.csv", "job.csv"):
        assert pl.read_csv(name)["probability"].to_list() == pytest.approx(expected, abs=1e-5)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
@pytest.mark.slow
def test_a_job_with_a_gpu_that_torch_cannot_use_stops_unless_it_chose_the_cpu():
    command = ["sbatch", "--parsable", "--gres=gpu:1", "--cpus-per-task=1", ROOT / "slurm" / "fit.sbatch", *FIT]
    wait_for_end(call(*command), "FAILED")
    assert "SLURM gave this job a GPU" in logs() and not Path("runs").exists()
    wait_for_end(call(*command, "--accelerator=cpu", "--run_dir=run", "--trainer.max_epochs=1"))
    assert "Training on CPU" in logs() and json.loads(Path("run/metrics.json").read_text())["device"] == "CPU"


@pytest.mark.slow
def test_the_expedia_script_trains_on_a_file_in_that_layout():
    public_files.write("expedia", Path("the data"))
    script = ROOT / "slurm" / "expedia.sbatch"
    job = call("sbatch", "--parsable", "--gres=none", "--cpus-per-task=1", script, "the data", "--trainer.max_epochs=1")
    wait_for_end(job)
    assert Path("runs/expedia_book/metrics.json").exists()
