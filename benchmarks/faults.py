"""Kills drivers and workers with SIGKILL at random moments, and checks that nothing is lost.

    python benchmarks/faults.py [KILLS] [SEED]

Every process is forked from a server that has done the imports, so a kill costs about as much as the job.
"""

import itertools
import multiprocessing
import multiprocessing.forkserver
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
from distributed import Client, LocalCluster
from harness import Row, report

import rollbook as rb
from rollbook.pipeline.maintenance.pruning import prune_store
from rollbook.pipeline.maintenance.verification import verify_store
from rollbook.storage.store import Store

POLICIES = """
import numpy as np, rollbook as rb

def linear(gain):
    return lambda obs: rb.Categorical(logits=np.stack([0 * obs[:, 2], gain * (obs[:, 2] + obs[:, 3])], axis=1))
"""

JOB = """
datasets:
  sized: {env: CartPole-v1, policy: {factory: "policies:linear", kwargs: {gain: 1}}, episodes: 80, max_steps: 30}
  fixed: {env: CartPole-v1, policy: random, episodes: 20, episodes_per_shard: 10}
  logged: {source: {path: "log-*.csv", columns: {episode: user, obs: x, action: arm, reward: r}, end: last_row}}
estimates:
  bolder: {dataset: sized, target: {factory: "policies:linear", kwargs: {gain: 1.2}}, gamma: 0.9, estimators: [pdis]}
"""

VICTIMS = ("a driver on threads", "a worker", "a driver on threads", "a cluster's driver", "a worker")


def drive(job: Path, store: Path, address: str | None, ready: Any) -> None:
    warnings.simplefilter("ignore", rb.RollbookWarning)
    tempfile.tempdir = str(job.parent)  # A killed driver cannot remove its scratch files.
    ready.send(None)
    rb.run(job, store=store, cluster=address)


def outcome(job: Path, store: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Finish the job. Gives its result, and every column of every episode."""
    result = rb.run(job, store=store).to_dict()
    columns = {name: dict(rb.open_dataset(store, name).load().columns) for name in result["datasets"]}
    return {section: result[section] for section in ("datasets", "estimates")}, columns


def assert_close(found: Any, expected: Any) -> None:
    """Shard sizes depend on timing and on the cluster, so sums may round differently."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), (found, expected)
        for key in expected:
            assert_close(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert found == expected or abs(found - expected) <= 1e-10 * abs(expected), (found, expected)


class Trials:
    def __init__(self, folder: Path, exits: ExitStack) -> None:
        (folder / "policies.py").write_text(POLICIES)
        for day in range(2):  # The user numbered 10 is in both files.
            lines = (f"{row // 3},{row / 7},{row % 2},{row % 5}\n" for row in range(31 * day, 31 * day + 31))
            (folder / f"log-{day}.csv").write_text("user,x,arm,r\n" + "".join(lines))
        self.job = folder / "job.yaml"
        self.job.write_text(JOB)
        self.stores = (folder / f"store-{number}" for number in itertools.count())
        self.expected = outcome(self.job, next(self.stores))
        self.cluster = exits.enter_context(ExitStack())
        self.client = self.cluster.enter_context(forked_cluster())
        self.seconds: dict[str | None, float] = {}  # An undisturbed run's, on the cluster and on threads.

    def trial(self, victim: str, share: float) -> int | None:
        """Kill once `share` of a run has passed. Gives the shards stored by then; None if the run ended first."""
        store, context = next(self.stores), multiprocessing.get_context("forkserver")
        workers = [] if "threads" in victim else self.workers()
        address = self.client.scheduler.address if workers else None
        heard, ready = context.Pipe(duplex=False)
        driver = context.Process(target=drive, args=(self.job, store, address, ready))
        driver.start()
        heard.recv()
        began = time.monotonic()
        driver.join(share * self.seconds[address] if address in self.seconds else None)
        stored = len(list(store.glob("shards/*"))) if driver.is_alive() else None
        if stored is None:
            self.seconds[address] = time.monotonic() - began
        elif victim == "a worker":
            os.kill(workers[int(share * 1e6) % len(workers)], signal.SIGKILL)
        else:
            driver.kill()
        driver.join()
        if driver.exitcode == 0 and victim != "a worker":
            stored = None
        assert driver.exitcode == (0 if stored is None or victim == "a worker" else -signal.SIGKILL), driver.exitcode
        self.check(store)
        return stored

    def workers(self) -> list[int]:
        """Their process ids, once the one killed last has been replaced."""
        deadline = time.monotonic() + 20
        while len(pids := self.client.run(os.getpid, on_error="ignore")) < 2:
            time.sleep(0.05)
            if time.monotonic() > deadline:  # Now and then Dask's nanny gives up on replacing a worker.
                self.cluster.close()
                self.client = self.cluster.enter_context(forked_cluster())
                return self.workers()
        return sorted(pids.values())

    def check(self, path: Path) -> None:
        store = Store.at(path)
        assert not store.exists() or verify_store(store)["ok"]
        result, columns = outcome(self.job, path)
        assert_close(result, self.expected[0])
        np.testing.assert_equal(columns, self.expected[1])
        assert verify_store(store)["ok"]
        assert not prune_store(store)["running"]
        with suppress(OSError):  # A dead driver's last task may still be writing.
            shutil.rmtree(path)


@contextmanager
def forked_cluster() -> Iterator[Client]:
    """Start the fork server with all that this process has imported, and two workers from it."""
    multiprocessing.set_forkserver_preload(
        [*(name for name in sys.modules if "__m" not in name), "rollbook.pipeline.engine.schedulers.cluster"]
    )
    multiprocessing.forkserver.ensure_running()
    config = {"distributed.worker.multiprocessing-method": "forkserver", "distributed.comm.timeouts.connect": "2s"}
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set(config),
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def rows(kills: int = 200, seed: int = 0) -> Iterator[Row]:
    moments, landed, midway = random.Random(seed), Counter[str](), 0
    with ExitStack() as exits:
        exits.enter_context(warnings.catch_warnings(action="ignore", category=rb.RollbookWarning))
        trials = Trials(Path(exits.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))), exits)
        for victim in itertools.islice(itertools.cycle(VICTIMS), kills):
            while (stored := trials.trial(victim, moments.random())) is None:
                pass
            landed[victim] += 1
            midway += stored > 0
    note = f"{', '.join(f'{count} of {victim}' for victim, count in landed.items())}; {midway} with shards stored"
    yield Row(
        "Runs resumed after SIGKILL with the same episodes and result",
        f"{kills} kills",
        (landed.total() / kills,),
        1,
        note=note,
    )


if __name__ == "__main__":
    report(lambda: rows(*map(int, sys.argv[1:])))
