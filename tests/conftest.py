import math
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings
from s3_server import NOWHERE, environment

OPTIONAL = {"torch", "stable_baselines3", "sb3_contrib", "onnx", "onnxruntime", "minari", "h5py", "lz4", "sklearn"}
OPTIONAL |= {"tensorboard", "imageio", "pygame", "playwright", "moto", "boto3", "pettingzoo", "icu_sepsis"}
OPTIONAL |= {"lightgbm", "joblib", "openpyxl", "dask_jobqueue", "matplotlib", "rliable"}

# With no endpoint an S3 client turns to Amazon, and with no keys to a metadata address. No test may do either.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(environment(NOWHERE))

# A shell ignores Ctrl-C for what it starts in the background, and the tests of interrupts would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_processes_by_chance(monkeypatch):
    """Whether hosts and local workers pay follows from timings, so only the tests that ask for them get any."""
    monkeypatch.setattr("rollbook.tasks.rollout.arrangement.WORTH_HOSTS_SECONDS", math.inf)
    monkeypatch.setattr("rollbook.pipeline.stages.portability.WORTH_WORKERS_SECONDS", math.inf)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, as a user has."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def write(folder):
    """Write indented text to a file in the working folder."""

    def write(name, text):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    return write


@pytest.fixture
def cli(folder, capfd, monkeypatch):
    """Run the command line in this process, which spares its start-up."""
    from rollbook.pipeline.cli import main

    def cli(*args):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["rollbook", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(args, stop.value.code or 0, *capfd.readouterr())

    return cli


@pytest.fixture
def command(folder):
    """Run the command line as a process of its own."""

    def command(*args, timeout=300, **options):
        line = [sys.executable, "-m", "rollbook", *map(str, args)]
        return subprocess.run(line, capture_output=True, text=True, timeout=timeout, **options)

    return command


@pytest.fixture(scope="session")
def client():
    """A real cluster of two worker processes, shared by the tests that do not harm it."""
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="session")
def samples():
    """A folder of other tools' real logs, which are not part of the project."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not (path := Path(os.environ.get("ROLLBOOK_SAMPLES", default))).is_dir():
        pytest.skip("set ROLLBOOK_SAMPLES to a folder of sample logs")
    return path


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip tests that need torch or an extra, if absent")


def skip_for_missing_package(report, config):
    """A missing package fails a test, except on a stack that is meant to lack some."""
    if report.failed and config.getoption("--skip-missing"):
        names = re.findall(r"No module named '(\w+)|needs (\w+)\S*, which cannot be imported", str(report.longrepr))
        if missing := {name for pair in names for name in pair} & OPTIONAL:
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {min(missing)}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_for_missing_package((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_for_missing_package((yield), item.config)
