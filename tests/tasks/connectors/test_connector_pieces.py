from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ragged import as_batch, lengths, make_episodes

import rollbook as rb
from rollbook import connectors as pieces
from rollbook.tasks.batches.spaces import describe, stack

share = st.sampled_from([0.0, 0.5, 0.99, 1.0])


def run(batch, *connectors, **keywords):
    return rb.LearnerConnectorPipeline(connectors)(episodes=batch, **keywords)


def discounted(rewards, gamma):
    return sum(gamma**k * reward for k, reward in enumerate(rewards))


@given(lengths, share, st.integers(1, 9))
def test_returns_equal_a_slow_loop(lengths, gamma, n):
    episodes = make_episodes(lengths)
    result = run(as_batch(episodes), pieces.AddReturnsToGo(gamma), pieces.AddNStepReturns(n, gamma))
    steps = [(e, t, min(t + n, len(e["reward"]))) for e in episodes for t in range(len(e["reward"]))]
    expected = {
        "return_to_go": [discounted(e["reward"][t:], gamma) for e, t, _ in steps],
        "n_step_return": [discounted(e["reward"][t:end], gamma) for e, t, end in steps],
        "n_step_discount": [
            0 if e["terminated"] and end == len(e["reward"]) else gamma ** (end - t) for e, t, end in steps
        ],
        "n_step_obs": [e["obs"][end] for e, _, end in steps],
    }
    for key, values in expected.items():
        np.testing.assert_allclose(result[key], values, rtol=1e-12, err_msg=key)


@given(lengths, share, share)
def test_advantages_equal_a_slow_loop_that_bootstraps_on_truncation_only(lengths, gamma, lambda_):
    episodes, expected = make_episodes(lengths), []
    for episode in episodes:
        value = episode["obs"][:, 0].astype(float)
        value[-1] *= not episode["terminated"]
        errors = episode["reward"] + gamma * value[1:] - value[:-1]
        expected += [discounted(errors[t:], gamma * lambda_) for t in range(len(errors))]
    batch = as_batch(episodes)
    result = run(batch, pieces.GeneralizedAdvantageEstimation(lambda obs: obs[:, 0], gamma, lambda_))
    np.testing.assert_allclose(result["advantage"], expected, atol=1e-12)
    np.testing.assert_allclose(result["value_target"], expected + batch["obs"][:, 0], atol=1e-12)


def test_advantages_use_the_modules_values_and_views():
    class Critic(torch.nn.Module):
        views = {"last": rb.ViewRequirement("reward", -1)}

        def compute_values(self, inputs):
            return inputs["last"].unsqueeze(1)

    batch = as_batch(make_episodes([1, 2]))
    result = run(batch, pieces.GeneralizedAdvantageEstimation(gamma=1, lambda_=0), rl_module=Critic())
    a, b, c = batch["reward"]
    np.testing.assert_allclose(result["advantage"], [a, b + b, c + c - b])


def test_one_episodes_huge_or_missing_reward_stays_in_it():
    batch = as_batch(make_episodes([2, 3, 2])).with_columns({"reward": np.array([1, 1, 1e300, np.nan, np.inf, 1, 1])})
    assert run(batch, pieces.AddReturnsToGo())["return_to_go"][[0, 1, 5, 6]].tolist() == [2, 1, 2, 1]


def test_frames_and_previous_steps():
    batch = as_batch(make_episodes([2, 1]))
    result = run(
        batch, pieces.FrameStack(2), pieces.AddPreviousActionReward(), pieces.AddColumns(), pieces.ClipRewards(0, 1)
    )
    (a, b, c), none = batch["obs"].tolist(), [0, 0]
    assert result["obs"].tolist() == [[none, a], [a, b], [none, c]]
    assert result["prev_action"].tolist() == [0, batch["action"][0], 0]
    assert result["reward"].tolist() == [1, 1, 1]


