PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-manual test-simulators test-newest lint docs bench

demo: .venv/.rollbook
	$(BIN)/rollbook demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto

test-manual: .venv/.simulators
	$(BIN)/pytest -q -n auto -m manual tests/test_manual.py

test-simulators: .venv/.simulators
	$(BIN)/pytest -q -m simulators tests/simulators

# The newest Python resolves newer NumPy, xarray and Zarr, and may have no torch yet.
test-newest: .venv/.rollbook .venv-newest/.rollbook
	ROLLBOOK_OTHER_PYTHON=$(abspath $(BIN))/python .venv-newest/bin/python -m pytest -q -n auto --skip-missing

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p rollbook
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/rollbook schema > docs/job.schema.json
	$(BIN)/python docs/python_reference.py

bench: .venv/.simulators
	$(BIN)/python benchmarks/run.py $(ONLY)

.venv/.rollbook: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --upgrade 'pip>=25.1'
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.rollbook
	$(PIP) --editable '.[all]' --group dev
	touch $@

.venv-newest/.rollbook: pyproject.toml
	micromamba create --quiet --yes --prefix $(abspath .venv-newest) --override-channels --channel conda-forge python pip
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
		| grep -v '^torch' > .venv-newest/requirements.txt
	.venv-newest/bin/python -m pip install --quiet --prefer-binary --requirement .venv-newest/requirements.txt --group test
	.venv-newest/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

include tests/simulators/install.mk
