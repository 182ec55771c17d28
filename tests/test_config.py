import pytest

import tcnet_lightning as tc
from tcnet_lightning.config import RunConfig, as_flags
from tests.tables import trips, write_config


class Wide(tc.ChoiceModel):
    def __init__(self, hidden_dim: int = 999):
        super().__init__()


def model_of(*flags, **settings):
    return RunConfig(as_flags(write_config(trips(5)), flags, settings)).model


@pytest.mark.parametrize("how", [{"model": f"{__name__}.Wide"}, {"model": Wide()}])
def test_another_model_has_its_own_defaults(how):
    assert model_of(**how).hparams["hidden_dim"] == model_of("--model", f"{__name__}.Wide").hparams["hidden_dim"] == 999


def test_settings_without_a_class_go_to_tcnet():
    for model in (model_of("--model.hidden_dim=24"), model_of(model={"init_args": {"hidden_dim": 24}})):
        assert isinstance(model, tc.TCNet) and model.hparams["hidden_dim"] == 24


def test_a_model_replaces_the_papers():
    assert isinstance(model_of("--config", "configs/paper/tcnet.yaml", "--model", "MNL"), tc.MNL)
