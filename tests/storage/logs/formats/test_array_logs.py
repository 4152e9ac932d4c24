"""RLlib, Minari and flat arrays, from files that the tests write."""

import base64
import json
import os
import pickle
import zipfile

import gymnasium
import h5py
import lz4.frame
import minari
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from log_tables import by_id, contents
from minari.data_collector import EpisodeBuffer

import rollbook as rb
from rollbook.storage.logs.arrow.rllib_arrays import unpack
from rollbook.storage.logs.formats import hdf5_npz

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def packed(value, protocol=5):
    return base64.b64encode(
        lz4.frame.compress(value if isinstance(value, bytes) else pickle.dumps(value, protocol))
    ).decode()


def batch(ids, steps, ends, agents=None):
    obs = np.array(steps, np.float32)[:, None] * [1, -1]
    columns = {"eps_id": ids, "t": steps, "obs": packed(obs), "new_obs": (obs + 1).tolist(), "dones": ends}
    return columns | {
        "actions": [0] * len(ids),
        "rewards": [t + 1.0 for t in steps],
        "agent_index": agents or [0] * len(ids),
    }


def test_rllib_episodes_span_lines_and_files(write):
    first, second = 444157599796692941, 444157599796692942
    write("logs/a.json", json.dumps({"type": "SampleBatch", **batch([first, second], [0, 0], [False, False])}))
    later = {"default_policy": batch([second, first, first], [1, 1, 2], [False, False, True])}
    write("logs/b.json", json.dumps({"type": "MultiAgentBatch", "policy_batches": later}))
    data = rb.import_logs("logs")
    assert by_id(data) == {first: ([1, 2, 3], True, False), second: ([1, 2], False, False)}
    assert (data[0]["obs"].tolist(), data[0]["final_obs"].tolist()) == ([[0, 0], [1, -1], [2, -2]], [3, -1])


def test_agents_that_share_a_policy_have_episodes_of_their_own(write):
    shared = batch([5, 5, 5], [0, 0, 1], [True, False, True], agents=[0, 1, 1])
    write("log.json", json.dumps({"type": "MultiAgentBatch", "policy_batches": {"p": shared}}))
    assert by_id(rb.import_logs("log.json")["p"]) == {"5": ([1], True, False), "5/1": ([1, 2], True, False)}


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_any_plain_array_unpacks(protocol):
    cube = np.arange(24).reshape(2, 3, 4)
    for array in (cube.astype(">f4"), np.asfortranarray(cube), cube.transpose(1, 0, 2), cube[:, ::2] > 5):
        np.testing.assert_array_equal(unpack(packed(array, protocol)), array)


class Intruder:
    def __reduce__(self):
        return os.mkdir, ("intruded",)


@pytest.mark.parametrize(
    "value",
    [
        Intruder(),
        np.array([Intruder()]),
        np.array([1, "a"], dtype=object),
        [1, 2],
        b"\x80\x05\x96" + (1 << 40).to_bytes(8, "little") + b".",
        b"\x80\x05Nr\xff\xff\xff\x7f.",
    ],
    ids=["call", "call in an array", "objects", "list", "declared bytes", "declared memo"],
)
def test_a_pickle_of_anything_else_is_refused(folder, write, value):
    write("log.json", json.dumps({"type": "SampleBatch", **batch([1], [0], [True]), "obs": packed(value)}))
    with pytest.raises(rb.InputError, match=r"log\.json, row 1, column 'obs'"):
        rb.import_logs("log.json")
    assert not (folder / "intruded").exists()


def test_pickle_files_and_object_arrays_are_refused(folder):
    (folder / "log.pkl").write_bytes(pickle.dumps(Intruder()))
    np.savez("log.npz", obs=np.array([Intruder()]), actions=[0], rewards=[1.0])
    for name in ("log.pkl", "log.npz"):
        with pytest.raises(rb.InputError, match="pickle"):
            rb.import_logs(name)
    assert not (folder / "intruded").exists()


