"""Policies that plan ahead or sample by themselves, against plain loops."""

from collections import deque

import gymnasium
import numpy as np
import pytest

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning")

HORIZON = 5

TRIAL_CALLS = 5  # Before any episode, a policy is tried once, and timed twice on each of two batches.


def plan(obs):
    """[batch, HORIZON] pushes for CartPole, which differ along the chunk."""
    return (np.sin(40 * obs[:, 2:3] + 2 * np.arange(HORIZON)) > 0).astype(int)


def drawn(obs, seeds):
    return np.array([np.random.default_rng(seed).integers(2, size=HORIZON) for seed in seeds]) | plan(obs)


def drawn_step(obs, seeds):
    return drawn(obs, seeds)[:, 0]


class Remembering:
    """Its state is the number of chunks so far."""

    def initial_state(self, batch_size):
        return np.zeros(batch_size, int)

    def __call__(self, obs, count):
        return plan(obs) ^ (count[:, None] % 3 == 2), count + 1


class Counting:
    """As Remembering, with the state inside."""

    def reset(self):
        self.count = 0

    def __call__(self, obs):
        self.count += 1
        return plan(obs) ^ (self.count % 3 == 0)


class Queued:
    def __init__(self):
        self.queue = deque()

    def reset(self):
        self.queue.clear()

    def __call__(self, obs):
        if not self.queue:
            self.queue.extend(plan(obs).T[:3])
        return self.queue.popleft()


class Watched:
    def __init__(self, policy):
        self.policy, self.sizes = policy, []

    def __call__(self, obs):
        self.sizes.append(len(obs))
        return self.policy(obs)


def actions_of(data):
    return [episode["action"].tolist() for episode in data]


def plain_loop(data, chunk, flips):
    env, episodes = gymnasium.make("CartPole-v1"), []
    for episode in data:
        obs, _ = env.reset(seed=int(episode["seed"]))
        actions, waiting, calls, is_over = [], [], 0, False
        while not is_over:
            if not waiting:
                calls += 1
                waiting = (plan(obs[None])[0, :chunk] ^ (flips and calls % 3 == 0)).tolist()
            actions.append(waiting.pop(0))
            obs, _, terminated, _, _ = env.step(actions[-1])
            is_over = terminated or len(actions) == 40
        episodes.append(actions)
    return episodes


def rollout(policy, **options):
    return rb.rollout("CartPole-v1", policy, **{"episodes": 9, "max_steps": 40, "episodes_per_shard": 9, **options})


@pytest.mark.parametrize(
    ("policy", "chunk", "flips", "pad_batch"),
    [
        (plan, 3, False, False),
        (Remembering(), 3, True, True),
        (Counting(), 3, True, True),
        (Queued(), None, False, False),
    ],
)
def test_chunks_equal_a_plain_loop(policy, chunk, flips, pad_batch):
    data = rollout({"object": policy, "chunk": chunk, "pad_batch": pad_batch}, num_envs=4)
    assert len({len(actions) for actions in actions_of(data)}) > 1
    assert actions_of(data) == plain_loop(data, 3, flips)


@pytest.fixture
def untimed(monkeypatch):
    """How many steps are timed before the first episode depends on the machine."""
    monkeypatch.setattr("rollbook.tasks.rollout.trial.Trial.run", lambda *arguments: None)


