"""Logs and stores on an S3 server on loopback."""

import gzip

import pandas as pd
import pytest
from s3_server import moto_server, point_at

import rollbook as rb
from rollbook.storage.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture
def url(monkeypatch):
    with moto_server() as endpoint:
        point_at(monkeypatch, endpoint)
        yield "s3://bucket/store"


def test_a_growing_log_on_s3_is_stitched_and_a_bad_file_changes_nothing(folder, url):
    log = pd.DataFrame({"episode": list("aabbc"), "step": [0, 1, 0, 1, 0], "action": 1, "reward": [1, 2, 4, 8, 16]})
    job = {"store": url, "datasets": {"log": {"source": str(folder / "*.csv")}}}

    def returns():
        data = rb.open_dataset(url, "log")
        return sorted(data[k]["reward"].sum() for k in range(len(data)))

    def stored():
        return {stat.path for stat in Store.at(url).objects.list("") if not stat.path.startswith("runs/")}

    log[:3].to_csv(folder / "1.csv")
    rb.run(job)
    assert returns() == [3, 4]
    log[3:].to_csv(folder / "2.csv")
    assert rb.run(job)["work"]["import"] == {"computed": 1, "reused": 1}
    assert returns() == [3, 12, 16]
    assert rb.run(job)["work"]["import"] == {"computed": 0, "reused": 2}

    before = stored()
    log[4:].to_csv(folder / "3.csv")
    with pytest.raises(rb.InputError, match="step 0 twice"):
        rb.run(job)
    assert stored() == before


@pytest.mark.filterwarnings("ignore:.*no longer among the logs")
def test_logs_are_read_from_s3_and_an_overwritten_one_is_noticed(folder, url):
    bucket = Store("s3://bucket").objects

    def returns(path):
        frame = rb.import_logs(path, store="store").to_pandas()
        return dict(zip(frame["info.country"], frame["reward"], strict=True))

    bucket.create("logs/country=US/0.csv.gz", gzip.compress(b"action,reward\n0,1\n"))
    bucket.create("logs/country=FR/0.csv", b"action,reward\n0,2\n")
    bucket.create("logs/_SUCCESS", b"")
    assert returns("s3://bucket/logs/") == {"US": 1, "FR": 2}
    bucket.delete("logs/country=FR/0.csv")
    bucket.create("logs/country=FR/0.csv", b"action,reward\n0,3\n")
    assert returns("s3://bucket/logs/*/*.csv") == returns("s3://bucket/logs/country=FR/0.csv") == {"FR": 3}
    with pytest.raises(rb.InputError, match="s3://bucket/lgos does not exist"):
        returns("s3://bucket/lgos")


def test_a_folder_on_s3_has_the_logs_that_it_would_have_on_a_disk(folder, url):
    bucket, table = Store("s3://bucket").objects, b"action,reward\n0,1\n"
    for path in ("robot/data/0.csv", "robot/data/0.csv.1", "lake/day=1/0.csv", "odd/0.csv", "odd/000001_0"):
        bucket.create(path, table)
    for path in ("robot/meta/info.json", "robot/meta/tasks.jsonl", "lake/_delta_log/0.json"):
        bucket.create(path, b'{"task": "lift"}')
    assert len(rb.import_logs("s3://bucket/robot", duplicates="keep")) == 2
    for path in ("lake", "lake/day=1"):
        with pytest.raises(rb.InputError, match="s3://bucket/lake is a Delta Lake table"):
            rb.import_logs(f"s3://bucket/{path}")
    with pytest.warns(rb.RollbookWarning, match="odd/000001_0 is not read"):
        rb.import_logs("s3://bucket/odd")
