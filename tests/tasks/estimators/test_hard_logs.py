"""Logs of the kinds that give wrong numbers unless something is checked, removed or declared."""

from dataclasses import replace

import hard_logs as logs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


def rng(seed=0):
    return np.random.default_rng(seed)


def best(log):
    [answer] = log.answers()
    return answer["estimates"].get(answer["details"]["recommended"])


def reasons(log, estimator):
    return " ".join(log.answers()[0]["estimates"][estimator]["reasons"])


def holds(entry, truth):
    return entry["interval"][0] <= truth <= entry["interval"][1]


@settings(max_examples=6)
@given(seed=st.integers(0, 999), rows=st.sampled_from([600, 9000]), order=st.sampled_from(["reward", "action", "lot"]))
def test_the_order_of_the_rows_decides_nothing(seed, rows, order):
    log = logs.clicks(rng(seed), rows)
    moved = log.rows.assign(lot=rng(seed).random(rows)).sort_values(order, ignore_index=True).drop(columns="lot")
    before, after = log.answers()[0]["estimates"], replace(log, rows=moved).answers()[0]["estimates"]
    for name, entry in before.items():
        assert after[name]["v_target"] == pytest.approx(entry["v_target"], abs=entry["stderr"])
        assert after[name]["stderr"] == pytest.approx(entry["stderr"], rel=0.1)
    assert after["snpdis"]["v_target"] == pytest.approx(before["snpdis"]["v_target"], rel=1e-12)


def test_arms_given_in_turn_get_the_mean_and_error_of_the_targets_arm():
    log = logs.arms_in_turn(rng(), 3000)
    arm, result = log.rows["reward"][1::2], log.estimate()
    for name in ("snpdis", "sndr", "dm"):
        assert result[name]["v_target"] == pytest.approx(arm.mean(), abs=0.3 * arm.sem())
        assert result[name]["stderr"] == pytest.approx(arm.sem(), rel=0.05)


@pytest.mark.parametrize("changes", [{}, {"quits": 0.1}], ids=str)
def test_a_tables_error_is_that_of_fitting_it_again_without_each_episode(changes):
    log = logs.ladder(rng(), 0.8, episodes=40, steps=8, **changes).changed(prob=None)

    def value(rows):
        rows = rows.assign(episode=np.unique(rows["episode"], return_inverse=True)[1])
        return replace(log, rows=rows).answers()[0]["estimates"]["dm"]

    without = np.array([value(log.rows[log.rows["episode"] != episode])["v_target"] for episode in range(40)])
    assert value(log.rows)["stderr"] == pytest.approx(np.sqrt(39) * without.std(), rel=0.2)


def test_skewed_rewards_lean_the_interval_and_hold_more_often():
    runs = [logs.HARD["Revenue, 2,000 rows"](rng(seed)).given(estimators="snpdis") for seed in range(60)]
    entries = [best(log) for log in runs]
    held = sum(holds(entry, runs[0].truth) for entry in entries)
    assert held >= 53
    assert held > sum(abs(entry["v_target"] - runs[0].truth) < 1.96 * entry["stderr"] for entry in entries)


def test_a_table_needs_its_assumption_declared_and_not_refuted():
    assert "assume: [markov]" in reasons(logs.far_ladder(rng()), "dm")
    sound = logs.far_ladder(rng()).given(assume="markov")
    assert holds(best(sound), sound.truth)
    for hidden in (logs.binned(rng(), 10), logs.fatigue(rng(), 0.9, episodes=2000)):
        assert "fails the Markov test" in reasons(hidden.given(assume="markov"), "dm")


def test_a_one_step_table_notices_drift():
    ramps = [logs.ramp(rng(seed)).answers()[0]["details"]["q_model"]["markov_p"] for seed in range(10)]
    steady = [logs.several_loggers(rng(seed)).answers()[0]["details"]["q_model"]["markov_p"] for seed in range(10)]
    assert np.median(ramps) < 0.01 < min(steady)


