"""How long commands take when they have nothing to do."""

import tempfile
from pathlib import Path

from harness import Row, measure_process, report

JOB = """
store: runs
datasets: {a: {env: CartPole-v1, policy: random, episodes: 2000}}
estimates: {b: {dataset: a, target: random, gamma: 0.99, estimators: [pdis, snpdis]}}
"""


def times_as_long(work, ours, beside, imports, folder=None):
    pairs = [
        (measure_process("-m", "rollbook", *ours, cwd=folder)[0], measure_process("-c", imports)[0]) for _ in range(6)
    ][1:]
    note = "{:.2f} s and {:.2f} s at best".format(*map(min, zip(*pairs, strict=True)))
    return Row(f"Time of {work}", beside, tuple(a / b for a, b in pairs), at_most=2, note=note)


def rows():
    yield times_as_long("`rollbook --help`", ["--help"], "importing NumPy", "import numpy")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(JOB)
        imports = "import numpy, zarr, dask"
        yield times_as_long(
            "a job with nothing to do", ["run", "job.yaml"], "importing NumPy, Zarr and Dask", imports, folder
        )


if __name__ == "__main__":
    report(rows)
