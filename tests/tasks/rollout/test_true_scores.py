"""Set-ups that falsify a score give the right number, or a message that names the cause."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from toys import Counter, assert_same_episodes, linear

import rollbook as rb
from rollbook.storage.manifest import load_manifest
from rollbook.storage.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


@pytest.fixture
def collect(folder, monkeypatch):
    """A rollout's episodes, and the notes in its manifest."""
    monkeypatch.setattr("rollbook.pipeline.stages.rollouts._CHECK_SECONDS", 1e6)  # However slow the machine is.

    def collect(env, policy="random", **options):
        data = rb.rollout(env, policy, store="runs", **options)
        return data.load(), load_manifest(Store.at("runs"), "default").layout.notes

    return collect


def wrapped(name, *wrappers):
    return {"id": name, "wrappers": [f"gymnasium.wrappers:{wrapper}" for wrapper in wrappers]}


def returns(batch, column="reward"):
    return np.add.reduceat(batch[column], batch.first_row)


def test_normalized_rewards_keep_the_raw_ones(collect):
    plain, _ = collect("Pendulum-v1", episodes=3)
    batch, notes = collect(wrapped("Pendulum-v1", "NormalizeReward"), episodes=3)
    assert batch["raw_reward"].tolist() == plain["reward"].tolist()
    assert "raw_return" in notes["warnings"]["wrapped rewards"]


def test_a_shard_whose_rewards_are_unchanged_has_raw_rewards_too(collect):
    def make():
        return gym.wrappers.ClipReward(Counter(length=lambda seed: seed + 1), 0, 1)

    batch, _ = collect(make, seeds=[0, 2], episodes_per_shard=1)
    assert (batch["reward"].tolist(), batch["raw_reward"].tolist()) == ([1, 1, 1, 1], [1, 1, 2, 3])


def test_wrappers_that_leave_the_score_alone_get_no_warning(collect):
    def make():
        limited = gym.wrappers.TimeLimit(Counter(length=lambda seed: -1), 6)
        return gym.wrappers.MaxAndSkipObservation(limited, 2)

    batch, notes = collect(make, episodes=2)
    assert (batch["reward"].tolist(), notes["warnings"]) == ([3, 7, 11] * 2, {})
    assert "raw_reward" not in batch


def test_a_wrapper_that_ends_episodes_is_named_and_a_borrowed_environment_is_left_as_it_was(collect):
    class StopsEarly(gym.Wrapper):
        def step(self, action):
            obs, reward, _, truncated, info = self.env.step(action)
            return obs, reward, reward == 2, truncated, info

    env = StopsEarly(Counter())
    assert list(collect(env, episodes=2)[1]["warnings"]) == ["wrapped endings"]
    assert "step" not in vars(env.unwrapped)


@pytest.mark.parametrize("num_envs", [1, 4, 16])
def test_a_running_normalizer_is_found(collect, num_envs):
    env = wrapped("CartPole-v1", "NormalizeObservation")
    _, notes = collect(env, linear(), episodes=16, num_envs=num_envs, episodes_per_shard=16, max_steps=30)
    [doubt] = notes["warnings"].values()
    assert "carries state from one episode into the next" in doubt
    assert "NormalizeObservation" in doubt


class TakesTurns(gym.Env):
    """Takes its ten starts in turn. They look alike, and the last five pay."""

    observation_space = action_space = gym.spaces.Discrete(2)
    resets = 0

    def reset(self, *, seed=None, options=None):
        self.start, self.resets = self.resets % 10, self.resets + 1
        return 0, {}

    def step(self, action):
        return 0, float(self.start >= 5), True, False, {}


def test_a_start_counter_is_found_though_no_instance_ran_twice(collect):
    batch, notes = collect(TakesTurns, episodes=10)
    assert batch["reward"].mean() == 0
    assert "not from a counter" in notes["warnings"]["environment repeats"]
    assert collect(TakesTurns, episodes=10, check=False)[1]["warnings"] == {}


def test_fresh_instances_mend_a_reset_that_leaves_something_behind(collect):
    class Tires(Counter):
        worn = 0

        def step(self, action):
            self.worn += 1
            obs, _, *rest = super().step(action)
            return obs, -self.worn, *rest

    assert "carries state" in collect(Tires, episodes=4)[1]["warnings"]["environment repeats"]
    assert collect(Tires, episodes=4, fresh_env=True)[1]["warnings"] == {}


