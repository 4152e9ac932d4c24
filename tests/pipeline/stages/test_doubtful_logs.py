"""Estimates from tables whose columns are missing, wrong, or named as their owners name them."""

import numpy as np
import pandas as pd
import pytest

import rollbook as rb

UNIFORM_VALUE = 4 / 3


@pytest.fixture
def log():
    """The behavior favors the action that suits each segment, which pays 1 more."""
    random, rows = np.random.default_rng(0), 4000
    segment = random.integers(3, size=rows)
    chances = np.array([[0.6, 0.3, 0.1], [0.2, 0.6, 0.2], [0.1, 0.2, 0.7]])[segment]
    action = (random.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    reward = action + (action == segment) + random.normal(0, 0.3, rows)
    return pd.DataFrame(
        {"segment": segment, "action": action, "prob": chances[np.arange(rows), action], "reward": reward}
    )


def estimate(log, columns, target="random", **keys):
    return rb.estimate(rb.from_dataframe(log, columns=columns), target, gamma=1, **keys).to_dict()


def trusted(found):
    return {name: entry["v_target"] for name, entry in found.items() if entry["verdict"] == "trusted"}


def test_a_model_with_no_observations_and_no_weights_is_not_trusted(log):
    blind = estimate(log.drop(columns="prob"), {})["dm"]
    assert blind["v_target"] == pytest.approx(log.groupby("action").reward.mean().mean())
    assert blind["interval"][0] > UNIFORM_VALUE
    assert "columns.obs" in blind["reasons"][0]
    assert trusted(estimate(log.drop(columns="prob"), {"obs": "segment"})) == {}
    assert trusted(estimate(log.drop(columns="prob"), {"obs": "segment"}, assume="no_confounding")) == {
        "dm": pytest.approx(UNIFORM_VALUE, abs=0.02)
    }


def test_wrong_probabilities_are_caught_though_the_mean_weight_is_one(log):
    assert len(trusted(estimate(log, {"obs": "segment"}))) == 7
    found = estimate(log.assign(prob=1 / 3), {"obs": "segment"})
    assert trusted(found) == {}
    assert "behavior's probabilities" in found["pdis"]["reasons"][0]


def test_a_v_column_that_is_not_the_expectation_of_q_is_caught(log):
    model = {"q_column": "q", "v_column": "v"}
    assert "sndr" in trusted(estimate(log.assign(q=log.action, v=1.0), {}, q_model=model))
    assert not trusted(estimate(log.assign(q=log.action, v=2.0), {}, q_model=model))


def test_columns_go_by_the_names_that_the_log_gave_them(log):
    table = log.rename(columns={"reward": "Paid"}).assign(user=log.index // 2, **{"New P": 1 / 3})
    columns = {"episode": "user", "reward": "Paid", "obs": "segment"}
    found = estimate(table, columns, {"prob_column": "new_p"}, unit="user", reward="Paid")
    weights = (1 / 3 / log.prob).groupby(table.user).cumprod()
    assert found["pdis"]["v_target"] == pytest.approx((weights * log.reward).sum() / 2000)
    assert found == estimate(table, columns, {"prob_column": "info.New P"}, unit="episode.id")


def test_rllibs_options_for_bandits(log):
    data = rb.from_dataframe(log, columns={"obs": "segment"})
    estimator = rb.ImportanceSampling(policy=lambda obs: np.zeros(len(obs), int), gamma=0, epsilon_greedy=0.3)
    expected = (np.where(log.action == 0, 0.8, 0.1) / log.prob * log.reward).mean()
    assert estimator.estimate(data, split_batch_by_episode=False)["v_target"] == pytest.approx(expected)
    with pytest.raises(rb.InputError, match="one-step"):
        estimator.estimate(rb.from_dataframe(log.assign(episode=log.index // 2), columns={"obs": "segment"}), False)


def test_one_missing_probability_is_located(log):
    log.loc[7, "prob"] = None
    with pytest.raises(rb.InputError, match="at episode 7, step 0, the data lacks"):
        estimate(log, {}, estimators=["pdis"])


@pytest.mark.parametrize("index", [True, False])
def test_a_header_that_appending_repeats_is_no_row(log, folder, index):
    for part in (log[:5], log[5:9]):
        part.to_csv(folder / "log.csv", mode="a", index=index)
    np.testing.assert_array_equal(rb.import_logs(folder / "log.csv").load()["reward"], log.reward[:9])


def test_json_saved_column_by_column_says_how_to_save_it(log, folder):
    log[:5].to_json(folder / "log.json")
    with pytest.raises(rb.InputError, match='orient="records"'):
        rb.import_logs(folder / "log.json")


def test_a_removed_file_is_warned_of(log, folder):
    job = {"store": "store", "datasets": {"log": {"source": "*.csv"}}}
    log[:5].to_csv(folder / "1.csv")
    log[5:9].to_csv(folder / "2.csv")
    rb.run(job)
    (folder / "1.csv").unlink()
    with pytest.warns(rb.RollbookWarning, match="1.csv is no longer among the logs"):
        assert rb.run(job)["datasets"]["log"]["episodes"] == 4
