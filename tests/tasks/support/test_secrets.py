import json
import traceback
import uuid

import pytest

import rollbook as rb
from rollbook.pipeline.job.describing import describe
from rollbook.tasks.support import secrets

pytestmark = pytest.mark.filterwarnings("ignore:.*exact repeats")

VALUE = "s3cr3t-Value"
NAMES = "accessToken clientSecret private_key openai_key pwd passphrase HF_TOKEN apiKey dbpassword auth"
ARGUMENTS = [
    *({name: VALUE} for name in NAMES.split()),
    {"headers": {"Authorization": f"Bearer {VALUE}"}},
    {"headers": {"X-API-Key": VALUE}},
    {"headers": [("X-API-Key", VALUE)]},
    {"headers": [f"X-API-Key: {VALUE}"]},
    {"dsn": f"host=db password={VALUE} port=1"},
    {"dsn": f"Server=db;Pwd='{VALUE}';"},
    {"args": ["--token", VALUE]},
    {"args": [f"--api-key={VALUE}"]},
    {"command": f"serve --token {VALUE} --fast"},
    {"config": json.dumps({"token": VALUE})},
    {"url": f"https://me:{VALUE}@host/path"},
    {"url": f"https://host/path?v=1&sig={VALUE}&mode=r"},
    {"dsn": f"me:{VALUE}@db:5432/logs"},
    {"config": f"user: me\npassword: {VALUE}\n"},
    {"headers": [{"name": "X-API-Key", "value": VALUE}]},
]


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


@pytest.mark.parametrize("arguments", ARGUMENTS, ids=str)
def test_a_credential_is_hidden_and_then_scrubbed(arguments):
    assert secrets.scrub(f"bad login {VALUE}") == f"bad login {VALUE}"
    assert VALUE not in json.dumps(describe(arguments))
    assert secrets.scrub(f"bad login {VALUE}") == "bad login (hidden)"


def test_a_password_with_a_slash():
    assert describe("postgres://me:ab/cd+ef@db/logs") == "postgres://(hidden)@db/logs"
    assert secrets.scrub("refused ab/cd+ef, or ab%2Fcd%2Bef") == "refused (hidden), or (hidden)"


def test_ordinary_arguments_are_kept():
    plain = {"obs_key": "pixels", "key": "request_id", "max_tokens": 5, "tokenizer": "gpt2", "author": "me"}
    plain |= {"keyboard": True, "url": "http://host:8000/act", "args": ["--seed", "1234"], "path": "lr=0.1/m.zip"}
    plain |= {"setting": {"name": "gravity", "value": 9.8}, "image": "sim:latest@sha256:1f2e", "text": "goal: reach"}
    assert describe(plain) == plain


@pytest.mark.parametrize(
    "whole",
    [
        f"postgres://me:{VALUE}@db/logs",
        f"https://host/path?v=1&sig={VALUE}&mode=r",
        f"Bearer {VALUE}",
        json.dumps({"account_type": "service", "private_key": f"BEGIN\n{VALUE}\nEND"}),
        f"BEGIN\n{VALUE}\nEND",
    ],
)
def test_a_part_of_a_secret_is_scrubbed(whole, monkeypatch):
    monkeypatch.setenv("WORD", whole)
    assert secrets.Secret("WORD").read("policy") == whole
    assert secrets.scrub(f"account_type refuses {VALUE}") == "account_type refuses (hidden)"


def test_a_secret_is_scrubbed_as_json_spells_it():
    secrets.hide({"password": 'bl\u00e5"b\u00e6r'})
    assert secrets.scrub(json.dumps(['bl\u00e5"b\u00e6r'])) == '["(hidden)"]'


def stored_text(folder):
    return b"".join(path.read_bytes() for path in (folder / "runs").rglob("*") if path.is_file())


