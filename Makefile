PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint reference vendor

install: .venv/installed

.venv/installed: uv.lock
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