def test_an_environment_that_ignores_its_seed_is_told_apart_from_one_that_leaks(collect):
    class Unseeded(Counter):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, np.random.default_rng().random(), *rest

    assert "does not repeat" in collect(Unseeded, episodes=4)[1]["warnings"]["environment repeats"]


class OneStep(VectorEnv):
    """Pays 1 and ends at once, and resets within that step."""

    single_observation_space = single_action_space = gym.spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs, self.zeros = num_envs, np.zeros(num_envs, int)

    def reset(self, *, seed=None, options=None):
        return self.zeros, {}

    def step(self, actions):
        return self.zeros, self.zeros + 1.0, self.zeros == 0, self.zeros == 1, {"final_obs": self.zeros + 1}


def test_an_autoreset_mode_is_not_guessed(collect, monkeypatch):
    monkeypatch.setitem(VectorEnv.metadata, "autoreset_mode", AutoresetMode.NEXT_STEP)  # As making Atari's does.
    with pytest.raises(
        rb.InputError, match="declares no autoreset_mode, and it seems to reset a slot within the ending"
    ):
        collect(OneStep, episodes=40, vectorization="native")
    monkeypatch.setattr(OneStep, "metadata", {"autoreset_mode": AutoresetMode.SAME_STEP})
    batch, notes = collect(OneStep, episodes=40, vectorization="native", max_steps=5)
    assert (returns(batch).mean(), notes["warnings"]) == (1, {})


@pytest.mark.parametrize("inside", [True, False])
def test_native_wrappers_are_seen_through(collect, inside):
    def make(num_envs):
        if inside:
            return SyncVectorEnv([lambda: gym.wrappers.ClipReward(Counter(), 0, 1)] * num_envs)
        return gym.wrappers.vector.ClipReward(SyncVectorEnv([Counter] * num_envs), 0, 1)

    batch, notes = collect(make, episodes=6, num_envs=2, vectorization="native")
    assert (returns(batch).tolist(), returns(batch, "raw_reward").tolist()) == ([3] * 6, [6] * 6)
    assert list(notes["warnings"]) == ["wrapped rewards"]


def test_a_native_normalizer_is_found(collect):
    def make(num_envs):
        return gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", num_envs))

    assert "carries state" in collect(make, episodes=8, vectorization="native")[1]["warnings"]["environment repeats"]


def test_a_native_form_with_other_spaces_says_so(collect, monkeypatch):
    class Declared(OneStep):
        metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    spec = gym.envs.registration.EnvSpec("Unlike-v0", Counter, vector_entry_point=Declared)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    doubt = collect(spec.id, episodes=2, vectorization="native")[1]["warnings"]["native form"]
    assert "obs space is Discrete(2)" in doubt


def test_batch_norm_in_training_mode_is_found(collect):
    import torch

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 2))
    shapes = ({0: torch.export.Dim("batch", min=2)},)
    torch.export.save(torch.export.export(network, (torch.zeros(3, 4),), dynamic_shapes=shapes), "net.pt2")
    batch, notes = collect("CartPole-v1", "net.pt2", episodes=8)
    assert "BatchNorm in training mode" in notes["warnings"]["policy repeats"]
    assert "log_prob" not in batch
    assert collect("CartPole-v1", network, episodes=8)[1]["warnings"] == {}  # A module is put in evaluation mode.


def test_a_q_network_from_a_factory_is_greedy_with_outputs_and_says_so_without(collect):
    import torch

    def make():  # Q-values that favor pushing with the car's speed, by very little.
        network = torch.nn.Linear(2, 3, bias=False)
        network.weight.data = torch.tensor([[0, -1.0], [0, 0], [0, 1.0]])
        return network

    _, notes = collect("MountainCar-v0", {"factory": make}, episodes=1)
    assert "read as logits (for Q-values, say `outputs: [q_values]`)" in notes["acting"]["summary"]
    batch, notes = collect("MountainCar-v0", {"factory": make, "outputs": ["q_values"]}, episodes=3)
    assert batch["action"].tolist() == np.where(batch["obs"][:, 1] > 0, 2, 0).tolist()
    assert batch["terminated"].all()
    assert (notes["acting"]["summary"], notes["warnings"]) == ("greedy, by the highest Q-value", {})


