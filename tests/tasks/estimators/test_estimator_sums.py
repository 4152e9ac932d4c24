import itertools
import json

import intervals
import known_tasks
import numpy as np
import pytest
from estimating import batch_of, by_loops, from_columns, random_episodes
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rollbook as rb
from rollbook.tasks.estimators import sums, weighting
from rollbook.tasks.statistics.groups import Grouping


@pytest.mark.parametrize("case", ["ragged", "equal"])
@pytest.mark.parametrize("shard_size", [1, 5, 12])
def test_the_seven_match_values_that_scope_rl_confirms(samples, case, shard_size):
    vectors = json.loads((samples / "estimator-vectors.json").read_text())
    found = from_columns(batch_of(vectors["cases"][case]["episodes"]), shard_size, gamma=vectors["gamma"])
    expected = {name.lower(): entry["value"] for name, entry in vectors["cases"][case]["expected"].items()}
    assert {name: entry["v_target"] for name, entry in found.items()} == pytest.approx(expected, abs=1e-8)


@given(
    seed=st.integers(0, 99),
    count=st.integers(1, 30),
    shard_size=st.integers(1, 30),
    gamma=st.sampled_from([0.0, 1e-7, 0.9, 1.0]),
    clip=st.sampled_from([None, 1.2]),
)
def test_any_shards_give_what_the_definitions_do(seed, count, shard_size, gamma, clip):
    episodes = random_episodes(seed, count)
    found = from_columns(batch_of(episodes), shard_size, gamma=gamma, clip=clip)
    for name, terms in by_loops(episodes, gamma, clip or np.inf).items():
        assert found[name]["v_target"] == pytest.approx(terms.mean(), abs=1e-10)
        assert found[name]["biased"] == (clip is not None and name != "dm")
        if not name.startswith("sn"):
            assert found[name]["v_target_std"] == pytest.approx(terms.std(), abs=1e-10)


def numbers_in(tree):
    if isinstance(tree, dict | list):
        return [number for item in (tree.values() if isinstance(tree, dict) else tree) for number in numbers_in(item)]
    return [tree] if isinstance(tree, int | float) else []


@pytest.mark.parametrize("truncation", ["stop", "bootstrap"])
def test_a_shard_summed_in_blocks_gives_what_it_does_whole(tmp_path, monkeypatch, truncation):
    task, _, _ = known_tasks.random_task(0, limit=6)
    batch = task.sample(task.optimal(0.1), 300, seed=0)
    logged_to_its_end = (np.arange(300) < 60) | (np.arange(300) > 150)  # Some blocks have no finished episode.
    batch = batch.with_columns({name: batch[name] & logged_to_its_end for name in ("terminated", "truncated")})
    target, blocks, block = known_tasks.TablePolicy(1 - task.optimal(0.1)), [], sums._sum_block
    monkeypatch.setattr(sums, "_sum_block", lambda inputs, *rest: blocks.append(inputs) or block(inputs, *rest))

    def estimate(name):
        data = known_tasks.stored(batch, tmp_path / name)
        result = rb.estimate(data, target, gamma=0.9, truncation=truncation)
        assert result.details["diagnostics"]["thin_support"] is not None
        return numbers_in([result.to_dict(), result.details])

    whole = estimate("whole")
    monkeypatch.setattr(sums, "_BLOCK_STEPS", 1)
    monkeypatch.setattr(sums, "groups_for", lambda width: 20)
    assert estimate("blocks") == pytest.approx(whole, rel=1e-9, abs=1e-12)
    assert len(whole) > 100
    assert len(blocks) > 6
    assert not all(inputs.batch.finished.any() for inputs in blocks)


def test_intervals_are_those_of_leaving_out_each_episode_by_hand():
    episodes = random_episodes(0, 60)
    returns = np.array([e["r"] @ 0.9 ** np.arange(len(e["r"])) for e in episodes])
    kept = [np.flatnonzero(np.arange(60) != episode) for episode in range(60)]
    without = [by_loops([episodes[i] for i in rows], 0.9) for rows in kept]
    entries = from_columns(batch_of(episodes), 7, gamma=0.9)
    for name, entry in entries.items():
        shifts = np.array([terms[name].mean() for terms in without]) - entry["v_target"]
        if name == "dm":  # A model that sndr confirms has that one's noise, and the distance between the two.
            check = entries["sndr"]
            assert entry["stderr"] == pytest.approx(np.hypot(check["stderr"], entry["v_target"] - check["v_target"]))
            continue
        own = np.array([returns[rows].mean() for rows in kept]) - returns.mean()
        for middle, moves, interval in (("v_target", shifts, "interval"), ("v_delta", shifts - own, "delta_interval")):
            plain = stats.t.interval(0.95, 59, entry[middle], np.sqrt(59 / 60 * moves @ moves))
            assert entry[interval] == pytest.approx(intervals.leaning(plain, -moves * np.sqrt(59 / 60)))
        assert (entry["v_behavior"], entry["v_behavior_std"]) == pytest.approx((returns.mean(), returns.std()))
        assert entry["v_delta"] == pytest.approx(entry["v_target"] - returns.mean())


