import subprocess
import sys
from pathlib import Path


def test_ten_kills_of_drivers_and_workers_lose_nothing():
    """The script asserts, after each kill, that the store verifies and resumes to the undisturbed episodes."""
    script = Path(__file__).parents[1] / "benchmarks" / "faults.py"
    done = subprocess.run([sys.executable, script, "10"], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    assert "4 of a driver on threads, 4 of a worker, 2 of a cluster's driver" in done.stdout