@pytest.mark.parametrize("pack", [lambda *parts: parts, lambda v, m, s: {"log_std": s, "mu": m, "value": v}])
def test_outputs_name_a_factorys_gaussian(collect, pack):
    def network(obs):
        return pack(obs[:, 0], obs[:, :1], np.log([0.5]))

    named, notes = collect("Pendulum-v1", {"object": network, "outputs": ["value", "mean", "log_std"]}, episodes=1)
    plain, _ = collect("Pendulum-v1", lambda obs: rb.Gaussian(obs[:, :1], 0.5), episodes=1)
    assert named["action"].tolist() == plain["action"].tolist()
    assert notes["acting"]["summary"] == "sampled from the policy's Gaussian; clipped to the bounds"


def test_outputs_that_mean_nothing_are_refused():
    with pytest.raises(rb.InputError, match="unclear what its outputs"):
        rb.rollout("CartPole-v1", {"object": linear(), "outputs": ["qvalues"]}, episodes=1)


@pytest.mark.parametrize("chance", [1, 0.2])
def test_a_policy_that_samples_by_itself_has_no_log_prob(collect, chance):
    def make():
        generator = np.random.default_rng(0)
        return lambda obs: np.where(generator.random(len(obs)) < chance, generator.integers(2, size=len(obs)), 0)

    batch, notes = collect("CartPole-v1", {"factory": make}, episodes=16)
    assert "samples by itself" in notes["warnings"]["policy repeats"]
    assert not {"log_prob", "action_probs"} & batch.columns.keys()


def test_unseeded_weights_are_found(collect):
    policy = {"factory": lambda: partial(linear_gaussian, np.random.default_rng().normal(size=(3, 1)))}
    assert "loaded again" in collect("Pendulum-v1", policy, episodes=1)[1]["warnings"]["policy repeats"]


def linear_gaussian(weights, obs):
    return rb.Gaussian(obs @ weights, 0.1)


class Spells(gym.Env):
    """Shows a number, and pays for counting on from it modulo 4. Episodes last 5 to 8 steps."""

    observation_space = action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first, self.time = int(self.np_random.integers(4)), 0
        return self.first, {}

    def step(self, action):
        right, self.time = (self.first + self.time) % 4, self.time + 1
        return (right + 1) % 4, float(action == right), self.time == 5 + self.first, False, {}


class Queue:
    """Plans three actions at a time for the whole batch."""

    def __init__(self):
        self.queue = []

    def __call__(self, obs):
        self.queue = self.queue or [(obs + ahead) % 4 for ahead in range(3)]
        return self.queue.pop(0)


class QueueWithReset(Queue):
    def reset(self):
        self.queue = []


def test_a_policy_with_its_own_reset_runs_in_waves(collect):
    run = partial(rb.rollout, Spells, QueueWithReset, episodes=11)
    batch, notes = collect(Spells, QueueWithReset, episodes=11, num_envs=4, episodes_per_shard=11)
    assert batch["reward"].all()
    assert notes["warnings"] == {}
    assert "reset() called before each wave" in notes["acting"]["summary"]
    assert_same_episodes(run(num_envs=1), run(num_envs=5))

    def native(num_envs):
        return SyncVectorEnv([Spells] * num_envs)

    batch, notes = collect(native, QueueWithReset, episodes=11, num_envs=4, vectorization="native", max_steps=9)
    assert (len(batch), batch["reward"].all(), notes["warnings"]) == (11, True, {})


def test_a_target_with_its_own_reset_is_scored_episode_by_episode():
    data = rb.rollout(Spells, QueueWithReset, episodes=30)
    estimate = rb.estimate(data, QueueWithReset, gamma=1, estimators=["pdis"])
    assert estimate["pdis"]["v_target"] == pytest.approx(data.steps / 30)


def test_a_policy_that_remembers_and_has_no_reset_is_found(collect):
    class Smooths:
        lean = 0.0

        def __call__(self, obs):
            self.lean = 0.9 * self.lean + obs[0, 2]
            return rb.Categorical(logits=np.tile([-self.lean, self.lean], (len(obs), 1)))

    assert "or remembers" in collect("CartPole-v1", Smooths, episodes=4, num_envs=1)[1]["warnings"]["policy repeats"]


