"""The choice of device. torch's answers about CUDA are replaced here, as the GPUs in question are not at hand."""

import os

import pytest
import torch

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.runtime.environment import default_accelerator, using_accelerator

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


@pytest.mark.parametrize(("asked", "message"), [("mps", "float64"), ("gpu", "A CUDA GPU was asked for")])
def test_apples_gpus_are_refused(asked, message):
    with pytest.raises(ChoiceError, match=message):
        default_accelerator(asked)
