import json
import os
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from troubled import attempts, shards, until, walk, write_job

import rollbook as rb
from rollbook.storage import leases
from rollbook.storage.store import Store


def flip(path, place=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if place is None else place] ^= 0x10
    path.write_bytes(data)


HARMS = {"flipped": flip, "truncated": lambda path: os.truncate(path, 300), "deleted": os.unlink}


@pytest.fixture
def verify(cli):
    def verify(*options):
        done = cli("verify", "store", "--json", *options)
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] or options else 1)
        return {kind: [f["path"] for f in report[kind]] for kind in ("damaged", "pending", "lost") if report[kind]}

    return verify


def unpublish(folder):
    """Leave the store as a run does that is killed after its last shard."""
    for name in ("datasets", "runs"):
        shutil.rmtree(folder / "store" / name)


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_named_set_aside_and_made_again(cli, folder, verify, harm):
    expected = rb.run(job := write_job(folder))["datasets"]
    shard = shards("store")[1]
    path = f"shards/{shard.name}"
    for _ in range(2):  # The first repair must leave nothing that hides the second fault.
        HARMS[harm](shard)
        assert path in cli("verify", "store").stdout
        assert verify() == {"damaged": [path]}
        if harm != "flipped":
            done = cli("run", job)
            assert (done.returncode, shard.name in done.stderr) == (1, True)
        assert verify("--repair") == {"damaged": [path]}
        assert verify() == {"pending": [path]}
        assert cli("reprocess", job).returncode == 1
        result = rb.run(job)
        assert result["work"]["rollout"] == {"computed": 1, "reused": 2}
        assert (result["datasets"], result["warnings"], verify()) == (expected, [], {})


def test_any_flipped_byte_is_caught_and_never_read_as_data(folder, verify):
    rb.run(write_job(folder))
    expected = rb.open_dataset("store", "a").to_xarray()["reward"].values.tolist()
    shard = shards("store")[0]
    for place in random.Random(0).sample(range(shard.stat().st_size), 12):
        flip(shard, place)
        assert verify() == {"damaged": [f"shards/{shard.name}"]}
        try:
            assert rb.open_dataset("store", "a").to_xarray()["reward"].values.tolist() == expected
        except rb.DamageError as error:
            assert shard.name in str(error)  # noqa: PT017
        flip(shard, place)


def test_a_shard_swapped_for_another_sound_one_is_caught(folder, verify):
    rb.run(write_job(folder))
    first, second, _ = shards("store")
    first.write_bytes(second.read_bytes())
    assert verify() == {"damaged": [f"shards/{first.name}"]}


def test_a_repair_that_changes_the_episodes_makes_a_new_version_and_says_so(cli, folder, verify):
    rb.run(job := write_job(folder, {"a": walk(noisy=True), "b": walk(noisy=True)}))
    (shard := shards("store")[0]).unlink()
    verify("--repair")
    done = cli("run", write_job(folder, {"a": walk(noisy=True)}, name="only-a.yaml"), "--json")
    assert "a: 1 of the repaired shards came out differently, so this is a new version, 2" in done.stderr
    assert verify() == {"pending": [f"shards/{shard.name}"]}  # b shares the shard.
    result = json.loads(cli("run", job, "--json").stdout)
    assert [dataset["version"] for dataset in result["datasets"].values()] == [2, 2]
    assert result["work"]["rollout"]["computed"] == 0
    assert verify("--repair") == {"lost": [f"shards/{shard.name}"]}
    assert not files(folder / "store/damaged")
    cli("prune", "store", "--delete")
    assert verify() == {}