def test_a_start_that_stable_baselines_ignores_is_refused_and_the_advice_gives_its_own_score(collect):
    from stable_baselines3 import A2C

    def make(start):
        env = Spells()
        env.action_space = gym.spaces.Discrete(3, start=start)
        return env

    model = A2C("MlpPolicy", make(-1), seed=0)
    policy = {"object": model, "deterministic": True}
    with pytest.raises(rb.InputError, match="start=-1, which Stable-Baselines3 ignores"):
        collect(partial(make, -1), policy, episodes=4)
    batch, _ = collect(partial(make, 0), policy, episodes=4)
    assert batch["action"].tolist() == model.predict(batch["obs"], deterministic=True)[0].tolist()


@pytest.mark.parametrize(
    ("env", "policy", "options", "summary"),
    [
        ("CartPole-v1", "random", {"vectorization": "native"}, "uniformly at random"),
        ("CartPole-v1", {"object": linear(), "deterministic": True}, {}, "greedy, the most likely action"),
        (
            "Taxi-v4",
            {"object": lambda obs: rb.Categorical(logits=np.ones((len(obs), 6))), "action_mask": "info.action_mask"},
            {},
            "sampled from the policy's logits; among those that info.action_mask allows",
        ),
        (
            "Pendulum-v1",
            {"object": lambda obs: obs[:, :1], "epsilon": 0.25},
            {"action_transform": "rescale"},
            "as the policy returned them; uniform with probability 0.25; stretched from [-1, 1] to the bounds",
        ),
    ],
)
def test_sound_set_ups_say_how_they_act_and_get_no_warning(collect, env, policy, options, summary):
    _, notes = collect(env, policy, episodes=20, max_steps=30, **options)
    assert (notes["acting"]["summary"], notes["warnings"]) == (summary, {})


def test_doubts_are_repeated_when_the_episodes_are_reused(folder):
    job = {"store": "runs", "datasets": {"a": {"env": wrapped("CartPole-v1", "NormalizeObservation")}}}
    job["datasets"]["a"] |= {"policy": "random", "episodes": 4}

    first, second = rb.run(job), rb.run(job)
    assert "carries state" in json.dumps(second["warnings"])
    assert (first["warnings"], second["work"]["rollout"]["computed"]) == (second["warnings"], 0)


class PlaysAgain(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self.env.reset()[0] if terminated else obs, reward, False, truncated, info


class NeverEnds(gym.vector.VectorWrapper):
    def step(self, actions):
        obs, reward, terminated, truncated, info = self.env.step(actions)
        return obs, reward, np.zeros_like(terminated), truncated, info


@pytest.mark.parametrize(
    ("make", "vectorization"),
    [
        (lambda: PlaysAgain(Counter()), "sync"),
        (lambda num_envs: SyncVectorEnv([lambda: PlaysAgain(Counter())] * num_envs), "native"),
        (lambda num_envs: NeverEnds(SyncVectorEnv([Counter] * num_envs)), "native"),
    ],
)
def test_a_wrapper_that_plays_on_after_the_end_is_named(collect, make, vectorization):
    batch, notes = collect(make, episodes=2, num_envs=2, max_steps=8, vectorization=vectorization)
    assert returns(batch).min() > 1 + 2 + 3
    assert list(notes["warnings"]) == ["hidden endings"]


@pytest.mark.parametrize("use", [rb.reduce, partial(rb.estimate, target="random", estimators="pdis")])
def test_doubts_are_repeated_when_an_opened_dataset_is_used(collect, use):
    collect(lambda: gym.wrappers.ClipReward(Counter(), 0, 1), episodes=2)
    with pytest.warns(rb.RollbookWarning, match="default: a wrapper changes the environment's rewards"):
        use(rb.open_dataset("runs", "default"))


def test_an_export_of_metrics_repeats_the_doubts(collect, cli):
    collect(lambda: gym.wrappers.ClipReward(Counter(), 0, 1), episodes=2)
    assert "warning: default: a wrapper changes" in cli("export", "runs", "default", "a.csv", "--metrics").stderr
