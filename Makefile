PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-all test-oldest test-gguf lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow and not gguf"

test-slow: .venv/installed-dev
	$(BIN)/pytest -m "slow and not gguf"

test-all: test test-slow

test-gguf: .venv/installed-gguf
	$(BIN)/pytest -m gguf

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -m "not slow and not gguf"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-gguf
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev,ray,server]"
	touch $@

# pip compiles llama.cpp, which takes minutes. A wheel from its cache may have been built with other flags.
.venv/installed-gguf: .venv/installed-dev
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/.ci/lean-llama.cmake $$CMAKE_ARGS" \
		$(INSTALL) --no-cache-dir --editable ".[gguf]"
	touch $@

# Every lower bound in pyproject.toml becomes a pin, so a bound that cannot be installed fails here.
.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -oE '[a-z0-9-]+>=[0-9.]+' $< | sed 's/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/pip install --quiet --no-compile --constraint $(@D)/pins.txt --editable ".[dev,server]"
	touch $@
