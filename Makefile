PYTHON ?= python3
BIN := .venv/bin
TOO_OLD := Forge needs Python 3.15 or newer, and $(PYTHON) is %s. Name another, as in: make demo PYTHON=python3.15

.PHONY: install demo test lint reference vendor

install: .venv/installed

.venv/installed: uv.lock
	@test -x $(BIN)/uv || $(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("$(TOO_OLD)" % sys.version.split()[0])'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv; }
	$(BIN)/uv sync --quiet --frozen --inexact --compile-bytecode
	touch $@

demo: install
	$(BIN)/forge demo

test: install
	$(BIN)/python -m pytest -q -n auto

reference: install
	$(BIN)/python -m tests.docs.reference

vendor:
	cd forge/web/vendor && npm ci --silent && node build.js

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
