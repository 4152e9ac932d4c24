import hashlib
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

from rollbook import Batch, DamageError, InputError
from rollbook.storage import arrays, cache
from rollbook.storage.manifest import Manifest, dataset_versions, load_manifest, publish_manifest
from rollbook.storage.shard import describe_shard, read_shard, select_episodes, shard_path, shard_reader, write_shard
from rollbook.storage.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store.at(tmp_path / "störe one")
    store.create()
    return store


def make_episodes(lengths, seed=0):
    rng = np.random.default_rng(seed)
    episodes = []
    for length in lengths:
        count = rng.integers(0, 3, length)
        episodes.append(
            {
                "length": np.int64(length),
                "terminated": np.bool_(rng.random() < 0.5),
                "truncated": np.False_,
                "seed": np.uint64(2**63 + int(rng.integers(100))),
                "obs.image": rng.integers(0, 256, (length, 3, 2), dtype=np.uint8),
                "reward": rng.normal(size=length),
                "report.SAFETY/torque": rng.normal(size=(count.sum(), 2)).astype(np.float32),
                "count.report.SAFETY/torque": count,
            }
        )
    return episodes


def as_batch(episodes, **more):
    join = {name: np.concatenate if np.ndim(value) else np.array for name, value in episodes[0].items()}
    return Batch({name: how([episode[name] for episode in episodes]) for name, how in join.items()} | more)


def assert_holds(batch, episodes):
    assert len(batch) == len(episodes)
    for place, episode in enumerate(episodes):
        for name, values in episode.items():
            np.testing.assert_array_equal(batch.episode(place)[name], values, err_msg=name, strict=True)


@given(lengths=st.lists(st.integers(1, 9), min_size=1, max_size=8), data=st.data())
def test_any_selection_reads_back_as_written(tmp_path_factory, lengths, data):
    store, episodes = Store.at(tmp_path_factory.mktemp("store")), make_episodes(lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "CHUNK_BYTES", 64)
        entry = write_shard(store, "a", {"": as_batch(episodes)})[""]
    chosen = sorted(data.draw(st.sets(st.integers(0, len(lengths) - 1), min_size=1)))
    entry = select_episodes(store, entry, tuple((k, k + 1) for k in chosen))
    assert (entry.episodes, entry.steps) == (len(chosen), sum(lengths[k] for k in chosen))
    assert entry.unfinished == sum(not episodes[k]["terminated"] for k in chosen)
    start = data.draw(st.integers(0, len(chosen) - 1))
    assert_holds(read_shard(store, entry, within=slice(start, None)), [episodes[k] for k in chosen[start:]])


@given(sets=st.lists(st.sets(st.sampled_from(["seed", "obs", "reward", "report"])), min_size=1, max_size=5))
def test_columns_read_in_turn_are_those_read_alone(tmp_path_factory, sets):
    store = Store.at(tmp_path_factory.mktemp("store"))
    entry = write_shard(store, "a", {"": as_batch(make_episodes([3, 1, 4, 2, 5]))})[""]
    entry = select_episodes(store, entry, ((0, 2), (3, 5)))
    read = shard_reader(store, entry, slice(1, None))
    for columns in sets:
        alone = read_shard(store, entry, columns, slice(1, None))
        np.testing.assert_equal(dict(read(columns).columns), dict(alone.columns))


def test_xarray_reads_a_shard_without_rollbook(store):
    batch = as_batch(make_episodes([1, 7, 500]), **{"episode.id": np.array(["a", "é", "=1"], dtype="T")})
    entry = write_shard(store, "a", {"": batch})[""]
    path = Path(store.location, shard_path("a"))
    opened = xarray.open_zarr(f"zip::{path}")
    assert dict(opened.sizes).items() >= {"episode": 3, "step": 508}.items()
    for name, values in batch.columns.items():
        assert opened[name.replace("/", "%2F")].values.tolist() == values.tolist()
    assert entry.digest == hashlib.sha256(path.read_bytes()).hexdigest()
    assert read_shard(store, entry)["episode.id"].tolist() == ["a", "é", "=1"]


def test_racing_writers_all_go_on_from_the_stored_shard(store):
    with ThreadPoolExecutor(4) as pool:
        entries = list(
            pool.map(lambda k: write_shard(store, "a", {"": as_batch(make_episodes([k + 1], k))})[""], range(4))
        )
    assert all(entry == describe_shard(store, "a")[""] for entry in entries)
    assert not store.objects.list("tmp")


