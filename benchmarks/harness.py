"""Times two ways of doing the same work alternately, since only a ratio within one run means much."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One line of the table. `values` holds a figure for each round; none means not measured."""

    work: str
    beside: str
    values: tuple[float, ...] = ()
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    def __str__(self) -> str:
        target = f"≥ {self.at_least:g}" if self.at_least else f"≤ {self.at_most:g}" if self.at_most else ""
        figure, outcome = "not measured", ""
        if self.values:
            middle = statistics.median(self.values)
            spread = f" ({min(self.values):.3g} to {max(self.values):.3g})" if len(self.values) > 1 else ""
            figure = f"{middle:.3g}{spread}"
            met = middle >= self.at_least if self.at_least else middle <= (self.at_most or middle)
            outcome = ("met" if met else "**missed**") if target else ""
        return f"| {self.work} | {self.beside} | {figure} | {self.note} | {target} | {outcome} |"


# The manual shows the first four columns.
HEADER = "| Work | Beside | Ratio: median (range) | Note | Target | |\n|---|---|---|---|---|---|"


def cpu_seconds() -> float:
    """Of this process's threads, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def rate(work: Callable[[], float], clock: Callable[[], float] = cpu_seconds) -> float:
    """Units a second, where `work` returns how many units it did."""
    began = clock()
    units = work()
    return units / (clock() - began)


def race(
    ours: Callable[[], float], theirs: Callable[[], float], *, rounds: int = 3, clock: Callable[[], float] = cpu_seconds
) -> tuple[tuple[float, ...], str]:
    """Our rate over theirs in each round, and a note with both median rates."""
    rates = [(rate(ours, clock), rate(theirs, clock)) for _ in range(rounds)]
    mine, other = (statistics.median(side) for side in zip(*rates, strict=True))
    return tuple(a / b for a, b in rates), f"{mine:,.0f} and {other:,.0f} a second"


def measure_process(*arguments: object, cwd: str | None = None) -> tuple[float, float, float]:
    """Run Python with these arguments. Returns wall seconds, CPU seconds and peak memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def report(rows: Callable[[], Iterable[Row]]) -> None:
    """Print the rows of one benchmark file as they are measured."""
    print(HEADER, flush=True)
    for row in rows():
        print(row, flush=True)
