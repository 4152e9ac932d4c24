"""What `--mlflow` and `--wandb` write, as those tools read it back. Every store and server is local."""

import json
import os
import struct
import subprocess
import sys
import threading

import pytest
from hard_reports import measured, spread
from lotteries import HOSTILE, lottery, put
from s3_server import NOWHERE

import rollbook as rb
from rollbook.pipeline.present.trackers.points import Point, TrackedRun
from rollbook.pipeline.present.trackers.services import write_mlflow

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

RETURN = "PERFORMANCE/return_mean"


@pytest.fixture(autouse=True)
def offline(folder, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    settings = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    settings |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    settings |= {f"WANDB_{kind}DIR": str(folder) for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    # Whatever is meant for another host goes to a closed port on this one.
    proxies = {"http_proxy": NOWHERE, "https_proxy": NOWHERE, "no_proxy": "127.0.0.1"}
    settings |= proxies | {name.upper(): value for name, value in proxies.items()}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def train(means):
    for step, mean in means.items():
        put("runs", f"ppo/seed=0,step={step}", spread(mean))
    measured("runs", "ppo")


@pytest.fixture
def result():
    """A sweep at fractional steps, and a dataset whose metrics have names that neither tool accepts."""
    train({0.5: 1, 1.0: 2})
    metrics = {"push": {"of": "action", "by": "info.weather"}, "a b": {"of": "action"}, "a+b": {"of": "reward"}}
    return rb.run({"store": "runs", "datasets": {"odd": lottery(0.5, tags={"note": HOSTILE[:40]})}, "metrics": metrics})


def test_mlflow_reads_back_each_point_once(result, folder, cli):
    import mlflow

    uri = f"sqlite:///{folder}/mlflow.db"

    def written():
        done = cli("report", "runs", "--mlflow", uri)
        assert (done.returncode, "multiplied by 10" in done.stderr) == (0, True)
        client = mlflow.MlflowClient(uri)
        found = client.search_runs([client.get_experiment_by_name("rollbook").experiment_id])
        runs = {run.info.run_name: run for run in found}
        assert len(found) == len(runs) == 2
        history = client.get_metric_history(runs["ppo/seed=0"].info.run_id, RETURN)
        return runs, sorted((point.step, round(point.value, 6)) for point in history)

    runs, points = written()
    assert points == written()[1] == [(5, 1), (10, 2)]
    assert sorted(runs["odd"].data.metrics.values()) == pytest.approx(
        sorted(result["datasets"]["odd"]["metrics"].values())
    )
    assert runs["odd"].data.tags["note"] == HOSTILE[:40]
    train({1.5: 3})
    grown, points = written()
    assert (points, grown["ppo/seed=0"].info.run_id) == ([(5, 1), (10, 2), (15, 3)], runs["ppo/seed=0"].info.run_id)
    train({1.0: 7})
    assert written()[1] == [(5, 1), (10, 7), (15, 3)]


def frames(log):
    """A run's file is a LevelDB log. After 7 bytes, each record has a checksum, a length and a kind: 1 if whole."""
    start = 7
    while start < len(log):
        _, length, kind = struct.unpack_from("<IHB", log, start)
        assert kind == 1
        yield log[start + 7 : start + 7 + length]
        start += 7 + length


def wandb_history(folder):
    """Each offline run's rows, read with W&B's own record types."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = []
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        records = list(map(Record.FromString, frames(file.read_bytes())))
        items = (record.history.item for record in records if record.HasField("history"))
        rows = [{item.key or item.nested_key[0]: json.loads(item.value_json) for item in row} for row in items]
        runs.append((next(record.run.display_name for record in records if record.HasField("run")), rows))
    assert len(runs) == len(dict(runs))
    return dict(runs)


def test_wandb_offline_holds_each_point_once(result, folder, command):
    def written():
        done = command("report", "runs", "--wandb", "study")
        assert done.returncode == 0, done.stderr
        assert "wandb:" not in done.stderr
        runs = wandb_history(folder)
        return runs, [(row["_step"], round(row[RETURN], 6)) for row in runs["ppo/seed=0"]]

    runs, points = written()
    assert points == [(5, 1), (10, 2)]
    [row] = runs["odd"]
    values = sorted(value for key, value in row.items() if not key.startswith("_"))
    assert values == pytest.approx(sorted(result["datasets"]["odd"]["metrics"].values()))
    train({1.5: 3})
    again, points = written()
    assert (points, len(again["odd"])) == ([(5, 1), (10, 2), (15, 3)], 1)


MLFLOW_SERVER = """
from mlflow.server import app
from werkzeug.serving import make_server

server = make_server("127.0.0.1", 0, app)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def mlflow_server(folder):
    """MLflow's own web application, which checks the limits of each request."""
    stores = {"_MLFLOW_SERVER_FILE_STORE": "sqlite:///server.db", "_MLFLOW_SERVER_ARTIFACT_ROOT": str(folder)}
    line = [sys.executable, "-c", MLFLOW_SERVER]
    with subprocess.Popen(line, env=os.environ | stores, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def test_an_mlflow_server_takes_a_run_that_passes_its_limits_for_one_request(mlflow_server, capsys):
    import mlflow

    client = mlflow.MlflowClient(mlflow_server)
    points = [Point(2**40 + step, 1e9, {f"m{k}": k + step for k in range(600)}) for step in range(2)]
    tags = {f"t{k}": "x" for k in range(120)} | {"rollbook_run": "mine"}
    [run_id] = write_mlflow([TrackedRun("n" * 300, tags, points)], mlflow_server, "runs")
    assert write_mlflow([TrackedRun("n" * 300, tags | {"t0": "y"}, points)], mlflow_server, "runs") == [run_id]
    assert capsys.readouterr().out == ""
    run = client.get_run(run_id)
    assert (run.data.metrics, len(run.info.run_name)) == (points[-1].values, 250)
    assert [run.data.tags[name] for name in ("t0", "t119", "tag/rollbook_run")] == ["y", "x", "mine"]

    client.delete_experiment(run.info.experiment_id)
    with pytest.raises(rb.InputError, match="MLFLOW_EXPERIMENT_NAME"):
        write_mlflow([TrackedRun("n", {}, points)], mlflow_server, "runs")


@pytest.fixture
def wandb_server(folder, monkeypatch):
    """Enough of W&B's server for its real client. It holds that the first id it meets is a deleted run's."""
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    ids, streams = [], {}

    @Request.application
    def application(request):
        body, status = {}, 200
        if request.path.endswith("/file_stream"):
            streams[request.path] = streams.get(request.path, "") + request.get_data(as_text=True)
        elif request.path == "/graphql":
            name = (request.json.get("variables") or {}).get("name")
            ids.extend([name] if name and name not in ids else [])
            run = {"id": name, "name": name, "project": {"name": "study", "entity": {"name": "me"}}}
            files = {"runID": name, "uploadHeaders": [], "files": []}
            body = {"data": {"model": None, "upsertBucket": {"bucket": run}, "createRunFiles": files}}
            if "upsertBucket" in request.json["query"] and name == ids[0]:
                body, status = {"errors": [{"message": f"run {name} was previously created and deleted"}]}, 409
        return Response(json.dumps(body), status, mimetype="application/json")

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {"MODE": "online", "BASE_URL": f"http://127.0.0.1:{server.server_port}", "API_KEY": "0" * 40}
    for name, value in (settings | {"INIT_TIMEOUT": "5"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.setenv("NETRC", str(folder / "netrc"))
    yield ids, streams
    server.shutdown()


def test_a_run_that_was_deleted_from_wandb_is_written_under_the_next_id(wandb_server, command):
    train({1: 4})
    done = command("report", "runs", "--wandb", "study")
    assert done.returncode == 0, done.stderr
    (deleted, used), streams = wandb_server
    assert used == f"{deleted}-2"
    assert RETURN in streams[f"/files/me/study/{used}/file_stream"]
