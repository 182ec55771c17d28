import json
from collections import Counter
from pathlib import Path

import pytest
import yaml

import tcnet_lightning as tc
from tcnet_lightning.core.files import write_text
from tcnet_lightning.sweeps.layers import find_file, nest
from tcnet_lightning.sweeps.plan import plan
from tcnet_lightning.training.config import RunConfig
from tests.tables import trips, write_config

PAPER = "configs/paper/tcnet.yaml"


@pytest.fixture(autouse=True)
def table(in_scratch_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))  # a machine without SLURM
    write_config(trips())


def write(**spec):
    Path("sweep.yaml").write_text(yaml.safe_dump({"data": ["trips.yaml"], "models": ["TCNet"]} | spec, sort_keys=False))
    return Path("sweep.yaml")


def names(**spec):
    return {trial.name for trial in plan(write(**spec)).trials}


def test_a_model_is_tuned_over_the_keys_that_it_has():
    grid = {"model.hidden_dim": [8, 16], "model.init_args.num_heads": [1, 2, 4], "training": {"learning_rate": [1, 2]}}
    models = {"MNL": None, "DLCL": None, "DeepMNL": None, "TCNet": None}
    models["Narrow"] = {"model": "TCNet", "grid": {"model.hidden_dim": [4]}}
    trials = plan(write(models=models, grid=grid, seeds=[3, 4, 3])).trials
    assert Counter(trial.model for trial in trials) == {"MNL": 2, "DLCL": 4, "DeepMNL": 8, "TCNet": 24, "Narrow": 12}
    assert len({trial.name for trial in trials}) == len(trials)
    assert nest(trials[-1].config)["model"] == {"class_path": "TCNet", "init_args": {"hidden_dim": 4, "num_heads": 4}}
    assert trials[-1].config["seed_everything"] == 4


def test_an_edit_keeps_the_runs_that_it_does_not_change_and_takes_up_no_other():
    before = names(grid={"model.hidden_dim": [8, 16]})
    assert before < names(grid={"model.hidden_dim": [32, 16, 8]}, models=["MNL", "TCNet"], seeds=[1, 0])
    assert before == names(grid={"model.hidden_dim": [8, 16]}, shared={"wandb.mode": "offline", "trainer.devices": 2})
    assert not before & names(grid={"model.hidden_dim": [8, 16]}, shared={"batch_size": 8})
    write_config(trips(), split_seed=1)
    assert not before & names(grid={"model.hidden_dim": [8, 16]})


def test_runs_keep_the_folders_that_the_first_release_gave_them():
    spec = {"models": ["MNL", "DeepMNL"], "shared": {"trainer.max_epochs": 2}, "grid": {"model.hidden_dim": [4]}}
    assert names(**spec) == {"trips/MNL/seed=0-0521009c61", "trips/DeepMNL/hidden_dim=4,seed=0-fd60ba1b7a"}


def test_layers_are_merged_as_by_fit():
    layers = [
        {"trainer": {"callbacks": [{"class_path": "Timer"}]}, "model": "DeepMNL"},
        {"model.hidden_dim": 4},
        {"trainer": {"callbacks+": [{"class_path": "LearningRateMonitor"}]}},
    ]
    sweep = plan(write(models=["DeepMNL"], shared=layers))
    requested = RunConfig([f"--config={sweep.request(sweep.trials[0]) / 'request.yaml'}"]).config
    by_hand = RunConfig([f"--config={config}" for config in ("trips.yaml", *map(json.dumps, layers))]).config
    assert len(requested.trainer.callbacks) == 2
    assert all(requested[key] == by_hand[key] for key in ("model", "data", "trainer.callbacks"))


def test_the_default_and_the_papers_net_can_share_a_sweep():
    default, paper = plan(write(models=["TCNet", "PaperTCNet"], shared=PAPER)).trials
    assert (default.config["model.class_path"], paper.config["model.class_path"]) == ("TCNet", "PaperTCNet")


def test_values_to_keep_stay_as_typed():
    Path("sweep.yaml").write_text("{data: {a: [trips.yaml, {data.keep: {c: [010, 1.10, 1e3, on]}}]}, models: [MNL]}")
    sweep = plan(Path("sweep.yaml"))
    data = RunConfig([f"--config={sweep.request(sweep.trials[0]) / 'request.yaml'}"]).datamodule
    assert data.keep == {"c": ["010", "1.10", "1e3", "on"]}


def test_an_override_replaces_its_axis_of_the_grid():
    (trial,) = plan(write(grid={"model.hidden_dim": [8, 16]}), overrides={"model": {"hidden_dim": 4}}).trials
    assert trial.config["model.hidden_dim"] == 4
    (trial,) = plan(write(seeds=[0, 1]), overrides={"seed_everything": 7}).trials
    assert trial.seed == trial.config["seed_everything"] == 7


def test_a_grid_may_stand_beside_a_class_path():
    entry = {"class_path": "DeepMNL", "init_args": {"item_ids": False}, "grid": {"model.hidden_dim": [4, 8]}}
    settings = [nest(trial.config)["model"]["init_args"] for trial in plan(write(models={"Deep": entry})).trials]
    assert settings == [{"item_ids": False, "hidden_dim": width} for width in (4, 8)]


def test_only_takes_one_name_from_python(capsys):
    tc.sweep(write(models=["MNL", "TCNet"]), only="MNL", slurm=True, dry_run=True)
    assert "--array=0-0 " in capsys.readouterr().out


