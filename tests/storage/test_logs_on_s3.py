"""Imports into a store on a real S3 server."""

import os

import pandas as pd
import pytest

import rollbook as rb
from rollbook.storage.store import Store


@pytest.fixture
def url(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    endpoint = "http://{}:{}".format(*moto.get_host_and_port())
    for name, value in {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret"}
    boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(Bucket="logs")
    yield "s3://logs/store"
    moto.stop()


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
