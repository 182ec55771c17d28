PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PIP_INSTALL ?= $(BIN)/pip install
TESTS ?= not slow

.PHONY: install demo test test-slurm test-all lint benchmark gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/tcnet demo

# One thread for each of the test processes, which would otherwise fight over the cores.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slurm and ($(TESTS))"

test-slurm: $(INSTALLED)
	tests/slurm/run $(abspath $(BIN)/python) -m "slurm and ($(TESTS))"

test-all:
	$(MAKE) test test-slurm TESTS="slow or not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv-rivals/installed: benchmarks/rivals/requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-rivals
	.venv-rivals/bin/pip install --quiet --constraint constraints.txt --requirement $<
	@# The latest torch-choice asks for NumPy 1, which has no build for this Python, but works with NumPy 2.
	.venv-rivals/bin/pip install --quiet --no-deps --upgrade torch-choice
	@# torch-choice asks for torchvision without using it, and its wheels fit only some builds of torch.
	.venv-rivals/bin/pip uninstall --quiet --yes torchvision
	touch $@

benchmark: $(INSTALLED) .venv-rivals/installed
	$(BIN)/python -m benchmarks $(ONLY)

# It installs nothing, since a GPU node often has no network. Without .venv, it uses $(PYTHON).
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(ARGS)
