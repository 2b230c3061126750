PYTHON ?= python3
BIN := .venv/bin
# Tests spend much of their time waiting for processes and disks.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(os.process_cpu_count() + 1)')
SYNC := $(BIN)/uv sync --quiet --frozen --inexact --compile-bytecode
TOO_OLD := Forge needs Python 3.15 or newer, and $(PYTHON) is %s. Name another, as in: make demo PYTHON=python3.15

.PHONY: install demo test lint reference vendor

install: .venv/installed

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("$(TOO_OLD)" % sys.version.split()[0])'
	$(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv

.venv/installed: uv.lock | $(BIN)/uv
	$(SYNC)
	touch $@ .venv/runnable

# The tests' packages are most of the download, and the demo needs none of them.
.venv/runnable: uv.lock | $(BIN)/uv
	$(SYNC) --no-dev --all-packages
	touch $@

demo: .venv/runnable
	$(BIN)/forge demo

# Tests start hundreds of processes, each of which would compile Forge anew where Python may not write bytecode.
test: install
	$(BIN)/python -m compileall -q forge evolution/forge_evolution
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist worksteal

reference: install
	$(BIN)/python -m tests.docs.reference

vendor:
	cd forge/web/vendor && npm ci --silent && node build.js

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
