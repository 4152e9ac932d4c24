"""A folder and a real S3 server must keep the same promises."""

import errno
import json
import logging
import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from troubled import shards, write_job

import rollbook as rb
from rollbook.storage import s3
from rollbook.storage.store import Store

KEY, SECRET = "AKIATESTKEYID1234567", "a-secret-that-must-never-be-shown"


@pytest.fixture(scope="module")
def server():
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    endpoint = "http://{}:{}".format(*moto.get_host_and_port())
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    reader = boto3.client("s3", endpoint_url=endpoint, **keys)
    reader.create_bucket(Bucket="bucket")
    yield endpoint, reader
    moto.stop()


@pytest.fixture
def no_aws(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def url(server, no_aws, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server[0])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    return f"s3://bucket/team a/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", "s3"])
def objects(request, tmp_path):
    return Store.at(tmp_path if request.param == "folder" else request.getfixturevalue("url")).objects


def test_an_object_is_created_once_and_read_by_range(objects):
    assert objects.create("a/b", b"0123456789")
    assert not objects.create("a/b", b"other")
    for start, stop in [(0, None), (3, None), (2, 5), (4, 4), (8, 99), (10, 12), (50, 60)]:
        assert objects.get("a/b", start, stop) == b"0123456789"[start:stop]
    objects.delete("a/b")
    objects.delete("a/b")
    with pytest.raises(FileNotFoundError):
        objects.get("a/b")


def test_a_listing_gives_back_the_names_that_were_written(objects):
    names = ["d/a%20b/1.json", "d/caf%C3%A9/step=1,seed=2/1.json", "d/empty"]
    for size, name in enumerate(reversed(names)):
        objects.create(name, b"x" * size)
    objects.create("d2/not-below-d", b"")
    assert [(stat.path, stat.size) for stat in objects.list("d")] == list(zip(names, (2, 1, 0), strict=True))
    assert objects.list("nothing") == []


def test_one_writer_wins_a_race_in_a_folder(tmp_path):
    objects = Store.at(tmp_path).objects
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda k: objects.create("x", bytes([k]) * 100_000), range(8)))
    assert sum(won) == 1
    assert objects.get("x") == bytes([won.index(True)]) * 100_000


def test_a_job_on_s3_is_the_job_in_a_folder(cli, folder, url, server):
    job, reader, prefix = write_job(folder), server[1], url.removeprefix("s3://bucket/")
    expected = rb.run(job)["datasets"]
    assert rb.run(job, store=url + "/")["datasets"] == expected
    assert rb.run(job, store=url)["work"]["rollout"] == {"computed": 0, "reused": 3}

    keys = [item["Key"] for item in reader.list_objects_v2(Bucket="bucket", Prefix=prefix)["Contents"]]
    stored = {key: reader.get_object(Bucket="bucket", Key=key)["Body"].read() for key in keys}
    assert not [key for key, data in stored.items() if SECRET.encode() in data or KEY.encode() in data]
    for path in shards("store"):
        assert stored[f"{prefix}/shards/{path.name}"] == path.read_bytes()

    reader.put_object(Bucket="bucket", Key=f"{prefix}/shards/{path.name}", Body=path.read_bytes()[:100])
    assert path.name in cli("verify", url).stdout
    assert cli("verify", url, "--repair").returncode == 0
    assert rb.run(job, store=url)["datasets"] == expected
    assert cli("verify", url).returncode == 0
    assert json.loads(cli("prune", url, "--delete", "--json").stdout)["files"] == []


def test_workers_use_their_own_keys_and_are_refused_without_any(cli, folder, url, client):
    job, options = write_job(folder), ("--store", url, "--cluster", client.scheduler.address, "--json")
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}

    def equip(values):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(values)

    client.run(equip, {})
    done = cli("run", job, *options)
    assert (done.returncode, "worker tcp://" in done.stderr, "needs credentials" in done.stderr) == (2, True, True)
    client.run(equip, variables)
    try:
        assert json.loads(cli("run", job, *options).stdout)["datasets"] == rb.run(job)["datasets"]
    finally:
        client.run(equip, {})


@pytest.mark.parametrize(
    ("location", "unset", "advice"),
    [
        ("s3://bucket/x", "AWS_SECRET_ACCESS_KEY", "Set AWS_SECRET_ACCESS_KEY"),
        ("s3://bucket/x", "AWS_ACCESS_KEY_ID", "Set AWS_ACCESS_KEY_ID"),
        ("s3://bucket/x", "AWS_ENDPOINT_URL", "Set AWS_ENDPOINT_URL"),
        (f"s3://{KEY}:{SECRET}@bucket/x", None, "no user name, password or query"),
        (f"s3://bucket/x?secret={SECRET}", None, "no user name, password or query"),
        ("gs://bucket/x", None, "s3://bucket/prefix"),
    ],
)
def test_an_incomplete_setup_is_refused_before_a_client_exists(cli, url, monkeypatch, location, unset, advice):
    monkeypatch.setattr(s3, "_connect", lambda *_: pytest.fail("a client was made"))
    if unset:
        monkeypatch.delenv(unset)
    done = cli("list", location)
    assert (done.returncode, advice in done.stderr, SECRET in done.stderr) == (2, True, False)


def test_a_missing_bucket_is_named(cli, folder, url):
    done = cli("run", write_job(folder), "--store", "s3://no-such-bucket/x")
    assert done.returncode == 2
    assert "no bucket for s3://no-such-bucket/x" in done.stderr


def test_a_server_that_is_down_is_a_failure_and_not_an_empty_store(cli, url, monkeypatch):
    monkeypatch.setattr(s3, "_RETRIES", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        done = cli("list", url)
    assert done.returncode == 1
    assert "cannot read store.json" in done.stderr


def test_rejected_keys_are_not_repeated(cli, url, monkeypatch):
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    done = cli("list", url)
    assert done.returncode == 1
    assert "InvalidAccessKeyId" in done.stderr
    assert KEY not in done.stderr
    assert SECRET not in done.stderr


def test_a_server_without_conditional_writes_is_refused(url, monkeypatch):
    put = s3.S3Store.put
    monkeypatch.setattr(s3.S3Store, "put", lambda store, path, data, **_: put(store, path, data))
    with pytest.raises(rb.InputError, match="conditional writes"):
        Store.at(url).create()
    assert not Store.at(url).exists()


@pytest.mark.parametrize("room", [0, 3, 7])
def test_a_disk_that_fills_at_any_point_leaves_a_valid_store(cli, folder, monkeypatch, room):
    job = write_job(folder)
    Store.at("store").create()
    link, left = os.link, iter(range(room))

    def link_until_full(*paths):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        link(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "link", link_until_full)
        done = cli("run", job)
        assert done.returncode == 1
        assert "No space left on device. What is stored is intact" in done.stderr
        assert "Traceback" not in done.stderr
        assert cli("verify", "store").returncode == 0
        assert cli("prune", "store", "--cache", "--delete").returncode == 0
    assert not list((folder / "store/tmp").iterdir())
    assert rb.run(job)["datasets"] == rb.run(job, store="other")["datasets"]


def test_a_newer_format_is_refused_by_name(cli, write):
    write("store/store.json", '{"format": "rollbook", "version": 2}')
    for command in ("verify", "prune", "status"):
        done = cli(command, "store")
        assert (done.returncode, "format rollbook 2" in done.stderr) == (2, True)