def test_no_flipped_bit_is_read_as_data(store):
    episodes = make_episodes([4, 2])
    entry = write_shard(store, "a", {"": as_batch(episodes)})[""]
    path = Path(store.location, shard_path("a"))
    intact, caught = path.read_bytes(), 0
    for place in np.random.default_rng(0).integers(len(intact), size=80):
        damaged = bytearray(intact)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        try:
            assert_holds(read_shard(store, entry), episodes)  # Some bytes, such as timestamps, hold no data.
        except DamageError:
            caught += 1
    assert caught > 20


def rewrite(store, key, change):
    """Write a valid ZIP with changed members, as a faulty or hostile tool might."""
    path = Path(store.location, shard_path(key))
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def with_metadata(**changes):
    def change(members):
        members["reward/zarr.json"] = json.dumps(json.loads(members["reward/zarr.json"]) | changes)

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: members.pop("reward/c/0"), "reward/c/0"),
        (with_metadata(codecs=[{"name": "numcodecs.pickle"}]), "does not run"),
        (with_metadata(shape=[10**12]), "above the limit"),
        (with_metadata(shape=[2]), "needs 3 rows"),
    ],
)
def test_a_shard_that_is_a_valid_zip_is_still_checked(store, change, message):
    listed = write_shard(store, "a", {"": as_batch(make_episodes([3]))})[""]
    rewrite(store, "a", change)
    with pytest.raises(DamageError):
        read_shard(store, listed)
    with pytest.raises(DamageError, match=message):
        read_shard(store, describe_shard(store, "a")[""])


def test_differing_shards_read_as_one_dataset(store):
    def shard(key, labels, **columns):
        ends = {"length": np.array([2]), "terminated": np.array([True]), "truncated": np.array([False])}
        batch = Batch(ends | {f"info.{name}": np.array(values) for name, values in columns.items()}, labels)
        return write_shard(store, key, {"": batch})[""]

    first = shard("a", {"info.road": ("wet", "dry")}, speed=[1, 2], road=[0, 1], odd=[1, 2])
    second = shard("b", {"info.road": ("ice", "wet")}, speed=[0.5, 3.0], road=[0, 1], odd=[[1], [2]], late=[0, 7])
    manifest = publish_manifest(store, Manifest.of("d", {}, [first, second]))
    batch = Batch.concatenate([part.read() for part in load_manifest(store, "d").parts(store)])
    assert batch["info.speed"].tolist() == [1, 2, 0.5, 3]
    assert [batch.labels["info.road"][code] for code in batch["info.road"]] == ["wet", "dry", "ice", "wet"]
    assert batch["has.info.late"].tolist() == [False, False, True, True]
    assert "info.odd" not in batch
    assert "info.odd is not stored" in manifest.layout.doubts[0].text


def test_only_a_changed_manifest_is_a_new_version(store):
    manifest = Manifest.of(
        "../a/b", {"seed": 0}, list(write_shard(store, "a", {"": as_batch(make_episodes([3]))}).values())
    )
    with ThreadPoolExecutor(4) as pool:
        assert {m.version for m in pool.map(lambda _: publish_manifest(store, manifest), range(8))} == {1}
    assert publish_manifest(store, replace(manifest, recipe={"seed": 1})).version == 2
    assert dataset_versions(store) == {"../a/b": [1, 2]}
    assert load_manifest(store, "../a/b", 1).recipe == {"seed": 0}
    path = Path(store.location, store.objects.list("datasets")[-1].path)
    path.write_text(path.read_text().replace('"steps": 3', '"steps": 2'))
    with pytest.raises(DamageError, match="checksum"):
        load_manifest(store, "../a/b")


def test_a_damaged_cached_result_counts_as_absent(store):
    value = {"sums": np.arange(6.0).reshape(2, 3), "nan": float("nan"), "names": np.array(["a"], dtype="T")}
    np.testing.assert_equal(cache.save(store, "k", value), value)
    np.testing.assert_equal(cache.save(store, "k", "later"), value)
    path = Path(store.location, cache.derived_path("k"))
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    with pytest.raises(KeyError):
        cache.load(store, "k")
    assert cache.save(store, "k", "later") == cache.load(store, "k") == "later"


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "store.json").write_text('{"format": "rollbook", "version": 2}')
    with pytest.raises(InputError, match="format rollbook 2"):
        Store.at(tmp_path)
