PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

# These meet no dependency, or none in a way that another test does not.
NOT_FOR_OLDEST := tests/docs tests/released \
	tests/core/test_layout.py tests/core/test_package.py tests/core/test_vote.py \
	tests/engine/test_concurrency.py tests/engine/test_memory.py tests/engine/test_sharing.py

# Compiling llama.cpp takes minutes, so checkouts share a build. Its folder is named after all that decides the result.
LLAMA := $(shell grep llama_cpp_python constraints.txt)
LLAMA_KEY := $(shell (echo $(LLAMA) $(CMAKE_ARGS); cat .ci/lean-llama.cmake; \
	c++ -march=native -dM -E - </dev/null 2>&1 | sort) | cksum | cut -d' ' -f1)
LLAMA_BUILD := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/llm-ensembles/llama-$(LLAMA_KEY)

.PHONY: demo test test-slow test-all test-oldest test-gguf lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow and not gguf"

test-slow: .venv/installed-dev
	$(BIN)/pytest -m "slow and not gguf" --timeout 1500

test-all: test test-slow

test-gguf: .venv/installed-gguf
	$(BIN)/pytest -m gguf

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -m "not slow and not gguf" $(addprefix --ignore=,$(NOT_FOR_OLDEST))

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
	$(INSTALL) --editable ".[clients,dev,providers,ray,server]"
	touch $@

# A wheel from pip's own cache may have been built with other flags.
$(LLAMA_BUILD)/built: | .venv/installed
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/.ci/lean-llama.cmake $$CMAKE_ARGS" \
		$(BIN)/pip wheel --quiet --no-cache-dir --no-deps --wheel-dir $(@D) $(LLAMA)
	touch $@

# The wheel alone, since installing this package again would disturb tests that are running.
.venv/installed-gguf: .venv/installed-dev $(LLAMA_BUILD)/built
	$(INSTALL) $(LLAMA_BUILD)/*.whl
	touch $@

# Every lower bound in pyproject.toml becomes a pin, so a bound that cannot be installed fails here.
.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	grep -oE '[a-z0-9-]+>=[0-9.]+' $< | sed 's/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/pip install --quiet --no-compile --constraint $(@D)/pins.txt --editable ".[dev,server]"
	touch $@
