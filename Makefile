# Each target sets up what it needs, in .venv. `make PYTHON=/path/to/python` chooses the Python.

VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
IS_RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name $(IS_RECENT) && echo $$name && exit; done; echo python3)

.PHONY: help demo test lint docs cuda clean
.NOTPARALLEL:

help:
	@echo 'make demo    find motion in four simulated cameras (ARGS="--seconds 60")'
	@echo 'make test    run the tests (ARGS="tests/cli -x")'
	@echo 'make lint    run ruff, mypy and import-linter'
	@echo 'make docs    write docs/steps.md from the steps'
	@echo 'make cuda    install the cuda extra, or say what is missing'
	@echo 'make clean   remove $(VENV) and the caches'

demo: $(VENV)/.installed $(VENV)/.installed-cuda
	@$(BIN)/streamgpu demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/write_steps.py

cuda: $(VENV)/.installed-cuda
	@test -f $<

clean:
	rm -rf $(VENV) .tools .*_cache .hypothesis dist

$(BIN)/pip:
	@$(PYTHON) $(IS_RECENT) || { \
		echo "streamgpu needs Python 3.11 or newer, but $(PYTHON) is" \
			"$$($(PYTHON) -V 2>&1 | grep '^Python' || echo missing)." \
			"Install one, or name it: make PYTHON=/path/to/python3.11"; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "$(PYTHON) lacks its venv module. On Debian or Ubuntu: apt install" \
			"$$($(PYTHON) -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@touch $(VENV)/.installed $@

# What is missing is no error, as the CPU will do. It leaves no stamp, so the next make looks again.
$(VENV)/.installed-cuda: export PATH := $(PATH):$(or $(CUDA_HOME),/usr/local/cuda)/bin
$(VENV)/.installed-cuda: pyproject.toml | $(VENV)/.installed
	@without() { echo "Not installing the cuda extra: $$*."; exit 0; }; \
	driver=$$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) \
		|| without 'nvidia-smi is missing, or finds no GPU'; \
	[ "$${driver%%.*}" -ge 580 ] \
		|| without "NVIDIA's driver is $${driver%%.*}, and 580 or newer is needed"; \
	if ! $(BIN)/python -c 'import pycuda' 2>/dev/null; then \
		command -v nvcc >/dev/null \
			|| without 'building PyCUDA needs a CUDA toolkit; put nvcc on the PATH'; \
		command -v g++ >/dev/null || without 'building PyCUDA needs g++'; \
		echo 'Building PyCUDA, which takes a few minutes, once.'; \
	fi; \
	$(PIP) --editable '.[cuda]' >$(VENV)/cuda.log 2>&1 \
		|| without 'pip failed, and $(VENV)/cuda.log says why'; \
	touch $@
