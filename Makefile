# Each target sets up what it needs. `make run ARGS="--port 9000"` passes flags on.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
NATIVE := $(wildcard antiphon/kernels/csrc/*) setup.py

export HF_HUB_DISABLE_TELEMETRY = 1

.PHONY: run test test-slow test-clients test-cluster test-gpu lint bench bench-gpu peers constraints

run: .venv/.run
	$(BIN)/antiphon serve $(ARGS)

test: .venv/.test
	$(BIN)/pytest -m "not slow" $(ARGS)

test-slow: .venv/.test
	$(BIN)/pytest -m slow $(ARGS)

test-clients: .venv/.run .venv-clients/.ready
	.venv-clients/bin/pytest -q tests/clients

# Ray probes other addresses, so it runs where there are none. The models must be fetched first.
test-cluster: .venv/.test
	$(BIN)/python -m tests.cluster.fetch
	tests/cluster/isolated $(BIN)/pytest tests/cluster $(ARGS)

# These two install nothing, as a machine with a GPU may have no network.
test-gpu:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA GPU')"
	HF_HUB_OFFLINE=1 $(PYTHON) -m pytest tests/gpu --confcutdir=tests/gpu

bench-gpu:
	HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks.gpu

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.test peers
	$(BIN)/python -m benchmarks $(ARGS)

peers: .venv-peers/.ready

# Pins whatever is installed now; run it after changing pyproject.toml or upgrading a package.
constraints: .venv/.test
	$(BIN)/pip list --format freeze --exclude antiphon --exclude pip | sed 's/+cpu$$//' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/pip
	@echo "Installing Antiphon and building its kernels. The first time takes a few minutes."
	$(PIP) --editable ".[voice]"
	@touch $@

.venv/.test: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/pip
	$(PIP) --editable ".[test,lint]"
	@touch .venv/.run $@

.venv-clients/.ready: tests/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet --requirement $<
	@touch $@

.venv-peers/.ready: benchmarks/peers/requirements.txt benchmarks/peers/build_llama.sh
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	benchmarks/peers/build_llama.sh .venv-peers
	@touch $@