def test_a_cluster_out_of_reach_stops_a_submission_but_no_dry_run_or_report(tcnet):
    for name in ("scontrol", "squeue"):
        Path(name).write_text("#!/bin/sh\necho Unable to contact slurm controller >&2\nexit 1\n")
        Path(name).chmod(0o755)
    assert "#SBATCH --requeue" in tcnet("sweep", "--config", write(), "--slurm", "--dry_run").out
    assert "Unable to contact" in tcnet("sweep", "--config", write(), "--slurm", fails=True).err
    write_text(Path("runs/sweep/jobs/earlier.txt"), "")
    assert "`squeue` failed" in tcnet("sweep", "--config", write(), fails=True).err  # its runs may be in the queue
    outcome = tcnet("report", "runs/sweep")
    assert "Unable to contact" in outcome.err and "trips: none of its 1 runs has ended." in outcome.out


def test_names_cannot_lead_out_of_the_sweeps_folder():
    sweep = plan(write(data={"../../up": "trips.yaml"}, models={"..": "MNL"}))
    assert sweep.folder(sweep.trials[0]).path.resolve().parents[2] == sweep.path.resolve()


@pytest.mark.parametrize(
    ("task", "datasets", "points"),
    [("single", 6, 1 + 2 * 3 + 4 * 9 + 36), ("sequential", 2, 1 + 2 * 3 + 4 * 9 + 36), ("multi", 2, 4 * 9 + 2 * 36)],
)
@pytest.mark.slow
def test_the_papers_sweeps_use_its_grid_and_recipe(tcnet, task, datasets, points):
    out = tcnet("sweep", f"--config=configs/paper/sweep_{task}.yaml", "--data_dir=files", "--dry_run").out
    assert f"{datasets * points * 3:,} not started" in out
    trials = plan(find_file(f"configs/paper/sweep_{task}.yaml"), data_dir="files").trials
    paper = yaml.safe_load(find_file("configs/paper/tcnet.yaml").read_text())
    assert len(trials) == datasets * points * 3
    for trial in trials:
        config = nest(trial.config)
        assert config["data"]["init_args"]["data_dir"] == str(Path("files").absolute())
        if trial.model != "MNL":
            assert config["training"] | {"learning_rate": 0.001} == paper["training"]
            assert (config["batch_size"], config["trainer"]["max_epochs"]) == (256, 100)
        if trial.data in ("car", "sushi"):  # which the paper models by their features alone
            assert trial.config["model.item_constants" if trial.model == "MNL" else "model.item_ids"] is False
        assert ("model.dropout" in trial.config) == trial.model.startswith("PaperTCNet")
        assert trial.config["trainer.precision"] == "32-true"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"seed": [1]}, "no key 'seed'"),
        ({"models": ["TCnet"]}, "nearest are 'TCNet'"),
        ({"models": ["absent.Model"]}, "put that on PYTHONPATH"),
        ({"models": []}, "lists no `models`"),
        ({"models": ["MNL", "MNL"]}, "a name of its own"),
        ({"models": {"MNL": {"data.split_seed": 1}}}, "the same data"),
        ({"data": ["gone.yaml"]}, "gone.yaml: no such file"),
        ({"data": {"trips": {"batch_size": 3}}}, "no `data` section"),
        ({"grid": {"model.hiden_dim": [8]}}, "nearest are 'model.hidden_dim'"),
        ({"grid": {"model.hidden_dim": []}}, "no values"),
        ({"grid": {"model.hidden_dim": [8, "wide"]}}, "wide"),
        ({"grid": {"data.split_seed": [0, 1]}}, "not a setting to tune"),
        ({"shared": {"wandb": "offline"}}, "`wandb` must hold"),
        ({"seeds": [0.5]}, "whole numbers"),
        ({"baseline": "DLCL"}, "not among the models"),
        ({"models": ["MNL", "TCNet"], "shared": PAPER}, "write PaperTCNet in place of TCNet"),
        ({"models": {"TCNet": None, "Paper": PAPER}, "shared": PAPER}, "write PaperTCNet in place of TCNet"),
        ({"models": {"Wide": [PAPER, {"model": "TCNet"}]}}, "write PaperTCNet in place of TCNet"),
        ({"models": ["PaperTCNet"], "shared": {"model": "TCNet", "model.plain": True}}, "`plain` is gone"),
        ({"grid": {"model.plain": [True, False]}}, "`plain` is gone"),
        ({"shared": {"trainer.max_epoch": 3}}, "nearest are 'trainer.max_epochs'"),
    ],
)
def test_a_slip_is_refused_before_any_run(tcnet, spec, message):
    assert message in tcnet("sweep", "--config", write(**spec), fails=True).err
    assert not list(Path().glob("runs/*/*/"))


def test_a_dry_run_shows_the_command_and_the_script_and_writes_nothing(tcnet):
    options = "--partition", "a b; c", "--time", "1:30:00", "--gpus", 2, "--nodes", 3, "--concurrency", 5
    out = tcnet("sweep", "--config", write(seeds=list(range(1001))), "--slurm", "--dry_run", *options).out
    for text in ("'--partition=a b; c'", "--time=1:30:00", "--gres=gpu:2", "--ntasks-per-node=2", "--nodes=3"):
        assert out.count(text) == 2
    assert "--array=0-999%5" in out and "--array=0-0%5" in out and out.count("--dependency=afterany") == 1
    assert "#SBATCH --requeue" in out and "1,001 not started" in out
    assert not Path("runs").exists()
    assert "is not on this machine" in tcnet("sweep", "--config", write(), "--slurm", fails=True).err
    assert "without --slurm" in tcnet("sweep", "--config", write(), "--gpus", 1, fails=True).err
