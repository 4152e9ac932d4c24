"""`proxy` on a metric, and `compare --adjust`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from workshop import bench

import rollbook as rb
from rollbook.tasks.statistics.proxies import Proxy
from rollbook.tasks.statistics.sample import Sample

KEY = "PERFORMANCE/return"
LEVELS = np.random.default_rng(0).normal(10, 3, 400)


def job(scenes, *, noise=1.0, slope=0.8, key="scene", **keys):
    """The simulator pays a scene's level. The robot gets less, and has luck of its own."""
    returns = slope * LEVELS[np.asarray(scenes) % 400] + np.random.default_rng(1).normal(0, noise, len(scenes))
    pd.DataFrame({"scene": scenes, "reward": returns}).to_csv("real.csv", index=False)
    sim = bench(tasks=[{"scene": scene, "level": level} for scene, level in enumerate(LEVELS)])
    metric = {"of": "reward", "single_episode": "sum", "datasets": "real", "proxy": {"dataset": "sim", "key": key}}
    datasets = {"real": {"source": "real.csv"}, "sim": sim}
    return {"store": "runs", "datasets": datasets, "metrics": {"return": metric}, **keys}, returns


def test_the_mean_is_where_least_squares_meets_the_cheap_mean_in_every_answer(folder, cli):
    scenes = np.random.default_rng(2).permutation(400)[:40]
    given, returns = job(scenes)
    line = stats.linregress(LEVELS[scenes] - LEVELS.mean(), returns)
    bound = line.intercept - 0.7
    given["require"] = [
        {"dataset": "real", "metric": how, "at_least": bound} for how in ("return", "return_plain_mean")
    ]
    result = rb.run(given)
    real = result["datasets"]["real"]
    assert real["metrics"][f"{KEY}_mean"] == pytest.approx(line.intercept)
    assert real["metrics"][f"{KEY}_plain_mean"] == pytest.approx(returns.mean())
    assert [gate["passed"] for gate in result["require"]] == [True, returns.mean() - 0.9 > bound]
    worth = real["proxies"][KEY]
    assert (worth["used"], worth["correlation"]) == (True, pytest.approx(line.rvalue))
    assert worth["worth"] > 40
    assert worth["bias"] == pytest.approx((LEVELS[scenes] - returns).mean())
    with pytest.warns(rb.RollbookWarning):
        side = rb.compare("runs", "sim", "real")["sides"]["real"]
    assert [side["value"], *side["interval"]] == pytest.approx([line.intercept, *real["intervals"][f"{KEY}_mean"]])
    assert f"{line.intercept:.3f}" in cli("table", "runs", "real").stdout
    assert "was worth" in cli("show", "runs").stdout + cli("show", "runs", "real").stdout


def test_a_useless_proxy_changes_nothing(folder):
    real = rb.run(job(np.arange(0, 400, 10), slope=0.0)[0])["datasets"]["real"]
    assert real["intervals"][f"{KEY}_mean"] == real["intervals"][f"{KEY}_plain_mean"]
    assert (real["proxies"][KEY]["used"], real["proxies"][KEY]["worth"]) == (False, 0)


@pytest.mark.parametrize("picked", [slice(250, None, 5), slice(170, 230, 2)], ids=["easy", "usual"])
def test_picked_scenes_withhold_the_decision(folder, picked):
    given, _ = job(np.argsort(LEVELS)[picked], require=[{"dataset": "real", "metric": "return", "at_least": 0}])
    with pytest.warns(rb.RollbookWarning, match="do not look like a random draw"):
        assert not rb.run(given)["require"][0]["passed"]


def test_a_key_that_matches_too_few_is_refused(folder):
    with pytest.raises(rb.InputError, match=r"only 5 of the 30 episodes of real have a scene .* It has 400, 401"):
        rb.run(job(np.arange(395, 425))[0])
    with pytest.raises(rb.InputError, match="the proxy's `key`, for real: the dataset has no column 'level'"):
        rb.run(job(np.arange(30), key="level")[0])


def test_simulated_episodes_are_matched_by_seed(folder):
    level = {"level": {"normal": [5, 2]}}
    datasets = {"real": bench({"noise": 0.5}, episodes=30, vary=level), "sim": bench(episodes=300, vary=level)}
    metrics = {"return": {"of": "reward", "single_episode": "sum", "proxy": {"dataset": {"real": "sim"}}}}
    worth = rb.run({"store": "runs", "datasets": datasets, "metrics": metrics})["datasets"]["real"]["proxies"][KEY]
    assert worth["matched"] == 30
    assert worth["correlation"] > 0.9


def experiment(shift=0.0):
    generator = np.random.default_rng(3)
    before = generator.normal(50, 10, (2, 500))
    after = before + generator.normal([[0], [0.6]], 2, (2, 500))
    before[1] += shift
    for name, x, y in zip("ab", before, after, strict=True):
        pd.DataFrame({"before": x, "reward": y}).to_csv(f"{name}.csv", index=False)
    rb.run({"store": "runs", "datasets": {name: {"source": f"{name}.csv"} for name in "ab"}})
    return before, after


def test_adjusting_equals_least_squares_with_a_slope_for_each_side(folder):
    before, after = experiment()
    lines = [stats.linregress(x - before.mean(), y) for x, y in zip(before, after, strict=True)]
    [pair] = rb.compare("runs", "a", "b", adjust="before")["comparisons"]
    gain, reach = lines[1].intercept - lines[0].intercept, 1.96 * np.hypot(*(line.intercept_stderr for line in lines))
    assert pair["metrics"][KEY]["difference"] == pytest.approx(gain)
    assert pair["metrics"][KEY]["interval"] == pytest.approx([gain - reach, gain + reach], abs=0.1 * reach)
    assert pair["verdict"] == "better"
    with pytest.raises(rb.InputError, match="known before the policy acted"):
        rb.compare("runs", "a", "b", adjust="reward")


def test_a_column_that_the_sides_differ_in_withholds_the_verdict(folder):
    experiment(shift=5.0)
    [pair] = rb.compare("runs", "a", "b", adjust="before")["comparisons"]
    assert pair["verdict"] == "withheld"
    assert "differ in before by more than chance" in pair["sentence"]


def test_proxies_do_not_widen_a_gain_that_pairing_has_narrowed():
    generator, starts = np.random.default_rng(4), np.arange(30)
    proxy = Proxy(LEVELS[:30], LEVELS.mean(), stats.sem(LEVELS))
    a, b = (Sample(LEVELS[:30] + generator.normal(0, 0.3, 30), starts=starts, proxy=proxy) for _ in "ab")
    assert a.is_adjusted
    assert b.minus(a).stderr == pytest.approx(stats.sem(b.values - a.values))
