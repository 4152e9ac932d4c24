import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_kills_of_drivers_workers_and_hosts_lose_nothing():
    """The script asserts, after each kill, that the store verifies and resumes to the undisturbed episodes."""
    script = Path(__file__).parents[1] / "benchmarks" / "faults.py"
    done = subprocess.run(
        [sys.executable, script, "--faults=5", "--only=kill"], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert "with hosts: 1; kill of a host: 1; kill of a worker: 1; kill of a cluster's driver: 1" in done.stdout
