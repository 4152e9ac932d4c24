"""Frozen, paused and hung processes. No run may wait for one in silence, or for ever."""

import json
import signal

import psutil
import pytest
from hosts import Host, undisturbed
from troubled import attempts, culprit, is_gone, until, walk, write_job

pytestmark = pytest.mark.cluster

SCHEDULER = "tcp://127.0.0.1:8786"


@pytest.fixture
def host(folder):
    with Host(folder) as host:
        yield host


def stock_cluster(host, *options, **keys):
    """`dask scheduler` and one `dask worker` with Dask's own settings. Gives the scheduler."""
    (host.folder / "cluster.yaml").write_text(json.dumps({"address": SCHEDULER, **keys}))
    scheduler, worker = host.dask("scheduler"), host.dask("worker", SCHEDULER, "--nthreads", 1, *options)
    worker.says("Registered to")
    return scheduler


def test_a_frozen_workers_task_goes_elsewhere(host, folder):
    job = write_job(folder, {"a": walk(fault="freeze", times=1)}, timeout="5s")
    run = host.rollbook("run", job, "--threads", 2, "--json")
    frozen = culprit(folder)
    result = run.result()
    assert result["datasets"] == undisturbed(job)
    assert "which has stopped answering" in run.stderr
    assert any("it froze, or its network was cut" in warning for warning in result["warnings"])
    assert is_gone(frozen)


def test_a_worker_in_a_long_call_that_holds_the_gil_is_left_to_finish(host, folder):
    stock_cluster(host, silence="12s")
    job = write_job(folder, {"a": walk(fault="hold the GIL a while")}, retries=0)
    run = host.rollbook("run", job, "--cluster", "cluster.yaml", "--json")
    assert (run.result()["datasets"]["a"]["episodes"], attempts(folder)) == (12, 1)
    assert "holds Python's global lock" in run.stderr


def test_a_leaking_simulator_finishes_on_a_worker_that_dask_pauses(host, folder):
    host.env["DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE"] = "False"  # So that the pause always comes first.
    stock_cluster(host, "--memory-limit", "1GiB")
    job = write_job(folder, {"a": walk(16, leak=2**26, pause=0.05) | {"episodes_per_shard": 1, "num_envs": 1}})
    run = host.rollbook("run", job, "--cluster", "cluster.yaml", "--json")
    found = run.result()["datasets"]["a"]
    assert "Dask paused a worker near its memory limit of 1,024 MiB" in run.stderr
    assert (
        found["metrics"] == undisturbed(write_job(folder, {"a": walk(16) | {"episodes_per_shard": 1}}))["a"]["metrics"]
    )


def test_a_worker_that_is_paused_from_the_start_fails_the_run(host, folder, write):
    host.env["DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE"] = "0.001"
    # Dask's first look at the memory comes a moment after a worker has joined, and a quick task could slip in.
    write("pause.py", "def dask_setup(worker): worker.state.running = False")
    stock_cluster(host, "--memory-limit", "4GiB", "--preload", "pause.py")
    run = host.rollbook("run", write_job(folder), "--cluster", "cluster.yaml")
    run.ends(1)
    assert "Give the workers more memory" in run.stderr


def test_a_frozen_scheduler_ends_a_run_and_does_not_block_sigterm(host, folder):
    scheduler = stock_cluster(host, silence="15s")
    job = write_job(folder, {"a": walk(fault="wait")})
    patient = host.rollbook("run", job, "--cluster", SCHEDULER)
    until(lambda: attempts(folder))
    run = host.rollbook("run", job, "--cluster", "cluster.yaml", "--store", "other")
    until(lambda: scheduler.stderr.count("Receive client connection") == 2)
    scheduler.process.send_signal(signal.SIGSTOP)
    late = host.rollbook("run", job, "--cluster", "cluster.yaml", "--store", "late")
    patient.says(f"waiting for the scheduler at {SCHEDULER}")
    patient.process.terminate()
    patient.ends(143)
    assert "by force" not in patient.stderr
    for failed in (run, late):
        failed.ends(1)
        assert f"the scheduler at {SCHEDULER} has not answered for 15 s" in failed.stderr
        assert "Traceback" not in failed.stderr


@pytest.mark.parametrize("fault", ["hang", "hold the GIL"])
def test_a_timeout_ends_the_simulators_own_processes(host, folder, fault):
    stock_cluster(host)
    job = write_job(folder, {"a": walk(fault=fault, child=True)}, timeout="12s", retries=0)
    run = host.rollbook("run", job, "--cluster", SCHEDULER)
    until(lambda: attempts(folder))
    child = psutil.Process(int((folder / "children").read_text()))
    run.ends(1)
    assert "timeout of 12 s" in run.stderr
    until(lambda: is_gone(child))


def test_a_task_that_shows_no_progress_is_named_with_its_worker(host, folder):
    job = write_job(folder, {"a": walk(fault="wait")})
    run = host.rollbook("run", job, "--cluster", "local", "--threads", 1, "--json")
    until(lambda: attempts(folder), 300)
    run.says("waiting for a `rollout` task, which has shown no progress for 20 s. It is on worker tcp://")
    (folder / "go").touch()
    assert run.result()["retries"] == 0
