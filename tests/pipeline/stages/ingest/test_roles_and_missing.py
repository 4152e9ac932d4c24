"""Outcomes, costs, weights, declared behaviors, empty cells, times and late rewards."""

import warnings

import numpy as np
import pandas as pd
import pytest
from log_tables import IMPORTS_QUIETLY, contents, imported, layout_of, returns

import rollbook as rb

pytestmark = [pytest.mark.usefixtures("folder"), IMPORTS_QUIETLY]

VISITS = pd.DataFrame({"episode": [1, 1, 1, 2, 2], "action": [0, 1, 0, 1, 1]})


def probs(data):
    return np.exp(data.load()["log_prob"])


def test_an_outcome_counts_once_a_cost_is_taken_off_and_a_weight_is_the_episodes():
    log = VISITS.assign(survived=[5, 5, 5, None, 7], price=[1, 0, 1, 2, 0], stands_for=[10, 10, 10, 1, 1])
    data = imported(log, columns={"outcome": "survived", "cost": "price", "weight": "stands_for"})
    assert contents(data)["reward"] == [-1, 0, 4, -2, 7]
    again = rb.import_logs(rb.export(data, "steps.parquet"))
    for own in (data, again):
        assert contents(own)["episode.sampling_weight"] == [10, 1]
        assert "weight" in layout_of(own).notes["import"]["columns"]


@pytest.mark.parametrize(
    ("role", "cells", "message"),
    [
        ("outcome", [0, 0, 1, 1, 1], "one value for the episode"),
        ("outcome", [1, 1, 1, None, None], "row 6.*no row of the episode has its outcome"),
        ("weight", [1, 2, 1, 1, 1], "has one weight"),
        ("weight", [1, 1, 1, 0, 0], "above 0"),
    ],
)
def test_a_value_for_the_episode_must_be_one(role, cells, message):
    with pytest.raises(rb.InputError, match=message):
        imported(VISITS.assign(reward=0, x=cells), columns={role: "x"})


def test_an_outcome_may_stand_in_the_row_of_the_final_observation():
    log = pd.DataFrame({"episode": 1, "obs": [0.5, 1.5, 2.5], "action": [1, 0, None], "survived": [None, None, 1]})
    assert contents(imported(log, columns={"outcome": "survived"}))["reward"] == [0, 1]


def test_the_new_roles_are_never_guessed():
    data = imported(VISITS.assign(reward=1, outcome=9, cost=9, weight=80, prob_treated=0.5))
    assert returns(data) == [3, 2]
    assert {"info.outcome", "info.cost", "info.weight", "info.prob_treated"} <= set(data.columns)


def test_an_empty_reward_is_filled_or_counted_and_skipping_it_is_never_advised():
    log = pd.DataFrame({"action": [0, 1, 1, 0], "reward": [None, 50, None, None]})
    with pytest.raises(rb.InputError, match=r"missing: \{reward: 0\}") as caught:
        imported(log)
    assert "skip_bad_episodes" not in str(caught.value)
    assert returns(imported(log, missing={"reward": 0})) == [0, 50, 0, 0]
    with pytest.warns(rb.RollbookWarning, match="3 episodes had no reward|3 bad episodes"):
        assert layout_of(imported(log, skip_bad_episodes=True)).notes["import"]["skipped_for_reward"] == 3


@pytest.mark.parametrize("rule", [None, "carry_forward", "mean", -1])
def test_empty_features_are_filled_as_pandas_fills_them(rule):
    warnings.filterwarnings("ignore", ".*has empty cells")
    log = VISITS.assign(reward=1, x=pd.array([4, None, 1, None, 7], "Int64"), y=[0.5, 1.5, None, 2.5, None])
    features = log[["x", "y"]].astype(float)
    fills = {None: features, "carry_forward": features.groupby(log["episode"]).ffill(), -1: features.fillna(-1)}
    expected = fills.get(rule, features.fillna(features.mean()))
    obs = "x" if rule is None else ["x", "y"]
    np.testing.assert_allclose(imported(log, columns={"obs": obs}, missing={"obs": rule}).load()["obs"], expected[obs])


