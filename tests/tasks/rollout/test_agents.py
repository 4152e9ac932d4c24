"""Environments with several agents."""

import numpy as np
import pytest
from relay import Relay, assert_replays
from toys import Counter, assert_same_episodes

import rollbook as rb
from rollbook.pipeline.stages import rollouts

pytestmark = pytest.mark.slow


def job(episodes, **options):
    team = {"env": {"factory": "relay:Relay"}, "policy": "random", "episodes": episodes, **options}
    return {"store": "store", "datasets": {"team": team}}


def always(action):
    return lambda obs: np.full(len(obs), action)


@pytest.fixture(scope="module")
def team():
    return rb.rollout(Relay, "random", episodes=24, episodes_per_shard=24)


def assert_same_team(first, second):
    assert first.keys() == second.keys()
    for agent in first:
        assert_same_episodes(first[agent], second[agent])


def test_agents_that_join_late_or_leave_early_equal_a_plain_loop(team):
    assert list(team) == ["first", "judge", "second"]
    assert 0 < len(team["second"]) < len(team["judge"]) == 24
    assert_replays(Relay, team, 24)
    assert all(stay["reset_info.others"] >= 1 for stay in team["second"])
    np.testing.assert_allclose(team["first"].load()["log_prob"], np.log(1 / 3))


@pytest.mark.parametrize("options", [{"episodes_per_shard": 5, "num_envs": 2}, {"num_envs": 1, "fresh_env": False}])
def test_shard_size_and_width_change_no_episode(team, options):
    assert_same_team(team, rb.rollout(Relay, "random", episodes=24, **options))


def test_a_cluster_gives_the_same_episodes(team, client):
    assert_same_team(team, rb.rollout({"factory": "relay:Relay"}, "random", episodes=24, cluster=client))


def test_agents_with_one_policy_draw_different_noise(team):
    def actions(agent):
        batch = team[agent].load()
        return dict(zip(100 * batch["env_episode"][batch.owner] + batch["tick"], batch["action"], strict=True))

    first, second = actions("first"), actions("second")
    assert any(first[moment] != second[moment] for moment in first.keys() & second.keys())


def test_every_agent_gets_the_environments_reports(team):
    batches = [data.load() for data in team.values()]
    steps = sum(np.bincount(batch["env_episode"], batch.length, 24) for batch in batches)
    for batch in batches:
        np.testing.assert_array_equal(batch["episode.STATISTIC/crowd"], steps[batch["env_episode"]])


def test_a_name_beats_a_pattern_and_policy_covers_the_rest():
    policies = {"[fs]*": always(1), "second": always(2)}
    team = rb.rollout(Relay, lambda obs: np.full((len(obs), 1), 0.5), policies=policies, episodes=8)
    assert {agent: set(data.load()["action"].ravel()) for agent, data in team.items()} == {
        "first": {1},
        "second": {2},
        "judge": {0.5},
    }


def test_a_mapping_in_place_of_the_policy_is_by_agent():
    team = rb.rollout(Relay, {"first": always(2), "second": "random", "judge": "random"}, episodes=3)
    assert set(team["first"].load()["action"]) == {2}


def test_a_recurrent_policy_starts_afresh_when_its_agent_joins():
    class Counting:
        def initial_state(self, rows):
            return np.zeros(rows, int)

        def __call__(self, obs, state):
            return state % 3, state + 1

    batch = rb.rollout(Relay, "random", policies={"second": Counting()}, episodes=16, num_envs=2)["second"].load()
    np.testing.assert_array_equal(batch["action"], batch.time % 3)


