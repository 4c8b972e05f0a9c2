PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check lint unit integration e2e e2e-kind simulate bench tools

demo: $(VENV)/.embedded
	$(BIN)/noemata demo

test: check integration e2e

check: lint unit

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(VENV)/.test
	$(BIN)/pytest -q -n 2 tests/unit

# Many of these wait for processes, so there are more workers than a small machine has cores.
integration: $(VENV)/.test tools
	$(BIN)/pytest -q -n 3 --dist worksteal tests/integration

simulate: $(VENV)/.test
	SEEDS=1000 $(BIN)/pytest -q -n auto tests/unit/simulation/test_chaos.py

bench: $(VENV)/.test tools
	$(BIN)/python -m benchmarks $(ARGS)

tools:
	tests/harness/install

include tests/e2e/e2e.mk

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.embedded: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[embedded]'
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[embedded,test]'
	touch $@ $(VENV)/.embedded
