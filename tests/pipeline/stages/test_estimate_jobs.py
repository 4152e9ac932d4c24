import json
import shutil
from dataclasses import replace

import known_tasks
import numpy as np
import pytest
from estimating import batch_of, by_loops, random_episodes
from known_tasks import TablePolicy, stored

import rollbook as rb
from rollbook.testing import CliffPolicy, solve_cliff

SEVEN = ["tis", "pdis", "sntis", "snpdis", "dm", "dr", "sndr"]
COLUMNS = {"target": {"prob_column": "pe"}, "q_model": {"q_column": "q", "v_column": "info.v"}}


def cliff_policy(epsilon):
    return {"factory": "rollbook.testing:CliffPolicy", "kwargs": {"epsilon": epsilon}}


def job(episodes=300, **estimate):
    walks = {"env": {"factory": "rollbook.testing:CliffWalkingWall"}, "policy": cliff_policy(0.3)}
    estimate = {"dataset": "walks", **({} if "targets" in estimate else {"target": cliff_policy(0.2)}), **estimate}
    datasets = {"walks": walks | {"episodes": episodes, "episodes_per_shard": 100}}
    return {"store": "store", "datasets": datasets, "estimates": {"new": estimate}}


def figures(entries):
    return np.array(
        [[e["v_target"], e["v_target_std"], *e["interval"], *e["delta_interval"]] for e in entries.values()]
    )


def test_a_job_prints_the_recommended_estimate_and_a_second_run_computes_nothing(cli, write, monkeypatch):
    write("job.yaml", json.dumps(job() | {"require": [{"estimate": "new", "estimator": "sndr", "at_least": -7}]}))
    first = json.loads(cli("run", "job.yaml", "--json").stdout)
    assert list(first["estimates"]["new"]) == SEVEN
    assert first["estimates"]["new"]["sndr"]["v_target"] == pytest.approx(solve_cliff(0.2, 0.99).value, abs=0.05)
    assert first["work"]["estimate"] == {"computed": 3, "reused": 0}
    assert first["estimate_details"]["new"]["dataset"] == "walks"

    monkeypatch.setattr("rollbook.pipeline.engine.session.start_scheduler", lambda *args: pytest.fail("there was work"))
    second = json.loads(cli("run", "job.yaml", "--json").stdout)
    assert second["work"]["estimate"] == {"computed": 0, "reused": 3}
    assert (second["estimates"], second["estimate_details"]) == (first["estimates"], first["estimate_details"])
    shown = cli("run", "job.yaml")
    assert shown.returncode == 0
    assert "by sndr" in shown.stdout


def test_the_behavior_as_its_own_target_gains_nothing(folder):
    for entry in rb.run(job(100, target=cliff_policy(0.3)))["estimates"]["new"].values():
        assert entry["delta_interval"][0] < 0 < entry["delta_interval"][1]


def test_what_changes_decides_what_is_computed(folder):
    def computed(*args, **changes):
        return rb.run(job(*args, **{"estimators": ["pdis"], **changes}))["work"]["estimate"]["computed"]

    assert [computed(), computed(confidence=0.9), computed(400), computed(400, gamma=0.9)] == [3, 0, 1, 4]
    assert computed(400, target=cliff_policy(0.1)) == 4
    before = rb.run(job(400))["estimates"]
    shutil.rmtree("store/derived")
    assert rb.run(job(400))["estimates"] == before


def test_shards_and_schedulers_change_only_rounding(tmp_path, client):
    batch = replace(known_tasks.cliff(), limit=25).sample(CliffPolicy(0.4).probs, 200, 0)
    whole = rb.estimate(stored(batch, tmp_path), cliff_policy(0.3)).to_dict()
    for size, cluster in ((17, None), (70, client)):
        found = rb.estimate(stored(batch, tmp_path, size), cliff_policy(0.3), cluster=cluster).to_dict()
        np.testing.assert_allclose(figures(found), figures(whole), rtol=1e-9, atol=1e-12)


def test_several_targets_share_one_scoring_and_are_ranked(tmp_path):
    data, rows = stored(known_tasks.cliff().sample(CliffPolicy(0.3).probs, 500, 0), tmp_path, 200), []

    def counted(obs):
        rows.append(len(obs))
        return CliffPolicy(0.2)(obs)

    targets = {"loose": CliffPolicy(0.35), "tight": counted, "twin": CliffPolicy(0.2), "wild": CliffPolicy(0.9)}
    results = rb.estimate(data, targets=targets)
    assert sum(rows) == data.steps
    ranks = {name: (r.details["ranking"]["rank"], r.details["ranking"]["tied_with"]) for name, r in results.items()}
    assert ranks == {"loose": (3, []), "tight": (1, ["twin"]), "twin": (1, ["tight"]), "wild": (None, [])}
    for name, alone in rb.estimate(data, CliffPolicy(0.35)).to_dict().items():
        among = results["loose"][name]
        assert {key: among[key] for key in alone if "joint" not in key}.items() <= alone.items()
        assert among["joint_interval"][0] < alone["joint_interval"][0] == alone["interval"][0]


def test_a_job_names_targets_as_members_and_shows_their_ranking(folder):
    result = rb.run(job(targets={"a": cliff_policy(0.25), "b": cliff_policy(0.2)}))
    assert [result["estimate_details"][name]["ranking"]["rank"] for name in ("new/a", "new/b")] == [2, 1]
    assert result["work"]["estimate"]["computed"] == 3
    assert "new: ranked by sndr" in repr(result)