def test_shrinking_and_growing_simulate_only_what_is_new(folder, team):
    late = team["second"].load()["env_episode"]
    for episodes, computed in [(16, 2), (3, 0), (3, 0), (7, 0), (24, 1), (11, 0), (24, 0)]:
        result = rb.run(job(episodes, episodes_per_shard=8))
        assert result["work"]["rollout"]["computed"] == computed
        counts = {name: entry["episodes"] for name, entry in result["datasets"].items()}
        expected = {"team/first": episodes, "team/judge": episodes, "team/second": (late < episodes).sum()}
        assert counts == {name: count for name, count in expected.items() if count}
    assert_same_team(team, {agent: rb.open_dataset("store", f"team/{agent}") for agent in team})


def test_a_second_run_reads_no_shard(folder, monkeypatch):
    rb.run(job(16, episodes_per_shard=8))
    first = rb.run(job(11))
    for reader in ("adopt_shard", "episodes_before", "check_recipe"):
        monkeypatch.delattr(rollouts, reader)
    assert rb.run(job(11))["datasets"] == first["datasets"]


def test_a_run_killed_between_two_agents_manifests_loses_no_agent(folder):
    first = rb.run(job(8))
    (folder / "store/datasets/team/second/1.json").unlink()
    assert rb.run(job(8))["datasets"] == first["datasets"]


def test_each_agent_has_its_metrics_and_estimates(folder):
    result = rb.run(
        job(24)
        | {
            "metrics": {"others": {"of": "info.others", "single_episode": "max", "datasets": "team/judge"}},
            "estimates": {"same": {"dataset": "team", "target": "random", "gamma": 1, "estimators": ["pdis"]}},
        }
    )
    for name, entry in result["datasets"].items():
        mean = np.mean([stay["reward"].sum() for stay in rb.open_dataset("store", name)])
        assert entry["metrics"]["PERFORMANCE/return_mean"] == pytest.approx(mean)
        assert result["estimates"][name.replace("team", "same")]["pdis"]["v_target"] == pytest.approx(mean)
        assert ("PERFORMANCE/others_mean" in entry["metrics"]) == (name == "team/judge")


def test_max_steps_truncates_every_agent_at_one_tick():
    team = rb.rollout(Relay, "random", episodes=12, max_steps=4)
    assert all(stay["tick"][-1] == 3 and stay["truncated"] for agent in ("judge", "second") for stay in team[agent])
    assert all(stay["terminated"] and not stay["truncated"] for stay in team["first"])


def test_an_agent_that_comes_back_has_an_episode_for_each_stay():
    team = rb.rollout(lambda: Relay(rejoin=True), "random", episodes=6)
    assert rb.reduce(team["first"]).result["found_unit"] == {"column": "seed", "reason": "start"}
    assert "found_unit" not in rb.reduce(team["judge"]).result
    assert team["first"].load()["env_episode"].tolist() == sorted(2 * list(range(6)))
    assert_replays(lambda: Relay(rejoin=True), team, 6)


def test_a_reward_that_belongs_to_no_step_is_warned_of():
    with pytest.warns(rb.RollbookWarning, match="did not act"):
        rb.rollout(lambda: Relay(prize=5.0), "random", episodes=8)


def test_a_failure_names_the_episode_and_tick():
    with pytest.raises(rb.RollbookError, match=r"(?s)episode 0 \(seed 7\), tick 2.*dropped the baton"):
        rb.rollout(lambda: Relay(fail_at=3), "random", seeds=[7])


@pytest.mark.parametrize(
    ("env", "policy", "options", "message"),
    [
        (Relay, "random", {"policies": {"secnod": "random"}}, "no agent 'secnod'. Did you mean 'second'"),
        (Relay, {"first": "random", "judge": "random"}, {}, "agent 'second' has no policy"),
        (Relay, {"factroy": "toys:linear"}, {}, "Did you mean 'factory'"),
        (Relay, "random", {"callbacks": dict}, "callbacks"),
        (Counter, {"first": "random"}, {}, "no PettingZoo environment"),
    ],
)
def test_a_wrong_job_is_refused_by_name(env, policy, options, message):
    with pytest.raises(rb.InputError, match=message):
        rb.rollout(env, policy, episodes=2, **options)
