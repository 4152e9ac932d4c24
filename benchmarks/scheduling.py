"""What the scheduler, a second worker, an idle round and a large plan cost."""

import json
import os
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas
from distributed import Client
from harness import Row, cpu_seconds, measure_process, race, report

import rollbook as rb
from rollbook.pipeline.engine.graph import Plan, Work, merge_tree
from rollbook.pipeline.engine.schedulers.cluster_file import ClusterFile
from rollbook.pipeline.engine.schedulers.connection import connect
from rollbook.pipeline.engine.session import Options, Session
from rollbook.pipeline.job.job import load_job
from rollbook.pipeline.run.runner import open_session, run_job
from rollbook.storage.objects import LocalObjects
from rollbook.storage.store import Store

_numbers = count()


def cartpole(episodes: int, per_shard: int) -> dict[str, Any]:
    dataset = {"env": "CartPole-v1", "policy": "random", "episodes": episodes, "episodes_per_shard": per_shard}
    return {"store": "store", "datasets": {"a": dataset}}


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    work()
    return clock() - began


def simulate(folder: Path, episodes: int, **options: Any) -> float:
    result = rb.run(cartpole(episodes, episodes // 8), store=folder / f"store-{next(_numbers)}", **options)
    return float(result["datasets"]["a"]["steps"])


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """As `--cluster local` starts one."""
    with connect(ClusterFile.local(workers), print) as connection:
        yield connection.client


def task_cost(folder: Path, client: Client | None) -> Row:
    def plan() -> Plan[None]:
        yield [merge_tree(max, [Work(f"{next(_numbers):032x}", int) for _ in range(512)])]

    tasks = 512 + 64 + 8 + 1
    with Session(Store.at(folder / "none"), folder, Options(client)) as session:
        session.finish(plan())
        costs = tuple(1000 * seconds(lambda: session.finish(plan())) / tasks for _ in range(3))
    return Row(f"An empty task on {'a cluster' if client else 'threads'}, ms", "wall clock", costs)


def schedulers(folder: Path) -> Iterator[Row]:
    yield task_cost(folder, None)
    run = partial(simulate, folder, 16_000)
    simulate(folder, 80)
    ratios, note = race(run, partial(run, threads=1), rounds=7, clock=time.perf_counter)
    yield Row("CartPole steps on the default threads", "`--threads 1`, wall clock", ratios, 0.95, note=note)
    with local_cluster(2) as pair, local_cluster(1) as single:
        yield task_cost(folder, pair)
        for client in (pair, single):
            simulate(folder, 80, cluster=client)
        ratios, note = race(partial(run, cluster=pair), partial(run, cluster=single), rounds=9, clock=time.perf_counter)
    yield Row("CartPole steps on two worker processes", "one, after start-up, wall clock", ratios, 1.8, note=note)


def idle_round(folder: Path) -> Iterator[Row]:
    for name, shards in (("large", 1000), ("small", 1)):
        (folder / f"{name}.yaml").write_text(json.dumps(cartpole(2 * shards, 2) | {"store": name}))
        rb.run(folder / f"{name}.yaml")

    def wall(name: str) -> float:
        return measure_process("-m", "rollbook", "run", folder / f"{name}.yaml")[0]

    beyond = tuple(wall("large") - wall("small") for _ in range(3))
    with mock.patch.object(LocalObjects, "get", autospec=True, side_effect=LocalObjects.get) as get:
        rb.run(folder / "large.yaml")
    reads = sum(call.args[1].startswith("shards/") for call in get.call_args_list)
    assert reads == 0
    note = f"{reads} of its {get.call_count} reads are of shards"
    yield Row(
        "A round with nothing new on 1,000 shards, seconds", "beyond one on 1 shard", beyond, at_most=2, note=note
    )


def one_new_log(folder: Path) -> Iterator[Row]:
    random, rows = np.random.default_rng(0), 50_000

    def write_log(day: int) -> None:
        columns = {name: random.random(rows) for name in ("x", "y", "reward")}
        columns |= {"episode": day * rows + np.arange(rows) // 20, "action": random.integers(4, size=rows)}
        pandas.DataFrame(columns).to_parquet(folder / f"day-{day:03}.parquet")

    columns = {"episode": "episode", "obs": ["x", "y"], "action": "action", "reward": "reward"}
    source = {"path": str(folder / "day-*.parquet"), "columns": columns, "end": "last_row"}
    job = {"store": str(folder / "logs"), "datasets": {"logs": {"source": source}}}
    write_log(0)
    rb.run(job, store=folder / "warm-up")
    for day in range(1, 100):
        write_log(day)
    first, shares = seconds(lambda: rb.run(job), cpu_seconds), []
    for day in range(100, 103):
        write_log(day)
        began, work = cpu_seconds(), rb.run(job)["work"]
        shares.append((cpu_seconds() - began) / first)
    note = (
        f"imports {work['import']['computed']} shard(s) and reuses {work['import']['reused']}; first run {first:.1f} s"
    )
    yield Row("One new log file among 100", "the first run, CPU time", tuple(shares), at_most=0.015, note=note)


class Planned(BaseException):
    """Raised where the first rollout of a large graph would start."""


def planning(folder: Path) -> Iterator[Row]:
    def plan() -> None:
        job, _ = load_job(cartpole(1_000_000, 100))
        with (
            mock.patch("rollbook.pipeline.stages.rollouts.produce_shards", side_effect=Planned) as produce,
            open_session(job, folder, Options(), folder / f"store-{next(_numbers)}") as session,
        ):
            try:
                run_job(job, session)
            except Planned:
                assert produce.called

    times = tuple(seconds(plan) for _ in range(3))
    yield Row("Planning 10,000 shards, seconds", "until the first one starts", times, at_most=10)


def driver_memory(folder: Path) -> Iterator[Row]:
    def peak(episodes: int) -> int:
        tracemalloc.start()
        simulate(folder, episodes, cluster=address)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with local_cluster(2) as client:
        address = client.scheduler.address
        simulate(folder, 80, cluster=address)
        small, large = peak(800), peak(80_000)
    note = f"{large / 1e6:.1f} and {small / 1e6:.1f} MB allocated, with the scheduler's"
    yield Row("Driver's peak memory for 80,000 episodes", "800, on a cluster", (large / small,), at_most=2, note=note)


FREEZING = """
import os, pathlib, signal, time, gymnasium

class Freezes(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        if seed == 7 and not (mark := pathlib.Path({mark!r})).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGSTOP)
        return super().reset(seed=seed, options=options)

def make():
    return Freezes(gymnasium.make("CartPole-v1"))
"""


def frozen_worker(folder: Path) -> Iterator[Row]:
    (folder / "freezing.py").write_text(FREEZING.format(mark=str(mark := folder / "frozen")))
    dataset = {"env": {"factory": "freezing:make"}, "policy": "random", "seeds": [*range(40)], "episodes_per_shard": 4}
    (job := folder / "freezing.yaml").write_text(json.dumps({"timeout": "3s", "datasets": {"a": dataset}}))
    with warnings.catch_warnings(action="ignore", category=rb.RollbookWarning):
        result = rb.run(job, store=folder / "disturbed", threads=2)
    taken = time.time() - mark.stat().st_mtime
    assert result["datasets"] == rb.run(job, store=folder / "undisturbed", threads=2)["datasets"]
    yield Row("Seconds from one of two workers freezing to the job's end", "`timeout: 3s`", (taken,), at_most=30)


def rows() -> Iterator[Row]:
    with mock.patch.dict(os.environ):  # Starting workers sets their variables in this process.
        for measure in (schedulers, idle_round, one_new_log, planning, driver_memory, frozen_worker):
            with tempfile.TemporaryDirectory() as folder:
                yield from measure(Path(folder))


if __name__ == "__main__":
    report(rows)