def test_tis_pdis_and_dr_are_unbiased_by_enumeration():
    reward = np.array([[1.0, 0.0], [-2.0, 3.0]])  # [state, action]; action a leads to state a.
    target, behavior = np.array([[0.1, 0.9], [0.7, 0.3]]), np.array([[0.6, 0.4], [0.2, 0.8]])
    wrong_q = np.array([[5.0, 3.0], [0.5, 2.0]])
    value = np.zeros(2)
    for _ in range(3):
        value = (target * (reward + 0.9 * value)).sum(axis=1)
    expectation = dict.fromkeys(["tis", "pdis", "dr", "dm"], 0.0)
    for actions in itertools.product((0, 1), repeat=3):
        steps = (states := [0, *actions[:-1]]), actions
        episode = {"r": reward[steps], "pb": behavior[steps], "pe": target[steps], "q": wrong_q[steps]}
        found = from_columns(batch_of([episode | {"v": (target * wrong_q).sum(axis=1)[states]}]), gamma=0.9)
        for name in expectation:
            expectation[name] += behavior[steps].prod() * found[name]["v_target"]
    assert expectation.pop("dm") != pytest.approx(value[0], abs=1)
    assert expectation == pytest.approx(dict.fromkeys(expectation, value[0]), rel=1e-12)


def long_episodes(count, steps, spread):
    rng, half = np.random.default_rng(0), np.full(steps, 0.5)
    return [
        {"r": 2 * half, "pb": half, "pe": rng.choice([0.5 - spread, 0.5 + spread], steps), "q": half, "v": half}
        for _ in range(count)
    ]


@pytest.mark.parametrize("gamma", [0.99, 1.0])
def test_episodes_of_5000_steps_give_finite_results(gamma):
    found = from_columns(batch_of(long_episodes(40, 5000, 0.4)), 9, gamma=gamma)
    for entry in found.values():
        assert np.isfinite([entry["v_target"], *entry["interval"]]).all()
        assert entry["verdict"] == "unreliable"
    # Every reward is 1, so any weights that sum to 1 give the same answer, though each is below 1e-1000.
    for name in ("sntis", "snpdis"):
        assert found[name]["v_target"] == pytest.approx((gamma ** np.arange(5000)).sum())


def test_long_episodes_keep_fewer_groups_and_the_same_values(monkeypatch):
    episodes = random_episodes(1, 45, longest=40)
    whole = from_columns(batch_of(episodes), gamma=1.0)
    monkeypatch.setattr(weighting, "_CELLS", 200)
    monkeypatch.setattr(weighting, "_MOST_CELLS", 200)
    one, many = (from_columns(batch_of(episodes), size, gamma=1.0) for size in (45, 1))
    for name in ("snpdis", "sndr"):
        assert one[name]["v_target"] == pytest.approx(whole[name]["v_target"])
        assert one[name]["interval"] == pytest.approx(many[name]["interval"])
        assert one[name]["interval"] != pytest.approx(whole[name]["interval"])
    step = np.arange(10**6)
    monkeypatch.undo()
    grouping = Grouping(step % 20, weighting.groups_for(10**6))
    kept = weighting.TimeWeights(0.0 * step, grouping, grouping.place, step, 10**6).sums(1.0 * step)
    assert kept["groups"]["sums"].nbytes <= 32e6


def test_one_episodes_extreme_ratios_do_not_reach_the_next():
    batch = rb.Batch({"length": np.array([3, 2, 2])})
    found = weighting.running_sums(np.array([-1e13, 0.3, -1e13, -np.inf, 5.0, 0.1, 0.2]), batch)
    assert found[3:5].tolist() == [-np.inf, -np.inf]
    assert found[5:] == pytest.approx([0.1, 0.3], abs=1e-15)


def test_unfinished_episodes_are_left_out():
    episodes, ended = random_episodes(2, 30), np.arange(30) % 4 > 0
    found = from_columns(batch_of(episodes, terminated=ended), 1, gamma=0.9)
    for name, terms in by_loops(list(itertools.compress(episodes, ended)), 0.9).items():
        assert found[name]["v_target"] == pytest.approx(terms.mean())
