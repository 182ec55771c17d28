"""The choice of device. torch's answers about CUDA are replaced here, as the GPUs in question are not at hand."""

import os

import pytest
import torch

import tcnet_lightning as tc
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.memory import items_per_pass
from tcnet_lightning.runtime.environment import default_accelerator, using_accelerator
from tests.tables import TRIP_COLUMNS, trips

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.delenv("TCNET_ACCELERATOR", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def plug_in(monkeypatch, name, capability):
    answers = {"is_available": True, "get_device_name": name, "get_device_capability": capability}
    for function, answer in (answers | {"get_arch_list": CUDA_13}).items():
        monkeypatch.setattr(torch.cuda, function, lambda answer=answer: answer)


def test_a_gpu_is_used_unless_the_cpu_is_chosen(monkeypatch):
    assert default_accelerator() == "cpu"
    plug_in(monkeypatch, "Tesla T4", (7, 5))
    assert default_accelerator() == default_accelerator("gpu") == "cuda"
    with using_accelerator("cpu"):
        assert (default_accelerator(), default_accelerator("cuda")) == ("cpu", "cuda")
    assert "TCNET_ACCELERATOR" not in os.environ


def test_a_gpu_without_kernels_is_refused_with_the_build_to_install(monkeypatch):
    plug_in(monkeypatch, "Tesla V100", (7, 0))
    with pytest.raises(ChoiceError, match=r"no kernels for the Tesla V100.*CUDA 12\.6"):
        default_accelerator()
    assert default_accelerator("cpu") == "cpu"
    plug_in(monkeypatch, "B200", (10, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_70", "sm_90"])
    with pytest.raises(ChoiceError, match=r"no kernels for the B200.*a later CUDA"):
        default_accelerator()


@pytest.mark.parametrize(("asked", "message"), [("mps", "float64"), ("gpu", "A CUDA GPU was asked for")])
def test_apples_gpus_are_refused(asked, message):
    with pytest.raises(ChoiceError, match=message):
        default_accelerator(asked)


def test_a_wide_net_scores_fewer_items_at_a_time_on_a_gpu():
    data = tc.LongTable(trips(), **TRIP_COLUMNS)
    data.setup()
    narrow, wide = tc.PaperTCNet(hidden_dim=32), tc.SDANet(hidden_dim=256)
    for model in (narrow, wide):
        model.attach(data.schema)
    gpu, widest = torch.device("cuda"), []
    for module in wide.net.weight:
        module.register_forward_hook(lambda module, inputs, output: widest.append(output.shape[-2:].numel()))
    wide(next(iter(data.test_dataloader())))
    assert 4 * max(widest) * items_per_pass(gpu, wide.net) <= 2**28 < 4 * max(widest) * items_per_pass(gpu, narrow.net)
