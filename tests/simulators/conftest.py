import json
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def example(folder, cli):
    """Run a copy of one of the examples in the working folder, and give its result."""

    def example(name):
        shutil.copytree(EXAMPLES / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs"))
        done = cli("run", "job.yaml", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return example
