import json

import pytest
from lotteries import lottery

import rollbook as rb


@pytest.fixture
def dry_run(cli, write, folder):
    def dry_run(job):
        path = write("job.yaml", json.dumps(job))
        before = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
        done = cli("run", path, "--dry-run", "--json")
        assert done.returncode == 0, done.stderr
        assert {file: file.stat().st_mtime_ns for file in folder.rglob("*")} == before
        return json.loads(done.stdout)

    return dry_run


def test_it_runs_no_code_and_makes_no_store(dry_run, write, cli):
    write("mine.py", "raise SystemExit('imported')")
    data = {"env": {"factory": "mine:env"}, "policy": "mine:policy", "episodes": 1500}
    job = {"store": "runs", "datasets": {"a": data}, "estimates": {"e": {"dataset": "a", "target": "mine:other"}}}
    answer = dry_run(job)
    assert answer["datasets"] == {"a": {"episodes": "compute", "simulate": 1500, "reuse": 0, "metrics": "compute"}}
    assert answer["estimates"] == {"e": "compute"}
    assert "simulate 1,500" in cli("run", "job.yaml", "--dry-run").stdout


def test_it_foretells_what_a_run_does(dry_run):
    estimate = {"dataset": "a", "target": "random", "estimators": ["pdis"]}
    job = {"store": "runs", "datasets": {"a": lottery(0.5, episodes=10)}, "estimates": {"e": estimate}}
    rb.run(job)
    changes = [{}, {"metrics": {"m": {"of": "action"}}}, {"estimates": {"e": estimate | {"gamma": 0.5}}}]
    for change in (*changes, {"datasets": {"a": lottery(0.5, episodes=14)}}):
        job |= change
        answer, work = dry_run(job), rb.run(job)["work"]
        foretold = answer["datasets"]["a"]["episodes"], answer["datasets"]["a"]["metrics"], answer["estimates"]["e"]
        assert foretold == tuple(
            "compute" if work[k]["computed"] else "reuse" for k in ("rollout", "reduce", "estimate")
        )
    assert (answer["datasets"]["a"]["simulate"], answer["datasets"]["a"]["reuse"]) == (4, 10)


def test_it_sees_new_log_files(dry_run, write):
    write("logs/1.csv", "action,reward\n0,1\n1,0\n")
    job = {"store": "runs", "datasets": {"a": {"source": {"path": "logs/*.csv"}}}}
    assert dry_run(job)["datasets"]["a"]["episodes"] == "compute"
    rb.run(job)
    assert dry_run(job)["datasets"]["a"] == {"episodes": "reuse", "metrics": "reuse"}
    write("logs/2.csv", "action,reward\n0,3\n")
    assert dry_run(job)["datasets"]["a"]["episodes"] == "compute"
