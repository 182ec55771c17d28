"""The examples of docs/tuning.md. The W&B sweep is offline, with the flags and variables that its agent would set."""

import re
from pathlib import Path

import lightning
import optuna
import pytest
import wandb
import yaml
from optuna_integration import PyTorchLightningPruningCallback
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.config_util import save_config_file_from_dict

import tcnet_lightning as tc
from tests.tables import TRIP_COLUMNS, trips, write_config
from tests.test_tracking import no_account, records  # noqa: F401

PAGE = (Path(__file__).parents[1] / "docs/tuning.md").read_text(encoding="utf-8")
OPTUNA_EXAMPLE, AGENT_EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
CHOSEN = {"model.hidden_dim": {"value": 16}, "training.learning_rate": {"value": 5e-05}}


@pytest.fixture(autouse=True)
def short_runs(in_scratch_folder):
    with Path(write_config(trips())).open("a") as config:
        config.write("trainer: {max_epochs: 2}\n")


def test_the_optuna_example_finds_its_best_run():
    names = {}
    exec(OPTUNA_EXAMPLE.replace("n_trials=20", "n_trials=2"), names)
    study = names["study"]
    assert [list(trial.intermediate_values) for trial in study.trials] == [[0, 1]] * 2
    assert tc.validate(f"runs/search/{study.best_trial.number}")["cross_entropy"] == pytest.approx(study.best_value)


@pytest.mark.parametrize("own_trainer", [False, True])
def test_optuna_prunes_a_trial_that_does_not_learn(own_trainer):
    def objective(trial):
        model = tc.DeepMNL().with_recipe(learning_rate=[0.02, 1e-7][trial.number], batch_size=8)
        settings = {"max_epochs": 4, "callbacks": [PyTorchLightningPruningCallback(trial, "val_cross_entropy")]}
        data = tc.LongTable("trips.csv", **TRIP_COLUMNS)
        if not own_trainer:
            return tc.fit(data, model, run_dir=f"run{trial.number}", trainer=settings).metrics["val"]["cross_entropy"]
        trainer = lightning.Trainer(**settings, logger=False, enable_checkpointing=False)
        trainer.fit(model, datamodule=data)
        return trainer.validate(model, datamodule=data)[0]["val_cross_entropy"]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert len(study.trials[1].intermediate_values) < 4 and not Path("run1/metrics.json").exists()


@pytest.mark.parametrize("from_python", [False, True])
def test_a_run_takes_its_settings_from_a_wandb_sweep(monkeypatch, tcnet, from_python):
    save_config_file_from_dict(parameters := str(Path("agent/config.yaml").absolute()), CHOSEN)
    agent = {"SWEEP_ID": "sweep1", "RUN_ID": "trial1", "PROJECT": "search", "SWEEP_PARAM_PATH": parameters}
    for name, value in (agent | {"MODE": "offline"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    if from_python:
        exec(AGENT_EXAMPLE.replace("wandb.agent(SWEEP_ID, function=trial)", "trial()"), {"tc": tc})
        assert wandb.run is None
    else:
        _, *command, placeholder = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])["command"]
        tcnet(*command, *create_sweep_command_args({"args": CHOSEN})[placeholder.strip("${}")])

    (folder,) = Path("runs").iterdir()
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert (config["model"]["init_args"]["hidden_dim"], config["training"]["learning_rate"]) == (16, 5e-05)
    (offline,) = Path().rglob("offline-run-*")
    logged = records(offline)
    assert offline.name.endswith("trial1") and b"sweep1" in next(offline.glob("*.wandb")).read_bytes()
    assert logged["config"]["model.hidden_dim"] == 16 and "val_cross_entropy" in logged["summary"]
    assert logged["summary"]["final/val_cross_entropy"] == pytest.approx(tc.validate(folder)["cross_entropy"])
