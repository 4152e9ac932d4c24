"""A folder and a real S3 server must keep the same promises."""

import errno
import hashlib
import json
import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from s3_server import KEY, NOWHERE, SECRET, environment, moto_server, point_at
from troubled import shards, write_job

import rollbook as rb
from rollbook.storage import retrying, s3, s3_client
from rollbook.storage.store import Store


@pytest.fixture(scope="module")
def server():
    import boto3

    with moto_server() as endpoint:
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        yield endpoint, boto3.client("s3", endpoint_url=endpoint, **keys)


@pytest.fixture
def url(server, monkeypatch):
    point_at(monkeypatch, server[0])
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


def test_workers_use_their_own_keys_and_are_refused_without_any(cli, folder, url, server, client):
    job, options = write_job(folder), ("--store", url, "--cluster", client.scheduler.address, "--json")

    def equip(values):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(values)

    client.run(equip, environment(server[0], keys=False))
    done = cli("run", job, *options)
    assert (done.returncode, "worker tcp://" in done.stderr, "needs credentials" in done.stderr) == (2, True, True)
    client.run(equip, environment(server[0]))
    try:
        assert json.loads(cli("run", job, *options).stdout)["datasets"] == rb.run(job)["datasets"]
    finally:
        client.run(equip, environment(NOWHERE))


@pytest.mark.parametrize(
    ("location", "unset", "advice"),
    [
        ("s3://bucket/x", "AWS_SECRET_ACCESS_KEY", "Set AWS_SECRET_ACCESS_KEY"),
        ("s3://bucket/x", "AWS_ACCESS_KEY_ID", "Set AWS_ACCESS_KEY_ID"),
        (f"s3://{KEY}:{SECRET}@bucket/x", None, "no user name, password or query"),
        (f"s3://bucket/x?secret={SECRET}", None, "no user name, password or query"),
        ("gs://bucket/x", None, "s3://bucket/prefix"),
    ],
)
def test_an_incomplete_setup_is_refused_before_a_client_exists(cli, url, monkeypatch, location, unset, advice):
    monkeypatch.setattr(s3_client, "_connect", lambda *_: pytest.fail("a client was made"))
    if unset:
        monkeypatch.delenv(unset)
    done = cli("list", location)
    assert (done.returncode, advice in done.stderr, SECRET in done.stderr) == (2, True, False)


def test_a_missing_bucket_is_named(cli, folder, url):
    done = cli("run", write_job(folder), "--store", "s3://no-such-bucket/x")
    assert done.returncode == 2
    assert "no bucket for s3://no-such-bucket/x" in done.stderr


def test_a_server_that_is_down_is_a_failure_and_not_an_empty_store(cli, url, monkeypatch):
    monkeypatch.setattr(retrying, "PATIENCE_SECONDS", 0.1)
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


def test_a_server_without_conditional_writes_is_refused(monkeypatch):
    def ignore_conditions(request, answer):
        request.environ.pop("HTTP_IF_NONE_MATCH", None)
        return answer()

    with moto_server(ignore_conditions) as endpoint:
        point_at(monkeypatch, endpoint)
        url = f"s3://bucket/{uuid.uuid4().hex}"
        with pytest.raises(rb.InputError, match="conditional writes"):
            Store.at(url).create()
        assert not Store.at(url).exists()


def test_an_object_too_large_for_one_put_goes_in_parts_and_is_still_created_once(url, server, monkeypatch):
    monkeypatch.setattr(s3, "LARGEST_PUT_BYTES", 5 << 20)
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    objects, data = s3.open_s3(url), os.urandom((5 << 20) + 7)
    assert objects.create("large", data)
    assert not objects.create("large", data[::-1])
    assert objects.get("large") == data
    assert objects.stat("large").etag.endswith("-2")
    assert "Uploads" not in server[1].list_multipart_uploads(Bucket="bucket")


def test_a_download_is_of_the_object_that_was_listed(url, server, tmp_path):
    objects, prefix = s3.open_s3(url), url.removeprefix("s3://bucket/")
    server[1].put_object(Bucket="bucket", Key=f"{prefix}/day=1/", Body=b"")
    server[1].put_object(Bucket="bucket", Key=f"{prefix}/day=1/a+b.csv", Body=b"old")
    [stat] = objects.list("")
    assert (stat.path, stat.size, stat.etag) == ("day=1/a+b.csv", 3, hashlib.md5(b"old").hexdigest())
    objects.download(stat, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"old"
    server[1].put_object(Bucket="bucket", Key=f"{prefix}/day=1/a+b.csv", Body=b"new")
    with pytest.raises(rb.RunError, match="changed while it was being read"):
        objects.download(stat, tmp_path / "copy")


def test_a_listing_goes_on_past_its_first_page(url, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    objects = s3.open_s3(url)
    for name in "abcde":
        objects.create(name, b"")
    assert [stat.path for stat in objects.list("")] == list("abcde")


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
