from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from scipy import stats
from toys import Counter, assert_same_episodes, linear

import rollbook as rb
from rollbook.tasks.rollout import seeding
from rollbook.testing import CliffPolicy, CliffWalkingWall, solve_cliff


def test_seeds_and_noise_never_change():
    """Stored datasets grow by these rules. The oracle is the same arithmetic on Python's integers."""

    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def add(key, count):
        return mix((key + count * 0x9E3779B97F4A7C15) % 2**64)

    seed, episode, step = 7, 70_000, 12
    left, right = divmod(episode, 2**16)
    for turn in range(1, 5):
        left, right = right, left ^ mix((right + add(mix(seed), turn)) % 2**64) % 2**16
    assert seeding.reset_seeds(seed, np.array([episode])).tolist() == [left << 16 | right]
    stream = add(add(mix(seed), 5), episode)
    expected = [((add(stream, (step << 24) + k) >> 12) + 0.5) / 2**52 for k in (1, 2)]
    assert seeding.noise(seeding.noise_streams(seed, np.array([episode])), np.array([step]), 2).tolist() == [expected]


def test_seeds_are_distinct_and_noise_is_independent():
    seeds = seeding.reset_seeds(0, np.arange(300_000))
    assert len(np.unique(seeds)) == len(seeds)
    assert seeds.max() < 2**32
    n = 20_000
    streams = [seeding.noise_streams(seed, np.arange(n)) for seed in (0, 1)]
    draws = np.hstack([seeding.noise(stream, np.full(n, t), 2) for stream in streams for t in (0, 1)])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(draws.T) - np.eye(8)).max() < 4 / np.sqrt(n)


def test_episodes_depend_on_nothing_but_the_seed(client):
    collect = partial(rb.rollout, "CartPole-v1", {"factory": "toys:linear"}, episodes=60, seed=3)
    reference = collect(threads=1)
    for options in ({"threads": 4, "episodes_per_shard": 13}, {"num_envs": 1}, {"num_envs": 7}, {"cluster": client}):
        assert_same_episodes(reference, collect(**options))
    assert not set(collect(seed=4).load()["seed"]) & set(reference.load()["seed"])


@pytest.mark.parametrize(
    ("env_id", "policy"), [("CartPole-v1", linear(8.0)), ("Pendulum-v1", "random"), ("Taxi-v4", "random")]
)
def test_each_episode_replays_in_a_plain_loop(env_id, policy):
    env = gym.make(env_id)
    for episode in rb.rollout(env_id, policy, episodes=6, num_envs=4, episodes_per_shard=6):
        obs, _ = env.reset(seed=int(episode["seed"]))
        for t, action in enumerate(episode["action"]):
            np.testing.assert_array_equal(obs, episode["obs"][t])
            obs, reward, terminated, truncated, _ = env.step(action)
            assert reward == episode["reward"][t]
            assert (terminated or truncated) == (t == episode["length"] - 1)
        np.testing.assert_array_equal(obs, episode["final_obs"])
        assert (terminated, truncated) == (episode["terminated"], episode["truncated"])


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_the_first_episodes_run_to_their_ends_whatever_their_lengths(num_envs):
    lengths = [1, 100, 7, 1, 500, 1, 1, 100, 1, 7]
    env = partial(Counter, length=lengths.__getitem__)
    data = rb.rollout(env, "random", seeds=range(10), num_envs=num_envs, episodes_per_shard=10)
    for episode, length in zip(data, lengths, strict=True):
        assert episode["obs"].tolist() == [[t] for t in range(length)]
        assert episode["reward"].tolist() == list(range(1, length + 1))
        assert episode["final_obs"].tolist() == [length]


def test_infos_keep_their_values_and_their_absence():
    def info(seed, t):
        always = {
            "speed": [0, 0.7][t % 2],
            "nested": {"ok": t > 1, "pair": [t, seed]},
            "road": "wet" if seed % 2 else "dry",
        }
        return (
            always
            | {"thing": object(), "ragged": [0] * t, "maybe": t or None}
            | ({"late": 0} if (seed, t) == (5, 3) else {})
        )

    with pytest.warns(rb.RollbookWarning) as warnings:
        data, other = (
            rb.rollout(partial(Counter, info=info), "random", seeds=range(7), episodes_per_shard=n) for n in (2, 7)
        )
    assert {str(w.message).split()[1] for w in warnings} == {"info.thing", "info.ragged", "reset_info.thing"}
    assert_same_episodes(data, other)
    episode = data[5]
    assert episode["info.speed"].tolist() == [0.7, 0, 0.7]
    assert episode["info.nested.ok"].tolist() == [False, True, True]
    assert episode["info.nested.pair"].tolist() == [[1, 5], [2, 5], [3, 5]]
    assert episode["reset_info.nested.pair"].tolist() == [0, 5]
    assert data.labels["info.road"][episode["info.road"][0]] == "wet"
    assert "reset_info.maybe" not in episode
    assert np.flatnonzero(data.load()["has.info.late"]).tolist() == [17]


class Sampler(gym.Env):
    """Observes samples of a space, and reports the action that it was given."""

    def __init__(self):
        self.observation_space, self.action_space = self.space(), self.space()

    @staticmethod
    def space():
        parts = gym.spaces.Discrete(3, start=-1), gym.spaces.MultiDiscrete([2, 5]), gym.spaces.MultiBinary((2, 2))
        boxes = {"image": gym.spaces.Box(0, 255, (4, 4, 3), np.uint8), "half": gym.spaces.Box(-1, 1, (2,), np.float16)}
        return gym.spaces.Dict({**boxes, "a/b": gym.spaces.Tuple(parts)})

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 0.0, True, False, {"given": action["a/b"][1]}


