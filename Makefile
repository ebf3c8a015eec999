PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Where the oldest and the newest versions are installed: about 7 GB each.
ENVS ?= .envs
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

.PHONY: demo test test-quick lint docs simulate resolve versions dist install-check gpu-check

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that the demo does not wait for the development tools.
$(VENV)/.train $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[$*]'
	touch $@

demo: $(VENV)/.train
	$(BIN)/desenat demo $(if $(DATA),--data "$(DATA)")

test: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python $(PYTEST)

test-quick:
	$(MAKE) test ARGS='-m "not slow" $(ARGS)'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict --quiet

simulate: $(VENV)/.dev
	PYTHON=$(BIN)/python .ci/simulate

resolve: $(VENV)/.dev
	UV=$(BIN)/uv .ci/resolve

# Checks every version and platform that the manual claims.
versions: resolve simulate-oldest simulate-newest test-oldest test-newest install-check

env-oldest env-newest: env-%: $(VENV)/.dev
	UV=$(BIN)/uv .ci/environment $* $(ENVS)/$*

simulate-oldest simulate-newest: simulate-%: env-%
	PYTHON=$(ENVS)/$*/bin/python .ci/simulate 75 86 90

test-oldest test-newest: test-%: env-%
	PATH="$(abspath $(ENVS))/$*/bin:$$PATH" $(ENVS)/$*/bin/python $(PYTEST)

dist: $(VENV)/.dev
	rm -rf dist
	$(BIN)/python -m build
	$(BIN)/twine check --strict dist/*

install-check: dist
	PYTHON=$(PYTHON) .ci/install-check

# Installs nothing: it uses the Python on the path, with its own torch and Triton.
gpu-check:
	PYTHON=$(PYTHON) .ci/gpu-check
