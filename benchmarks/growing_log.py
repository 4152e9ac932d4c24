"""What a round costs late in the life of a log that gains one small file a round. Give a number for fewer rounds."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import Row, cpu_seconds, report

import rollbook as rb

ROUNDS, ROWS, SAMPLE = int(sys.argv[1]) if sys.argv[1:] else 1000, 200, 8


class Log:
    """A folder of log files, with its store."""

    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder, self.rounds, self.random = folder, 0, np.random.default_rng(0)
        (folder / "logs").mkdir(parents=True)
        for _ in range(rounds):
            self.grow()

    def grow(self) -> float:
        """Add a file, and give the CPU seconds of the run that imports it."""
        self.rounds += 1
        table = pa.table({"action": self.random.integers(3, size=ROWS), "reward": self.random.random(ROWS)})
        pyarrow.csv.write_csv(table, self.folder / "logs" / f"{self.rounds}.csv")
        began = cpu_seconds()
        rb.run({"store": self.folder / "store", "datasets": {"log": {"source": self.folder / "logs"}}})
        return cpu_seconds() - began

    def manifest_size(self, version: int) -> int:
        return (self.folder / "store" / "datasets" / "log" / f"{version}.json").stat().st_size


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        old, pairs = Log(Path(folder, "old"), ROUNDS - SAMPLE), []
        for number in range(3):
            # The two logs take turns, so that a drift in the machine's speed slows both.
            young = Log(Path(folder, f"young-{number}"), 10 - SAMPLE // 2)
            seconds = [(old.grow(), young.grow()) for _ in range(SAMPLE)]
            # Shards are merged about every eighth round, so each figure is a mean over eight.
            pairs.append(np.mean(seconds, axis=0))
        late_size, early_size = old.manifest_size(ROUNDS), old.manifest_size(10)
    late, early = np.median(pairs, axis=0)
    ratios, note = tuple(a / b for a, b in pairs), f"{late:.3f} s and {early:.3f} s"
    yield Row(f"CPU time of round {ROUNDS:,} of a growing log", "round 10", ratios, at_most=2, note=note)
    work = f"Size of its manifest in round {ROUNDS:,}"
    yield Row(work, "round 10", (late_size / early_size,), note=f"{late_size:,} bytes")


if __name__ == "__main__":
    report(rows)
