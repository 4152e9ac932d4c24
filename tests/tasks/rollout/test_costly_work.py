"""Large frames, slow or served policies, and what a job leaves out of the store."""

import shutil
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rollbook as rb
from rollbook.tasks.rollout import arrangement
from rollbook.tasks.rollout.costs import Costs


class Camera(gymnasium.Env):
    """Episode `seed` has 1 + seed % 7 steps. Three of its frames fill a stored chunk."""

    observation_space = spaces.Dict(view=spaces.Box(0, 255, (330, 330, 3), np.uint8), state=spaces.Box(0, 99, (2,)))
    action_space = spaces.Discrete(2)

    def look(self):
        view = np.full((330, 330, 3), 10 * self.seed + self.time, np.uint8)
        return {"view": view, "state": np.array([self.seed, self.time], np.float32)}

    def reset(self, *, seed=None, options=None):
        self.seed, self.time = seed, 0
        return self.look(), {}

    def step(self, action):
        self.time += 1
        return self.look(), float(action), self.time > self.seed % 7, False, {"time": self.time}


def by_view(obs):
    return obs["view"][:, 0, 0, 0] % 2


@pytest.mark.parametrize("episodes_per_shard", [1, 4])
def test_frames_are_stored_whole_wherever_episodes_end(episodes_per_shard):
    batch = rb.rollout(Camera, by_view, seeds=range(8), episodes_per_shard=episodes_per_shard, check=False).load()
    expected = (10 * batch["seed"][batch.owner] + batch.time).astype(np.uint8)
    assert (batch["obs.view"] == expected[:, None, None, None]).all()


def test_a_slow_policys_batch_spans_shards():
    batches = []

    def slow(obs):
        batches.append(len(obs))
        time.sleep(0.02)
        return np.zeros(len(obs), int)

    rb.rollout("CartPole-v1", slow, episodes=12, max_steps=3, episodes_per_shard=2, check=False)
    assert batches[-3:] == [12] * 3


@pytest.mark.filterwarnings("error::rollbook.RollbookWarning")
@pytest.mark.parametrize(
    ("omit", "kept"), [(["obs.view", "info"], {"obs.state", "final_obs.state"}), ("obs", {"info.time"})]
)
def test_omitted_columns_are_seen_and_not_stored(folder, omit, kept):
    data = rb.rollout(Camera, by_view, seeds=range(6), omit=omit, store="runs")
    assert {name for name in data.columns if name.startswith(("obs", "final_obs", "info"))} == kept
    assert data[4]["action"].tolist() == [0, 1, 0, 1, 0]
    assert rb.replay("runs", "default", episode=4, env=Camera)["matches"]


def test_the_spot_check_gives_the_policy_what_was_omitted():
    def leaks(obs):
        return (obs["view"][:, 0, 0, 0] > obs["view"].mean()).astype(int)

    with pytest.warns(rb.RollbookWarning, match="depends on the other observations|acts differently"):
        rb.rollout(Camera, leaks, seeds=range(12), omit="obs.view", num_envs=4)


def test_a_native_environment_can_omit_its_observations():
    options = {"episodes": 8, "vectorization": "native", "omit": "obs"}
    with pytest.warns(rb.RollbookWarning, match="differently from call to call"):
        data = rb.rollout("CartPole-v1", lambda obs: np.random.default_rng().integers(2, size=len(obs)), **options)
    assert "obs" not in data.columns


@pytest.mark.parametrize(("omit", "message"), [("obs.veiw", "Did you mean 'obs.view'"), ("reward", "not 'reward'")])
def test_a_wrong_omit_is_refused(omit, message):
    with pytest.raises(rb.InputError, match=message):
        rb.rollout(Camera, "random", seeds=[1], omit=omit)


def test_omitting_an_info_that_never_comes_gets_a_warning():
    with pytest.warns(rb.RollbookWarning, match="no episode has info.tmie. Did you mean 'info.time'"):
        rb.rollout(Camera, "random", seeds=[1], omit="info.tmie")


@pytest.mark.filterwarnings("error::rollbook.RollbookWarning")
def test_a_job_that_would_fill_the_disk_says_so_before_it_simulates(monkeypatch):
    class Noisy(Camera):
        def look(self):
            return super().look() | {"view": np.random.default_rng(0).integers(256, size=(330, 330, 3), dtype=np.uint8)}

    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10**9))
    with pytest.raises(rb.RollbookWarning, match=r"about 1\.6 GB, and the disk has 1\.0 GB free"):
        rb.rollout(Noisy, "random", seeds=range(1000), max_steps=5)


