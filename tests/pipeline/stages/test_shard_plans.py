import gc
import time
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from toys import Counter

import rollbook as rb
from rollbook.pipeline.stages import shard_plan
from rollbook.storage.manifest import load_manifest
from rollbook.storage.store import Store
from rollbook.tasks.rollout import arrangement, costs
from rollbook.tasks.rollout.task import Produced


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
    sizes = shard_plan.even_sizes(episodes, largest, simulators)
    assert max(sizes) <= largest
    assert len(sizes) >= min(simulators, episodes)
    assert sum(sizes[:-1]) < episodes <= sum(sizes)


def test_the_loser_of_a_race_builds_on_the_winners_plan(tmp_path):
    winner, loser = (shard_plan.ShardPlan(Store.at(tmp_path), "recipe") for _ in range(2))
    winner.extend(10, 4)
    loser.extend(13, 5)
    assert loser.ranges(13) == [range(4), range(4, 8), range(8, 10), range(10, 13)]


def test_a_slow_policy_gets_all_its_episodes_in_each_call():
    batches = []

    def slow(obs):
        batches.append(len(obs))
        time.sleep(0.1)
        return np.zeros(len(obs), int)

    data = rb.rollout("CartPole-v1", slow, episodes=6, max_steps=5, check=False)
    assert len(shards(data)) == 1
    assert batches[-5:] == [6] * 5


@pytest.mark.parametrize(
    ("call", "row", "step", "full_batch"),
    [(0.1, 0.001, 0.003, 100), (0.1, 0, 0, 256), (0.001, 0, 0, 0), (0, 0.01, 0, 0)],
)
def test_the_cost_of_a_call_is_told_from_that_of_its_rows(monkeypatch, call, row, step, full_batch):
    spent = []
    monkeypatch.setattr(costs, "time", SimpleNamespace(perf_counter=lambda: sum(spent), thread_time=float))
    found = costs.time_policy(lambda rows: spent.append(call + rows * row), 3, 256, 1)
    assert found.call_seconds == pytest.approx(call, abs=1e-12)
    assert arrangement.full_batch(found, step) == pytest.approx(full_batch, abs=1)


@pytest.mark.parametrize("timed_call", [1e-4, 1e-3])
def test_a_narrow_pilot_does_not_make_episodes_look_dear_or_free(timed_call):
    # Four episodes of 500 steps, at 0.1 ms a call and 0.05 ms a row, after 3 ms of building.
    pilot = Produced(
        {}, run_seconds=0.153, cpu_seconds=0.153, build_seconds=0.003, acting_seconds=0.05, width=4, calls=500
    )
    cost = shard_plan.ShardCost.of(pilot, 4, costs.Costs(call_seconds=timed_call))
    assert (cost.fixed_seconds, cost.seconds_each, cost.cpu_seconds_each) == pytest.approx((0.053, 0.025, 0.025))


def test_only_full_garbage_collections_are_timed():
    callbacks = list(gc.callbacks)
    gc.collect()  # So that none falls due by itself.
    with costs.timing_full_collections() as seconds:
        gc.collect(0)
        gc.collect()
    assert len(seconds) == 1
    assert seconds[0] > 0
    assert gc.callbacks == callbacks


@pytest.mark.parametrize(("count", "workers", "num_envs"), [(1, 4, None), (6, 4, 1000), (64, 2, 10), (7, 3, None)])
def test_every_shard_is_in_one_task_and_every_worker_gets_a_task(count, workers, num_envs):
    planned = [range(10 * place, 10 * place + 10) for place in range(count)]
    tasks = shard_plan.tasks_of(planned, costs.Costs(is_plain=True), workers, num_envs)
    assert [shard for task in tasks for shard in task] == planned
    assert len(tasks) >= min(workers, count)
    assert max(map(len, tasks)) - min(map(len, tasks)) <= 1
