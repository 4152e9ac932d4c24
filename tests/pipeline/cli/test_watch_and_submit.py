import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
from troubled import attempts, end, is_gone, shards, until, walk, write_job

import rollbook as rb
from rollbook.pipeline.cli import background
from rollbook.pipeline.engine.session import Options, Session
from rollbook.pipeline.job.describing import describe
from rollbook.pipeline.results import runs
from rollbook.storage import leases
from rollbook.storage.manifest import load_manifest, publish_manifest
from rollbook.storage.objects import LocalObjects
from rollbook.storage.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture
def one_round(cli, monkeypatch):
    """A round of `watch` in this process. Gives its exit status and result."""
    monkeypatch.setattr(background, "run_round", background._serve)

    def one_round(*options):
        done = cli("watch", "job.yaml", "--rounds", 1, "--json", *options)
        return done.returncode, json.loads(done.stdout)

    return one_round


def test_watch_outlives_a_crash_and_stops_on_sigterm(folder):
    write_job(folder, {"a": walk(fault="segfault", times=1)})
    log, line = folder / "log", [sys.executable, "-m", "rollbook", "watch", "job.yaml", "--every", "0.1s", "--json"]
    with log.open("w") as file:
        watch = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=file, text=True)
    try:
        until(lambda: attempts(folder) == 2)  # The second round has read the job, so this edit is for the third.
        write_job(folder, {"b": walk(fault="hang")})
        assert json.loads(watch.stdout.readline())["datasets"]["a"]["episodes"] == 12
        assert f"round 1 died of signal {signal.SIGSEGV:d}" in log.read_text()
        assert "in misbehave" in log.read_text()
        until(lambda: attempts(folder) == 3)
        [driver] = psutil.Process(watch.pid).children()
        watch.send_signal(signal.SIGTERM)
        assert watch.wait(60) == 0
    finally:
        end(watch)
    assert is_gone(driver)
    assert "Traceback" not in log.read_text()
    assert len(leases.holders(Store.at("store"))) == 1  # That of the round that crashed.


def test_watch_outlives_a_broken_job_and_prints_a_line_for_each_round(cli, folder, monkeypatch):
    texts = iter(["datasets: [", write_job(folder).read_text()])

    def edited_round(request):
        (folder / "job.yaml").write_text(next(texts))
        return background._serve(request)

    monkeypatch.setattr(background, "run_round", edited_round)
    done = cli("watch", "job.yaml", "--every", "0.01s", "--rounds", 2, "--json")
    broken, mended = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, "round 1 ended with status 2" in done.stderr) == (0, True)
    assert (broken["datasets"], "not valid YAML" in broken["errors"]["run"]) == ({}, True)
    assert (mended["datasets"]["a"]["episodes"], mended["errors"]) == (12, {})


def test_watch_waits_for_a_factorys_weights_but_not_for_its_source(folder, write, one_round):
    write(
        "acts.py", "def make(weights):\n    action = int(open(weights).read())\n    return lambda o: [action] * len(o)"
    )
    weights = write("w.txt", "0")
    write_job(folder, {"a": walk(4) | {"policy": {"factory": "acts:make", "kwargs": {"weights": "w.txt"}}}})
    status, result = one_round()
    assert (status, result["datasets"], result["waiting"]) == (0, {}, [str(weights)])
    os.utime(write("w.txt", "01"), (0, time.time() - 60))
    assert one_round()[1]["waiting"] == []
    assert set(rb.open_dataset("store", "a").load()["action"]) == {1}


def test_rounds_with_nothing_new_read_no_shard_and_add_no_file(folder, one_round, monkeypatch):
    datasets = {"a": walk() | {"check": False}}  # The check on reuse would read a shard.
    write_job(folder, datasets)
    _, first = one_round()
    before, get, paths = sorted(folder.rglob("*")), LocalObjects.get, []
    monkeypatch.setattr(LocalObjects, "get", lambda self, path, *span: paths.append(path) or get(self, path, *span))
    for _ in range(2):
        status, result = one_round()
        assert (status, result["run"], result["datasets"]) == (0, first["run"], first["datasets"])
    assert sorted(folder.rglob("*")) == before
    assert paths
    assert not [path for path in paths if path.startswith("shards/")]

    write_job(folder, datasets, require=[{"dataset": "a", "metric": "STATISTIC/length_mean", "at_least": 99}])
    assert [one_round()[0] for _ in range(2)] == [3, 3]
    assert len(runs.run_ids(Store.at("store"))) == 2


def test_a_job_that_is_edited_back_is_recorded_again(folder, one_round):
    write_job(folder)
    first = one_round()[1]["run"]
    rb.run(write_job(folder, {"b": walk()}, name="other.yaml"))
    assert one_round()[1]["run"] == first
    write_job(folder, metrics={"best": {"of": "reward", "single_episode": "max"}})
    one_round()
    write_job(folder)
    assert one_round()[1]["run"] == runs.run_ids(Store.at("store"))[-1] != first


def test_a_failure_that_repeats_is_recorded_once(folder, one_round):
    write_job(folder, {"a": walk(fault="raise") | {"episodes_per_shard": 12}}, retries=0)
    assert [one_round()[0] for _ in range(3)] == [1, 1, 1]
    assert len(runs.run_ids(Store.at("store"))) == 1


@pytest.mark.parametrize(("age", "settled"), [(0, False), (25, False), (35, True), (-5, False), (-3600, True)])
def test_a_file_is_settled_once_it_has_been_left_alone(folder, write, age, settled):
    os.utime(path := write("log.csv", ""), (0, time.time() - age))
    session = Session(Store.at("store"), folder, Options(settle=30))
    assert (session.is_settled(path), session.waiting) == (settled, [] if settled else [str(path)])
    assert Session(Store.at("store"), folder, Options()).is_settled(path)


