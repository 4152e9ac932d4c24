"""What segments cost beside one estimate, and the memory that many actions take."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, measure_process, race, report

import rollbook as rb

ROWS, SEGMENTS = 1_000_000, 50
MANY_ROWS, MANY_ACTIONS = 100_000, 10_000


def shop_log():
    rng = np.random.default_rng(0)
    tier, action = rng.integers(5, size=ROWS), rng.integers(4, size=ROWS)
    reward = rng.random(ROWS) < 0.1 + 0.05 * (tier == action)
    columns = {"obs": tier, "action": action, "reward": reward * 1.0, "prob": 0.25}
    return pd.DataFrame(columns | {"region": rng.integers(SEGMENTS, size=ROWS)})


def estimate(data, **options):
    """A live target has no key, so nothing is reused from one call to the next."""
    rb.estimate(data, lambda tier: rb.Categorical(probs=0.1 + 0.6 * np.eye(4)[tier % 4]), threads=1, **options)
    return data.steps


def segments_row(store):
    data = rb.from_dataframe(shop_log(), store=store)
    estimate(data)  # Imports are not the work.
    speeds, note = race(partial(estimate, data, by="region"), partial(estimate, data))
    work = f"Time for {SEGMENTS} segments of {ROWS:,} rows, seven estimators"
    return Row(work, "one estimate", tuple(1 / speed for speed in speeds), at_most=2, note=f"rows: {note}")


def many_actions(folder):
    rng = np.random.default_rng(0)
    columns = {"obs": rng.integers(5, size=MANY_ROWS), "action": np.arange(MANY_ROWS) % MANY_ACTIONS}
    columns |= {"reward": rng.random(MANY_ROWS).round(2), "prob": 1 / MANY_ACTIONS}
    pd.DataFrame(columns).to_csv(folder / "log.csv", index=False)
    table = rng.dirichlet(np.full(MANY_ACTIONS, 5.0), 5)
    data = rb.import_logs(folder / "log.csv", store=folder / "store")
    assert rb.estimate(data, lambda tier: rb.Categorical(probs=table[tier])).details["recommended"]


def rows():
    with tempfile.TemporaryDirectory() as folder:
        _, seconds, megabytes = measure_process(__file__, folder)
    work = f"Peak memory to import and estimate {MANY_ROWS:,} rows with {MANY_ACTIONS:,} actions"
    yield Row(work, "1 GB", (megabytes / 1024,), at_most=1, note=f"{seconds:.0f} CPU seconds")
    with tempfile.TemporaryDirectory() as store:
        yield segments_row(store)


if __name__ == "__main__":
    many_actions(Path(sys.argv[1])) if sys.argv[1:] else report(rows)
