"""Kills, freezes, cuts links and fails S3 requests at random moments, and checks that nothing is lost.

    python benchmarks/faults.py [--faults 500] [--seed 0] [--parallel 3] [--only kill]

Each fault gets a run of its own, in a new store. The run must end as the fault allows, and within a time
limit. Then the store must verify, and give the undisturbed result and episodes when the job is run again.
"""

import argparse
import itertools
import json
import logging
import multiprocessing
import random
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from fault_rig import FaultyCluster, FaultyS3, frozen, killed, wait_for_hosts
from harness import Row, report

import rollbook as rb
from rollbook.pipeline.maintenance.pruning import prune_store
from rollbook.pipeline.maintenance.verification import verify_store
from rollbook.storage.store import Store
from rollbook.tasks.rollout.hosts import hiring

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

HANG_SECONDS = 120.0
SILENCE_SECONDS = 2.0  # For a fault that lasts. The default of a minute would only make the study longer.


@dataclass(frozen=True)
class Scene:
    """What a fault can strike. `worker` and `worker_link` belong to one of the two, drawn at random."""

    driver: int
    host: int | None
    worker: int
    worker_link: Any
    cluster: FaultyCluster
    s3: Any


@dataclass(frozen=True)
class Fault:
    """One kind.

    Attributes:
        strike: The fault holds within this context.
        lasts: Until the driver ends. Otherwise it passes within a second.
        status: The driver's exit status, unless it finishes first.
    """

    name: str
    strike: Callable[[Scene], AbstractContextManager[None]]
    runs_on: Literal["threads", "hosts", "cluster"] = "cluster"
    store: Literal["folder", "s3"] = "folder"
    lasts: bool = False
    status: int = 0


FAULTS = (
    Fault("kill of a driver on threads", lambda s: killed(s.driver), "threads", status=-signal.SIGKILL),
    Fault("kill of a driver with hosts", lambda s: killed(s.driver), "hosts", status=-signal.SIGKILL),
    Fault("kill of a host", lambda s: killed(s.host), "hosts"),
    Fault("freeze of a host", lambda s: frozen(s.host), "hosts"),
    Fault("kill of a worker", lambda s: killed(s.worker)),
    Fault("kill of a cluster's driver", lambda s: killed(s.driver), status=-signal.SIGKILL),
    Fault("freeze of a driver", lambda s: frozen(s.driver)),
    Fault("freeze of a worker", lambda s: frozen(s.worker)),
    Fault("freeze of a worker for good", lambda s: frozen(s.worker), lasts=True),
    Fault("freeze of the scheduler", lambda s: s.cluster.scheduler_frozen()),
    Fault("freeze of the scheduler for good", lambda s: s.cluster.scheduler_frozen(), lasts=True, status=1),
    Fault("cut of a worker's link", lambda s: s.worker_link.cut()),
    Fault("cut of a worker's link for good", lambda s: s.worker_link.cut(), lasts=True),
    Fault("cut of the driver's link", lambda s: s.cluster.driver_link.cut()),
    Fault("cut and reset of the link to S3", lambda s: s.s3.link.cut(then_reset=True), "threads", "s3"),
    Fault("S3 refusing requests", lambda s: s.s3.failing(503, "SlowDown", after_acting=False), store="s3"),
    Fault(
        "S3 failing after it acted", lambda s: s.s3.failing(500, "InternalError", after_acting=True), "threads", "s3"
    ),
)


def drive(job: Path, store: str, cluster: dict[str, Any] | None, with_hosts: bool, ready: Any) -> None:
    """Leaves its result, or its error, beside the job."""
    warnings.simplefilter("ignore", rb.RollbookWarning)
    logging.disable()
    tempfile.tempdir = str(job.parent)  # A killed driver cannot remove its scratch files.
    if with_hosts:  # So small a job would get none.
        hiring.hosts_pay = lambda *arguments: True
    ready.send(None)
    try:
        result = rb.run(job, store=store, cluster=cluster).to_dict()
    except rb.RunError as error:
        job.with_name("error.txt").write_text(str(error))
        sys.exit(1)
    job.with_name("result.json").write_text(json.dumps(result))


