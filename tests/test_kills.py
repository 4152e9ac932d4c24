import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_six_kills_of_drivers_and_workers_lose_nothing():
    """The script asserts, after each kill, that the store verifies and resumes to the undisturbed episodes."""
    script = Path(__file__).parents[1] / "benchmarks" / "faults.py"
    done = subprocess.run(
        [sys.executable, script, "--faults=6", "--only=kill"], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert "driver on threads: 2; kill of a worker: 2; kill of a cluster's driver: 2" in done.stdout
