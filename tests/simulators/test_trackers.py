"""What `--mlflow` and `--wandb` write, as those tools read it back. Only local and offline stores are used."""

import json
import os
import struct

import pytest
from hard_reports import measured, spread
from lotteries import HOSTILE, lottery, put

import rollbook as rb

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

RETURN = "PERFORMANCE/return_mean"


@pytest.fixture(autouse=True)
def offline(folder, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    settings = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    settings |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    settings |= {f"WANDB_{kind}DIR": str(folder) for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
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