def test_weights_too_few_to_trust_can_still_contradict_a_table(monkeypatch):
    monkeypatch.setattr("rollbook.tasks.estimators.methods.direct_method.MARKOV_LEVEL", 0)
    log = logs.fatigue(rng(), 0.5, episodes=4000)
    monkeypatch.setattr("rollbook.tasks.estimators.methods.importance_sampling.FEWEST_EFFECTIVE", 3000)
    assert "contradicts" in reasons(log.given(assume="markov"), "dm")


@pytest.mark.parametrize("q_model", ["tabular", {"n_iters": 30}], ids=str)
def test_episodes_of_one_length_with_no_flags_have_a_time_limit(q_model):
    flagged = logs.ladder(rng(), 0.9, episodes=200, steps=6).given(q_model=q_model)
    bare = flagged.changed(terminated=None, truncated=None).estimate()
    assert bare.details["horizon"] == 6
    assert bare["dm"]["v_target"] == pytest.approx(flagged.truth, rel=0.15)
    assert bare["dm"]["v_target"] == pytest.approx(flagged.estimate()["dm"]["v_target"], rel=0.02)


def test_with_a_range_a_cost_that_never_happened_gets_the_exact_binomial_bound():
    log = logs.bandit(rng(), 1000, logs.click, np.zeros((4, 4)), target=0.25)
    assert "range" in reasons(log, "sndr")
    assert best(log.given(range=[0, 1]))["interval"] == pytest.approx([0, stats.beta.ppf(0.975, 1, 1000)], rel=0.01)
    assert best(log.given(range=[-50, 0]))["interval"] == pytest.approx([-50 * 3.69e-3, 0], rel=0.01)


def test_with_a_range_a_small_gap_gets_bounds_that_allow_any_return_there():
    log = logs.small_gap(rng())
    assert best(log) is None
    supported = best(replace(log, options={"target": logs.table_policy(logs.prefers_best(0.7))}, actions=4))
    for entry in log.given(range=[0, 1]).answers()[0]["estimates"].values():
        assert entry["verdict"] == "trusted"
    low, high = best(log.given(range=[0, 1]))["interval"]
    assert low < 0.98 * supported["interval"][0] + 0.002
    assert high > 0.98 * supported["interval"][1] + 0.02 - 0.002


def test_a_return_outside_the_range_names_its_episode():
    log = logs.clicks(rng(), 100)
    with pytest.raises(rb.InputError, match=f"episode {log.rows['reward'].idxmax()} has a return of 1, outside"):
        log.estimate(range=[0, 0.5])


def test_joint_intervals_cost_what_independent_targets_must_and_nothing_for_twins():
    log = logs.bandit(rng(), 8000, logs.bell, np.zeros((4, 4))).given(estimators="snpdis", target=None)

    def widening(actions):
        answers = log.given(targets={f"t{k}": {"action": action} for k, action in enumerate(actions)}).answers()
        entry = answers[0]["estimates"]["snpdis"]
        return np.ptp(entry["joint_interval"]) / np.ptp(entry["interval"])

    assert widening([0, 0, 0, 0]) == pytest.approx(1, abs=0.02)
    assert widening([0, 1, 2, 3]) == pytest.approx(stats.norm.ppf((1 + 0.95**0.25) / 2) / 1.96, abs=0.03)


def test_anytime_intervals_hold_at_every_look_of_a_growing_log():
    log = logs.bandit(rng(), 100, logs.bell, target=0.25).given(estimators="pdis", intervals="anytime")
    noise, sizes = rng(1).normal(size=(2000, 64)), 100 * np.arange(1, 65)
    scores, multiples = np.abs(noise.cumsum(axis=1)) / np.sqrt(np.arange(1, 65)), []
    for size in sizes[[0, 3, 15, 63]]:
        rows = log.rows.iloc[np.arange(size) % 100].assign(reward=np.arange(size) % 2 * 2.0 - 1)
        entry = best(replace(log, rows=rows))
        multiples.append(np.ptp(entry["interval"]) / 2 / entry["stderr"])
    bounds = np.interp(np.log(sizes), np.log(sizes[[0, 3, 15, 63]]), multiples)
    assert (scores > 1.96).any(axis=1).mean() > 0.25
    assert 0.005 < (scores > bounds).any(axis=1).mean() < 0.05


