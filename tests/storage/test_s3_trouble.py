"""Where an S3 client's settings come from, and what it does when the server is in trouble. All on loopback."""

import base64
import datetime
import hashlib
import itertools
import json
import os
import re
import socket
import threading
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import urllib3
from s3_server import KEY, NOWHERE, SECRET, moto_server, point_at
from troubled import write_job

import rollbook as rb
from rollbook.storage import retrying, s3, s3_client

pytestmark = pytest.mark.slow


@pytest.fixture
def clock(monkeypatch):
    """The retries' time, which passes only while they sleep."""
    clock = SimpleNamespace(now=1000.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(retrying, "time", clock)
    return clock


@pytest.fixture
def serve(monkeypatch):
    """Start a server with an interceptor, point the client at it, and give a new prefix's URL."""
    with ExitStack() as exits:

        def serve(intercept, *, keys=True):
            point_at(monkeypatch, exits.enter_context(moto_server(intercept)), keys=keys)
            return f"s3://bucket/{uuid.uuid4().hex}"

        yield serve


def reply(text, status=200):
    from werkzeug import Response

    return Response(text, status)


def refusal(code, status):
    return reply(f"<Error><Code>{code}</Code><Message>{SECRET}</Message></Error>", status)


def signer(request):
    """The key and the region that a request was signed with."""
    return re.search(r"Credential=(\w+)/\d+/([\w-]+)/", request.headers["Authorization"]).groups()


@pytest.mark.parametrize(
    ("variables", "endpoint", "region"),
    [
        ({"AWS_REGION": "eu-west-2"}, "https://s3.eu-west-2.amazonaws.com", "eu-west-2"),
        ({"AWS_DEFAULT_REGION": "cn-north-1"}, "https://s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ({"AWS_PROFILE": "lab"}, "https://s3.ap-south-1.amazonaws.com", "ap-south-1"),
        (
            {"AWS_ENDPOINT_URL": "https://s3.us-west-2.amazonaws.com/"},
            "https://s3.us-west-2.amazonaws.com",
            "us-west-2",
        ),
        ({"AWS_ENDPOINT": NOWHERE}, NOWHERE, "us-east-1"),
    ],
)
def test_amazon_needs_no_endpoint(monkeypatch, write, variables, endpoint, region):
    """This only looks at the client that is built. It can send nothing."""
    point_at(monkeypatch, NOWHERE)
    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", lambda *_: pytest.fail("a request was sent"))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write("config", "[profile lab]\nregion = ap-south-1")))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    connection = s3_client.connect("store")
    assert (connection.endpoint, connection.client.meta.region_name) == (endpoint, region)


def test_a_profile_gives_the_keys_the_region_and_the_server(serve, monkeypatch, write):
    signers = []
    url = serve(lambda request, answer: signers.append(signer(request)) or answer(), keys=False)
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    config = write("config", f"[profile lab]\nregion = eu-north-1\nendpoint_url = {endpoint}")
    keys = write("keys", "[lab]\naws_access_key_id = LAB\naws_secret_access_key = x")
    for name, value in {"PROFILE": "lab", "CONFIG_FILE": config, "SHARED_CREDENTIALS_FILE": keys}.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert s3_client.connect("store").endpoint == endpoint  # Before anything is sent.
    assert s3.open_s3(url).create("a", b"")
    assert signers == [("LAB", "eu-north-1")]

    monkeypatch.setenv("AWS_PROFILE", "lba")
    with pytest.raises(rb.InputError, match=r"profile \(lba\) could not be found"):
        s3.open_s3(url)


@pytest.mark.parametrize("source", ["assumed role", "container"])
def test_a_roles_keys_are_renewed_before_they_expire(serve, monkeypatch, write, source):
    numbers, signers = itertools.count(1), []

    def intercept(request, answer):
        if request.path.startswith("/bucket"):
            signers.append(signer(request)[0])
            return answer()
        soon = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)).isoformat()
        keys = {"AccessKeyId": f"ROLE{next(numbers)}", "SecretAccessKey": "x", "Expiration": soon}
        if request.path == "/keys":
            return reply(json.dumps(keys | {"Token": "t"}))
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": "t"}).items())
        return reply(f"<R><AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult></R>")

    url = serve(intercept, keys=False)
    if source == "container":
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", os.environ["AWS_ENDPOINT_URL"] + "/keys")
    else:
        config = """
            [default]
            role_arn = arn:aws:iam::123456789012:role/evaluator
            source_profile = me
            [profile me]
            aws_access_key_id = ME
            aws_secret_access_key = x
        """
        monkeypatch.setenv("AWS_CONFIG_FILE", str(write("config", config)))
    objects = s3.open_s3(url)
    objects.create("a", b"1")
    assert objects.get("a") == b"1"
    assert [key[:4] for key in signers] == ["ROLE", "ROLE"]
    assert signers[0] != signers[1]


def test_with_no_keys_anywhere_the_message_says_where_they_go(monkeypatch):
    point_at(monkeypatch, NOWHERE, keys=False)
    with pytest.raises(rb.InputError, match=r"needs credentials.*AWS_PROFILE"):
        s3.open_s3("s3://bucket/x")


def test_an_endpoint_with_a_password_is_refused_and_not_repeated(monkeypatch):
    point_at(monkeypatch, "http://me:hunter2@127.0.0.1:9")
    with pytest.raises(rb.InputError, match="no credentials in it") as caught:
        s3.open_s3("s3://bucket/x")
    assert "hunter2" not in str(caught.value)


