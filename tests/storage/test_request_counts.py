"""A run's requests follow its new work."""

import threading
import uuid
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from s3_server import moto_server, point_at

import rollbook as rb
from rollbook.storage.manifest import check_shards, load_manifest, shard_sizes
from rollbook.storage.objects import LocalObjects
from rollbook.storage.overlap import overlapped
from rollbook.storage.remembering import Remembering
from rollbook.storage.run_store import RunStore
from rollbook.storage.store import Store

pytestmark = pytest.mark.slow

CARTPOLE = {"env": "CartPole-v1", "policy": "random", "max_steps": 3, "episodes": 2, "episodes_per_shard": 2}


@pytest.fixture
def remote(monkeypatch):
    """A new store's URL, and the kind and top-level folder of each request to it."""
    requests = []

    def record(request, answer):
        is_listing = "prefix" in request.args
        path = request.args["prefix"] if is_listing else request.path.removeprefix("/bucket/")
        requests.append(("LIST" if is_listing else request.method, path.split("/")[1]))
        return answer()

    with moto_server(record) as endpoint:
        point_at(monkeypatch, endpoint)
        yield f"s3://bucket/{uuid.uuid4().hex}", requests


def test_an_idle_round_lists_each_folder_once_and_reads_each_document_once(remote):
    url, requests = remote
    job = {"store": url, "datasets": {f"d{seed}": CARTPOLE | {"seed": seed} for seed in range(8)}}
    expected = rb.run(job)["datasets"]
    plans = len(Store(url).objects.list("plans"))
    requests.clear()
    assert rb.run(job)["datasets"] == expected
    counts = Counter(requests)
    assert [counts["LIST", folder] for folder in ("shards", "datasets", "plans", "damaged")] == [1, 1, 1, 1]
    assert [counts["GET", folder] for folder in ("shards", "datasets", "plans", "derived")] == [0, 8, plans, 16]


def test_a_new_metric_reads_each_small_shard_in_one_request(remote):
    url, requests = remote
    job = {"store": url, "datasets": {"a": CARTPOLE | {"episodes": 10}}}
    rb.run(job)
    requests.clear()
    result = rb.run(job | {"metrics": {"most": {"of": "reward", "single_episode": "max"}}})
    assert result["datasets"]["a"]["metrics"]["PERFORMANCE/most_mean"] == 1
    counts = Counter(requests)
    assert (counts["GET", "shards"], counts["PUT", "derived"]) == (5, 6)
    assert counts["GET", "derived"] <= 8  # One look for each value, two for the summary and one for the doubts.


def test_a_shard_that_another_run_wrote_after_the_listing_is_not_called_missing(tmp_path):
    store = RunStore(Store.at(tmp_path))
    assert not shard_sizes(store)
    rb.run({"store": str(tmp_path), "datasets": {"a": CARTPOLE}})
    check_shards(store, load_manifest(store, "a").entries)
    assert len(shard_sizes(store)) == 1


PATHS = st.sampled_from(["plans/a/1", "plans/a/2", "plans/a0/1", "plans/a-b/1", "plans/a/b/1", "shards/x", "runs/1"])


@given(st.lists(st.tuples(st.booleans(), PATHS, st.binary(max_size=3)), max_size=12))
def test_what_a_run_remembers_is_what_the_store_holds(tmp_path_factory, changes):
    real = LocalObjects(tmp_path_factory.mktemp("store"))
    memory = Remembering(real, keep_contents=True)

    def contents(objects, folder):
        return [(stat.path, stat.size, objects.get(stat.path, 1)) for stat in objects.list(folder)]

    for is_write, path, data in changes:
        if is_write:
            memory.create(path, data, durable=False)
        else:
            memory.delete(path)
        for folder in ("plans", "plans/a", "shards", "runs"):
            assert contents(memory, folder) == contents(real, folder)
        assert memory.parsed_listing("plans", len) == len(real.list("plans"))
    memory.close()
    real.create("plans/later", b"", durable=False)
    assert contents(memory, "plans") == contents(real, "plans")


def test_overlapped_calls_wait_together_and_answer_in_order():
    together = threading.Barrier(4, timeout=60)
    assert list(overlapped(lambda number: (together.wait(), number)[1], range(12), width=4)) == list(range(12))
    with pytest.raises(ZeroDivisionError):
        list(overlapped(lambda number: 1 / number, [1, 0, 2]))
