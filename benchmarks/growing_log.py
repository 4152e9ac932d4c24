"""What a round costs late in the life of a log that gains one small file a round. Give a number for fewer rounds."""

import statistics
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


def rows() -> Iterator[Row]:
    random, seconds = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "logs").mkdir()
        job = {"store": folder / "store", "datasets": {"log": {"source": folder / "logs"}}}
        for number in range(1, ROUNDS + 1):
            table = pa.table({"action": random.integers(3, size=ROWS), "reward": random.random(ROWS)})
            pyarrow.csv.write_csv(table, folder / "logs" / f"{number}.csv")
            began = cpu_seconds()
            rb.run(job)
            seconds.append(cpu_seconds() - began)
        sizes = [(folder / "store" / "datasets" / "log" / f"{number}.json").stat().st_size for number in (10, ROUNDS)]
    # Shards are merged about every eighth round, so each figure is a mean over eight.
    early, late = statistics.mean(seconds[6 : 6 + SAMPLE]), statistics.mean(seconds[-SAMPLE:])
    note = f"{late:.3f} s and {early:.3f} s"
    yield Row(f"CPU time of round {ROUNDS:,} of a growing log", "round 10", (late / early,), at_most=2, note=note)
    yield Row(
        f"Size of its manifest in round {ROUNDS:,}", "round 10", (sizes[1] / sizes[0],), note=f"{sizes[1]:,} bytes"
    )


if __name__ == "__main__":
    report(rows)
