# Every target sets up what it needs in .venv, at the versions in constraints.txt.
#
#   make serve ARGS="-m model.gguf"
#   CMAKE_ARGS=-DGGML_CUDA=on make serve     rebuilds the engine if it was built with other arguments

VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: serve test test-slow test-install lint bench install engine constraints
.NOTPARALLEL:

serve: install
	$(BIN)/slotwise serve $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-slow: $(VENV)/.slow
	$(BIN)/python -m pytest -m slow $(ARGS)

test-install: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow tests/settings/test_install.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m bench.race $(ARGS)

install: $(VENV)/.installed

$(BIN)/pip:
	$(if $(PYTHON),,$(error slotwise needs Python 3.11 or newer; name one with PYTHON=/path/to/python))
	$(PYTHON) -m venv $(VENV)

# pip's cache does not tell one build of the engine from another, so a build with arguments goes around it.
engine: | $(BIN)/pip
ifneq ($(CMAKE_ARGS),)
	@if [ "$$(cat $(VENV)/.cmake-args 2>/dev/null)" != "$$CMAKE_ARGS" ]; then \
		echo "Compiling llama-cpp-python with $$CMAKE_ARGS; this takes some minutes."; \
		$(INSTALL) --no-cache-dir --force-reinstall --no-deps llama-cpp-python && \
		printf %s "$$CMAKE_ARGS" > $(VENV)/.cmake-args; \
	fi
endif

$(VENV)/.installed: pyproject.toml constraints.txt | engine
	@echo "Installing into $(VENV). The first time, llama-cpp-python compiles for some minutes."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(INSTALL) --editable '.[dev]'
	@touch $@

$(VENV)/.slow: $(VENV)/.dev
	$(INSTALL) --editable '.[slow]'
	@touch $@

# Run this with the oldest Python that slotwise supports, so that the versions exist for every one.
constraints: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --dry-run --ignore-installed --report $(VENV)/resolved.json '.[dev,slow]'
	$(BIN)/python -c 'import json, sys; \
		packages = (entry["metadata"] for entry in json.load(sys.stdin)["install"] if not entry["requested"]); \
		print("# Written by `make constraints`.", *sorted("{name}=={version}".format(**p).lower() for p in packages), sep="\n")' \
		< $(VENV)/resolved.json > constraints.txt
