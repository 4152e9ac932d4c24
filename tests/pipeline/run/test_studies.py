"""`stop:` on real runs, against the same rule played on values that are known without the store."""

import json

import numpy as np
import pytest
import racers
from racers import payoff, racer
from racing import play

import rollbook as rb
from rollbook.tasks.rollout.seeding import reset_seeds
from rollbook.tasks.statistics.looks import Looks
from rollbook.tasks.statistics.stopping import Race

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::rollbook.RollbookWarning")]
RETURN = "PERFORMANCE/return"


def job(folder, datasets, **rule):
    rule = {"datasets": list(datasets), "until": "best"} | rule
    return {"store": str(folder / "runs"), "datasets": datasets, "stop": {"pick": rule}}


def played(skills, most):
    seeds = reset_seeds(0, np.arange(most)).tolist()
    values = {name: np.array([payoff(seed, skill) for seed in seeds]) for name, skill in skills.items()}
    return play(Race(list(skills), Looks(most)), values)


def test_a_race_drops_the_beaten_confirms_the_winner_and_is_reused(folder, cli):
    study = job(folder, {"ppo": racer("{skill}") | {"grid": {"skill": [-3, 0.5, 1]}}}, confirm=50)
    study["metrics"] = {"best": {"of": "reward", "single_episode": "max", "datasets": "ppo"}}
    (folder / "job.yaml").write_text(json.dumps(study))
    assert "simulate up to 200" in cli("run", "job.yaml", "--dry-run").stdout
    result = rb.run(study)
    stop, best = result["stop"]["pick"], "ppo/skill=1"
    assert (stop["outcome"], stop["best"]) == ("decided", best)
    assert stop["episodes"] == played({f"ppo/skill={skill}": skill for skill in (-3, 0.5, 1)}, 200)
    assert stop["episodes"]["ppo/skill=-3"] == 20 < stop["episodes"][best] == 200
    for name, count in stop["episodes"].items():
        entry = result["datasets"][name]
        assert entry["episodes"] == count
        assert entry["intervals"][f"{RETURN}_mean"] == pytest.approx(stop["candidates"][name]["interval"])
        assert np.ptp(entry["intervals"][f"{RETURN}_mean"]) > 2 * 2.1 * entry["stderr"][f"{RETURN}_mean"]

    fresh = result["datasets"]["pick.confirm"]
    assert stop["confirmed"]["interval"] == pytest.approx(fresh["intervals"][f"{RETURN}_mean"])
    assert fresh["counts"]["PERFORMANCE/best"] == 50
    seeds = [
        {int(episode["seed"]) for episode in rb.open_dataset(study["store"], name)} for name in (best, "pick.confirm")
    ]
    assert seeds[0].isdisjoint(seeds[1])

    racers.STEPS.clear()
    for again in (rb.run(study), rb.reprocess(study)):
        assert (again["stop"], again["datasets"]) == (result["stop"], result["datasets"])
        assert not racers.STEPS
        assert not any(counts["computed"] for counts in again["work"].values())
    planned = json.loads(cli("run", "job.yaml", "--dry-run", "--json").stdout)["datasets"]
    assert planned[best] == {"episodes": "reuse", "simulate": 0, "reuse": stop["episodes"][best], "metrics": "reuse"}

    pair = rb.compare(study["store"], "ppo/skill=0.5", best)["comparisons"][0]
    assert pair["verdict"] == "better"
    assert "allows for stopping early" in pair["sentence"]
    count = stop["episodes"][best]
    gaps = [payoff(seed, 1) - payoff(seed, 0.5) for seed in reset_seeds(0, np.arange(count)).tolist()]
    assert np.ptp(pair["metrics"][RETURN]["interval"]) > 2 * 2.3 * np.std(gaps) / count**0.5


def test_stored_episodes_change_no_outcome(folder):
    study = job(folder, {"a": racer(0, 60), "b": racer(0.75, 60)})
    rb.run({key: value for key, value in study.items() if key != "stop"})
    racers.STEPS.clear()
    from_stored = rb.run(study)
    assert not racers.STEPS
    assert from_stored["stop"]["pick"]["episodes"] == played({"a": 0, "b": 0.75}, 60)


def test_a_cluster_changes_no_outcome(folder, client):
    study = job(folder, {"a": racer(0, 26), "b": racer(0.125, 26)})
    assert rb.run(study, store=folder / "other", cluster=client)["stop"] == rb.run(study)["stop"]