def test_nested_spaces_keep_their_dtypes():
    data, env = rb.rollout(Sampler, "random", episodes=3, episodes_per_shard=3), Sampler()
    for episode in data:
        obs, _ = env.reset(seed=int(episode["seed"]))
        expected = {"image": obs["image"], "half": obs["half"]} | {
            f"a/b.{k}": part for k, part in enumerate(obs["a/b"])
        }
        for name, values in expected.items():
            np.testing.assert_array_equal(episode[f"obs.{name}"], np.asarray(values)[None], strict=True)
            assert episode[f"action.{name}"].dtype == values.dtype
        np.testing.assert_array_equal(episode["info.given"], episode["action.a/b.1"])
    assert data.to_xarray()["obs.a/b.2"].values.shape == (3, 2, 2)


def test_a_policy_cannot_change_what_is_stored():
    def vandal(obs):
        obs[:] = -1
        return np.zeros(len(obs), int)

    assert rb.rollout(Counter, vandal, episodes=1)[0]["obs"].ravel().tolist() == [0, 1, 2]


def test_one_shared_instance_runs_one_episode_at_a_time():
    instance = Counter()
    for env in (instance, lambda: instance):
        data = rb.rollout(env, "random", episodes=4, episodes_per_shard=4)
        assert data.load()["reward"].tolist() == [1, 2, 3] * 4


def test_an_endless_environment_stops_with_a_warning():
    endless = partial(Counter, length=lambda seed: -1)
    with pytest.warns(rb.RollbookWarning, match="no time limit.*10,000 steps"):
        episode = rb.rollout(endless, "random", episodes=1)[0]
    assert (episode["length"], episode["truncated"], episode["terminated"]) == (10_000, True, False)
    assert episode["obs"].ravel().tolist() == list(range(10_000))
    assert rb.rollout(endless, "random", episodes=1, max_steps=4).steps == 4


def test_drawing_from_the_global_generator_is_noticed():
    with pytest.warns(rb.RollbookWarning, match="global random generator"):
        rb.rollout(Counter, lambda obs: np.random.randint(2, size=len(obs)), episodes=4, episodes_per_shard=4)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("max_steps", [None, 2])
def test_native_episodes_are_whole_in_every_autoreset_mode(mode, max_steps):
    def make(num_envs):
        envs = [
            partial(Counter, length=lambda seed, k=k: 3 + k, info=lambda seed, t: {"t": t}) for k in range(num_envs)
        ]
        # SyncVectorEnv itself would lose a final observation that is held in a reused buffer.
        copying = [lambda env=env: gym.wrappers.TransformObservation(env(), np.copy, None) for env in envs]
        return SyncVectorEnv(copying, autoreset_mode=mode)

    data = rb.rollout(
        make, "random", episodes=9, num_envs=3, episodes_per_shard=9, vectorization="native", max_steps=max_steps
    )
    assert [len(episode["reward"]) for episode in data] == ([2] * 9 if max_steps else [3, 4, 5, 3, 4, 5, 3, 4, 5])
    for episode in data:
        steps = list(range(1, episode["length"] + 1))
        assert episode["reward"].tolist() == episode["info.t"].tolist() == steps
        assert (episode["obs"].ravel() + 1).tolist() == steps
        assert (episode["final_obs"].item(), episode["reset_info.t"]) == (steps[-1], 0)
        assert (episode["terminated"], episode["truncated"]) == (not max_steps, bool(max_steps))


def test_native_cartpole_repeats_and_agrees_with_the_plain_one():
    collect = partial(rb.rollout, "CartPole-v1", "random", episodes=1500)
    native = collect(vectorization="native")
    assert_same_episodes(native, collect(vectorization="native", threads=1))
    assert stats.ttest_ind(native.load()["length"], collect().load()["length"]).pvalue > 0.001


@pytest.mark.parametrize(
    ("epsilon", "value", "std", "length"),
    [
        (0, -2.497664, 0, 13),
        (0.2, -6.343868, 2.956, 17.055),
        (0.5, -17.523868, 7.568, 30.098),
        (0.8, -48.331457, 17.343, 83.423),
    ],
)
@pytest.mark.filterwarnings("ignore:.*exact repeats")
def test_the_cliff_solver_and_rollouts_agree(epsilon, value, std, length):
    exact = solve_cliff(epsilon, 0.99)
    assert exact.value == pytest.approx(value, abs=1e-6)
    assert (exact.std, exact.length) == pytest.approx((std, length), abs=1e-3)
    data = rb.rollout(CliffWalkingWall, CliffPolicy(epsilon), episodes=400, episodes_per_shard=400)
    returns = [episode["reward"] @ 0.99 ** np.arange(episode["length"]) for episode in data]
    assert np.mean(returns) == pytest.approx(exact.value, abs=4 * std / 20 + 1e-9)


@pytest.mark.parametrize("value", [2**63 + 1, np.longlong(-1), np.longdouble(0.5), np.float16(0.5)])
def test_an_info_of_any_number_type_is_kept(value):
    data = rb.rollout(partial(Counter, info=lambda seed, t: {"x": value}), "random", episodes=1)
    assert data[0]["info.x"].tolist() == [value] * 3


def test_an_old_gym_environment_is_refused_with_advice():
    class Old(Counter):
        def reset(self, seed=None):
            return super().reset(seed=seed)[0]

    with pytest.raises(rb.InputError, match="shimmy"):
        rb.rollout(Old, "random", episodes=1)
