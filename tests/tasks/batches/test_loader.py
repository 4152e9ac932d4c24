import itertools
import pickle
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from toys import Counter

import rollbook as rb
from rollbook import connectors as pieces

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture(scope="module")
def data():
    return rb.rollout(lambda: Counter(lambda seed: 1 + seed % 9), "random", episodes=14, episodes_per_shard=5)


@pytest.fixture(scope="module")
def every_step(data):
    batch = data.load([])
    return list(zip(batch.owner.tolist(), batch.time.tolist(), strict=True))


def steps_of(batches):
    return [pair for batch in batches for pair in zip(batch["episode"].tolist(), batch["step"].tolist(), strict=True)]


@settings(max_examples=8)
@given(st.integers(1, 5), st.integers(2, 9), st.sampled_from([0.0005, 0.004, 1]))
def test_ranks_see_each_step_once_in_as_many_batches(data, every_step, ranks, size, buffer_mb):
    options = {"batch_size": size, "buffer_mb": buffer_mb, "world_size": ranks, "columns": "reward"}
    shares = [list(rb.TorchDataset(data, rank=rank, **options)) for rank in range(ranks)]
    batches = list(itertools.chain(*shares))
    assert sorted(steps_of(batches)) == every_step
    assert len(set(map(len, shares))) == 1
    assert all(len(batch["step"]) == size for share in shares for batch in share[:-2])
    assert all(torch.equal(batch["reward"], batch["step"] + 1.0) for batch in batches)


def test_persistent_workers_on_two_ranks_see_each_step_once_in_a_new_order_each_epoch(data, every_step):
    sets = [rb.TorchDataset(data, rank=rank, world_size=2) for rank in range(2)]
    loaders = [DataLoader(each, batch_size=4, num_workers=2, persistent_workers=True) for each in sets]
    orders = []
    for epoch in (0, 1, 0):
        for each in sets:
            each.set_epoch(epoch)
        orders.append(steps_of(itertools.chain(*loaders)))
        assert sorted(orders[-1]) == every_step
    assert orders[0] == orders[2] != orders[1]


def test_the_seed_decides_the_order(data, every_step):
    def order(**options):
        return steps_of(pickle.loads(pickle.dumps(rb.TorchDataset(data, batch_size=7, columns="obs", **options))))

    assert order(shuffle=False) == every_step != order(seed=1) == order(seed=1) != order(seed=2)


def test_connectors_that_filter_and_pad_still_give_each_kept_step_once(data, every_step):
    connectors = [
        pieces.FilterEpisodes(min_length=4),
        pieces.AddPositions(),
        pieces.FrameStack(2),
        pieces.PadSequences(3),
    ]
    batches = [b for rank in range(3) for b in rb.TorchDataset(data, connectors, batch_size=2, rank=rank, world_size=3)]
    real = [{key: batch[key][batch["mask"]] for key in ("episode", "step", "obs")} for batch in batches]
    assert sorted(steps_of(real)) == [(episode, step) for episode, step in every_step if (episode, 3) in every_step]
    assert all(torch.equal(rows["obs"][:, 0, 0], (rows["step"] - 1.0).clamp(min=0)) for rows in real)


def test_memory_follows_the_buffer_and_not_the_dataset():
    def wide():
        return Counter(lambda seed: 16, lambda seed, t: {"frame": np.full(8192, t, np.float32)})

    data = rb.rollout(wide, "random", episodes=64, episodes_per_shard=64)
    tracemalloc.start()
    rows = sum(len(batch["step"]) for batch in rb.TorchDataset(data, batch_size=8, columns="info.frame", buffer_mb=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 1024
    assert peak < 12 * 2**20  # The frames take 32 MiB.


def test_wrong_arguments_are_explained(data):
    with pytest.raises(rb.InputError, match="Did you mean 'reward'"):
        rb.TorchDataset(data, columns="rewards")
    with pytest.raises(rb.InputError, match="below world_size"):
        rb.TorchDataset(data, rank=1)
    first = pieces.AddViews({"first": rb.ViewRequirement("obs", repeat_mode="only_first")})
    with pytest.raises(rb.InputError, match="share their first axis"):
        list(rb.TorchDataset(data, [pieces.AddColumns(), first]))


def test_the_example_clones_its_expert(folder):
    returns = runpy.run_path(Path(__file__).parents[3] / "examples/behavior_cloning/clone.py")["main"]()
    assert returns["random"] < 50
    assert returns["clone"] > 0.8 * returns["expert"] > 350