def test_columns_stand_in_for_the_target_the_model_and_the_reward(tmp_path):
    episodes = random_episodes(0, 50)
    batch = batch_of(episodes)
    data = stored(batch.with_columns({"info.Cost": batch["reward"], "reward": 0 * batch["reward"]}), tmp_path, 20)
    result = rb.estimate(data, gamma=0.9, reward="cost", **COLUMNS)
    expected = {name: terms.mean() for name, terms in by_loops(episodes, 0.9).items()}
    assert {name: entry["v_target"] for name, entry in result.to_dict().items()} == pytest.approx(expected)
    assert list(rb.estimate(data, COLUMNS["target"]).details["skipped"]) == ["dm", "dr", "sndr"]
    with pytest.raises(rb.InputError, match="dr cannot be computed: a Q-model needs the target's probability of every"):
        rb.estimate(data, COLUMNS["target"], estimators=["pdis", "dr"])


def test_a_column_of_whole_distributions_equals_the_policy(tmp_path):
    task, behavior, target = known_tasks.random_task(0)
    batch = task.sample(behavior, 200, 0)
    data = stored(batch.with_columns({"info.new": target[batch["obs"]]}), tmp_path)
    from_column, from_policy = (rb.estimate(data, t).to_dict() for t in ({"prob_column": "new"}, TablePolicy(target)))
    np.testing.assert_allclose(figures(from_column), figures(from_policy))


def test_connectors_change_the_episodes_and_are_counted(tmp_path):
    task, behavior, target = known_tasks.random_task(0)
    batch = task.sample(behavior, 2000, 0)
    data = stored(batch, tmp_path, 500)
    result = rb.estimate(data, TablePolicy(target), gamma=0.9, connectors=[{"cut_episodes": {"max_steps": 2}}])
    assert result.details["connectors"] == {"steps_in": batch.steps, "steps_out": batch.length.clip(max=2).sum()}
    for entry in result.to_dict().values():
        assert abs(entry["v_target"] - replace(task, limit=2).value(target)) < 4 * entry["stderr"]
    longest = rb.estimate(data, "random", connectors=[{"filter_episodes": {"min_length": int(batch.length.max())}}])
    assert longest.details["episodes"] == (batch.length == batch.length.max()).sum()
    with pytest.raises(rb.InputError, match="no finished episodes"):
        rb.estimate(data, "random", connectors=[{"filter_episodes": {"min_length": 999}}])


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("pb", 0.0, "behavior probability of the logged action is 0"),
        ("pb", 1.5, "behavior probability of the logged action is 1.5"),
        ("pb", np.nan, "behavior probability of the logged action is nan"),
        ("pe", 1.5, "target probability in info.pe is 1.5"),
        ("r", np.nan, "reward is nan"),
        ("q", np.inf, "info.q is inf"),
    ],
)
def test_a_bad_number_is_refused_by_episode_and_step(tmp_path, key, value, words):
    episodes = random_episodes(0, 20)
    episodes[13] = {name: np.full(4, 0.5) for name in episodes[0]}
    episodes[13][key][2] = value
    with pytest.raises(rb.InputError, match=f"episode 13, step 2: (the )?{words}"):
        rb.estimate(stored(batch_of(episodes), tmp_path, 6), **COLUMNS)


def test_an_absent_value_is_never_read_as_zero(tmp_path):
    task, behavior, target = known_tasks.random_task(0)
    batch = task.sample(behavior, 50, 0)
    gap = np.arange(batch.steps) != batch.first_row[7]
    batch = batch.with_columns({"has.log_prob": gap, "info.cost": 1.0 * gap, "has.info.cost": gap})
    data = stored(batch, tmp_path, 20)
    assert list(rb.estimate(data, TablePolicy(target)).to_dict()) == ["dm"]
    with pytest.raises(rb.InputError, match=r"episode 7, step 0: info\.cost has no value"):
        rb.estimate(data, TablePolicy(target), reward="cost")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gamma": 1.5}, "gamma: it must be less than or equal to 1"),
        ({"horizon": 1}, "horizon: 1 is not the time limit"),
        ({"gamma": float("nan")}, "gamma"),
        ({"estimators": ["sndrr"]}, "Did you mean 'sndr'"),
        ({"reward": "rewad"}, "reward: the dataset has no column 'rewad'. Did you mean 'reward'"),
        ({"unit": "action_probs"}, "unit: action_probs must hold one value"),
        ({"targets": {"a": "random"}}, "needs `target`, or else `targets`"),
        ({"target": {"factry": "a:b"}}, "^target: unknown key 'factry'"),
        ({"target": {"prob_colum": "p"}}, "Did you mean 'prob_column'"),
        ({"q_model": {"q_column": "q"}}, "go together"),
        ({"q_model": {"type": "linear", "lr": 0.1}}, "`lr` is a setting of type: neural"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, words):
    task, behavior, _ = known_tasks.random_task(0)
    with pytest.raises(rb.InputError, match=words):
        rb.estimate(stored(task.sample(behavior, 5, 0), tmp_path), **{"target": "random", **options})


def test_real_logs_give_their_known_estimates(samples):
    walks = rb.import_logs(samples / "rllib-2.61/old_cliff_eps05.json")
    found = rb.estimate(walks, CliffPolicy(0.2))
    assert (found["pdis"]["v_target"], found["snpdis"]["v_target"]) == pytest.approx((-6.735553, -7.721101), abs=1e-5)
    assert found["dm"]["v_target"] == pytest.approx(solve_cliff(0.2, 0.99).value, abs=0.1)

    shop = rb.estimate(rb.import_logs(samples / "open-bandit/bts_men.csv", action_space={"n": 34}), "random")
    assert list(shop.to_dict()) == SEVEN
    assert shop.details["diagnostics"]["effective_sample_size"] == pytest.approx(655.7, abs=0.05)
