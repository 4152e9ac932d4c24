import math
import tracemalloc

import intervals
import known_tasks
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metric_data import batch_of, cut
from scipy import stats

from rollbook import Batch
from rollbook.pipeline.results.summaries import Series, Summary
from rollbook.tasks.reducers import multi_episode, single_episode
from rollbook.tasks.reducers.episodes import reduce_batch, reduce_shard
from rollbook.tasks.reducers.metric import Metric
from rollbook.tasks.reducers.summary import summarize
from rollbook.tasks.statistics.moments import Moments
from rollbook.tasks.statistics.scale import Scale
from rollbook.tasks.support.strict_json import strict_json

SINGLE = {
    **{name: lambda v, t, name=name: getattr(np, name)(v, axis=0) for name in ("sum", "mean", "min", "max", "std")},
    **{name: lambda v, t, name=name: getattr(np, name)(v, axis=0) for name in ("any", "all", "median")},
    "first": lambda v, t: v[0],
    "last": lambda v, t: v[-1],
    "count": lambda v, t: len(v),
    "rms": lambda v, t: np.linalg.norm(v, axis=0) / math.sqrt(len(v)),
    "abs_max": lambda v, t: np.abs(v).max(axis=0),
    "p90": lambda v, t: np.percentile(v, 90, axis=0),
    "discounted_sum": lambda v, t: sum(0.99**time * row for row, time in zip(v, t, strict=True)),
}
MULTI = {
    **{name: lambda v, name=name: getattr(np, name)(v, axis=0) for name in ("mean", "std", "min", "max", "sum")},
    "count": len,
    "median": lambda v: np.median(v, axis=0),
    "p90": lambda v: np.percentile(v, 90, axis=0),
    "iqm": lambda v: stats.trim_mean(v, 0.25),
    "cvar10": lambda v: np.sort(v, axis=0)[: -(-len(v) // 10)].mean(axis=0),
}

numbers = st.one_of(st.floats(-1e6, 1e6, allow_subnormal=False), st.sampled_from([0.0, 1.0]))
cells = st.one_of(numbers, numbers, numbers, st.sampled_from([None, math.nan]))
boundaries = st.lists(st.integers(0, 10**6), max_size=5)


def test_every_built_in_has_an_oracle():
    elsewhere = "histogram", "pass@3", "pass^3"
    assert (set(SINGLE), {*MULTI, *elsewhere}) == (set(single_episode.NAMES), set(multi_episode.NAMES))


@given(st.lists(st.tuples(st.lists(cells, min_size=1, max_size=6), st.booleans()), min_size=1), st.booleans())
def test_single_episode_aggregators_equal_a_plain_loop(episodes, as_vector):
    def row(x):
        return x if x is None or not as_vector else [x, 1 - x / 2]

    finished = [ended or len(steps) > 1 for steps, ended in episodes]
    batch = batch_of([{"x": [row(x) for x in steps]} for steps, _ in episodes], terminated=finished)
    found = reduce_batch(batch, [Metric(name, ("x",), name) for name in SINGLE])
    for place, (steps, _) in enumerate(episodes):
        kept = [(row(x), time) for time, x in enumerate(steps) if x is not None and not math.isnan(x)]
        has_nan = any(x is not None and math.isnan(x) for x in steps)
        for name, oracle in SINGLE.items():
            present = bool(kept) and finished[place] and not (has_nan and name.endswith("sum"))
            assert found[name]["present"][place] == present
            expected = oracle(np.array([x for x, _ in kept]), [t for _, t in kept]) if present else np.nan
            np.testing.assert_allclose(found[name]["values"][place], expected, rtol=1e-9, atol=1e-8, err_msg=name)
            if present and None not in steps:
                alone = single_episode.apply(name, [row(x) for x in steps])
                np.testing.assert_allclose(alone, expected, rtol=1e-9, atol=1e-8, err_msg=name)
    nans = sum(x != x for (steps, _), ended in zip(episodes, finished, strict=True) if ended for x in steps)
    assert found["mean"]["nan"] == nans


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16"])
def test_narrow_types_do_not_overflow(dtype):
    values = np.full(700, 100).astype(dtype)
    found = reduce_batch(batch_of([{"x": values}]), [Metric(name, ("x",), name) for name in SINGLE])
    for name, oracle in SINGLE.items():
        assert found[name]["values"][0] == pytest.approx(float(oracle(values.astype(float), range(700)))), name


def summary_of(batch, metric, edges=()):
    found = summarize([metric], (reduce_batch(shard, [metric]) for shard in cut(batch, edges)))
    series = {each.name: each for each in map(Series.model_validate, strict_json(found["series"]))}
    return strict_json(Summary(episodes=len(batch), steps=batch.steps, unfinished=0, version=1, tags={}, series=series))


@given(st.lists(st.tuples(cells, st.sampled_from([0, 1, 2, None])), min_size=1, max_size=40), st.booleans(), boundaries)
def test_summaries_equal_numpy_wherever_shards_end(episodes, as_vector, edges):
    rows = [x if x is None or not as_vector else [x, -x] for x, _ in episodes]
    batch = batch_of([{"x": [x], "g": [group]} for x, (_, group) in zip(rows, episodes, strict=True)])
    metric = Metric("m", ("x",), "last", (*MULTI, "histogram"), by="g")
    summary = summary_of(batch, metric, edges)
    assert summary == summary_of(batch, metric)
    for name, groups in {"m": (0, 1, 2, None), "m[0]": [0], "m[1]": [1], "m[2]": [2]}.items():
        chosen = [r for r, (x, g) in zip(rows, episodes, strict=True) if g in groups and x is not None and x == x]
        assert summary["counts"].get(name, 0) == len(chosen)
        if chosen:
            assert sum(summary["metrics"][f"{name}_histogram"]["counts"]) == np.size(chosen)
            for how, oracle in MULTI.items():
                found, expected = summary["metrics"][f"{name}_{how}"], oracle(np.array(chosen))
                np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-8, err_msg=how)


def test_many_large_values_keep_their_spread_to_the_last_bit_in_any_shards():
    values = 1e9 + np.random.default_rng(0).normal(size=30_000)
    batch, metric = batch_of([{"x": [x]} for x in values]), Metric("m", ("x",))
    summary = summary_of(batch, metric)
    assert summary == summary_of(batch, metric, [1, 8191, 8193, 20_000])
    assert summary["metrics"]["m_std"] == pytest.approx((values - 1e9).std(), rel=1e-7)


def test_equal_values_have_that_mean_and_no_spread():
    metrics = summary_of(batch_of([{"x": [0.1]}] * 3), Metric("m", ("x",)))["metrics"]
    assert (metrics["m_mean"], metrics["m_std"]) == (0.1, 0)


@pytest.mark.parametrize(("true", "count"), [(0, 1), (1, 1), (0, 7), (7, 7), (3, 10), (1, 1000), (1000, 1000)])
def test_a_rate_has_wilsons_interval(true, count):
    expected = stats.binomtest(true, count).proportion_ci(method="wilson")
    for moments in (Moments.of((np.arange(count) < true) * 1.0), Moments.of_flags(true, count)):
        low, high = moments.interval(0.05, Scale()).ends
        assert (low, high) == pytest.approx(tuple(expected), abs=1e-12)
        assert ((low == 0), (high == 1)) == (true == 0, true == count)


def test_each_element_of_a_vector_has_its_own_kind_of_interval():
    values = np.array([[0, 2.5], [1, 0.5], [1, 4.0], [1, 1.0]])
    (flag_low, low), (flag_high, high) = Moments.of(values).interval(0.05, Scale()).ends
    assert (flag_low, flag_high) == pytest.approx(tuple(stats.binomtest(3, 4).proportion_ci(method="wilson")))
    assert (low, high) == pytest.approx(tuple(intervals.of_mean(values[:, 1])))
    assert Moments.of(values[:1]).interval(0.05, Scale()).ends is None


def test_a_reducer_holds_few_columns_at_once(tmp_path):
    rng, ended = np.random.default_rng(0), np.ones(50, bool)
    columns = {f"info.x{number}": rng.normal(size=50_000) for number in range(40)}
    batch = Batch({"length": np.full(50, 1000), "terminated": ended, "truncated": ~ended, **columns})
    data = known_tasks.stored(batch, tmp_path)
    [part] = data._manifest.parts(data._store)
    metrics = [Metric(f"{name}_{how}", (name,), how) for how in ("min", "max") for name in columns]
    reduce_shard(part, metrics[:1])
    tracemalloc.start()
    try:
        found = reduce_shard(part, metrics)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000  # A quarter of all the columns.
    finally:
        tracemalloc.stop()
    assert list(found) == [metric.name for metric in metrics]
    for name, values in columns.items():
        np.testing.assert_array_equal(found[f"{name}_max"]["values"], values.reshape(50, -1).max(axis=1))


def test_a_summary_of_means_holds_few_episodes_at_once():
    metric = Metric("m", ("x",))
    shard = reduce_batch(batch_of([{"x": [float(x)]} for x in range(10_000)]), [metric])
    summarize([metric], [shard])
    tracemalloc.start()
    try:
        assert summarize([metric], (shard for _ in range(200)))["series"][0]["count"] == 2_000_000
        assert tracemalloc.get_traced_memory()[1] < 1_600_000  # A tenth of all the values.
    finally:
        tracemalloc.stop()