def outcome(job: Path, store: str) -> tuple[dict[str, Any], dict[str, Any]]:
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
    def __init__(self, folder: Path, exits: ExitStack, *, with_s3: bool) -> None:
        (folder / "policies.py").write_text(POLICIES)
        for day in range(2):  # The user numbered 10 is in both files.
            lines = (f"{row // 3},{row / 7},{row % 2},{row % 5}\n" for row in range(31 * day, 31 * day + 31))
            (folder / f"log-{day}.csv").write_text("user,x,arm,r\n" + "".join(lines))
        self.job = folder / "job.yaml"
        self.job.write_text(JOB)
        self.numbers = itertools.count()
        self.expected = outcome(self.job, str(folder / "undisturbed"))
        self.s3 = FaultyS3(exits) if with_s3 else None
        self.cluster = FaultyCluster(exits)
        self.seconds: dict[tuple[str, str], float] = {}  # An undisturbed run's, by where it runs and stores.

    def trial(self, fault: Fault, draws: random.Random) -> bool:
        """One run. False if the fault missed it: the run was over, or made no request that could fail."""
        share, victim, length = draws.random(), draws.randrange(2), draws.uniform(0.1, 0.6)
        store = f"{'s3://bucket' if fault.store == 's3' else self.job.parent}/store-{next(self.numbers)}"
        worker, setting = self.cluster.workers()[victim], (fault.runs_on, fault.store)
        driver = self.start(fault, store)
        began, refused_before = time.monotonic(), self.s3 and self.s3.struck
        try:
            driver.join(share * self.seconds[setting] if setting in self.seconds else HANG_SECONDS)
            if not driver.is_alive():
                assert driver.exitcode == 0, f"an undisturbed run ended with status {driver.exitcode}"
                self.seconds[setting] = time.monotonic() - began
                return False
            hosts = wait_for_hosts(driver) if fault.runs_on == "hosts" else []
            if fault.runs_on == "hosts" and not hosts:
                return False
            host = draws.choice(hosts).pid if hosts else None
            scene = Scene(driver.pid, host, worker, self.cluster.worker_links[victim], self.cluster, self.s3)
            with fault.strike(scene):
                driver.join(HANG_SECONDS if fault.lasts else length)
                assert not (fault.lasts and driver.is_alive()), f"{fault.name}: the run hangs"
            driver.join(HANG_SECONDS)
            assert not driver.is_alive(), f"{fault.name}: the run hangs"
        finally:
            driver.kill()
        assert not psutil.wait_procs(hosts, HANG_SECONDS)[1], f"{fault.name}: a host outlives the run"
        self.check_ending(fault, driver.exitcode)
        self.check_store(store)
        is_refusal = fault.name.startswith("S3")
        return driver.exitcode == fault.status and not (is_refusal and self.s3.struck == refused_before)

    def start(self, fault: Fault, store: str) -> Any:
        cluster = {"address": self.cluster.address, "silence": SILENCE_SECONDS if fault.lasts else None}
        context = multiprocessing.get_context("forkserver")
        heard, ready = context.Pipe(duplex=False)
        arguments = self.job, store, cluster if fault.runs_on == "cluster" else None, fault.runs_on == "hosts", ready
        driver = context.Process(target=drive, args=arguments)
        driver.start()
        heard.recv()
        return driver

    def check_ending(self, fault: Fault, status: int) -> None:
        error = self.job.with_name("error.txt").read_text() if status == 1 else ""
        assert status in (0, fault.status), f"{fault.name}: status {status}. {error}"
        assert not error or "has not answered" in error, f"{fault.name}: {error}"
        if status == 0:
            result = json.loads(self.job.with_name("result.json").read_text())
            assert_close({section: result[section] for section in self.expected[0]}, self.expected[0])

    def check_store(self, location: str) -> None:
        store = Store.at(location)
        assert not store.exists() or verify_store(store)["ok"]
        result, columns = outcome(self.job, location)
        assert_close(result, self.expected[0])
        np.testing.assert_equal(columns, self.expected[1])
        assert verify_store(store)["ok"]
        assert not prune_store(store)["running"]
        shutil.rmtree(location, ignore_errors=True)  # A dead driver's last task may still be writing.


def study(names: Sequence[str], seed: str) -> Counter[str]:
    """Strike once for each name, on servers of this process's own. Counts the faults that were survived."""
    faults = [next(fault for fault in FAULTS if fault.name == name) for name in names]
    draws, survived = random.Random(seed), Counter[str]()
    with ExitStack() as exits:
        exits.enter_context(warnings.catch_warnings(action="ignore", category=rb.RollbookWarning))
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        trials = Trials(folder, exits, with_s3=any(fault.store == "s3" for fault in faults))
        for fault in faults:
            while not trials.trial(fault, draws):
                pass
            survived[fault.name] += 1
            print(f"{seed}: {survived.total()} of {len(faults)}: {fault.name}", file=sys.stderr, flush=True)
    return survived


def rows(faults: int, seed: int, parallel: int, only: str) -> Iterator[Row]:
    kinds = [fault.name for fault in FAULTS if only in fault.name]
    names = list(itertools.islice(itertools.cycle(kinds), faults))
    parts = [part.tolist() for part in np.array_split(np.array(names), parallel)]
    seeds = [f"seed {seed}.{part}" for part in range(parallel)]
    with ProcessPoolExecutor(parallel, multiprocessing.get_context("spawn")) as pool:
        survived = sum((pool.map if parallel > 1 else map)(study, parts, seeds), Counter[str]())
    work = "Runs that gave the same episodes and result after a fault, with no hang"
    note = "; ".join(f"{name}: {count}" for name, count in survived.items())
    yield Row(work, f"{faults} faults", (survived.total() / faults,), 1, note=note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=2 * len(FAULTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--parallel", type=int, default=1, help="Studies at once. Much of each is waiting.")
    parser.add_argument("--only", default="", help="Use the kinds of fault whose names hold this text.")
    options = parser.parse_args()
    report(lambda: rows(options.faults, options.seed, options.parallel, options.only))
