from pathlib import Path

import pytest
import torch

from benchmarks import gpu_check


@pytest.mark.slow
def test_it_runs_small_on_the_cpu_without_wandb(monkeypatch, tmp_path):
    Path("wandb.py").write_text("raise ImportError('there is no wandb')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = gpu_check.main(["--small"])
    report = Path("runs/gpu-check.md").read_text(encoding="utf-8")
    assert code == 0, report
    assert "not a GPU" in report and "2 passed" in report and "| TCNet |" in report and "| PaperTCNet |" in report


def test_a_part_that_fails_or_hangs_is_reported():
    assert not gpu_check.run_part("Part", ["no_such_module"], 60, "cpu")[0]
    passed, text = gpu_check.run_part("Part", ["timeit", "import time; time.sleep(60)"], 1, "cpu")
    assert not passed and "ran out of time" in text


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_it_does_not_pass_without_a_gpu(capsys):
    assert gpu_check.main([]) == 1 and "A CUDA GPU was asked for" in capsys.readouterr().err