@pytest.mark.parametrize("kind", ["datasets", "plans", "runs"])
def test_damaged_documents_are_named_and_repaired(cli, folder, verify, kind):
    expected = rb.run(job := write_job(folder))["datasets"]
    document = min((folder / "store" / kind).rglob("*.json"))
    flip(document)
    path = document.relative_to(folder / "store").as_posix()
    if kind != "runs":
        done = cli("run", job)
        assert (done.returncode, path in done.stderr, "--repair" in done.stderr) == (1, True, True)
    assert verify("--repair") == {"damaged": [path]}
    result = rb.run(job)
    assert (result["datasets"], result["work"]["rollout"]["computed"], verify()) == (expected, 0, {})


def test_a_lost_manifest_does_not_pass_for_the_smaller_version_before_it(cli, folder, verify):
    rb.run(write_job(folder, {"a": walk(8)}))
    rb.run(job := write_job(folder))
    flip(folder / "store/datasets/a/2.json")
    assert cli("prune", "store", "--delete").returncode == 1
    verify("--repair")
    assert verify() == {"pending": ["datasets/a/2.json"]}
    assert cli("reprocess", job).returncode == cli("prune", "store", "--delete").returncode == 1
    assert rb.run(job)["work"]["rollout"] == {"computed": 0, "reused": 3}
    assert verify() == {}


@pytest.mark.parametrize("sizes", [[12], [8, 12]])
def test_a_deleted_manifest_is_noticed_and_its_shards_are_kept(cli, folder, verify, sizes):
    for size in sizes:
        expected = rb.run(job := write_job(folder, {"a": walk(size)}))["datasets"]
    (folder / "store" / (path := f"datasets/a/{len(sizes)}.json")).unlink()
    assert cli("reprocess", job).returncode == (1 if sizes[1:] else 2)
    assert cli("prune", "store", "--delete").returncode == 1
    assert verify() == verify("--repair") == {"damaged": [path]}
    assert verify() == {"pending": [path]}
    result = rb.run(job)
    assert (result["datasets"], result["work"]["rollout"]["computed"], verify()) == (expected, 0, {})


def test_a_dropped_dataset_is_not_missed_until_it_has_been_made_again(cli, folder, verify):
    rb.run(write_job(folder, {"a": walk(4)}))
    rb.run(job := write_job(folder, {"a": walk(8)}))
    assert (cli("prune", "store", "--delete", "--drop", "a").returncode, verify()) == (0, {})
    assert (rb.run(job)["datasets"]["a"]["version"], verify()) == (1, {})
    (folder / "store/datasets/a/1.json").unlink()
    assert verify() == {"damaged": ["datasets/a/1.json"]}
    assert (cli("prune", "store", "--delete", "--drop", "a").returncode, verify(), shards("store")) == (0, {}, [])


def test_a_damaged_shard_that_no_manifest_lists_yet_is_repaired(cli, folder, verify):
    expected = rb.run(job := write_job(folder))["datasets"]
    unpublish(folder)
    os.truncate(shard := shards("store")[0], 300)
    assert cli("run", job).returncode == 1
    assert verify("--repair") == {"damaged": [f"shards/{shard.name}"]}
    assert rb.run(job)["datasets"] == expected


def test_a_damaged_cache_is_just_recomputed(folder, verify):
    expected = rb.run(job := write_job(folder))["datasets"]
    for path in (folder / "store/derived").iterdir():
        flip(path)
    assert verify() == {}
    result = rb.run(job)
    assert (result["datasets"], result["work"]["reduce"]["computed"]) == (expected, 3)


