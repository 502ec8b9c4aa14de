PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-all test-oldest lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-all: test test-slow

# The oldest supported transformers, whose cache API differs, and its hub client, laid over the pinned ones.
test-oldest: .venv/installed-dev .venv/oldest
	PYTHONPATH=.venv/oldest $(BIN)/pytest -p no:huggingface_hub -m "not slow" tests/core tests/members

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.servers

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev,ray]"
	touch $@

.venv/oldest: | .venv/installed
	$(BIN)/pip install --quiet --no-deps --target $@ transformers==5.17.0 huggingface_hub==1.33.0