def test_the_chance_of_treatment_gives_each_actions_own():
    log = pd.DataFrame({"action": ["control", "drug", "drug"], "reward": 1, "p": [0.2, 0.3, 0.9]})
    assert probs(imported(log, columns={"prob_treated": "p"})) == pytest.approx([0.8, 0.3, 0.9])
    with pytest.raises(rb.InputError, match="second of two actions"):
        imported(log.assign(action=list("abc")), columns={"prob_treated": "p"})


def test_declared_shares_give_the_plain_estimate():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"action": random.choice(["sms", "none"], 200, p=[0.4, 0.6]), "reward": random.random(200)})
    data = imported(log, behavior={"sms": 0.4, "none": 0.6})
    share = log["action"].map({"sms": 0.4, "none": 0.6})
    assert probs(data) == pytest.approx(share)
    assert "action_probs" not in data.columns
    with pytest.warns(rb.RollbookWarning, match="do not fit `behavior`: 'none'"):
        imported(log, behavior={"sms": 0.8, "none": 0.2})
    with pytest.raises(rb.InputError, match="'none' is not among the actions"):
        imported(log, behavior={"sms": 0.5, "call": 0.5})


def test_a_uniform_behavior_follows_the_actions_of_the_whole_log(write):
    write("logs/1.csv", "action,reward\n1,0\n2,0\n")
    assert probs(rb.import_logs("logs", store="store", behavior="uniform")) == pytest.approx([1 / 2] * 2)
    write("logs/2.csv", "action,reward\n3,0\n")
    data = rb.import_logs("logs", store="store", behavior="uniform")
    assert probs(data) == pytest.approx([1 / 3] * 3)
    assert (layout_of(data).spaces["action"]["start"], layout_of(data).spaces["action"]["n"]) == (1, 3)


def test_a_behavior_over_flags_or_scattered_numbers_has_only_those_actions():
    log = pd.DataFrame({"action": [True, False, True], "reward": 1})
    assert probs(imported(log, behavior={True: 0.3, False: 0.7})) == pytest.approx([0.3, 0.7, 0.3])
    assert imported(log.assign(action=[20, 5, 10]), behavior="uniform").labels["action"] == ("5", "10", "20")


@pytest.mark.parametrize("channel", [[0, 0, 1, 1], ["mail", "mail", "sms", "sms"]])
def test_several_columns_are_one_joint_action(channel):
    log = pd.DataFrame({"channel": channel * 20, "offer": [0, 1, 0, 1] * 20, "reward": [1, 2, 3, 6] * 20})
    data = imported(log, columns={"action": ["channel", "offer"]}, behavior="uniform")
    assert probs(data) == pytest.approx([0.25] * 80)
    assert rb.estimate(data, "random", gamma=1, estimators=["pdis"])["pdis"]["v_target"] == pytest.approx(3)


def test_a_few_columns_of_probabilities_do_not_become_a_table_of_all_actions():
    log = pd.DataFrame({"action": [7, 9000], "reward": 1, "p_7": [0.25, 0.5], "p_9000": [0.75, 0.5]})
    data = imported(log, columns={"probs": "p_*"}, action_space={"n": 10_000})
    assert probs(data) == pytest.approx([0.25, 0.5])
    assert "action_probs" not in data.columns


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
def test_mappings_of_a_few_of_many_actions_do_not_either(name):
    log = pd.DataFrame({"action": 3 * np.arange(400) + np.arange(400) % 2, "reward": 1})
    log["probs"] = [{str(3 * k): 0.25, str(3 * k + 1): 0.75} for k in range(400)]
    log.to_json(name, orient="records", lines=True) if name == "log.jsonl" else log.to_csv(name)
    data = rb.import_logs(name)
    assert probs(data) == pytest.approx([0.25, 0.75] * 200)
    assert "action_probs" not in data.columns


