PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# Many tests start a new Python, which would otherwise compile the package each time.
unexport PYTHONDONTWRITEBYTECODE
# For `make test-lowest`: tests that lean on other packages.
CORE_TESTS := tests/storage/logs/formats/test_array_logs.py tests/storage/logs/formats/test_table_logs.py \
	tests/storage/test_shards.py tests/storage/test_stored_formats.py tests/tasks/rollout/test_rollouts.py \
	tests/pipeline/data/test_pandas_views.py tests/pipeline/job/test_job_schema.py tests/pipeline/run/test_demo.py \
	tests/pipeline/stages/ingest/test_logs_in_and_out.py tests/pipeline/engine/test_cluster_file.py \
	tests/pipeline/present/test_unusual_reports.py tests/pipeline/present/test_tensorboard_events.py

.PHONY: demo test test-slow test-manual test-simulators test-newest test-lowest test-old-python test-cluster lint docs bench

demo: .venv/.rollbook
	$(BIN)/rollbook demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto -m 'not (slow or simulators or manual or cluster)'

test-slow: .venv/.dev
	$(BIN)/pytest -q -n auto -m 'slow and not (simulators or manual or cluster)'

test-manual: .venv/.simulators
	$(BIN)/pytest -q -n auto -m manual tests/test_manual.py

test-simulators: .venv/.simulators .venv-frameworks/.installed
	$(BIN)/pytest -q -m simulators tests/simulators --ignore tests/simulators/frameworks
	.venv-frameworks/bin/python -m pytest -q -m simulators tests/simulators/frameworks

# The newest Python resolves newer NumPy, xarray and Zarr, and may have no torch yet.
test-newest: .venv/.rollbook .venv-newest/.rollbook
	ROLLBOOK_OTHER_PYTHON=$(abspath $(BIN))/python .venv-newest/bin/python -m pytest -q -n auto --skip-missing

# The lowest versions that pyproject.toml allows. torch is left out, since its builds take gigabytes.
test-lowest: .venv-lowest/.rollbook
	.venv-lowest/bin/python -m pytest -q -n auto --skip-missing $(CORE_TESTS)

# `env.python`, with a real Python 3.8 that has only NumPy, Gymnasium and the older Gym.
test-old-python: .venv/.dev .venv-old/.installed
	ROLLBOOK_OLD_PYTHON=$(abspath .venv-old)/bin/python $(BIN)/pytest -q tests/tasks/environments/test_other_python.py

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The tests mostly wait, so many run at once.
test-cluster: .venv/.dev .venv-seaweedfs/bin/weed
	PATH="$(abspath .venv-seaweedfs)/bin:$$PATH" $(BIN)/pytest -q -n 6 --dist worksteal -m cluster tests/cluster

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p rollbook
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/rollbook schema > docs/job.schema.json
	$(BIN)/python docs/python_reference.py

bench: .venv/.simulators .venv-frameworks/.installed .venv-lerobot/.rollbook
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

.venv-lowest/.rollbook: pyproject.toml .ci/lowest.py | .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/python .ci/lowest.py > .venv-lowest/requirements.txt
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --only-binary :all: \
		--requirement .venv-lowest/requirements.txt
	$(BIN)/uv pip install --quiet --python .venv-lowest --group test
	$(BIN)/uv pip install --quiet --python .venv-lowest --no-deps --editable .
	touch $@

.venv-old/.installed:
	micromamba create --quiet --yes --prefix $(abspath .venv-old) --override-channels --channel conda-forge python=3.8 pip
	.venv-old/bin/python -m pip install --quiet numpy gymnasium gym
	touch $@

.venv-seaweedfs/bin/weed:
	micromamba create --quiet --yes --prefix $(abspath .venv-seaweedfs) --override-channels --channel conda-forge seaweedfs

include tests/simulators/install.mk tests/simulators/lerobot.mk