def test_a_secret_is_read_where_the_code_runs_and_counts_in_no_key(write, folder, monkeypatch):
    write("acts.py", "def make(word):\n    return lambda obs: [int(word.startswith('s3'))] * len(obs)")
    policy = {"factory": "acts:make", "kwargs": {"word": {"$secret": "WORD"}}}
    job = {"store": "runs", "datasets": {"auth": {"env": "CartPole-v1", "policy": policy, "episodes": 1}}}
    with pytest.raises(rb.InputError, match="environment variable WORD"):
        rb.run(job)
    monkeypatch.setenv("WORD", VALUE)
    rb.run(job)
    assert set(rb.open_dataset("runs", "auth")[0]["action"]) == {1}
    monkeypatch.setenv("WORD", f"{VALUE}-renewed")
    assert rb.run(job)["work"]["rollout"] == {"computed": 0, "reused": 1}
    assert VALUE.encode() not in stored_text(folder)
    assert b'"$secret"' in stored_text(folder)


@pytest.mark.parametrize("given", [{"word": {"$secret": "WORD"}}, {"accessToken": VALUE}], ids=str)
@pytest.mark.parametrize("failure", ["raise OSError(word)", "return lambda obs: {}[word]", "return lambda obs: word"])
def test_an_exception_does_not_repeat_it(given, failure, write, folder, cli, monkeypatch):
    monkeypatch.setenv("WORD", VALUE)
    write("acts.py", f"def make(**kwargs):\n    [word] = kwargs.values()\n    {failure}")
    sound = {"env": "CartPole-v1", "policy": "random", "episodes": 1}
    failing = sound | {"policy": {"factory": "acts:make", "kwargs": given}}
    job = {"store": "runs", "retries": 0, "datasets": {"sound": sound, "failing": failing}}
    with pytest.raises(rb.RollbookError) as caught:
        rb.run(job)
    done = cli("run", write("job.yaml", json.dumps(job)), "--json")
    assert "failing" in done.stderr
    assert VALUE not in "".join(traceback.format_exception(caught.value)) + done.stdout + done.stderr
    assert VALUE.encode() not in stored_text(folder)


def test_a_workers_own_secret_is_scrubbed_there(write, client):
    write("acts.py", "def make(word):\n    raise OSError(f'refused {word}')")
    client.run(lambda: __import__("os").environ.update(WORKERS_WORD="only-on-workers"))
    policy = {"factory": "acts:make", "kwargs": {"word": {"$secret": "WORKERS_WORD"}}}
    with pytest.raises(rb.RunError, match=r"OSError: refused \(hidden\)"):
        rb.rollout("CartPole-v1", policy, episodes=1, cluster=client)


def test_a_bad_job_does_not_repeat_it(folder):
    with pytest.raises(rb.InputError, match=r"found .*\(hidden\)"):
        rb.rollout("CartPole-v1", {"factory": "acts:make", "kwargs": [{"token": VALUE}]}, episodes=1)
    with pytest.raises(rb.InputError, match="name of an environment variable") as caught:
        rb.rollout("CartPole-v1", {"factory": "os:getcwd", "kwargs": {"word": {"$secret": VALUE}}}, episodes=1)
    assert VALUE not in str(caught.value)


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
@pytest.mark.parametrize(
    "keys",
    [
        {"tags": {"api_key": "KEY"}},
        {"tags": {"note": "with KEY"}, "key": "KEY", "kwargs": {"token": "KEY"}},
        {"grid": {"token": ["KEY", "other"]}, "kwargs": {"word": "{token}"}},
        {"grid": {"account": ["KEY"]}, "kwargs": {"api_key": "{account}"}},
        {"tags": {"server": "https://me:KEY@example.org"}},
    ],
    ids=lambda keys: "+".join(keys),
)
def test_a_credential_is_hidden_wherever_the_job_holds_it(keys, write, folder, cli):
    secret = f"sk4{uuid.uuid4().hex}"  # A new one, since a process remembers those that it has met.
    keys = json.loads(json.dumps(keys).replace("KEY", secret))
    write("acts.py", "def make(**kwargs):\n    return lambda obs: [0] * len(obs)")
    policy = {"factory": "acts:make", "kwargs": keys.pop("kwargs", {})}
    dataset = {"env": "CartPole-v1", "policy": policy, "episodes": 1, **keys}
    write("job.yaml", json.dumps({"store": "runs", "datasets": {"agent": dataset}}))
    done = cli("run", "job.yaml", "--json")
    assert done.returncode == 0, done.stderr
    names = " ".join(map(str, (folder / "runs").rglob("*")))
    assert secret not in done.stdout + done.stderr + names + stored_text(folder).decode("latin-1")
