"""Stores on shares with their own clocks and faults, and on disks that ignore case."""

import builtins
import errno
import os
import stat
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollbook as rb
from rollbook.pipeline.maintenance.pruning import prune_store
from rollbook.pipeline.maintenance.verification import verify_store
from rollbook.storage import leases
from rollbook.storage.dataset_folders import caseless_folder, manifest_at, manifest_folder
from rollbook.storage.manifest import dataset_versions, load_manifest, publish_manifest
from rollbook.storage.objects import LocalObjects
from rollbook.storage.store import Store


@pytest.fixture
def store(tmp_path):
    (store := Store.at(tmp_path)).create()
    return store


def cartpole(episodes):
    return {"env": "CartPole-v1", "policy": "random", "max_steps": 3, "episodes": episodes, "episodes_per_shard": 9}


def fail_with(number):
    raise OSError(number, os.strerror(number))


def announce_from_afar(store, monkeypatch, name, number=0):
    with monkeypatch.context() as patch:
        patch.setattr(leases, "_machine", lambda: "another machine")
        leases.announce(store, name, {"kind": "run"}, number=number)


@pytest.mark.parametrize("skew", [-86_400, -660, 660, 86_400])
def test_a_lease_lives_and_expires_whatever_the_stores_clock_says(store, tmp_path, monkeypatch, skew):
    listed = LocalObjects.list
    monkeypatch.setattr(LocalObjects, "list", lambda *a: [replace(s, modified=s.modified + skew) for s in listed(*a)])
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.01)
    store.objects.create("shards/unpublished.zarr.zip", b"")
    announce_from_afar(store, monkeypatch, "far")
    for delete in (False, True):
        assert prune_store(store, delete=delete)["running"] == ["far"]
    assert store.objects.list("shards")

    os.utime(next(tmp_path.glob("leases/far.*")), (0, time.time() - 660))
    for delete in (False, True):
        assert prune_store(store, delete=delete)["running"] == []
    assert not store.objects.list("shards")


def test_prune_notices_a_renewal_on_a_share_that_keeps_the_writers_time(store, tmp_path, monkeypatch):
    def renew(number):
        announce_from_afar(store, monkeypatch, "slow-clock", number)
        os.utime(max(tmp_path.glob("leases/slow-clock.*")), (0, time.time() - 3600))

    renew(1)
    monkeypatch.setattr(leases, "time", SimpleNamespace(sleep=lambda seconds: renew(2)))
    assert prune_store(store, delete=True)["running"] == ["slow-clock"]


def test_a_share_that_cannot_sync_a_folder_takes_writes(store, monkeypatch):
    def failing(number):
        return lambda handle: fail_with(number) if stat.S_ISDIR(os.fstat(handle).st_mode) else None

    monkeypatch.setattr(os, "fsync", failing(errno.EINVAL))
    assert store.objects.create("a/b", b"1")
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(rb.RunError, match="Input/output error"):
        store.objects.create("a/c", b"1")


def test_a_disk_without_hard_links_is_named_as_such(store, monkeypatch):
    monkeypatch.setattr(os, "link", lambda *_: fail_with(errno.EPERM))
    with pytest.raises(rb.RunError, match="makes no hard links"):
        store.objects.create("a", b"")


@pytest.mark.parametrize(
    ("module", "name"), [(builtins, "open"), (os, "stat"), (os, "scandir"), (os, "link"), (os, "unlink")]
)
def test_a_stale_handle_is_tried_again(store, monkeypatch, module, name):
    real, failed = getattr(module, name), set()

    def stale_at_first(*paths, **options):
        if (path := str(paths[-1 if name == "link" else 0])).endswith(("/d", "/d/a")) and path not in failed:
            failed.add(path)
            fail_with(errno.ESTALE)
        return real(*paths, **options)

    monkeypatch.setattr(module, name, stale_at_first)
    objects = store.objects
    assert objects.create("d/a", b"1")
    assert ([found.path for found in objects.list("d")], objects.get("d/a")) == (["d/a"], b"1")
    objects.delete("d/a")
    assert (objects.list("d"), bool(failed)) == ([], True)


def test_a_handle_that_stays_stale_means_deleted_only_if_the_file_is_gone(store, monkeypatch):
    store.objects.create("d/there", b"1")
    with monkeypatch.context() as patch:
        patch.setattr("rollbook.storage.objects.open", lambda *_: fail_with(errno.ESTALE), raising=False)
        with pytest.raises(FileNotFoundError):
            store.objects.get("d/gone")
        with pytest.raises(rb.RunError, match="Stale"):
            store.objects.get("d/there")


def test_names_that_differ_only_in_case_share_no_folder(store, tmp_path):
    episodes = {"PPO": 1, "ppo": 2, "Ppo": 3}
    job = {"store": store.location, "datasets": {name: cartpole(count) for name, count in episodes.items()}}
    for _ in range(2):
        assert {dataset["version"] for dataset in rb.run(job)["datasets"].values()} == {1}
    assert len({path.name.lower() for path in (tmp_path / "datasets").iterdir()}) == 3
    assert (tmp_path / "datasets/PPO/1.json").exists()
    for version in (None, 1):
        assert {name: len(rb.open_dataset(tmp_path, name, version=version)) for name in episodes} == episodes

    rb.run(job | {"datasets": {"ppo": cartpole(4)}})
    prune_store(store, drop=["PPO"], delete=True)
    assert (dataset_versions(store), verify_store(store)["ok"]) == ({"Ppo": [1], "ppo": [2]}, True)


@given(st.lists(st.text("aAfF2.%/é=", min_size=1, max_size=4), min_size=2, max_size=2, unique=True))
def test_an_escaped_folder_gives_back_its_name_and_is_nobody_elses(names):
    for name in (names[0], names[0].swapcase()):
        folder = caseless_folder(name)
        assert manifest_at(f"{folder}/1.json") == manifest_at(f"{manifest_folder(name)}/1.json")
        for other in {*names, name.swapcase()} - {name}:
            assert folder.lower() not in (caseless_folder(other).lower(), manifest_folder(other).lower())


@pytest.fixture
def manifest(store):
    rb.run({"store": store.location, "datasets": {"a": cartpole(1)}})
    return load_manifest(store, "a")


def test_an_empty_folder_of_another_spelling_is_not_used(store, manifest, tmp_path, monkeypatch):
    # As on a disk that ignores case, these names lead somewhere though no folder lists them.
    (tmp_path / "datasets/PPO").mkdir()
    (tmp_path / "datasets/ppo").symlink_to("PPO")
    (tmp_path / "DATASETS").symlink_to("datasets")
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: [name for name in listdir(folder) if name != "ppo"])
    publish_manifest(store, replace(manifest, name="ppo"))
    assert not list((tmp_path / "datasets/PPO").iterdir())
    assert load_manifest(store, "ppo").name == "ppo"


def test_two_names_that_already_share_a_folder_are_told_apart(store, manifest):
    store.put_document("datasets/a/2.json", replace(manifest, name="A").to_json())
    assert (load_manifest(store, "a").name, load_manifest(store, "a").version) == ("a", 1)
    assert publish_manifest(store, manifest).version == 3
