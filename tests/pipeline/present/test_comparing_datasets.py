import json
import shutil

import intervals
import numpy as np
import pytest
from lotteries import HOSTILE, lottery, put
from scipy import stats

import rollbook as rb
from rollbook.pipeline.decide.candidates import Candidate, select
from rollbook.pipeline.decide.comparison import Comparer, Criterion
from rollbook.pipeline.results.sources import Sources
from rollbook.storage.manifest import Manifest
from rollbook.tasks.statistics.sample import Sample


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("compared")
    datasets = {"low": lottery(0.3), "high": lottery(0.7), "apart": lottery(0.7, seed=1)}
    datasets |= {"few": lottery(0.7, episodes=20), "short": lottery(0.7, max_steps=3)}
    rb.run({"datasets": datasets, "metrics": {"pushes": {"of": "action"}}}, store=path)
    return path


def returns(store, name):
    return np.array([episode["reward"].sum() for episode in rb.open_dataset(store, name)])


def decided(*args, **options):
    answer = rb.compare(*args, **options)
    return answer["comparisons"][0]["metrics"][answer["metric"]]


def test_shared_seeds_are_paired_which_narrows_the_interval(store):
    paired, apart = decided(store, "low", "high"), decided(store, "low", "apart")
    expected = intervals.of_mean(returns(store, "high") - returns(store, "low"))
    assert paired["interval"] == pytest.approx(expected)
    assert (paired["paired"], paired["verdict"]) == (True, "better")
    assert (apart["paired"], apart["verdict"]) == (False, "too close to call")
    assert np.ptp(paired["interval"]) < np.ptp(apart["interval"]) / 10
    assert decided(store, "high", "low")["verdict"] == "worse"


def test_a_smaller_dataset_is_paired_with_the_same_episodes(store):
    row = decided(store, "low", "few")
    assert row["units"] == [20, 20]
    assert row["difference"] == pytest.approx((returns(store, "few") - returns(store, "low")[:20]).mean())


def test_the_command_says_it_in_a_sentence(store, cli):
    assert cli("compare", store, "low", "high").stdout.startswith("high is better than low: mean return +0.")
    answer = json.loads(cli("compare", store, "low", "apart", "--json").stdout)
    assert answer == rb.compare(store, "low", "apart").to_dict()
    assert "more episodes each would settle it" in answer["comparisons"][0]["sentence"]


def test_only_the_return_is_called_better_unless_told(store):
    assert decided(store, "low", "high", metric="pushes")["verdict"] == "higher"
    fewer = decided(store, "low", "high", metric="PERFORMANCE/pushes_mean", better="lower")
    assert fewer["verdict"] == "worse"
    assert fewer["probability_of_improvement"] < 0.2


def test_many_policies_widen_each_interval(store):
    expected = intervals.of_mean(returns(store, "high") - returns(store, "low"), 1 - 0.05 / 3)
    assert decided(store, "low", "high", "apart")["interval"] == pytest.approx(expected)


def test_identical_policies_seldom_get_a_verdict_however_many_there_are(tmp_path):
    put(tmp_path, "any", [0.0])
    sources, rng, called = Sources.open(tmp_path), np.random.default_rng(0), []
    sources.samples = lambda manifest: {"PERFORMANCE/return": Sample(drawn[manifest.name])}
    candidates = [Candidate(name, {"": (Manifest.of(name, {}, []),)}) for name in "abcde"]
    for _ in range(200):
        drawn = {candidate.name: rng.normal(size=30) for candidate in candidates}
        pairs = Comparer(sources, candidates, Criterion()).compare_all().comparisons
        called.append(any(pair.verdict != "too close to call" for pair in pairs))
    assert np.mean(called) <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / 200)


def test_other_environments_compare_with_a_warning(store, cli):
    done = cli("compare", store, "low", "short")
    assert done.returncode == 0
    assert "different environments" in done.stderr
    assert "max_steps=3" in done.stderr


def test_deleting_derived_results_changes_nothing(store, tmp_path):
    shutil.copytree(store, tmp_path / "copy", ignore=shutil.ignore_patterns("derived"))
    assert rb.compare(tmp_path / "copy", "low", "high").to_dict() == rb.compare(store, "low", "high").to_dict()


def test_methods_are_compared_by_training_seed_at_the_last_checkpoint(tmp_path):
    rng, means = np.random.default_rng(0), {"ppo": [1.0, 3.0, 2.1], "dqn": [2.0, 4.0, 2.6]}
    for method, runs in means.items():
        for seed, mean in enumerate(runs):
            put(tmp_path, f"{method}/train_seed={seed},step=100", mean + stats.zscore(rng.normal(size=400)))
            put(tmp_path, f"{method}/train_seed={seed},step=20", [seed + (50 if method == "ppo" else 0)] * 2)
    row = decided(tmp_path, "ppo", "dqn")
    welch = intervals.of_difference(means["ppo"], means["dqn"], equal_var=False)
    assert (row["units"], row["verdict"]) == ([3, 3], "too close to call")  # Pooled episodes would give t = 15.
    assert row["interval"] == pytest.approx(welch)
    assert "more training seeds" in rb.compare(tmp_path, "ppo", "dqn")["comparisons"][0]["sentence"]
    assert decided(tmp_path, "ppo/step=20", "dqn/step=20")["difference"] == pytest.approx(-50)