def test_only_rows_that_need_a_chunk_are_sent(untimed):
    policy = Watched(plan)
    data = rollout({"object": policy, "chunk": 4}, num_envs=4, check=False)
    assert sum(policy.sizes[TRIAL_CALLS:]) == sum(-(-len(actions) // 4) for actions in actions_of(data))


@pytest.mark.parametrize(
    ("options", "size"), [({}, 32), ({"num_envs": 2}, 2), ({"vectorization": "native", "num_envs": 7}, 7)]
)
def test_padded_batches_have_one_size_in_every_shard_and_check(options, size):
    policy = Watched(lambda obs: plan(obs)[:, 0])
    data = rollout({"object": policy, "pad_batch": True}, episodes_per_shard=5, **options)
    assert set(policy.sizes) == {size}
    assert actions_of(data) == actions_of(rollout(policy.policy, episodes_per_shard=5, **options))


def test_a_padded_target_has_one_size_and_the_same_value():
    def policy(obs):
        return rb.Categorical(logits=obs[:, 2:])

    data, watched = rollout("random"), Watched(policy)
    padded = rb.estimate(data, {"object": watched, "pad_batch": True}, gamma=1, estimators=["pdis"])
    assert set(watched.sizes) == {32}
    assert padded["pdis"] == rb.estimate(data, policy, gamma=1, estimators=["pdis"])["pdis"]


@pytest.mark.parametrize("policy", [{"object": drawn, "chunk": 2}, {"object": drawn_step, "epsilon": 0.2}])
def test_seeds_make_an_episode_depend_on_its_number_alone(policy):
    data = rollout(policy, num_envs=1, check=False)
    assert actions_of(data) == actions_of(rollout(policy, num_envs=4, episodes_per_shard=5))
    assert not {"log_prob", "action_probs"} & data[0].keys()
    same_starts = [rollout(policy, seeds=list(range(9)), seed=seed, check=False) for seed in (1, 2)]
    assert actions_of(same_starts[0]) != actions_of(same_starts[1])


def test_each_step_has_a_seed_of_its_own(untimed):
    seen = []

    def policy(obs, *, seeds):
        seen.append(seeds)
        return seeds % 2

    data = rollout(policy, check=False)
    seeds = np.concatenate(seen[TRIAL_CALLS:])
    assert len(set(seeds.tolist())) == len(seeds) == data.steps
    assert seeds.min() >= 0
    assert seeds.max() < 2**31


def test_a_torch_module_takes_seeds_and_gives_chunks_of_boxes():
    import torch

    class Network(torch.nn.Module):
        def forward(self, obs, seeds):
            generators = (torch.Generator().manual_seed(seed) for seed in seeds.tolist())
            return (
                3 * torch.stack([torch.randn(4, 1, generator=generator) for generator in generators]) + obs[:, :1, None]
            )

    policy, options = {"object": Network(), "chunk": 3}, {"episodes": 4, "max_steps": 20, "action_transform": "rescale"}
    one, many = (rb.rollout("Pendulum-v1", policy, num_envs=width, **options) for width in (1, 3))
    assert actions_of(one) == actions_of(many)


def test_the_spot_check_gives_chunks_their_views_and_masks():
    class Allowed:
        views = {"mask": rb.ViewRequirement("info.action_mask", -1), "last": rb.ViewRequirement("action", -1)}

        def __call__(self, views, seeds):
            return rb.Categorical(logits=views["mask"] * (views["last"] + seeds % 3)[:, None])

    data = rb.rollout("Taxi-v4", {"object": Allowed(), "action_mask": "info.action_mask"}, episodes=4, max_steps=20)
    assert data.steps == 80


def unseeded(obs, seeds, random=np.random.default_rng(0)):  # noqa: B008
    return random.integers(2, size=len(obs))


def seeded_once(obs, seeds):
    return np.random.default_rng(seeds[0]).integers(2, size=len(obs))


@pytest.mark.parametrize(("policy", "remedy"), [(unseeded, "from its `seeds`"), (seeded_once, "generator of its own")])
def test_a_policy_that_misuses_its_seeds_gets_a_doubt(policy, remedy):
    with pytest.warns(rb.RollbookWarning, match=remedy):
        rollout(policy)


def test_no_check_leaves_state_in_the_policy():
    policy = Queued()
    with pytest.raises(rb.RollbookError):  # After the policy has been tried, and before any episode.
        rollout(policy, callbacks=object())
    assert not policy.queue
    rollout(policy)
    assert not policy.queue


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"object": plan, "chunk": 8}, "holds only 5 actions for each row. Say `chunk: 5`"),
        ({"object": drawn_step, "chunk": 2}, "remove `chunk`"),
        ({"object": plan}, "say how many to take in `chunk`"),
        ({"object": lambda obs: rb.Categorical(logits=obs), "chunk": 2}, "must return an array of actions"),
        ({"object": lambda obs: plan(obs) + np.arange(5), "chunk": 3}, r"step [12]: it returned the action 2"),
    ],
)
def test_a_wrong_chunk_gets_the_line_that_mends_it(policy, message):
    with pytest.raises(rb.RollbookError, match=message):
        rollout(policy)


@pytest.mark.parametrize(("target", "why"), [({"object": plan, "chunk": 2}, "in chunks"), (drawn_step, "`seeds`")])
def test_such_a_policy_is_no_target(target, why):
    with pytest.raises(rb.InputError, match=f"cannot be an estimate's target: .*{why}"):
        rb.estimate(rollout("random"), target, gamma=1)