def test_rllib_episode_chunks_join_without_their_lookback(folder):
    def chunk(start, stop, lookback, kind=b""):
        def buffer(values):
            return {"data": values, "lookback": lookback}

        times = range(start - lookback, stop + 1)
        obs = [
            {b"nd": True, b"type": "<f4", b"kind": kind, b"shape": [1], b"data": np.float32(t).tobytes()} for t in times
        ]
        state = {"id_": "e", "t_started": start, "t": stop, "is_terminated": stop == 3, "is_truncated": False}
        state |= {"observations": buffer(obs), "infos": buffer([{"x": t} for t in times])}
        return msgpack.packb(state | {"actions": buffer([1] * len(times[1:])), "rewards": buffer(list(times[1:]))})

    pq.write_table(pa.table({"item": [chunk(2, 3, 1), chunk(0, 2, 0)]}), "log.parquet")
    found = contents(rb.import_logs("log.parquet"))
    assert (found["obs"], found["final_obs"], found["reward"]) == ([[0], [1], [2]], [[3]], [1, 2, 3])
    assert (found["info.x"], found["reset_info.x"], found["terminated"]) == ([1, 2, 3], [0], [True])
    pq.write_table(pa.table({"item": [chunk(0, 2, 0, b"O")]}), "log.parquet")
    with pytest.raises(rb.InputError, match=r"row 1, column 'item'.*plain numbers"):
        rb.import_logs("log.parquet")


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_dataset_that_minari_writes(folder, monkeypatch, data_format):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    env, buffers = gymnasium.make("Blackjack-v1"), []
    for seed in (1, 2, 2**63 + 5):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not steps or not steps[-1][1]:
            obs, *outcome, _ = env.step(1)
            seen.append(obs)
            steps.append(outcome)
        fields = dict(zip(("rewards", "terminations", "truncations"), map(list, zip(*steps, strict=True)), strict=True))
        buffers.append(
            EpisodeBuffer(seed=seed, observations=tuple(np.array(seen).T), actions=[1] * len(steps), **fields)
        )
    theirs = minari.create_dataset_from_buffers("cards-v0", buffers, env, data_format=data_format)
    ours = rb.import_logs("cards-v0")
    assert contents(ours)["seed"] == [1, 2, 2**63 + 5]
    for episode, original in zip(ours, theirs, strict=True):
        assert [*episode["obs.0"], episode["final_obs.0"]] == original.observations[0].tolist()
        assert episode["reward"].tolist() == original.rewards.tolist()
    assert ours.load().spaces["obs"]["type"] == "Tuple"

    path = folder / "cards-v0/data/metadata.json"
    path.write_text(path.read_text().replace('"action_space"', '"lost"'))
    with pytest.raises(rb.InputError, match="would run the code"):
        rb.import_logs("cards-v0")


@pytest.mark.parametrize("name", ["log.h5", "log.npz"])
@pytest.mark.parametrize(
    ("markers", "length", "terminated", "truncated"),
    [
        ({"terminals": [0, 1, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0]}, [2, 2, 1], [1, 0, 0], [0, 1, 0]),
        ({"terminals": [0, 1, 1, 0, 0], "episode_terminals": [0, 0, 1, 0, 1]}, [3, 2], [1, 0], [0, 1]),
        ({"episode_starts": [1, 0, 1, 1, 0]}, [2, 1, 2], [1, 1, 1], [0, 0, 0]),
    ],
)
def test_flat_arrays_end_where_their_markers_say(folder, monkeypatch, name, markers, length, terminated, truncated):
    monkeypatch.setattr(hdf5_npz, "CHUNK_BYTES", 130)  # Two rows, so that episodes cross chunks.
    obs = np.asfortranarray(np.arange(20, dtype=np.uint8).reshape(5, 2, 2))
    arrays = {
        "observations": obs,
        "actions": np.arange(5)[:, None],
        "rewards": np.arange(5.0),
        "infos/q": np.ones((5, 2)),
    }
    if name == "log.npz":
        np.savez_compressed(name, **arrays, **markers, episode_returns=[1.0])
    else:
        with h5py.File(name, "w") as file:
            file.update(arrays | markers | {"metadata/algorithm": "SAC"})
    found = contents(rb.import_logs(name))
    assert (found["length"], found["terminated"], found["truncated"]) == (length, terminated, truncated)
    assert (found["obs"], found["action"], found["info.q"]) == (obs.tolist(), [0, 1, 2, 3, 4], [[1, 1]] * 5)


def test_d3rlpy_episodes(folder):
    with h5py.File("log.h5", "w") as file:
        file["num_episodes"] = 2
        for k, steps in enumerate((3, 1)):
            file.update({f"observations_{k}": np.ones((steps, 2)), f"actions_{k}": np.ones((steps, 1), int)})
            file.update({f"rewards_{k}": np.full((steps, 1), 2.0), f"terminated_{k}": k == 0})
    assert by_id(rb.import_logs("log.h5")) == {0: ([2, 2, 2], True, False), 1: ([2], False, True)}


def test_declared_sizes_are_checked_before_anything_is_read(folder):
    with h5py.File("long.h5", "w") as file:
        file.create_dataset("rewards", (10**12,), "f4", chunks=(1024,))
    with h5py.File("linked.h5", "w") as file:
        file["rewards"] = h5py.ExternalLink("long.h5", "rewards")
    with zipfile.ZipFile("wide.npz", "w") as archive, archive.open("obs.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (2, 10**11)})
    for name, message in (("long.h5", "above the limit"), ("wide.npz", "above the limit"), ("linked.h5", "link")):
        with pytest.raises(rb.InputError, match=f"{name}.*{message}"):
            rb.import_logs(name)