def test_prune_deletes_exactly_what_it_showed_and_only_when_told(cli, folder, write, verify):
    rb.run(write_job(folder, {"a": walk(noisy=True), "b": walk(4)}))
    expected = rb.run(job := write_job(folder))["datasets"]
    write("store/tmp/" + "0" * 32, "half a shard")
    write("store/tmp/notes.txt", "the user's own")
    before = files(store := folder / "store")
    shown = {file["path"] for file in json.loads(cli("prune", "store", "--json").stdout)["files"]}
    assert "Would remove 5 files" in cli("prune", "store").stdout
    assert "Would remove 1 file" in cli("prune", "store", "--keep", 2).stdout
    assert files(store) == before
    cli("prune", "store", "--delete")
    assert before - files(store) == shown
    assert len(shards(store)) == 3 + 1

    assert cli("prune", "store", "--drop", "c").returncode == 2
    cli("prune", "store", "--delete", "--cache", "--drop", "b")
    assert list(json.loads(cli("list", "store", "--json").stdout)["datasets"]) == ["a"]
    result = rb.run(job)
    assert (result["datasets"], verify()) == (expected, {})
    assert (result["work"]["rollout"]["computed"], result["work"]["reduce"]["computed"]) == (0, 3)


@contextmanager
def paused_run(folder):
    """A run that has taken up two shards which no manifest lists, and is in the middle of another."""
    dataset = walk(8, fault="wait") | {"episodes_per_shard": 1}
    rb.run(write_job(folder, {"a": dataset | {"episodes": 2}}))
    unpublish(folder)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rb.run, write_job(folder, {"a": dataset}))
        try:
            until(lambda: attempts(folder))
            yield running
        finally:
            (folder / "go").touch()


def test_prune_takes_nothing_from_under_a_running_job(cli, folder, verify):
    with paused_run(folder) as running:
        report = json.loads(cli("prune", "store", "--delete", "--json").stdout)
        status = json.loads(cli("status", "store", "--json").stdout)
    result = running.result()
    assert (report["deleted"], report["files"], report["running"]) == (False, [], [result["run"]])
    assert (status["state"], status["run"]) == ("running", result["run"])
    assert (verify(), files(folder / "store/leases")) == ({}, set())


def test_a_run_whose_shards_vanish_commits_nothing(folder):
    with paused_run(folder) as running:
        for shard in shards("store"):
            shard.unlink()
    assert isinstance(running.exception(), rb.DamageError)
    assert not files(folder / "store/datasets")


def test_a_run_waits_for_a_prune(folder):
    job, store = write_job(folder), Store.at("store")
    store.create()
    lease = leases.Lease(store, "prune-1", lambda: {"kind": "prune"})
    run = threading.Thread(target=rb.run, args=(job,))
    run.start()
    until(lambda: len(leases.holders(store)) == 2)
    run.join(0.5)
    assert run.is_alive()
    assert not shards("store")
    lease.release()
    run.join()
    assert len(shards("store")) == 3


def test_a_lease_ends_with_its_process_or_its_time(cli, folder, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.01)
    (store := Store.at("store")).create()
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as gone:
        leases.announce(store, "dead", {"kind": "run"}, pid=gone.pid)
    with monkeypatch.context() as patch:
        patch.setattr(leases, "_machine", lambda: "another machine")
        for name in ("far", "far-and-silent"):
            leases.announce(store, name, {"kind": "run"}, pid=gone.pid)
    os.utime(next(folder.glob("store/leases/far-and-silent.*")), (0, 0))
    assert [holder.id for holder in leases.holders(store) if holder.is_live] == ["far"]
    done = cli("status", "store", "dead")
    assert (done.returncode, "lost" in done.stdout) == (1, True)
    for number in range(9):
        leases.announce(store, f"dead-{number}", {"kind": "run"}, pid=gone.pid)
    assert [holder.id for holder in leases.live_holders(store)] == ["far"]
    assert len(leases.holders(store)) == 1 + leases.KEPT_DEAD
    leases.revoke(store, "far")
    cli("prune", "store", "--delete")
    assert leases.holders(store) == []


def test_a_lease_is_renewed_with_its_progress(folder, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.001)
    store, counter = Store.at("store"), iter(range(10**9))
    lease = leases.Lease(store, "run", lambda: {"kind": "run", "count": next(counter)})
    until(lambda: leases.holders(store)[0].about["count"] > 10)
    assert len(store.objects.list("leases")) <= 4
    lease.release()
    assert leases.holders(store) == []
