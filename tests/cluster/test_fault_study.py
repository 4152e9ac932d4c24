import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.cluster
def test_the_fault_study_runs_with_errors_from_s3():
    """The other kinds of fault have tests of their own. The script asserts that nothing is lost."""
    script = Path(__file__).parents[2] / "benchmarks" / "faults.py"
    done = subprocess.run([sys.executable, script, "--faults=3", "--only=S3"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert "link to S3: 1; S3 refusing requests: 1; S3 failing after it acted: 1" in done.stdout