class Served:
    """Times out on one task. It counts its steps, and the count is its action's parity."""

    def initial_state(self, rows):
        return np.zeros(rows, int)

    def __call__(self, obs, state):
        if ((obs["state"][:, 0] == 4) & (obs["state"][:, 1] == 2)).any():
            raise TimeoutError("no answer")
        return state % 2, state + 1


def test_a_policy_that_fails_on_one_task_fails_only_that_episode():
    with pytest.warns(rb.RollbookWarning, match=r"episode 4 \(seed 4\): TimeoutError: no answer"):
        batch = rb.rollout(Camera, Served(), seeds=range(7), on_error="record", omit="obs.view").load()
    assert batch.finished.tolist() == [True] * 4 + [False] + [True] * 2
    np.testing.assert_array_equal(batch["action"], batch.time % 2)


@pytest.mark.parametrize("options", [{}, {"pad_batch": True}])
def test_what_a_policy_returns_or_reports_beside_its_actions_is_stored(folder, options):
    def make():
        reporter = rb.MetricReporter("cost", "STATISTIC", "sum")

        def policy(obs):
            reporter.report(obs["state"][:, 0])
            return {"action": by_view(obs), "tokens": obs["state"].sum(axis=1)}

        return policy

    dataset = {"env": Camera, "policy": {"factory": make, **options}, "seeds": list(range(5)), "num_envs": 3}
    metrics = {"tokens": {"of": "policy.tokens", "single_episode": "sum"}}
    found = rb.run({"store": "runs", "datasets": {"a": dataset}, "metrics": metrics})["datasets"]["a"]["metrics"]
    assert found["STATISTIC/cost_mean"] == np.mean([seed * (seed + 1) for seed in range(5)])
    assert found["PERFORMANCE/tokens_mean"] == np.mean([sum(range(seed, 2 * seed + 1)) for seed in range(5)])


def test_a_report_for_a_whole_batch_is_not_stored_in_silence():
    reporter = rb.MetricReporter("seconds")

    def policy(obs):
        reporter.report(1.0)
        return by_view(obs)

    with pytest.warns(rb.RollbookWarning, match="one value for each row"):
        data = rb.rollout(Camera, policy, seeds=range(5))
    assert not [name for name in data.columns if "seconds" in name]


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
@pytest.mark.parametrize("accept", [[], ["wrapped_rewards"]])
def test_a_gate_on_changed_rewards_passes_only_if_they_are_accepted(folder, accept):
    wrapper = {"factory": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.5}}
    dataset = {
        "env": {"id": "CartPole-v1", "wrappers": [wrapper]},
        "policy": "random",
        "episodes": 30,
        "accept": accept,
    }
    gate = {"dataset": "a", "metric": "return_mean", "at_least": 1}
    assert rb.run({"store": "runs", "datasets": {"a": dataset}, "require": [gate]}).passed == bool(accept)


@pytest.mark.parametrize(
    ("costs", "episodes", "expected"),
    [
        (Costs(step_seconds=0.01, step_cpu_seconds=1e-5), 64, (32, 32)),  # It waits.
        (Costs(step_seconds=0.002, step_cpu_seconds=0.002, call_seconds=0.02, policy_cpu_share=0), 128, (128, 8)),
        (Costs(step_bytes=300_000, step_seconds=1e-4, step_cpu_seconds=1e-4, call_seconds=0.05), 48, None),
        (Costs(step_seconds=1e-4, step_cpu_seconds=1e-4, episode_steps=200), 10, None),
    ],
)
def test_hosts_go_where_they_pay(monkeypatch, costs, episodes, expected):
    monkeypatch.setattr(arrangement, "WORTH_HOSTS_SECONDS", 1.0)
    recipe = SimpleNamespace(num_envs=None, all_policies=[], policy=SimpleNamespace(load=lambda: None))
    best = arrangement.best_hosts(recipe, episodes, costs, 4, 32)
    pays = arrangement.hosts_pay(recipe, episodes, costs, best)
    assert ((best.width, best.hosts * best.groups) if pays else None) == expected
