# The targets need Linux or macOS 14 and Python 3.11 to 3.14 (to 3.13 on an Intel Mac), and install the rest.
# Pass options on with ARGS, as in `make dev ARGS="--port 9000"`.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

UV := $(shell command -v uv)
ifeq ($(UV),)
UV := .tools/bin/uv
endif

# uv leaves bytecode to Python, which would otherwise compile every library anew at each start.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help install dev test test-all test-browser check format lock

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

install: $(INSTALLED) ## Set up .venv from requirements.lock

dev: $(INSTALLED) ## Run the whole stack on this machine
	@exec $(BIN)/anabranch dev $(ARGS)

# There are more processes than cores, since a test often waits. The files run in the order of their names,
# because xdist's own order leaves those with a few long tests for last.
test: $(INSTALLED) ## Run the quick tests; REAL_MODEL=1 downloads granite-4.0-350m and llama-server, and adds the tests on them
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder --ignore tests/browser -m "not slow" $(ARGS)

test-all: $(INSTALLED) ## Run every test: the quick ones, the slow ones, the web client's and the browser's
	$(BIN)/pytest -n 4 --dist loadfile --ignore tests/browser $(ARGS)
	$(MAKE) test-browser ARGS=

test-browser: $(INSTALLED) ## Drive the console in Chromium
	$(BIN)/pytest -n 2 --dist loadfile tests/browser $(ARGS)

check: $(INSTALLED) ## Check style, types, dependencies and the boundaries between packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry anabranch agent_worker gateway indexer shared

format: $(INSTALLED) ## Format the code
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .

lock: | $(UV) ## Bring requirements.lock in line with pyproject.toml
	$(UV) pip compile --quiet --universal --python-version 3.11 --group dev pyproject.toml \
		--no-header --no-annotate -o requirements.lock $(ARGS)

$(INSTALLED): requirements.lock pyproject.toml | $(UV)
	@echo "Installing the Python packages into .venv"
	@test -x $(BIN)/python || $(UV) venv --quiet --clear --python $(PYTHON) .venv
	@$(UV) pip install --quiet --python $(BIN)/python -r requirements.lock -e .
	@touch $@

# Debian's Python comes without venv or pip, unless a package adds them.
.tools/bin/uv:
	@echo "Installing uv into .tools"
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Set PYTHON to a Python 3.11 to 3.14.")'
	@if $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip install --quiet --upgrade --target .tools uv; \
	else \
		$(PYTHON) -m venv .tools && .tools/bin/pip install --quiet uv; \
	fi

include $(wildcard */*.mk)
