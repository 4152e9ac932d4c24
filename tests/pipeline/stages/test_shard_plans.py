import gymnasium as gym
import numpy as np
import pytest
from toys import Counter

import rollbook as rb
from rollbook.pipeline.stages import shard_plan
from rollbook.storage.manifest import load_manifest
from rollbook.storage.store import Store


def shards(data):
    return load_manifest(Store.at(data.store), data.name).entries


def test_shards_are_cut_by_bytes(monkeypatch):
    monkeypatch.setattr(shard_plan, "SHARD_BYTES", 1_000_000)
    frame = gym.spaces.Box(0, 255, (100, 100, 3), np.uint8)
    data = rb.rollout(
        lambda: gym.wrappers.TransformObservation(Counter(), lambda _: frame.low, frame), "random", episodes=30
    )
    assert len(data) == 30
    assert max(entry.episodes for entry in shards(data)) == 8  # Each has four frames of 30,000 bytes.


def test_default_shards_reach_every_worker(client):
    sizes = [entry.episodes for entry in shards(rb.rollout("CartPole-v1", "random", episodes=41, cluster=client))]
    assert sizes == [1, 10, 10, 10, 10]


@pytest.mark.parametrize(("episodes", "largest", "simulators"), [(1000, 7, 3), (5, 100, 8), (10**6, 10**4, 1)])
def test_no_simulator_idles_and_no_shard_is_too_large(episodes, largest, simulators):
    size = shard_plan.even_size(episodes, largest, simulators)
    assert size <= largest
    assert -(-episodes // size) >= min(simulators, episodes)


def test_the_loser_of_a_race_builds_on_the_winners_plan(tmp_path):
    winner, loser = (shard_plan.ShardPlan(Store.at(tmp_path), "recipe") for _ in range(2))
    winner.extend(10, 4)
    loser.extend(13, 5)
    assert loser.ranges(13) == [range(4), range(4, 8), range(8, 10), range(10, 13)]
