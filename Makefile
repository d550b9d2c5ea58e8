PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Many tests start a process, and each would compile the whole package's bytecode again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: $(VENV)/installed
	rm -rf build/demo
	$(BIN)/fluidjax demo --output build/demo

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed
	$(BIN)/python benchmarks/compare.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[examples]'
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]' $(PINS)
	touch $@ $(VENV)/installed
