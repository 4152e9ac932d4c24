"""`dask scheduler` and `dask worker` as processes of their own, in another folder, behind TLS."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from distributed import Client, Security
from troubled import end, until, walk, write_job

import rollbook as rb
from rollbook.pipeline.engine.schedulers import cluster as clusters
from rollbook.pipeline.engine.schedulers import submission
from rollbook.pipeline.engine.schedulers.preflight import core_versions
from rollbook.storage.store import Store

pytestmark = pytest.mark.slow

POLICY = """
import pathlib
import numpy as np
from parts import helper

def constant(weights):
    action = int(open(weights).read()) + helper.SHIFT + int(open("tables/at_load.txt").read())
    later = pathlib.Path(__file__).parent / "tables/later.txt"
    return lambda obs: np.full(len(obs), (action + int(later.read_text())) % 2)
"""

WHERE = """
import gymnasium, distributed

def make():
    name = distributed.get_worker().name
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: float(name == "gpu"))
"""


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    """A folder, and a command prefix under which a process finds it empty. No prefix where that is not allowed."""
    folder = tmp_path_factory.mktemp("private")
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]
    is_allowed = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return folder, prefix if is_allowed else []


@pytest.fixture
def private(screen, site, folder):
    """A job's folder that the workers cannot see, where the system allows that."""
    (own := screen[0] / folder.name).mkdir()
    assert set(site[1].run(os.path.exists, str(own)).values()) == {not screen[1]}
    return own


@pytest.fixture(scope="module")
def site(tmp_path_factory, screen):
    """A scheduler, a plain worker and one with a GPU. Gives the keys of a cluster file, and a client."""
    home, temporary = tmp_path_factory.mktemp("site"), Security.temporary()
    (cert := home / "cert.pem").write_text(temporary.tls_ca_file)
    (key := home / "key.pem").write_text(temporary.tls_client_key)
    shared = ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key, "--protocol", "tls", "--host", "127.0.0.1"]
    shared += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", home / "scheduler.json"]

    def start(*arguments):
        line = [*screen[1], sys.executable, "-m", "dask", *arguments, *shared]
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


def test_modules_and_files_reach_the_workers_and_edits_take_effect(run, private, write):
    write(private / "policies.py", POLICY)
    policy = {"factory": "policies:constant", "kwargs": {"weights": "w.txt"}}
    job = write_job(private, {"a": walk(8) | {"policy": policy, "depends_on": ["tables"]}})
    texts = {"w.txt": "{}", "parts/helper.py": "SHIFT = {}", "tables/at_load.txt": "{}", "tables/later.txt": "{}"}
    for edits in range(len(texts) + 1):  # Each edit turns the action over.
        for number, (name, text) in enumerate(texts.items()):
            write(private / name, text.format(int(number < edits)))
        done = run(job, "--store", "store")
        assert done.returncode == 0, done.stderr
        assert set(rb.open_dataset("store", "a").load()["action"]) == {edits % 2}
    local = rb.run(job, store="local")["datasets"]
    assert json.loads(done.stdout)["datasets"]["a"]["metrics"] == local["a"]["metrics"]


def test_logs_reach_the_workers_as_they_grow_and_change(run, private, write):
    source = {"path": "logs/*.csv", "columns": {"episode": "user", "step": "t", "action": "arm", "reward": "r"}}
    job = write_job(private, {"a": {"source": source}})
    for name, rows, rewards in [
        ("1.csv", "a,0,0,1\nb,0,1,2\n", [[1], [2]]),
        ("2.csv", "b,1,0,3\nc,0,1,4\n", [[1], [2, 3], [4]]),
        ("1.csv", "a,0,0,5\nb,0,1,2\n", [[2, 3], [4], [5]]),
    ]:
        write(private / "logs" / name, "user,t,arm,r\n" + rows)
        done = run(job, "--store", "store")
        assert done.returncode == 0, done.stderr
        assert sorted(episode["reward"].tolist() for episode in rb.open_dataset("store", "a")) == rewards


def test_a_store_or_a_large_file_that_the_workers_cannot_see_is_named(run, private, screen, write, monkeypatch):
    if not screen[1]:
        pytest.skip("needs a mount namespace")
    job = write_job(private)
    done = run(job)
    assert (done.returncode, "does not see the store" in done.stderr) == (2, True)
    assert not (private / "store/shards").exists()
    monkeypatch.setattr("rollbook.tasks.usercode.code.MAX_SHIPPED_BYTES", 0)
    done = run(job, "--store", "store")
    assert (done.returncode, "walks.py, which has changed" in done.stderr) == (1, True)


def test_a_run_records_its_cluster_and_leaves_nothing_on_it(run, folder, site):
    result = json.loads(run(write_job(folder)).stdout)
    record = Store.at("store").get_document(f"runs/{result['run']}.json")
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
