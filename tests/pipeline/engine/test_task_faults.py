"""Failures, crashes, hangs and interrupts."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from troubled import attempts, end, is_gone, shards, until, walk, write_job

import rollbook as rb
from rollbook.pipeline.engine.graph import Work, perform
from rollbook.pipeline.engine.session import Options, Session
from rollbook.storage.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture(params=["threads", "cluster"])
def cluster(request):
    return None if request.param == "threads" else request.getfixturevalue("client")


@pytest.mark.parametrize(
    ("error", "calls", "kind"),
    [
        (rb.InputError("bad"), 1, rb.InputError),
        (rb.DamageError("bad"), 1, rb.DamageError),
        (rb.RunError("bad"), 4, rb.RunError),
        (KeyError("bad"), 4, rb.RunError),
        (SystemExit("bad"), 4, rb.RunError),
    ],
)
def test_only_what_might_pass_is_tried_again(error, calls, kind):
    made = []

    def call():
        made.append(None)
        raise error

    done = perform(Work("key", call), retries=3)
    assert (len(made), type(done.error), len(done.retried.get("key", ()))) == (calls, kind, calls - 1)
    assert "bad" in str(done.error)


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_a_passing_failure_is_retried_and_counted(folder, cluster):
    result = rb.run(write_job(folder, {"a": walk(fault="raise", times=2), "b": walk()}), cluster=cluster)
    assert (result["retries"], attempts(folder)) == (2, 3)
    assert result["datasets"]["a"]["metrics"] == result["datasets"]["b"]["metrics"]
    assert any("2 retries" in warning and "the engine dropped out" in warning for warning in result["warnings"])


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_a_lasting_failure_stops_only_its_own_dataset(folder, cluster):
    with pytest.raises(rb.RunError, match=r"(?s)datasets\.a.*seed 7.*dropped out.*tried 2 times") as failure:
        rb.run(write_job(folder, {"a": walk(fault="raise"), "b": walk()}, retries=1), cluster=cluster)
    assert (list(failure.value.result["datasets"]), failure.value.result["retries"], attempts(folder)) == (["b"], 1, 2)
    assert failure.value.result["warnings"] == []


def test_json_gives_the_errors_even_if_nothing_finished(cli, folder):
    done = cli("run", write_job(folder, {"a": walk(fault="raise")}), "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["datasets"], result["retries"], "warning" in done.stderr) == (1, {}, 2, False)
    assert "dropped out" in result["errors"]["datasets.a"]


def test_an_unexpected_exception_fails_its_own_plan_with_a_traceback(folder, cluster):
    def plan(key, call):
        below = Work(key, call)
        return (yield [Work(f"above {key}", lambda value: value + 1, (below,))])

    lock = threading.Lock()
    plans = {"bad": plan("a", lambda: 1 / 0), "good": plan("b", lambda: 1), "lock": plan("c", lambda: lock and 2)}
    with Session(Store.at("store"), folder, Options(cluster)) as session:
        values, errors = session.drive(plans)
    assert values["good"] == [2]
    assert "ZeroDivisionError" in str(errors["bad"])
    assert "in <lambda>" in str(errors["bad"])
    assert values["lock"] == [3] if cluster is None else "cannot be sent" in str(errors["lock"])


def test_a_crash_is_retried_a_bounded_number_of_times_and_spares_its_neighbors(cli, folder, write):
    # With no failures allowed, Dask also gives up on every task that was waiting for the dead worker.
    config = {"distributed": {"scheduler": {"allowed-failures": 0}}}
    write("cluster.yaml", json.dumps({"class": "distributed.LocalCluster", "scale": 1, "config": config}))
    job = write_job(folder, {"a": walk(fault="crash"), "b": walk()}, retries=1)
    environment = dict(os.environ)
    done = cli("run", job, "--cluster", "cluster.yaml", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, list(result["datasets"]), result["retries"], attempts(folder)) == (1, ["b"], 1, 2)
    assert "the simulator's process died" in result["errors"]["datasets.a"]
    assert dict(os.environ) == environment


def test_a_hung_simulator_is_ended_and_shown_where_it_hung(folder, write):
    """From a script with no `if __name__` guard, which workers must not run again."""
    write_job(folder, {"a": walk(fault="hang", times=1)}, timeout="1s")
    write(
        "script.py",
        """
        import json, rollbook as rb
        open("started", "a").write("x")
        print(json.dumps(rb.run("job.yaml", threads=1).to_dict()))
        """,
    )
    result = json.loads(subprocess.run([sys.executable, "script.py"], capture_output=True, check=True).stdout)
    assert (result["datasets"]["a"]["episodes"], attempts(folder), (folder / "started").read_text()) == (12, 2, "x")
    assert result["retries"] >= 1
    assert any("hung" in warning for warning in result["warnings"])


def test_a_hang_that_holds_the_gil_is_ended_and_many_slow_steps_are_not(cli, folder):
    slow = walk(32, pause=0.05) | {"episodes_per_shard": 32, "num_envs": 32, "max_steps": 1}
    job = write_job(folder, {"slow": slow, "hung": walk(fault="hold the GIL")}, timeout=1, retries=0)
    result = json.loads(cli("run", job, "--threads", 1, "--json").stdout)
    assert (list(result["datasets"]), attempts(folder)) == (["slow"], 1), result["errors"]
    assert "timeout of 1 s" in result["errors"]["datasets.hung"]


@pytest.mark.parametrize("options", [(), ("--cluster", "local")])
def test_an_interrupt_ends_a_hung_run_and_keeps_its_shards(cli, folder, options):
    job = write_job(folder, {"a": {**walk(8, fault="hang", times=1), "episodes_per_shard": 1}})
    rb.run(write_job(folder, {"a": {**json.loads(job.read_text())["datasets"]["a"], "episodes": 7}}, name="7.yaml"))
    line = [sys.executable, "-m", "rollbook", "run", job, "--threads", "1", *options]
    process = subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        until(lambda: attempts(folder))
        workers = psutil.Process(process.pid).children(recursive=True)
        for member in (psutil.Process(process.pid), *workers):
            assert all(c.laddr.ip == "127.0.0.1" for c in member.net_connections() if c.status == "LISTEN")
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        stderr = process.communicate(timeout=60)[1]  # The simulator would sleep for 600.
    finally:
        end(process)
    assert (process.returncode, "Finished shards are kept" in stderr, "Traceback" in stderr) == (130, True, False)
    until(lambda: all(map(is_gone, workers)))
    assert len(shards("store")) == 7
    assert rb.run(job)["work"]["rollout"] == {"computed": 1, "reused": 7}


def test_an_interrupt_in_a_notebook_frees_the_simulator_for_the_next_run(folder):
    job = write_job(folder, {"a": walk(fault="wait", times=1)})
    main = threading.get_ident()
    threading.Thread(
        target=lambda: until(lambda: attempts(folder)) and signal.pthread_kill(main, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        rb.run(job)
    assert rb.run(job)["datasets"]["a"]["episodes"] == 12


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_overlapping_runs_agree_even_on_a_simulator_that_does_not_repeat(cli, folder, client):
    job = write_job(folder, {"a": {"env": walk(noisy=True)["env"], "policy": "random", "episodes": 200}})
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda cluster: rb.run(job, cluster=cluster), [client, None, client, None]))
    assert all(result["datasets"] == results[0]["datasets"] for result in results)
    assert results[0]["datasets"]["a"]["version"] == 1
    assert cli("verify", "store").returncode == 0