def test_a_write_outlasts_a_minute_of_trouble_and_says_what_it_waits_for(serve, clock, caplog):
    faults = itertools.cycle([("SlowDown", 503), ("InternalError", 500), ("ConditionalRequestConflict", 409)])
    noted = []

    def intercept(request, answer):
        noted.extend([clock.now - 1000] if caplog.messages else [])
        return refusal(*next(faults)) if clock.now < 1060 else answer()

    objects = s3.open_s3(url := serve(intercept))
    assert objects.create("a", b"1")
    assert (objects.get("a"), clock.now >= 1060, noted[0] < 30) == (b"1", True, True)
    [note] = caplog.messages
    assert f"waiting to write a to {url}" in note
    assert SECRET not in note


@pytest.mark.parametrize("size", [10, (5 << 20) + 1])
def test_a_write_whose_reply_is_lost_is_stored_once(serve, clock, monkeypatch, size):
    monkeypatch.setattr(s3, "LARGEST_PUT_BYTES", 5 << 20)
    lost = []

    def intercept(request, answer):
        response = answer()
        if "If-None-Match" in request.headers and not lost:
            lost.append(response.status_code)
            request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response

    objects = s3.open_s3(serve(intercept))
    objects.create("a", b"x" * size)
    assert (lost, objects.get("a") == b"x" * size) == ([200], True)


def test_a_refusal_is_not_retried(serve, clock):
    with pytest.raises(rb.RunError, match="the server says AccessDenied"):
        s3.open_s3(serve(lambda *_: refusal("AccessDenied", 403))).list("shards")
    assert clock.now == 1000


def test_all_requests_share_one_wait_and_the_server_is_tried_again_later(serve, clock):
    objects = s3.open_s3(serve(lambda request, answer: refusal("SlowDown", 503) if clock.now < 1100 else answer()))
    for number in range(50):
        with pytest.raises(rb.RunError, match="SlowDown"):
            objects.create(str(number), b"")
    assert 1060 < clock.now < 1080
    clock.sleep(60)
    assert objects.create("a", b"")


def test_a_server_that_freezes_ends_the_run_with_status_1(serve, cli, folder, monkeypatch):
    frozen, thawed = threading.Event(), threading.Event()

    def intercept(request, answer):
        if request.method == "PUT" and "/shards/" in request.path and not frozen.is_set():
            frozen.set()
            monkeypatch.setattr(retrying, "PATIENCE_SECONDS", 1.0)
        if frozen.is_set():
            thawed.wait()
        return answer()

    monkeypatch.setattr(s3_client, "SILENCE_SECONDS", 0.3)
    url = serve(intercept)
    try:
        done = cli("run", write_job(folder), "--store", url)
    finally:
        thawed.set()
    assert (done.returncode, "there was no answer" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert KEY not in done.stderr


@pytest.mark.parametrize("code", ["ThrottlingException", "RequestLimitExceeded", "RequestTimeout"])
def test_what_botocore_would_retry_is_retried_even_with_status_400(serve, clock, code):
    objects = s3.open_s3(serve(lambda request, answer: refusal(code, 400) if clock.now < 1003 else answer()))
    assert objects.create("a", b"1")
    assert (objects.get("a"), clock.now >= 1003) == (b"1", True)


def test_a_tls_error_within_a_body_is_retried(serve, clock, monkeypatch):
    objects = s3.open_s3(serve(None))
    objects.create("a", b"whole")
    read, faults = urllib3.HTTPResponse.read, []

    def read_or_fail(response, *args, **kwargs):
        if faults:
            raise faults.pop()
        return read(response, *args, **kwargs)

    monkeypatch.setattr(urllib3.HTTPResponse, "read", read_or_fail)
    faults.append(urllib3.exceptions.SSLError("decryption failed or bad record mac"))
    assert (objects.get("a"), faults) == (b"whole", [])


def test_an_upload_that_meets_a_conflict_on_completion_begins_again(serve, clock, monkeypatch):
    monkeypatch.setattr(s3, "LARGEST_PUT_BYTES", 4)
    completed = []

    def intercept(request, answer):
        if request.method == "POST" and "uploadId" in request.args:
            completed.append(request.args["uploadId"])
            if completed[-1] == completed[0]:
                return refusal("ConditionalRequestConflict", 409)
        return answer()

    objects = s3.open_s3(serve(intercept))
    assert objects.create("a", b"whole")
    assert (objects.get("a"), len(set(completed)), len(completed)) == (b"whole", 2, 2)


@pytest.mark.parametrize("largest", [4, 100])
def test_every_body_has_the_checksum_that_object_lock_needs(serve, monkeypatch, largest):
    monkeypatch.setattr(s3, "LARGEST_PUT_BYTES", largest)
    digest = base64.b64encode(hashlib.md5(b"whole").digest()).decode()

    def intercept(request, answer):
        is_bare = request.method == "PUT" and request.headers.get("Content-MD5") != digest
        return refusal("InvalidRequest", 400) if is_bare else answer()

    assert s3.open_s3(serve(intercept)).create("a", b"whole")


@pytest.mark.parametrize("source", [None, "environment", "profile"])
def test_the_newer_checksums_are_sent_if_the_user_asks(serve, monkeypatch, write, source):
    sent = []
    url = serve(lambda request, answer: sent.append("x-amz-sdk-checksum-algorithm" in request.headers) or answer())
    if source == "environment":
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    elif source == "profile":
        config = write("config", "[default]\nrequest_checksum_calculation = when_supported")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    s3.open_s3(url).create("a", b"1")
    assert sent == [source is not None]