def test_recorded_errors_keep_the_pairs_and_are_warned_of(folder):
    study = job(folder, {"a": racer(0), "b": racer(2, breaks=True) | {"on_error": "record"}})
    with pytest.warns(rb.RollbookWarning):
        stop = rb.run(study)["stop"]["pick"]
    seeds = reset_seeds(0, np.arange(stop["episodes"]["b"])).tolist()
    kept = [payoff(seed, 2) for seed in seeds if np.random.default_rng(seed).normal() <= 1]
    assert stop["candidates"]["b"]["mean"] == pytest.approx(np.mean(kept))
    assert stop["warnings"][0].startswith(f"{len(seeds) - len(kept)} of the {len(seeds)} episodes of b")


def test_a_race_that_was_cut_short_at_its_first_look_goes_on(folder):
    rb.run({"store": str(folder / "runs"), "datasets": {"a": racer(0, 40), "b": racer(0.125, 40)}})
    rb.run({"store": str(folder / "runs"), "datasets": {"a": racer(0, 20), "b": racer(0.125, 20)}})
    stop = rb.run(job(folder, {"a": racer(0, 30), "b": racer(0.125, 30)}))["stop"]["pick"]
    assert stop["outcome"] == "undecided"
    assert stop["episodes"] == {"a": 30, "b": 30}
    truth = np.mean([payoff(seed, 0) for seed in reset_seeds(0, np.arange(30)).tolist()])
    assert stop["candidates"]["a"]["mean"] == pytest.approx(truth)


def test_a_raised_limit_makes_the_intervals_anytime(folder):
    def run(most, skill=0.001):
        return rb.run(job(folder, {"a": racer(0, most), "b": racer(skill, most)}))["stop"]["pick"]

    assert [run(most)["intervals"] for most in (20, 20, 23, 23)] == ["fixed", "fixed", "anytime", "anytime"]
    assert run(23, skill=0.002)["intervals"] == "fixed"


def test_margins_directions_and_precision(folder):
    datasets = {"a": racer(0, has_success=True), "b": racer(0.001, has_success=True)}
    assert rb.run(job(folder, datasets, margin="15%"))["stop"]["pick"]["outcome"] == "tied"
    result = rb.run(job(folder, datasets, metric="success", until={"half_width": 0.2}))
    assert result["stop"]["pick"]["outcome"] == "precise"
    assert result["stop"]["pick"]["assumes"] == []
    for entry in result["datasets"].values():
        reach = np.subtract(
            entry["intervals"]["PERFORMANCE/success_mean"], entry["metrics"]["PERFORMANCE/success_mean"]
        )
        assert 0.17 < np.abs(reach).max() <= 0.2
    stop = rb.run(job(folder, {"a": datasets["a"], "c": racer(3)}, better="lower"))["stop"]["pick"]
    assert (stop["best"], stop["candidates"]["c"]["beaten_by"]) == ("a", "a")


def test_a_candidate_that_fails_leaves_the_race_undecided(folder):
    with pytest.raises(rb.RunError, match="the simulator broke") as failure:
        rb.run(job(folder, {"a": racer(0), "b": racer(0.001, breaks=True)}) | {"retries": 0})
    stop = failure.value.result["stop"]["pick"]
    assert (stop["outcome"], stop["candidates"]["b"]["status"]) == ("undecided", "failed")


@pytest.mark.parametrize(
    ("rule", "more", "message"),
    [
        ({"metric": "retrun"}, {}, "Did you mean 'return'"),
        ({"metric": "success"}, {}, "a has no 'success'|b has no 'success'"),
        ({"metric": "speed"}, {"metrics": {"speed": {"of": "info.speed"}}}, "has no column 'info.speed'"),
        ({"metric": "x"}, {"metrics": {"x": {"of": "reward", "scope": "safety"}}}, "more or less of SAFETY/x"),
        ({}, {"metrics": {"x": {"of": "reward", "unit": "seed"}}}, "independent episodes"),
        ({"datasets": "a"}, {}, "two or more"),
        ({"datasets": ["a", "c"]}, {}, "the job has no 'c'"),
        ({"datasets": ["a", "b", "a"]}, {}, "only one rule"),
        ({"until": "bets"}, {}, "must be `best`"),
        ({"until": {"half_width": 0}}, {}, "half_width"),
        ({"until": {"half_width": 1}, "confirm": 10}, {}, "goes with `until: best`"),
        ({"margin": "-2%"}, {}, "above 0"),
    ],
)
def test_a_bad_rule_is_refused_before_any_work(folder, rule, more, message):
    study = job(folder, {"a": racer(0), "b": racer(1)}) | more
    study["stop"]["pick"] |= rule
    with pytest.raises(rb.InputError, match=message):
        rb.run(study)
    assert not (folder / "runs").exists()