def test_an_old_dataset_does_not_hide_the_sweep_that_took_its_name():
    newest_first = {name: Manifest.of(name, {}, []) for name in ("ppo/seed=0", "ppo/seed=1", "ppo")}
    assert [manifest.name for manifest in select("ppo", newest_first)] == ["ppo/seed=0", "ppo/seed=1"]
    assert [manifest.name for manifest in select("ppo", dict(reversed(newest_first.items())))] == ["ppo"]


def test_a_checkpoint_without_a_number_is_left_out(tmp_path):
    for name, value in {"seed=0,step=1": 1, "seed=1,step=1": 2, "seed=0,step=best": 9}.items():
        put(tmp_path, f"ppo/{name}", [value] * 2)
    put(tmp_path, "random", [0, 1])
    with pytest.warns(rb.RollbookWarning) as caught:
        assert decided(tmp_path, "random", "ppo")["b"] == 1.5
    assert ["step=best" in str(w.message) or "one fixed policy" in str(w.message) for w in caught] == [True, True]


def test_scenarios_that_repeat_are_paired_with_a_warning(tmp_path):
    for name, driver in (("a", {}), ("b", {"agent_policy": "IDM"})):
        recipe = {"env": {"factory": "roads:Roads", "kwargs": {"config": {"map": 1, **driver}}}}
        put(tmp_path, name, [1, 2, 3, 4], recipe=recipe, seed=np.array([7, 8, 7, 8], np.uint64))
    with pytest.warns(rb.RollbookWarning) as caught:
        assert decided(tmp_path, "a", "b")["paired"]
    assert ["only 2 seeds" in str(warning.message) for warning in caught] == [True, True]


def test_one_name_for_two_metrics_gets_a_warning(tmp_path):
    for name, how in (("a", "min"), ("b", "max")):
        metrics = {"push": {"of": "action", "single_episode": how}}
        rb.run({"datasets": {name: lottery(0.5, episodes=3)}, "metrics": metrics}, store=tmp_path)
    with pytest.warns(rb.RollbookWarning, match="push is not defined alike"):
        rb.compare(tmp_path, "a", "b")


def test_one_training_seed_says_nothing_of_the_method(tmp_path):
    put(tmp_path, "ppo/seed=0", [1, 2, 3])
    put(tmp_path, "dqn/seed=0", [2, 3, 5])
    with pytest.warns(rb.RollbookWarning, match="one training seed"):
        rb.compare(tmp_path, "ppo", "dqn")


def test_an_unknown_capture_is_not_taken_for_a_seed(tmp_path):
    for name in ("a/n=1", "a/n=2", "b/n=1", "b/n=2"):
        put(tmp_path, name, [1, 2, int(name[-1])])
    with pytest.raises(rb.InputError, match=r"a/n=2.*--unit"):
        rb.compare(tmp_path, "a", "b")
    assert decided(tmp_path, "a", "b", unit="n")["units"] == [2, 2]


def test_across_tasks_scores_are_scaled_and_trimmed(tmp_path, cli):
    scores = np.random.default_rng(1).uniform(0, 0.3, (2, 2, 4)) + np.array([0, 0.6])[:, None, None]
    for (method, task, seed), score in np.ndenumerate(scores):
        put(tmp_path, f"m{method}/task=t{task},seed={seed}", [score * 100**task] * 2)
    answer = json.loads(cli("compare", tmp_path, "m0", "m1", "--bounds=t0=0:1", "--bounds=t1=0:100", "--json").stdout)
    assert answer["comparisons"][0]["verdict"] == "better"
    for candidate, own in zip(answer["sides"].values(), scores, strict=True):
        assert candidate["value"] == pytest.approx(stats.trim_mean(own.ravel(), 0.25))
        profile = candidate["profile"]
        assert profile["share_above"] == pytest.approx([(own > level).mean() for level in profile["thresholds"]])
    assert "interquartile mean" in cli("compare", tmp_path, "m0", "m1").stdout
    with pytest.warns(rb.RollbookWarning, match="m1/task=t0 lacks 1 task.*: t1"):
        assert rb.compare(tmp_path, "m0", "m1/task=t0")["sides"]["m0"]["value"] == pytest.approx(scores[0, 0].mean())


def test_names_stay_text_and_one_episode_decides_nothing(tmp_path, cli):
    put(tmp_path, HOSTILE, [1])
    put(tmp_path, "b", [9])
    shown = cli("compare", tmp_path, HOSTILE, "b").stdout
    assert "[red]%{x}\\x1b[31m are too close to call" in " ".join(shown.split())
    assert "\x1b" not in shown
    assert "<img" not in rb.compare(tmp_path, HOSTILE, "b")._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["low"], "two or more"),
        (["low", "low"], "two or more"),
        (["low", "hihg"], "Did you mean 'high'"),
        (["low", "high", "--metric", "PERFORMANCE/pushs"], "Did you mean 'PERFORMANCE/pushes'"),
        (["low", "high", "--confidence", "95"], "such as 0.95"),
        (["low", "high", "--better", "up"], "higher or lower"),
        (["low", "high", "--bounds", "x"], "TASK=LOW:HIGH"),
    ],
)
def test_bad_input_is_explained(store, cli, arguments, message):
    done = cli("compare", store, *arguments)
    assert done.returncode == 2
    assert message in done.stderr
