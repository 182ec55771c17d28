import sys
from pathlib import Path

import pytest

import tcnet_lightning as tc
from tcnet_lightning.training.config import RunConfig
from tests.tables import trips, write_config


class Wide(tc.ChoiceModel):
    def __init__(self, hidden_dim: int = 999):
        super().__init__()


def model_of(*flags, **settings):
    return RunConfig.of(write_config(trips(5)), flags, settings).model


@pytest.mark.parametrize("how", [{"model": f"{__name__}.Wide"}, {"model": Wide()}])
def test_another_model_has_its_own_defaults(how):
    assert model_of(**how).hparams["hidden_dim"] == model_of("--model", f"{__name__}.Wide").hparams["hidden_dim"] == 999


def test_settings_without_a_class_go_to_tcnet():
    for model in (model_of("--model.hidden_dim=24"), model_of(model={"init_args": {"hidden_dim": 24}})):
        assert isinstance(model, tc.TCNet) and model.hparams["hidden_dim"] == 24


def test_a_model_replaces_the_papers():
    assert isinstance(model_of("--config", "configs/paper/tcnet.yaml", "--model", "MNL"), tc.MNL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model TCnet", "there is no class 'TCnet'. The nearest are 'TCNet'"),
        ("--data Cars", "there is no class 'Cars'. The nearest are 'Car'"),
        ("--model tests.test_config.Absent", "`model`: module 'tests.test_config' has no attribute 'Absent'"),
        ("--model MNL --model.hidden_dim 3", "MNL has no setting 'hidden_dim'"),
        ("--data.tsk multi", "LongTable has no setting 'tsk'. The nearest are 'task'"),
        ("--learning_rate 3", "no setting 'learning_rate'. The nearest are 'training.learning_rate'"),
        ("--model.hidden_dim wide", "`model.hidden_dim`: Expected a whole number. Got value: wide"),
        ("--config trips.csv", "`tcnet check TABLE` proposes a config"),
        ("--seed_everything -1", "from 0 to 4294967295, not -1"),
        ("--seed_everything false", "`seed_everything`: Expected a whole number"),
        ("--wandb.mode loud", "Expected a value among 'disabled', 'offline', 'online'"),
        ("--model DeepMNL --model.hidden_dim 0", "`hidden_dim` must be 1 or more, not 0"),
        ("--model SDANet --model.hidden_dim -1", "`hidden_dim` must be 1 or more, not -1"),
    ],
)
def test_a_slip_is_named_in_a_line_or_two(tcnet, flags, message):
    error = tcnet("fit", "--config", write_config(trips(20)), *flags.split(), fails=True).err
    assert message in error and len(error.splitlines()) <= 2


def test_a_checkpoint_says_what_has_become_of_its_users_class(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "import tcnet_lightning as tc\nclass Own(tc.MNL):\n    def __init__(self{}): super().__init__()"
    Path("changing.py").write_text(source.format(", width: int = 1"))
    run = tc.fit(config=write_config(trips(20)), model="changing.Own")
    changes = {source.format(""): "unexpected keyword argument 'width'", "import absent": "No module named 'absent'"}
    for changed, message in changes.items():
        Path("changing.py").write_text(changed)
        del sys.modules["changing"]
        with pytest.raises(tc.ChoiceError, match=message):
            tc.load(run)


def test_a_repeated_list_flag_keeps_every_value(tcnet, monkeypatch):
    given = []
    monkeypatch.setattr("tcnet_lightning.catalogue.find", lambda name: whatif)

    def whatif(remove: list[str] | None = None):
        """Remove items."""
        given.extend(remove)

    tcnet("whatif", "--remove", "a", "b", "--remove", "007")
    assert given == ["a", "b", "007"]
