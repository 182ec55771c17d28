import json
import shutil
from pathlib import Path

import pytest
import yaml

import tcnet_lightning as tc
from tcnet_lightning.sweeps.plan import plan
from tests.tables import trips, write_config

OWN_MODEL = """
import os, pathlib
import tcnet_lightning as tc

class Fragile(tc.MNL):
    def before_training(self, data):
        if not pathlib.Path("crashed").exists():
            pathlib.Path("crashed").touch()
            os.kill(os.getpid(), 9)
        super().before_training(data)
"""


@pytest.mark.slow
def test_failed_runs_stop_no_other_and_only_they_are_done_again(tcnet):
    Path("fragile_model.py").write_text(OWN_MODEL)
    write_config(trips())
    data = {"trips": "trips.yaml", "late": ["trips.yaml", {"data.path": "late.csv"}]}
    models = {"Fragile": "fragile_model.Fragile", "DeepMNL": None}
    Path("sweep.yaml").write_text(yaml.safe_dump({"data": data, "models": models, "shared": {"trainer.max_epochs": 2}}))

    out = tcnet("sweep", "--config", "sweep.yaml", fails=True).out
    assert "4 runs: 3 failed, 1 finished." in out and "killed by signal 9" in out and "late.csv: no such file" in out
    (done,) = Path("runs/sweep").glob("*/*/*/metrics.json")
    log = done.with_name("log.txt").read_text()
    assert json.loads(done.read_text()) == tc.fit(config=done.with_name("request.yaml"), run_dir="alone").metrics

    trips().write_csv("late.csv")
    sweep = plan(Path("sweep.yaml"))
    with sweep.folder(sweep.trials[0]).locked():  # as by another process
        assert "4 runs: 3 finished, 1 running." in tcnet("sweep", "--config", "sweep.yaml").out
    assert done.with_name("log.txt").read_text() == log

    trips(seed=1).write_csv("trips.csv")
    for only in ([], ["--only", "Fragile"], ["--only", "late"]):  # Fragile has no finished run on trips
        assert "The files of trips have changed" in tcnet("sweep", "--config", "sweep.yaml", *only, fails=True).err


def test_runs_of_the_first_releases_default_are_not_mixed_with_todays(tcnet):
    Path("sweep.yaml").write_text(
        yaml.safe_dump({"data": [write_config(trips(), "mine")], "models": ["TCNet"], "seeds": [0, 1]})
    )
    sweep = plan(Path("sweep.yaml"))
    shutil.copytree(
        Path(__file__).parents[1] / "released/format1/layouts/finished_run", sweep.folder(sweep.trials[0]).path
    )
    assert "an earlier release's model" in tcnet("sweep", "--config", "sweep.yaml", fails=True).err


@pytest.mark.parametrize(
    ("name", "model"), [("mixed_precision", "TCNet"), ("multi_gpu", "PaperTCNet"), ("multi_node", "DeepMNL")]
)
def test_the_cluster_configs_train_when_put_on_one_cpu(name, model):
    placement = {"accelerator": "cpu", "strategy": "auto", "devices": 1, "num_nodes": 1, "max_epochs": 1}
    placement["gradient_clip_val"] = 1.0  # which Lightning refuses for a fused optimizer in mixed precision
    run = tc.fit(config=[write_config(trips()), f"configs/cluster/{name}.yaml"], model=model, trainer=placement)
    assert yaml.safe_load((run.path / "config.yaml").read_text())["trainer"]["precision"] == "bf16-mixed"