def test_a_column_of_users_is_the_unit_only_where_they_matter():
    log = logs.users(rng())
    result = log.estimate()
    assert (result.details["recommended"], "independent_units" in result.details["assumes"]) == ("sndr", True)
    assert result["sndr"]["interval"] == pytest.approx(best(log.given(unit="user"))["interval"])
    assert holds(result["sndr"], log.truth)
    shuffled = log.changed(user=rng(1).permutation(log.rows["user"].to_numpy()))
    assert best(shuffled) == best(shuffled.given(unit=False))


def test_rounded_probabilities_are_noticed_and_exact_round_ones_are_not():
    rounded = logs.HARD["Probabilities rounded to 2 decimals"](rng())
    result = rounded.estimate()
    assert any("rounded to 2 decimals" in note for note in result.details["notes"])
    assert all(holds(entry, rounded.truth) for entry in result.to_dict().values())
    exact = logs.CONTROLS["Clicks, effective size 50"](rng())
    assert exact.answers()[0]["details"]["diagnostics"]["rounded_to_decimals"] is None


def test_a_third_logged_as_033_gives_the_mean_reward():
    rows = logs.clicks(rng(), 900).rows.assign(action=np.arange(900) % 3, prob=0.33)
    entry = logs.Log(rows, 0, {"target": "random"}, 3).estimate()["snpdis"]
    assert entry["verdict"] == "trusted"
    assert (entry["v_target"], entry["stderr"]) == pytest.approx((rows["reward"].mean(), rows["reward"].sem()))
    assert np.ptp(entry["interval"]) < 4.3 * entry["stderr"]


def test_an_estimated_behavior_shows_its_fit_and_the_confounder_that_would_erase_the_gain():
    log = logs.confounded(rng(), 20_000)
    result = log.estimate()
    assert "no_confounding" in result.details["assumes"]
    assert result.details["behavior_model"]["log_loss"] == pytest.approx(np.log(2), abs=0.002)
    assert "hidden confounder" in repr(result)
    # Among the treated, the worst confounder divides the odds behind each click, and multiplies the others'.
    treated = log.rows["reward"][log.rows["action"] == 1].mean()

    def least_gain(odds):
        untreated = treated / odds / (treated / odds + (1 - treated) * odds)
        return (treated + untreated) / 2 - log.rows["reward"].mean()

    assert result.details["sensitivity"]["erases_gain"] == pytest.approx(optimize.brentq(least_gain, 1, 5), rel=0.03)


def test_the_kernel_estimator_values_a_price_and_refuses_one_at_the_edge():
    log = logs.price(rng(), 4000)
    with_context = log.changed(obs=rng(1).random(4000))
    result = with_context.estimate(target=lambda obs: np.full(len(obs), 10.0), estimators=None, q_model={"n_iters": 5})
    assert (result.details["recommended"], "smooth_reward" in result.details["assumes"]) == ("kernel", True)
    assert result["kernel"]["v_target"] == pytest.approx(best(log)["v_target"])
    assert sum(holds(best(logs.price(rng(seed))), 5.0) for seed in range(40)) >= 35
    assert "do not surround" in reasons(logs.price(rng(), asked=15.0), "kernel")
    with pytest.raises(rb.InputError, match="kernel cannot be computed"):
        logs.clicks(rng(), 50).estimate(estimators="kernel")


def test_episodes_skipped_for_a_missing_reward_count_against_the_verdict():
    rows = logs.clicks(rng(), 2000).rows
    data = rb.from_dataframe(rows.assign(reward=rows["reward"].where(rows["reward"] > 0)), skip_bad_episodes=True)
    result = rb.estimate(data, "random")
    assert all("reward is missing" in " ".join(entry["reasons"]) for entry in result.to_dict().values())
