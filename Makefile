# Each target sets up what it needs. `make run ARGS="--port 9000"` passes flags on.
PYTHON ?= python3
BIN := .venv/bin
PYTEST ?= $(BIN)/pytest
WORKERS = 2
# A worker keeps to one thread, and takes whole files, whose tests share their servers.
PARALLEL = OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(PYTEST) -n $(WORKERS) --dist loadfile
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
NATIVE := $(wildcard antiphon/kernels/csrc/*.[ch] antiphon/kernels/csrc/*/*.[ch]) setup.py

# PyPI's torch for Linux brings 3 GB of CUDA, which only a machine with NVIDIA's driver can use.
# Any other takes torch from the index of CPU builds. `TORCH_INDEX=` always takes PyPI's.
ifeq ($(shell uname -s)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

export HF_HUB_DISABLE_TELEMETRY = 1
unexport PYTHONDONTWRITEBYTECODE # the tests start many processes

.PHONY: run talk test test-slow test-web test-firefox test-clients test-cluster test-gpu lint bench bench-gpu peers wheel constraints

run: .venv/.run
	$(BIN)/antiphon serve $(ARGS)

# The agent of examples/cafe.yaml, or with ARGS="instructions" one of your own.
talk: .venv/.run
	$(BIN)/python examples/talk.py $(ARGS)

# One worker or another is always waiting for a call or a time-out.
test: WORKERS = 3
test: .venv/.models
	$(PARALLEL) -m "not slow" --ignore tests/web $(ARGS)

# Some of these files take minutes, so they are split too.
test-slow: .venv/.models
	$(PARALLEL) --dist worksteal -m slow --ignore tests/web $(ARGS)

test-web: .venv/.models
	$(PARALLEL) tests/web $(ARGS)

test-firefox: .venv/.models
	TEST_BROWSER=firefox $(PARALLEL) tests/web -m "not chromium" $(ARGS)

test-clients: .venv/.run .venv-clients/.ready
	.venv-clients/bin/pytest -q tests/clients

# Ray probes other addresses, so it runs where there are none. The models must be fetched first.
test-cluster: .venv/.models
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

# Writes an sdist to dist/, and a wheel for this platform with every instruction set's kernels.
wheel: export REQUIRE_ALL_KERNELS = 1
wheel: .venv-wheel/.ready
ifeq ($(shell uname -s),Linux)
	@# Python's own link command may name a folder of this machine.
	LDSHARED="$(CC) -shared" .venv-wheel/bin/python -m build
	PATH="$(CURDIR)/.venv-wheel/bin:$$PATH" auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl
else
	@# A universal2 Python would tag the wheel for both processors.
	MACOSX_DEPLOYMENT_TARGET=14.0 _PYTHON_HOST_PLATFORM=macosx-14.0-$$(uname -m) \
		.venv-wheel/bin/python -m build
endif

# Pins for every platform at once, from PyPI's metadata and not from what is installed here.
constraints:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header \
		--extra test --extra lint --output-file constraints.txt $(ARGS) pyproject.toml

.venv/.torch: constraints.txt
	@$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -c 'import sys; \
		(3, 11) <= sys.version_info < (3, 15) or sys.exit( \
		"The pins need Python 3.11 to 3.14. Name one, as in: make run PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
ifneq ($(TORCH_INDEX),)
	@echo "Installing torch for a CPU."
	@$(PIP) --no-deps --retries 1 --index-url $(TORCH_INDEX) torch 2> /dev/null || \
		echo "$(TORCH_INDEX) gave no torch, so it comes from PyPI, with 3 GB of CUDA."
endif
	@touch $@

.venv/.run: pyproject.toml $(NATIVE) .venv/.torch
	@echo "Installing Antiphon and building its kernels. The first time takes a few minutes."
	$(PIP) --editable ".[voice]"
	@touch $@

.venv/.test: pyproject.toml tests/requirements.txt $(NATIVE) .venv/.torch
	$(PIP) --editable ".[test,lint]"
	$(PIP) --no-deps --requirement tests/requirements.txt
	@touch .venv/.run $@

.venv/.models: tests/fetch.py .venv/.test
	$(BIN)/python -m tests.fetch
	@touch $@

.venv-clients/.ready: tests/clients/requirements.txt tests/clients/package.json
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet --requirement $<
	npm install --prefix tests/clients --no-package-lock --no-audit --no-fund --no-update-notifier
	@touch $@

.venv-wheel/.ready:
	$(PYTHON) -m venv .venv-wheel
	.venv-wheel/bin/pip install --quiet build==1.6.1 auditwheel==6.8.2 patchelf==0.19.3.0
	@touch $@

.venv-peers/.ready: $(addprefix benchmarks/peers/,requirements.txt vllm.txt build_llama.sh)
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	benchmarks/peers/build_llama.sh .venv-peers
	$(PYTHON) -m venv .venv-peers/vllm
	.venv-peers/vllm/bin/pip install --quiet --requirement benchmarks/peers/vllm.txt \
		$(if $(TORCH_INDEX),--retries 0 --extra-index-url $(TORCH_INDEX))
	@# It does without these, whose builds on PyPI fail to load beside torch's CPU build.
	.venv-peers/vllm/bin/pip uninstall --quiet --yes torchaudio torchcodec torchvision
	@touch $@
