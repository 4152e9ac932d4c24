"""`dask scheduler` and `dask worker` as processes of their own, in another folder, behind TLS."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from distributed import Client, Security
from troubled import end, until, walk, write_job

import rollbook as rb
from rollbook.pipeline import records
from rollbook.pipeline.schedulers import cluster as clusters
from rollbook.pipeline.schedulers import submission
from rollbook.pipeline.schedulers.preflight import core_versions
from rollbook.storage.store import Store

POLICY = """
import numpy as np, helper

def constant(weights):
    action = int(open(weights).read()) * helper.SCALE
    return lambda obs: np.full(len(obs), action)
"""

WHERE = """
import gymnasium, distributed

def make():
    name = distributed.get_worker().name
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: float(name == "gpu"))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A scheduler, a plain worker and one with a GPU. Gives the keys of a cluster file, and a client."""
    home, temporary = tmp_path_factory.mktemp("site"), Security.temporary()
    (cert := home / "cert.pem").write_text(temporary.tls_ca_file)
    (key := home / "key.pem").write_text(temporary.tls_client_key)
    shared = ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key, "--protocol", "tls", "--host", "127.0.0.1"]
    shared += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", home / "scheduler.json"]

    def start(*arguments):
        line = [sys.executable, "-m", "dask", *arguments, *shared]
        return subprocess.Popen(line, cwd=home, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    worker = ["worker", "--nthreads", "1", "--no-nanny", "--name"]
    processes = [
        start("scheduler", "--port", "0"),
        start(*worker, "cpu"),
        start(*worker, "gpu", "--resources", "GPU=1"),
    ]
    try:
        until(lambda: (home / "scheduler.json").exists() and (home / "scheduler.json").read_text().endswith("}"))
        address = json.loads((home / "scheduler.json").read_text())["address"]
        files = {"tls_ca_file": str(cert), "tls_client_cert": str(cert), "tls_client_key": str(key)}
        with Client(address, security=Security(require_encryption=True, **files), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield {"address": address, "security": files}, client
    finally:
        for process in processes:
            end(process)


@pytest.fixture
def run(cli, write, site):
    def run(*arguments, **keys):
        return cli("run", *arguments, "--json", "--cluster", write("site.yaml", json.dumps(site[0] | keys)))

    return run


def test_modules_and_files_reach_the_workers_and_edits_take_effect(run, folder, write):
    write("policies.py", POLICY)
    job = write_job(
        folder, {"a": walk() | {"policy": {"factory": "policies:constant", "kwargs": {"weights": "w.txt"}}}}
    )
    for weight, scale in [(1, 0), (1, 1), (0, 1)]:
        write("w.txt", str(weight))
        write("helper.py", f"SCALE = {scale}")
        done = run(job)
        assert done.returncode == 0, done.stderr
        assert set(rb.open_dataset("store", "a").load()["action"]) == {weight * scale}
        local = rb.run(job, store="local")["datasets"]
        assert json.loads(done.stdout)["datasets"]["a"]["metrics"] == local["a"]["metrics"]


def test_a_run_records_its_cluster_and_leaves_nothing_on_it(run, folder, site):
    result = json.loads(run(write_job(folder)).stdout)
    record = records.load_run(Store.at("store"), result["run"])
    assert record["cluster"] == {"scheduler": "distributed", "workers": 2, "address": site[0]["address"]}
    assert record["job"]["datasets"]["a"]["env"]["factory"] == "walks:Walk"
    assert record["started"] < record["ended"]
    assert record["versions"]["numpy"] == sys.modules["numpy"].__version__
    until(lambda: not any(site[1].has_what().values()))
    assert not os.listdir("store/tmp")


def test_simulators_run_only_on_workers_with_the_resources(run, folder, write):
    write("where.py", WHERE)
    dataset = {"env": {"factory": "where:make"}, "policy": "random", "episodes": 8, "episodes_per_shard": 1}
    job = write_job(folder, {"a": dataset})
    done = run(job, resources={"GPU": 2})
    assert (done.returncode, "no worker has GPU=2" in done.stderr) == (2, True)
    assert run(job, resources={"GPU": 1}).returncode == 0
    assert set(rb.open_dataset("store", "a").load()["reward"]) == {1.0}


@pytest.mark.parametrize("package", ["rollbook", "numpy"])
def test_workers_with_other_versions_are_refused_before_any_work(run, folder, monkeypatch, package):
    monkeypatch.setattr(clusters, "core_versions", lambda: core_versions() | {package: "0.0"})
    done = run(write_job(folder))
    assert done.returncode == 2
    assert f"{package} is {core_versions()[package]} there and 0.0 here" in done.stderr
    assert not (folder / "store").exists()


def test_a_worker_that_missed_the_first_check_is_checked_by_its_task(run, folder, monkeypatch):
    monkeypatch.setattr(clusters, "core_versions", lambda: core_versions() | {"zarr": "0.0"})
    monkeypatch.setattr(Client, "run", lambda *_, **__: {})
    done = run(write_job(folder))
    assert (done.returncode, "and 0.0 here" in done.stderr) == (2, True)


def test_a_worker_with_another_version_of_the_simulator_is_refused(run, folder, monkeypatch):
    pack = submission.pack_code
    monkeypatch.setattr(submission, "pack_code", lambda code: pack(replace(code, packages={"gymnasium": "0.1"})))
    done = run(write_job(folder))
    assert (done.returncode, "and 0.1 here" in done.stderr) == (2, True)


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs a path that differs between processes")
def test_workers_that_see_another_folder_at_the_stores_path_are_refused(run, folder, monkeypatch):
    monkeypatch.setattr(Store, "at", lambda *_, **__: Store("/proc/self/cwd/store"))
    done = run(write_job(folder))
    assert (done.returncode, "does not see the store" in done.stderr) == (2, True)
    assert not (folder / "store/shards").exists()


def test_a_client_without_the_certificates_is_told_what_to_check(run, folder):
    done = run(write_job(folder), security=None, config={"distributed.comm.timeouts.connect": "0.5s"})
    assert (done.returncode, "`security:`" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
