"""Runs every benchmark of time and memory, or those named, each in a process of its own, and prints one table.
`NAME:PART` runs one part of a benchmark that has parts. Options after the names go to each.

The studies that count errors are run by themselves: accuracy, verdicts, stopping, rare_failures, explanations,
false_alarms, sound_logs and faults.
"""

import itertools
import os
import platform
import subprocess
import sys
from pathlib import Path

from harness import HEADER

NAMES = (
    *("costly", "wall_clock", "rollouts", "peer_rollouts", "metrics", "connectors", "estimates", "peer_estimates"),
    *("decisions", "imports", "growing_log", "reports", "startup", "spot_checks", "scheduling", "stores", "growth"),
)

# As the peers get. Idle BLAS threads spin, and would be charged to whichever side had woken them.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}\n\n{HEADER}", flush=True)
    failed = []
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
    for name in names or NAMES:
        file, *parts = name.split(":")
        line = [sys.executable, Path(__file__).with_name(f"{file}.py"), *parts, *sys.argv[1 + len(names) :]]
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD) as process:
            for row in process.stdout:
                if row.startswith("|") and row.strip() not in HEADER:
                    print(row, end="", flush=True)
        failed += [name] if process.returncode else []
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
