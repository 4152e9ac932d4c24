"""`seek`, on an environment whose rate of falls is a normal tail."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from failing import seek
from scipy import stats

import rollbook as rb
from rollbook.tasks.environments.simulator import Simulator
from rollbook.tasks.statistics.mixtures import Mixture
from rollbook.tasks.statistics.sample import Sample
from rollbook.tasks.statistics.search import regions_in

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
FALLS, TRUTH = "PERFORMANCE/falls_mean", stats.norm.sf(3.5)


def ledge(episodes=20_000, **kwargs):
    vary = {"a": {"normal": [0, 1]}, "b": {"uniform": [0, 1]}}
    env = {"factory": "failing:Ledge", "kwargs": kwargs}
    return {"env": env, "policy": "random", "episodes": episodes, "vary": vary, "check": False}


def job(store="runs", rule=None, **datasets):
    falls = {"of": "info.fell", "single_episode": "any", "better": "lower", "by": "b", "bins": [0.5]}
    sought = [name for name, dataset in datasets.items() if "env" in dataset]
    rule = {"datasets": sought, "metric": "falls", "until": {"half_width": "20%"}, "seek": True} | (rule or {})
    return {"store": str(store), "datasets": datasets, "metrics": {"falls": falls}, "stop": {"rare": rule}}


@pytest.fixture(scope="module")
def sought(tmp_path_factory):
    store = tmp_path_factory.mktemp("seek") / "runs"
    asked = job(store, old=ledge(), new=ledge(edge=4.0), low={"subset": "old", "where": {"b": {"at_most": 0.5}}})
    asked["require"] = [{"dataset": name, "metric": "falls", "at_most": 1e-4} for name in ("old", "new")]
    return store, asked, rb.run(asked)


def test_weights_are_the_ratio_of_two_densities():
    law = Mixture(np.array([1.0, 3.0]), np.array([[0, 0], [3, -1.0]]), np.array([[1, 1], [0.7, 2.0]]))
    points = np.random.default_rng(0).normal(0, 2, (50, 2))
    declared, aimed = stats.norm.pdf(points).prod(axis=1), stats.norm.pdf(points, [3, -1], [0.7, 2]).prod(axis=1)
    assert law.weights(points) == pytest.approx(declared / (declared / 4 + aimed * 3 / 4))


def test_four_regions_are_all_found():
    search, rate, episodes = seek(lambda u: np.abs(u[:, :2]).max(axis=1) > 4, 6, np.random.default_rng(1))
    assert rate.ends[0] < 1 - (1 - 2 * stats.norm.sf(4)) ** 2 < rate.ends[1]
    assert (regions_in(search.law), episodes < 4000) == (4, True)


def test_the_chance_of_being_above_heeds_weights():
    weighted, spelt_out = Sample(np.array([0, 2.0]), weights=np.array([3, 1.0])), Sample(np.array([0, 0, 0, 2.0]))
    other = Sample(np.array([0, 1, 2.0]))
    assert weighted.chance_above(other) == pytest.approx(spelt_out.chance_above(other))
    assert other.chance_above(weighted) == pytest.approx(other.chance_above(spelt_out))


@pytest.mark.slow
def test_the_rate_is_right_and_the_same_everywhere(sought):
    store, _, result = sought
    stop, summary, data = result["stop"]["rare"], result["datasets"]["old"], rb.open_dataset(store, "old").load()
    low, high = summary["intervals"][FALLS]
    assert low < TRUTH < high <= 1.2 * summary["metrics"][FALLS]
    assert summary["metrics"][FALLS] == pytest.approx(np.mean(data["episode.sampling_weight"] * data["info.fell"]))
    assert stop["candidates"]["old"]["interval"] == pytest.approx([low, high])
    assert rb.compare(store, "old", "new", metric="falls")["sides"]["old"]["interval"] == pytest.approx([low, high])
    assert stop["episodes"]["old"] == len(data) + stop["searches"]["old"]["learning"] < 3000
    assert (stop["outcome"], stop["assumes"]) == ("precise", ["no_hidden_region"])
    assert 0.005 < stop["searches"]["old"]["plain_bound"] < 0.02
    assert "whatever the search missed" in " ".join(repr(result).split())


@pytest.mark.slow
def test_other_metrics_segments_and_subsets_heed_the_weights(sought):
    datasets = sought[2]["datasets"]
    low, high = datasets["old"]["intervals"]["PERFORMANCE/return_mean"]
    assert low < 0 < high < 1  # Unweighted, the mean is near 3.
    halves = [value for key, value in datasets["old"]["metrics"].items() if "falls[" in key and key.endswith("_mean")]
    assert [*halves, datasets["low"]["metrics"][FALLS]] == pytest.approx([TRUTH] * 3, rel=0.6)
    assert datasets["low"]["metrics"][FALLS] == pytest.approx(halves[0])


@pytest.mark.slow
def test_gates_and_comparisons_heed_the_weights_and_repeat_the_assumption(sought):
    store, _, result = sought
    assert [gate["passed"] for gate in result["require"]] == [False, True]
    assert "never hit" in result["require"][1]["warnings"][0]
    answer = rb.compare(store, "old", "new", metric="falls")
    low, high = answer["comparisons"][0]["metrics"]["PERFORMANCE/falls"]["interval"]
    assert low < stats.norm.sf(4) - TRUTH < high < 0
    assert any("never hit" in warning for warning in answer["warnings"])


@pytest.mark.slow
def test_exports_replays_and_explanations_heed_the_weights(sought, cli):
    store, asked, result = sought
    assert cli("export", store, "old", "each.csv", "--metrics").returncode == 0
    table = pd.read_csv("each.csv")
    assert np.average(table["PERFORMANCE/return"], weights=table["episode.sampling_weight"]) == pytest.approx(
        mean := result["datasets"]["old"]["metrics"]["PERFORMANCE/return_mean"]
    )
    for name in ("steps.parquet", "steps.zarr"):
        rb.export(rb.open_dataset(store, "old"), name)
        assert rb.reduce(rb.import_logs(name)).summary["PERFORMANCE/return_mean"] == pytest.approx(mean)
    [rule] = rb.explain(store, "old", metric="falls")["rules"]
    assert rule["conditions"] == [{"feature": "a", "above": 3.5}]
    assert rule["episode_share"] == pytest.approx(TRUTH, rel=0.6)
    replayed = rb.replay(store, "old", episode=rule["episodes"], job=asked)
    assert replayed["matches"]
    assert replayed["episodes"][0]["weight"] == pytest.approx(table["episode.sampling_weight"][rule["episodes"][0]])


@pytest.mark.slow
def test_neither_lost_shards_nor_the_scheduler_change_anything(sought, folder, client, cli, write):
    store, asked, result = sought
    shutil.copytree(store, "runs")
    asked = asked | {"store": "runs"}
    assert rb.run(asked)["work"]["rollout"]["computed"] == 0
    planned = json.loads(cli("run", write("job.json", json.dumps(asked)), "--dry-run", "--json").stdout)
    assert planned["datasets"]["old"]["episodes"] == "reuse"
    shutil.rmtree("runs/datasets")
    for shard in sorted((folder / "runs" / "shards").iterdir())[::2]:
        shard.unlink()
    assert rb.run(asked)["stop"] == result["stop"]
    elsewhere = rb.run(job("other", old=ledge() | {"episodes_per_shard": 170}), cluster=client)["stop"]["rare"]
    assert elsewhere["candidates"]["old"] == result["stop"]["rare"]["candidates"]["old"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "outcome", "truth"),
    [
        (ledge(edge=0.5), "no gain", stats.norm.sf(0.5)),
        (ledge(60, edge=2), "no room", stats.norm.sf(2)),
        (ledge(2600, edge=9, chance=0.035), "not decided", 0.035),
        (ledge(2000, edge=9), "too few failures", 0),
    ],
)
def test_where_a_search_does_not_pay_it_samples_plainly_and_says_so(folder, dataset, outcome, truth):
    result = rb.run(job(a=dataset))
    stop, data = result["stop"]["rare"], rb.open_dataset("runs", "a")
    low, high = stop["candidates"]["a"]["interval"]
    assert (stop["searches"]["a"]["outcome"], stop["assumes"]) == (outcome, [])
    assert low <= truth < high
    assert "episode.sampling_weight" not in data.columns
    assert stop["episodes"]["a"] == len(data) + stop["searches"]["a"]["learning"] <= dataset["episodes"]
    assert "was sampled plainly" in repr(result)
    assert ("only an upper bound" in repr(result)) == (truth == 0)


@pytest.mark.parametrize(("scenarios", "per"), [(6, None), (1000, "episode.b")])
def test_a_rule_has_the_summarys_interval_with_shared_starts_or_a_ratio(folder, monkeypatch, scenarios, per):
    # As a simulator does that goes round a list of scenarios.
    monkeypatch.setattr(Simulator, "reset_seed", lambda self, episode, seed: episode % scenarios)
    metrics = {"falls": {"of": "info.fell", "single_episode": "sum", "per": per}}
    result = rb.run(job(rule={"seek": False}, a=ledge(30, chance=0.6)) | {"metrics": metrics})
    summary = result["datasets"]["a"]
    assert ("found_unit" in summary) == (scenarios == 6)
    assert result["stop"]["rare"]["candidates"]["a"]["interval"] == pytest.approx(summary["intervals"][FALLS])


def test_a_percentage_is_of_the_mean(folder):
    dataset = ledge() | {"vary": {"a": {"normal": [50, 10]}, "b": {"uniform": [0, 1]}}}
    rule = {"metric": "return", "until": {"half_width": "5%"}, "seek": False}
    own = rb.run(job(rule=rule, a=dataset))["stop"]["rare"]["candidates"]["a"]
    reaches = [max(abs(end / look["mean"] - 1) for end in look["interval"]) for look in own["looks"]]
    assert reaches[-1] <= 0.05 < min(reaches[:-1])


@pytest.mark.parametrize(
    ("dataset", "rule", "message"),
    [
        (ledge(), {"metric": "return"}, "needs a rate, which is 0 or 1 in each episode, and PERFORMANCE/return is"),
        (ledge() | {"vary": {}}, {}, "has no `vary`"),
        (ledge(3) | {"seeds": [1, 2, 3]}, {}, "lists its `seeds`"),
        (ledge(), {"until": "best"}, "`seek` measures a rate"),
        (ledge(), {"until": {"half_width": "-5%"}}, "must be above 0"),
    ],
)
def test_bad_input_names_its_cause(folder, dataset, rule, message):
    with pytest.raises(rb.InputError, match=message):
        rb.run(job(rule=rule, a=dataset))


def test_a_simulator_that_cannot_bear_extreme_values_is_told_why_it_got_them(folder):
    with pytest.raises(rb.RunError, match=r"(?s)a is too low.*The search drew this episode's values"):
        rb.run(job(a=ledge(bears=4.5)) | {"retries": 0})
