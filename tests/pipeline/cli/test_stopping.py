"""SIGTERM, where Python's own handler is not enough."""

import signal
import subprocess
import sys

import pytest
from troubled import end

pytestmark = pytest.mark.slow

SCRIPT = """
import ctypes, multiprocessing, signal, sys, time
from rollbook.pipeline.cli import stopping

stopping.GRACE_SECONDS = 0.1
with stopping.terminable():
    {}
"""


@pytest.mark.parametrize(
    ("library", "statuses"), [("CDLL", (143, -signal.SIGKILL)), ("PyDLL", (-signal.SIGKILL,))], ids=["no GIL", "GIL"]
)
def test_it_ends_a_process_that_is_stuck_in_c(library, statuses):
    """`system` waits through signals. Its shell speaks, and then waits for the end of its input."""
    line = [sys.executable, "-c", SCRIPT.format(f"ctypes.{library}(None).system(b'echo stuck; read line')")]
    process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        assert process.stdout.readline() == b"stuck\n"
        process.terminate()
        assert process.wait(60) in statuses
        assert b"stopped by force" in process.stderr.readline()
    finally:
        end(process)


def test_ending_a_forked_child_does_not_end_its_parent():
    body = "c = multiprocessing.get_context('fork').Process(target=time.sleep, args=[1]); c.start(); c.terminate()"
    done = subprocess.run([sys.executable, "-c", SCRIPT.format(f"{body}; time.sleep(1)")], capture_output=True)
    assert (done.returncode, b"by force" in done.stderr) == (0, False)
