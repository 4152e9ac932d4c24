"""Importing large tables, beside pyarrow reading and sorting them."""

import shutil
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from harness import Row, cpu_seconds, measure_process, race, report

import rollbook as rb
from rollbook.pipeline.data.dataset import unwrap
from rollbook.pipeline.stages.ingest import audits
from rollbook.tasks.audits.table import audits_of, tally_shard

ROWS, EPISODE_STEPS, DECISIONS, AUDITED = 5_000_000, 50, 600_000, 1_000_000
WRITERS = {"parquet": pyarrow.parquet.write_table, "csv": pyarrow.csv.write_csv}
READERS = {"parquet": pyarrow.parquet.read_table, "csv": pyarrow.csv.read_csv}


def log(rows: int, *, shuffled: bool) -> pa.Table:
    random = np.random.default_rng(0)
    row = random.permutation(rows) if shuffled else np.arange(rows)
    columns = {"episode": row // EPISODE_STEPS, "step": row % EPISODE_STEPS}
    columns |= {f"obs_{k}": random.normal(size=rows) for k in range(4)}
    columns |= {"action": random.integers(4, size=rows), "reward": random.normal(size=rows)}
    return pa.table(columns | {"prob": random.uniform(0.1, 1, rows), "done": row % EPISODE_STEPS == EPISODE_STEPS - 1})


def ours(path: Path) -> float:
    """All that `rollbook import` does, the standard metrics included."""
    steps = rb.import_logs(path, store=path.with_name("store")).steps
    shutil.rmtree(path.with_name("store"))
    return steps


def theirs(path: Path) -> float:
    return len(READERS[path.suffix[1:]](path).sort_by([("episode", "ascending"), ("step", "ascending")]))


def in_a_process(path: Path, *options: str) -> tuple[float, float]:
    """CPU seconds and peak megabytes. It is started by a small process, as a child inherits its parent's peak."""
    store, peak = path.with_name("store"), path.with_name("peak")
    code = (
        "import resource, subprocess, sys; "
        "subprocess.run([sys.executable, *sys.argv[2:]], check=True, stderr=subprocess.DEVNULL); "
        "open(sys.argv[1], 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"
    )
    _, seconds, _ = measure_process("-c", code, peak, "-m", "rollbook", "import", path, store, "--threads", 2, *options)
    shutil.rmtree(store)
    return seconds, int(peak.read_text()) / 1024


def tables(folder: Path) -> Iterator[Row]:
    for kind, write in WRITERS.items():
        path, small = folder / f"log.{kind}", folder / f"small.{kind}"
        for shuffled in (False, True):
            write(log(ROWS, shuffled=shuffled), path)
            speeds, note = race(partial(ours, path), partial(theirs, path))
            work = f"CPU time to import {ROWS:,} {'shuffled' if shuffled else 'ordered'} rows of {kind}"
            yield Row(work, "pyarrow reading and sorting", tuple(1 / speed for speed in speeds), at_most=3, note=note)
        write(log(ROWS // 10, shuffled=True), small)
        (few_seconds, few_mb), (seconds, mb) = in_a_process(small), in_a_process(path)
        tenth = f"{ROWS // 10:,} rows"
        note = f"{seconds:.1f} s and {few_seconds:.1f} s, start-up included"
        yield Row(f"CPU time for {ROWS:,} rows of {kind}", tenth, (seconds / few_seconds,), at_most=11, note=note)
        yield Row(
            f"Peak memory for {ROWS:,} rows of {kind}",
            tenth,
            (mb / few_mb,),
            at_most=2,
            note=f"{mb:.0f} and {few_mb:.0f} MB",
        )


def one_step_episodes(folder: Path) -> Row:
    random, path = np.random.default_rng(0), folder / "clicks.csv"
    clicks = {"action": random.integers(34, size=DECISIONS), "reward": random.random(DECISIONS) < 0.01}
    pyarrow.csv.write_csv(pa.table(clicks | {"prob": np.full(DECISIONS, 1 / 34)}), path)
    uniform = {"dataset": "log", "target": "random", "gamma": 1}
    began, cpu = time.perf_counter(), cpu_seconds()
    rb.run({"store": folder / "clicks", "datasets": {"log": {"source": path}}, "estimates": {"uniform": uniform}})
    seconds, note = time.perf_counter() - began, f"{cpu_seconds() - cpu:.1f} CPU seconds"
    return Row(
        f"Time to import and estimate {DECISIONS:,} one-step episodes", "one second", (seconds,), at_most=10, note=note
    )


def many_actions(folder: Path) -> Row:
    random, path = np.random.default_rng(0), folder / "items.csv"
    items = np.char.add("item", random.permutation(np.arange(100_000) % 10_000).astype(str))
    pyarrow.csv.write_csv(pa.table({"action": items, "reward": random.random(len(items))}), path)
    _, mb = in_a_process(path, "--behavior", "uniform")
    return Row("Peak memory to import 10,000 actions by 100,000 rows", "one GB", (mb / 1024,), at_most=1)


def experiment(rows: int, columns: int = 0) -> pa.Table:
    """A sound A/B test that gets the audits of shares, copies and weights. It has `columns` of counts besides."""
    random = np.random.default_rng(0)
    times = np.datetime64("2026-10-01", "ms") + np.sort(random.integers(30 * 86_400_000, size=rows))
    table = {"request_id": np.arange(rows), "user_id": random.integers(rows // 3, size=rows), "time": times}
    table |= {"country": random.choice(["NO", "IT", "JP"], rows), "weight": random.uniform(0.9, 1.1, rows)}
    table |= {"obs": random.integers(5, size=rows), "action": random.integers(2, size=rows)}
    table |= {f"count_{k}": random.integers(1000, size=rows) for k in range(columns)}
    return pa.table(table | {"reward": random.binomial(1, 0.1, rows)})


def estimated(path: Path) -> float:
    """CPU seconds to import a log and to estimate on it."""
    store, began = path.with_name("store"), cpu_seconds()
    rb.estimate(rb.import_logs(path, store=store, behavior="uniform"), {"action": 1})
    seconds = cpu_seconds() - began
    shutil.rmtree(store)
    return seconds


def auditing(table: pa.Table) -> float:
    """CPU seconds of the audits alone, at best of three."""
    store, manifest = unwrap(rb.from_dataframe(table, behavior="uniform"))
    parts, seconds = manifest.parts(store), []
    for _ in range(3):
        began = cpu_seconds()
        for audit in audits_of(manifest):
            audit.judge([tally_shard(audit, part) for part in parts], parts)
        seconds.append(cpu_seconds() - began)
    return min(seconds)


def cost_of_audits(folder: Path) -> Iterator[Row]:
    path = folder / "experiment.parquet"
    pyarrow.parquet.write_table(experiment(AUDITED), path)
    estimated(path)
    ratios = []
    for _ in range(5):
        with mock.patch.object(audits, "audits_of", return_value=[]):
            without = estimated(path)
        ratios.append(estimated(path) / without)
    work = f"CPU time to import and estimate {AUDITED:,} rows"
    yield Row(work, "the same with no audits", tuple(ratios), at_most=1.2, note=f"{without:.1f} s without")
    for what, small, large in (("rows", (AUDITED, 0), (4 * AUDITED, 0)), ("columns", (100_000, 12), (100_000, 72))):
        few, many = (auditing(experiment(*size)) for size in (small, large))
        yield Row(f"CPU time to audit four times the {what}", "a quarter of them", (many / few,), at_most=5)


def wide_table(folder: Path) -> Iterator[Row]:
    random, path = np.random.default_rng(0), folder / "wide.csv"
    table = pd.DataFrame(random.normal(size=(500, 2000))).add_prefix("x")
    pd.concat([table, pd.DataFrame({"action": 0, "reward": random.random(500)})], axis=1).to_csv(path, index=False)
    speeds, _ = race(partial(ours, path), lambda: len(pd.read_csv(path)), rounds=5)
    yield Row(
        "CPU time to import 500 rows by 2,000 columns", "pandas", tuple(1 / speed for speed in speeds), at_most=10
    )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=rb.RollbookWarning):
        yield one_step_episodes(Path(folder))
        yield many_actions(Path(folder))
        yield from cost_of_audits(Path(folder))
        yield from wide_table(Path(folder))
        yield from tables(Path(folder))


if __name__ == "__main__":
    report(rows)
