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

# The oldest supported transformers, whose cache API differs, and its hub client, laid over the pinned ones.
test-oldest: .venv/installed-dev .venv/oldest
	PYTHONPATH=.venv/oldest $(BIN)/pytest -p no:huggingface_hub -m "not slow and not gguf" tests/core tests/members

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-gguf
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.servers
	$(BIN)/python -m benchmarks.gguf

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev,ray,server]"
	touch $@

# pip compiles llama.cpp, which takes minutes, and then keeps the wheel in its cache.
.venv/installed-gguf: .venv/installed-dev
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/.ci/lean-llama.cmake $$CMAKE_ARGS" \
		$(INSTALL) --editable ".[gguf]"
	touch $@

.venv/oldest: | .venv/installed
	$(BIN)/pip install --quiet --no-deps --target $@ transformers==5.17.0 huggingface_hub==1.33.0
