"""Reports and comparisons speak of a store as it is now, whatever ran before."""

import numpy as np
import pytest
from lotteries import lottery, put

import rollbook as rb
from rollbook.pipeline.results.runs import run_ids
from rollbook.storage.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


def test_a_check_on_replaced_episodes_is_not_shown(folder):
    require = [{"dataset": name, "metric": "STATISTIC/length_mean", "at_least": 5} for name in "ab"]
    rb.run({"store": "runs", "datasets": {name: lottery(0.5, episodes=4) for name in "ab"}, "require": require})
    assert [check["check"][0] for check in rb.report("runs", "a")["require"]] == ["a"]
    rb.rollout(**lottery(0.5, episodes=4, max_steps=2), store="runs", name="a")
    assert [check["check"][0] for check in rb.report("runs")["require"]] == ["b"]


def test_going_back_to_an_earlier_job_brings_its_results_back(folder):
    for p in (0.4, 0.6, 0.4):
        estimate = {"dataset": "a", "target": lottery(p)["policy"], "estimators": ["pdis"]}
        result = rb.run({"store": "runs", "datasets": {"a": lottery(0.5)}, "estimates": {"e": estimate}})
    assert rb.report("runs")["estimates"] == result["estimates"]


def test_a_metric_of_labels_is_not_called_deleted(folder):
    metrics = {"weather": {"of": "info.weather", "single_episode": "last"}}
    rb.run({"store": "runs", "datasets": {"a": lottery(0.5, episodes=8)}, "metrics": metrics})
    assert rb.report("runs")["warnings"] == []


def test_a_checkpoint_that_left_its_sweep_is_warned_of(folder):
    for name in ("ppo/seed=0,step=9", "ppo/seed=1,step=9", "fixed"):
        put("runs", name, [1.0, 2.0])
    rb.reprocess({"store": "runs", "datasets": {"ppo": lottery(0)}})
    assert not any("last run" in warning for warning in rb.compare("runs", "fixed", "ppo")["warnings"])

    store = Store.at("runs")
    later = store.get_document(f"runs/{run_ids(store)[-1]}.json")
    del later["result"]["datasets"]["ppo/seed=1,step=9"]
    store.put_document("runs/9999.json", later | {"id": "9999"})
    assert "no longer has ppo/seed=1,step=9" in rb.compare("runs", "fixed", "ppo")["warnings"][0]


def test_a_single_episode_does_not_hide_the_answer(folder):
    for name, returns in {"low": [1, 2, 1, 2], "high": [8, 9, 8, 9], "smoke": [20]}.items():
        put("runs", name, returns)
    [finding] = rb.report("runs")["findings"]
    assert finding["headline"] == "high is better than low"
    assert finding["lines"][-1] == "smoke has a single episode, too few to rank."


def test_a_difference_over_shared_episodes_gives_their_means(folder):
    put("runs", "long", [1, 2, 3, 50], seed=np.arange(4, dtype="u8"))
    put("runs", "short", [2, 4, 6], seed=np.arange(3, dtype="u8"))
    [pair] = rb.compare("runs", "long", "short")["comparisons"]
    assert pair["sentence"].endswith("On those shared episodes, short has 4 and long 2.")
    with pytest.raises(TypeError, match="to_pandas"):
        rb.open_dataset("runs", "long")["reward"]


def test_a_refused_job_is_a_failure_until_it_runs_again(folder, cli):
    job = {"store": "runs", "datasets": {"a": lottery(0.5, episodes=4)}}
    rb.run(job)
    with pytest.raises(rb.InputError):
        rb.run(job | {"datasets": {"a": lottery(0.5, policy="lotteries:gone")}})
    rb.run(job | {"datasets": {"b": lottery(0.5, episodes=4)}})
    [failure] = rb.report("runs")["failures"]
    assert (failure["older"], "gone" in str(failure["errors"])) == (["a"], True)
    assert "these are from before it: a." in cli("table", "runs").stderr
    assert "these are from before it: a." in cli("compare", "runs", "a", "b").stderr
    assert rb.report("runs", "b")["failures"] == []
    rb.run(job)
    assert rb.report("runs")["failures"] == []


def test_datasets_tagged_with_a_step_form_one_curve(folder):
    tags = {f"eval-{step}-v2": {"step": step} for step in (200, 100, 1000)}
    result = rb.run({"store": "runs", "datasets": {n: lottery(0.5, episodes=4, tags=own) for n, own in tags.items()}})
    [curves] = rb.report("runs")["curves"]["PERFORMANCE/return"].values()
    assert {name: [point["step"] for point in own] for name, own in curves.items()} == {"eval-*-v2": [100, 200, 1000]}
    assert result.to_pandas()["step"].tolist() == [200, 100, 1000]


def test_compare_says_when_methods_trained_for_different_lengths(folder):
    for name in ("a/seed=0,step=1M", "a/seed=1,step=1M", "a/seed=0,step=50k", "a/seed=1,step=50k", "b/seed=0,step=50k"):
        put("runs", name, [len(name), 1.0])
    assert "a at 1,000,000; b at 50,000" in " ".join(rb.compare("runs", "a", "b")["warnings"])
    assert "Different checkpoints" not in " ".join(rb.compare("runs", "a/step=50k", "b")["warnings"])


def test_a_subset_is_not_ranked_against_its_parent(folder, cli):
    datasets = {"a": lottery(0.5), "calm": {"subset": "a", "where": {"info.crash": False}}}
    rb.run({"store": "runs", "datasets": datasets})
    findings = rb.report("runs")["findings"]
    assert [(finding["datasets"], "subset of a" in finding["about"]) for finding in findings] == [
        (["a"], False),
        (["calm"], True),
    ]
    assert "**" not in cli("table", "runs").stdout


def test_a_race_names_the_candidate_that_failed(folder):
    broken = lottery("no number", episodes=20)
    datasets = {"good": lottery(0.9, episodes=20), "poor": lottery(0.1, episodes=20), "broken": broken}
    with pytest.raises(rb.RollbookError):
        rb.run({"store": "runs", "datasets": datasets, "stop": {"pick": {"datasets": list(datasets), "until": "best"}}})
    [finding] = rb.report("runs")["findings"]
    assert "This says nothing of broken, which failed." in finding["lines"]


def test_a_rule_for_precision_adds_its_metrics_grid_and_hides_no_ranking(folder):
    rule = {"datasets": "coin", "metric": "crash", "until": {"half_width": 0.4}}
    metrics = {"crash": {"of": "info.crash", "single_episode": "any"}}
    coin = lottery("{p}", grid={"p": [0.1, 0.9]}, episodes=20)
    result = rb.run({"store": "runs", "datasets": {"coin": coin}, "metrics": metrics, "stop": {"rule": rule}})
    content = rb.report("runs")
    assert [finding["headline"] for finding in content["findings"]] == [
        "coin/p=0.9 is better than coin/p=0.1",
        "Each mean crash is known to within 0.4 either way",
    ]
    crashes, _ = content["grids"]
    expected = result.to_pandas()["PERFORMANCE/crash_mean"].tolist()
    assert [cell["value"] for cell in crashes["cells"]] == pytest.approx(expected)