def test_a_target_names_a_fractional_action_by_its_value():
    dose = np.tile([0, 0.5, 1, 2], 30)
    log = pd.DataFrame({"obs": 1.5, "action": dose, "prob": 0.25, "reward": 10 * dose})
    data = imported(log, action_space={"labels": [0, 0.5, 1.0, 2]})
    warnings.simplefilter("ignore")
    for chosen in (0.5, 2):
        result = rb.estimate(data, lambda obs, dose=chosen: np.full(len(obs), dose), gamma=1, estimators=["pdis"])
        assert result["pdis"]["v_target"] == pytest.approx(10 * chosen)


def test_times_are_stored_as_times_and_come_back_as_times():
    sent = pd.to_datetime(["2026-11-01 23:30:00+01:00", "2026-11-02 08:00:00+01:00"])
    milliseconds = [int(moment.timestamp() * 1000) for moment in sent]
    log = pd.DataFrame({"action": 0, "reward": 1, "sent": sent, "ts": milliseconds, "note": ["2026-01-01", "soon"]})
    data = imported(log)
    layout, batch = layout_of(data), data.load()
    assert (sorted(layout.times), layout.time) == (["info.sent", "info.ts"], "info.ts")
    for name in layout.times:
        assert layout.seconds(batch, name).tolist() == [moment.timestamp() for moment in sent]
    assert rb.import_logs(rb.export(data, "steps.csv")).to_pandas()["info.sent"].tolist() == list(sent)


def day(number):
    return pd.Timestamp("2026-11-01") + pd.to_timedelta(number, "D")


def test_late_rewards_are_joined_as_pandas_joins_them_and_young_rows_wait():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"request": [f"r{k}" for k in range(60)], "time": day(np.arange(60) / 2), "action": 0})
    orders = log.sample(50, replace=True, random_state=0)[["request", "time"]]
    orders = orders.assign(
        time=orders["time"] + pd.to_timedelta(random.integers(200, size=50), "h"), paid=random.random(50)
    )
    orders.to_csv("orders.csv", index=False)
    late = {"path": "orders.csv", "key": "request", "within": "7d"}
    both = orders.merge(log, on="request", suffixes=("", "_shown"))
    in_time = both[both["time"] - both["time_shown"] <= pd.Timedelta("7D")]
    paid = log["request"].map(in_time.groupby("request")["paid"].sum()).fillna(0)
    is_closed = log["time"] + pd.Timedelta("7D") <= max(log["time"].max(), orders["time"].max())
    assert len(in_time) < len(both)
    assert 0 < is_closed.sum() < len(log)
    data = imported(log, store="store", rewards=late, columns={"reward": "paid"})
    assert returns(data) == pytest.approx(paid[is_closed].tolist())
    orders.assign(paid=2 * orders["paid"]).to_csv("orders.csv", index=False)
    data = rb.import_logs("log.csv", store="store", rewards=late, columns={"reward": "paid"})
    assert returns(data) == pytest.approx((2 * paid[is_closed]).tolist())


def test_a_list_of_clicks_counts_one_each_and_a_key_must_name_one_decision(write):
    write("clicks.csv", "user\n7\n7\n9\n")
    log, late = pd.DataFrame({"user": [7, 8, 9], "action": 0}), {"path": "clicks.csv", "key": "user"}
    assert returns(rb.from_dataframe(log, rewards=late)) == [2, 0, 1]
    with pytest.raises(rb.InputError, match="user '7' fits 2 rows"):
        imported(log.assign(user=[7, 7, 9]), rewards=late)
    with pytest.raises(rb.InputError, match="no 'user' among the rewards, such as '7', is in the log"):
        imported(log.assign(user=["u7", "u8", "u9"]), rewards=late)
