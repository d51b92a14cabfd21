PYTHON ?= python3
BIN := .venv/bin
SIDE_BY_SIDE := engine-slurm engine-slurm_alone engine-kubernetes engine-browser engine-day engine-jupyter
SLURMS := .engines/slurm-24.11/.installed .engines/slurm-22.05/.installed

# Packages are installed uncompiled, to save minutes, so Python must keep what it compiles on use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow torch test-install test-engines test-newest-slurm test-gpu lint benchmarks $(SIDE_BY_SIDE)

demo: .venv/.run
	@$(BIN)/python examples/demo/story.py

# Many tests wait for processes, so there are more workers than cores.
PYTEST = $(BIN)/pytest -q -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --dist worksteal \
	--ignore tests/engines --ignore tests/install --ignore tests/gpu

test: .venv/.dev
	$(PYTEST) -m "not slow"

test-slow: .venv/.dev
	$(PYTEST) -m slow

# On Linux PyTorch brings several GB of CUDA, so its tests are skipped until this has been made.
torch: .venv/.torch

# The README's commands, from a wheel in a clean environment, and the client alone on Python 3.9.
test-install: .venv/.dev
	$(BIN)/pytest -q tests/install

# Real packets, a real Kubernetes control plane and a real Slurm, in network namespaces of their own.
# Also torchrun, the trainers, Jupyter, and the pages in Chromium. It needs root, iproute2, openssl and
# chromium, and micromamba and Debian's apt to install the engines.
test-engines: .venv/.torch .engines/kubernetes/.installed .engines/jupyter/.installed $(SLURMS)
	$(BIN)/pytest -q tests/engines/test_real_packets.py tests/engines/test_torchrun.py \
		tests/engines/test_resume.py tests/engines/test_stock_trainers.py
	$(MAKE) --jobs --keep-going --output-sync $(SIDE_BY_SIDE)
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow tests/engines/kubernetes
	TESTED_SLURM=22.05 $(BIN)/pytest -q -n 3 tests/engines/slurm_alone/test_versions.py

# Debian has this version only in its testing suite, which moves on, so CI leaves it out.
test-newest-slurm: .venv/.torch .engines/slurm-26.05/.installed
	TESTED_SLURM=26.05 $(MAKE) --jobs --keep-going --output-sync engine-slurm engine-slurm_alone

# On an NVIDIA GPU that nobody is using. CI has none, so run it after a change to code for GPUs.
test-gpu: .venv/.torch
	$(BIN)/pytest -q tests/gpu

# These mostly wait, each for its own servers. The slow ones keep the cores busy, and come after.
$(SIDE_BY_SIDE): engine-%:
	$(BIN)/pytest -q -m "not slow" tests/engines/$*

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.torch
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint requirements-dev.txt --editable .
	touch $@

.venv/.dev: .venv/.run
	$(BIN)/pip install --quiet --no-compile --requirement requirements-dev.txt
	touch $@

.venv/.torch: .venv/.dev requirements-torch.txt
	$(BIN)/pip install --quiet --no-compile --requirement requirements-torch.txt
	touch $@

.engines/slurm-%/.installed: tests/engines/slurm/install.sh tests/engines/debian.sh
	$< $(@D)
	touch $@

.engines/%/.installed: tests/engines/%/install.sh tests/engines/debian.sh
	$< $(@D)
	touch $@