@pytest.mark.parametrize(
    "arguments", [("missing.yaml",), ("job.yaml", "--every", "soon"), ("job.yaml", "--every", "0")]
)
def test_watch_refuses_at_once_what_could_never_work(cli, folder, arguments):
    write_job(folder)
    assert cli("watch", *arguments).returncode == 2


def test_a_submitted_job_outlives_its_client_and_status_follows_it(cli, command, folder, client):
    job = write_job(folder, {"a": walk(fault="wait")})
    submitted = json.loads(command("submit", job, "--cluster", client.scheduler.address, "--json").stdout)
    try:
        until(lambda: attempts(folder))
        assert os.getsid(submitted["pid"]) == submitted["pid"]
        status = json.loads(cli("status", "store", "--json").stdout)
        assert (status["run"], status["state"], status["result"]) == (submitted["run"], "running", None)
        assert f"Process {submitted['pid']}" in cli("status", "store").stdout
    finally:
        (folder / "go").touch()
        os.unlink(submitted["log"])
    done = cli("status", "store", submitted["run"], "--wait", "--json")
    status = json.loads(done.stdout)
    assert (done.returncode, status["state"], status["cluster"]["scheduler"]) == (0, "finished", "distributed")
    assert status["result"]["datasets"] == rb.run(job, store="other")["datasets"]


def test_status_tells_why_a_submitted_job_failed_before_it_had_a_result(cli, folder):
    job = write_job(folder, {"a": walk(colour="red")})
    (store := Store.at("store")).create()
    request = background.Request(str(job), None, None, store.location, run_id=runs.new_run_id())
    assert background._serve(request) == 2
    done = cli("status", "store")
    assert (done.returncode, "failed" in done.stdout, "colour" in done.stdout) == (2, True, True)
    assert cli("status", "store", "nonsense").returncode == 2


def test_submit_refuses_a_bad_job_at_the_terminal(cli, folder):
    done = cli("submit", write_job(folder, {"a": walk() | {"policy": "nowhere:policy"}}))
    assert (done.returncode, (folder / "store").exists()) == (2, False)


def test_reprocess_needs_no_simulator_and_sets_the_exit_status(cli, folder):
    rb.run(write_job(folder))
    longest = max(len(episode["reward"]) for episode in rb.open_dataset("store", "a"))
    metrics = {"most": {"of": "reward", "single_episode": "count", "multi_episode": ["max"]}}
    for bound, status in [(longest, 0), (longest - 0.5, 3)]:
        require = [{"dataset": "a", "metric": "PERFORMANCE/most_max", "at_most": bound}]
        job = write_job(folder, metrics=metrics, require=require, timeout=5)
        (folder / "walks.py").unlink()
        assert cli("reprocess", job).returncode == status
        assert cli("status", "store").returncode == status


def test_a_record_holds_no_credential():
    kwargs = {"api_key": "s1", "url": "https://me:s2@s3@host/path?signature=s4", "tokens": 5}
    assert describe({"kwargs": kwargs}) == {
        "kwargs": {"api_key": "(hidden)", "url": "https://(hidden)@host/path?(hidden)", "tokens": 5}
    }


def test_watch_takes_up_each_log_once_it_has_settled(cli, folder, write, one_round):
    def log(name, users, *, age):
        path = write(name, "user,x,arm,r\n" + "".join(f"{user},0.5,{user % 2},{user}\n" for user in users))
        os.utime(path, (0, time.time() - age))
        return str(path)

    source = {"path": "*.csv", "columns": {"episode": "user", "obs": "x", "action": "arm", "reward": "r"}}
    check = {"dataset": "logs", "metric": "PERFORMANCE/return_min", "at_least": 0}
    write_job(folder, {"logs": {"source": source}}, require=[check])

    def seen():
        status, result = one_round()
        return status, result["datasets"].get("logs", {}).get("episodes"), result["waiting"]

    first = log("1.csv", range(3), age=0)
    assert seen() == (3, None, [first])
    log("1.csv", range(4), age=60)
    second = log("2.csv", range(4, 6), age=0)
    assert seen() == (0, 4, [second])
    log("2.csv", range(4, 8), age=60)
    assert seen() == (0, 8, [])
    log("2.csv", range(4, 9), age=0)
    assert seen() == (0, 8, [second])

    log("2.csv", range(4, 9), age=60)
    _, expected = one_round()
    for shard in shards("store"):
        shard.unlink()
    cli("verify", "store", "--repair")
    assert one_round()[1]["datasets"]["logs"]["metrics"] == expected["datasets"]["logs"]["metrics"]
    assert cli("verify", "store").returncode == 0


def test_reprocess_leaves_out_an_agent_that_the_newest_run_did_not_have(cli, folder):
    rb.run(job := write_job(folder), store="other")
    shutil.copytree("other", "store", ignore=shutil.ignore_patterns("datasets"))
    store, manifest = Store.at("store"), load_manifest(Store.at("other"), "a")
    for agents in (["x", "y", "z"], ["x", "y"]):
        for agent in agents:
            publish_manifest(store, replace(manifest, name=f"a/{agent}", recipe={"agents": agents}))
    done = cli("reprocess", job, "--json")
    assert (list(json.loads(done.stdout)["datasets"]), "a/z is left out" in done.stderr) == (["a/x", "a/y"], True)