def test_flattening_equals_gymnasiums():
    spaces = gym.spaces
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    space = spaces.Dict(a=spaces.Box(0, 1, (2, 2)), b=inner, c=spaces.MultiDiscrete([2, 4], start=[1, 0]), seed=0)
    values = [space.sample() for _ in range(6)]
    columns = stack(describe(space), "obs", values[:5]) | stack(describe(space), "final_obs", values[5:])
    columns |= {"length": np.array([5]), "terminated": np.array([False]), "truncated": np.array([True])}
    batch = rb.Batch(columns, spaces={"obs": describe(space)})
    result = run(batch, pieces.FlattenObservations(), pieces.AddObservations(), pieces.AddNextObservations())
    expected = np.array([spaces.flatten(space, value) for value in values])
    np.testing.assert_array_equal(result["obs"], expected[:-1])
    np.testing.assert_array_equal(result["next_obs"], expected[1:])


def test_normalization_uses_the_whole_datasets_statistics():
    batch = as_batch(make_episodes([4, 1, 6]))
    batch["obs"][:, 1] = 0.1
    shards = SimpleNamespace(batches=lambda columns: (batch.select([place]) for place in range(3)))
    result = run(
        batch, pieces.NormalizeObservations.fit(shards), pieces.AddObservations(), pieces.AddNextObservations()
    )
    first = batch["obs"][:, 0].astype(float)
    np.testing.assert_allclose(result["obs"][:, 0], (first - first.mean()) / first.std(), atol=1e-6)
    np.testing.assert_allclose(result["obs"][:, 1], 0, atol=1e-6)
    assert result["next_obs"][-1, 0] == pytest.approx((batch["final_obs"][-1, 0] - first.mean()) / first.std())


def test_a_constant_feature_is_not_blown_up_by_its_rounding():
    batch = as_batch(make_episodes([7, 3]))
    batch = batch.with_columns({"obs": np.full((10, 2), 0.1 + 0.2), "final_obs": np.full((2, 2), 0.1 + 0.2)})
    result = run(batch, pieces.NormalizeObservations.fit(batch), pieces.AddObservations())
    np.testing.assert_allclose(result["obs"], 0, atol=1e-9)


def test_filters():
    batch = as_batch(make_episodes([1, 4, 2, 6])).with_columns({"reward": np.ones(13)})

    def kept(**conditions):
        return set(run(batch, pieces.FilterEpisodes(**conditions), pieces.AddPositions())["episode"].tolist())

    assert kept(min_return=2, max_length=4) == {1, 2}
    assert kept(terminated=False, max_return=5) == {1}
    assert kept(keep=lambda episodes: episodes.length % 2 == 1) == {0}


class Summing:
    """Its state, laid out as an LSTM's, is the sum of the observations so far."""

    views = {"obs": rb.ViewRequirement()}

    def initial_state(self, batch_size):
        return np.zeros((1, batch_size, 2), int)

    def __call__(self, inputs, state):
        return None, state + inputs["obs"]


@given(lengths, st.integers(1, 8) | st.none())
def test_sequences_equal_a_slow_loop(lengths, length):
    episodes, size = make_episodes(lengths), length or max(lengths)
    views = pieces.AddViews({"start": rb.ViewRequirement("obs", repeat_mode="only_first")})
    result = run(
        as_batch(episodes), pieces.AddColumns("reward"), views, pieces.PadSequences(length), rl_module=Summing()
    )
    starts = [(episode, t) for episode in episodes for t in range(0, len(episode["reward"]), size)]
    rewards = [episode["reward"][t : t + size].tolist() for episode, t in starts]
    assert result["reward"].tolist() == [row + [0] * (size - len(row)) for row in rewards]
    assert result["sequence_length"].tolist() == list(map(len, rewards))
    np.testing.assert_array_equal(result["mask"], result["reward"] > 0)
    np.testing.assert_array_equal(result["start"], [episode["obs"][t] for episode, t in starts])
    np.testing.assert_allclose(result["state_in"][:, 0], [e["obs"][:t].sum(axis=0) for e, t in starts], rtol=1e-6)


def test_tensors():
    result = run(as_batch(make_episodes([2])), pieces.AddColumns(), pieces.ToTensors())
    assert [result[key].dtype for key in ("reward", "action", "terminated")] == [torch.float32, torch.int64, torch.bool]
    with pytest.raises(rb.InputError, match="cannot use the device 'cuda:99'"):
        run(as_batch(make_episodes([2])), pieces.ToTensors("cuda:99"))
