"""`on_error: record` and `reset_options`."""

import gymnasium
import numpy as np
import pytest

import rollbook as rb


class Fragile(gymnasium.Env):
    """Pays its seed on each of three steps. Seeds that end in 0 fail in reset, 1 on the first step, 2 on the last."""

    observation_space = gymnasium.spaces.Box(0, 3, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    is_broken = False

    def reset(self, *, seed=None, options=None):
        self.seed, self.time = seed, 0
        self.bonus = options["bonus"].pop() if options else 0
        self.fail_if(seed % 10 == 0)
        return np.zeros(1, np.float32), {"action_mask": [1, 1]}

    def step(self, action):
        self.time += 1
        self.fail_if((self.seed % 10, self.time) in [(1, 1), (2, 3)])
        info = {"action_mask": [1, 1], "is_success": True}
        return np.full(1, self.time, np.float32), self.seed + self.bonus, self.time == 3, False, info

    def close(self):
        self.fail_if(False)

    def fail_if(self, condition):
        if condition or self.is_broken:
            self.is_broken = True
            raise RuntimeError("the physics diverged")


class Callbacks(rb.DefaultCallbacks):
    def on_episode_end(self, *, episode, **kwargs):
        assert episode.length == 3
        episode.custom_metrics["total"] = episode.total_reward


class WithMemory:
    def reset(self):
        pass

    def __call__(self, obs):
        return np.zeros(len(obs), int)


def run(**keys):
    dataset = {"env": Fragile, "policy": "random", "seeds": list(range(25)), **keys}
    return rb.run({"store": "runs", "datasets": {"it": dataset}})["datasets"]["it"]


@pytest.mark.parametrize(
    "keys",
    [
        {"num_envs": 1, "policy": {"factory": "random", "action_mask": "info.action_mask"}},
        {"num_envs": 4, "episodes_per_shard": 25, "callbacks": Callbacks},
        {"num_envs": 3, "episodes_per_shard": 7, "policy": WithMemory},
        {"env": {"factory": Fragile, "wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"]}},
    ],
)
def test_failed_episodes_are_counted_and_left_out_of_means(folder, keys):
    with pytest.warns(rb.RollbookWarning):
        result = run(on_error="record", **keys)
    sound = [seed for seed in range(25) if seed % 10 > 2]
    assert result["metrics"]["STATISTIC/error_rate_mean"] == pytest.approx(9 / 25)
    assert result["metrics"]["PERFORMANCE/return_mean"] == pytest.approx(3 * np.mean(sound))
    assert result["metrics"]["STATISTIC/length_mean"] == 3
    assert result["metrics"]["PERFORMANCE/success_mean"] == 1
    [warning] = result["warnings"]
    assert "The means leave those out" in warning
    assert "episode 0 (seed 0): RuntimeError: the physics diverged" in warning
    episodes = list(rb.open_dataset("runs", "it"))
    assert [int(episode["seed"]) for episode in episodes] == list(range(25))
    assert [seed for seed, episode in enumerate(episodes) if not episode["episode.simulator_failed"]] == sound


def test_a_run_without_failures_is_quiet(folder):
    result = run(on_error="record", seeds=[3, 4, 5])
    assert result["metrics"]["STATISTIC/error_rate_mean"] == 0
    assert not result["warnings"]


def test_without_the_option_a_failure_names_its_episode_and_seed(folder):
    with pytest.raises(rb.RollbookError, match=r"episode 1 \(seed 12\), step 2"):
        run(seeds=[3, 12])


def test_a_simulator_that_never_resets_fails_the_run(folder):
    with pytest.raises(rb.RollbookError, match="the physics diverged"):
        run(on_error="record", seeds=[10, 20, 30])


@pytest.mark.filterwarnings("ignore:.*the simulator failed")
def test_an_estimate_on_the_survivors_is_not_trusted():
    data = rb.rollout(Fragile, "random", episodes=300, on_error="record")
    estimates = rb.estimate(data, "random", gamma=1, estimators=["pdis"])
    assert estimates["pdis"]["v_target"] == pytest.approx(np.mean([e["reward"].sum() for e in data if e["terminated"]]))
    assert estimates["pdis"]["verdict"] == "unreliable"


@pytest.mark.filterwarnings("error::rollbook.RollbookWarning")
def test_every_reset_gets_its_own_copy_of_the_options(folder):
    for bonus in (10, 20):
        result = run(seeds=[3, 4, 5], reset_options={"bonus": [bonus]}, key="same")
        assert result["metrics"]["PERFORMANCE/return_mean"] == 3 * (4 + bonus)


def test_reset_options_take_a_grid():
    options = {"reset_options": {"low": "{lean}", "high": "{lean}"}, "grid": {"lean": [0.0, 0.125]}}
    datasets = rb.rollout("CartPole-v1", "random", episodes=2, **options)
    assert {name: set(data[1]["obs"][0]) for name, data in datasets.items()} == {"lean=0.0": {0}, "lean=0.125": {0.125}}


def test_a_replay_and_a_comparison_know_the_reset_options(folder):
    def leaning(lean, **options):
        return {"env": "CartPole-v1", "policy": "random", "episodes": 5, "reset_options": {"low": lean, **options}}

    job = {"store": "runs", "datasets": {"a": leaning(0.01), "b": leaning(0.02, notes="some/file")}}
    rb.run(job)
    for source in ({}, {"env": "CartPole-v1"}, {"job": job}):
        assert rb.replay("runs", "a", episode=1, **source)["matches"]
    assert rb.replay("runs", "b", episode=1, job=job)["matches"]
    with pytest.raises(rb.InputError, match="never loads what a store names"):
        rb.replay("runs", "b", episode=1, env="CartPole-v1")
    with pytest.warns(rb.RollbookWarning, match="reset_options"):
        rb.compare("runs", "a", "b")
