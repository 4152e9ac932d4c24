PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-manual test-simulators lint bench

demo: .venv/.rollbook
	$(BIN)/rollbook demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto

test-manual: .venv/.simulators
	$(BIN)/pytest -q -n auto -m manual tests/test_manual.py

test-simulators: .venv/.simulators
	$(BIN)/pytest -q -m simulators tests/simulators

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p rollbook
	$(BIN)/lint-imports

bench: .venv/.simulators
	$(PIP) ale-py
	$(BIN)/python benchmarks/run.py $(ONLY)

.venv/.rollbook: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --upgrade 'pip>=25.1'
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.rollbook
	$(PIP) --editable '.[all]' --group dev
	touch $@

include tests/simulators/install.mk
