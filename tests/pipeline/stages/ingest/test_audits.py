"""A log that is not what it says spoils its results until a key settles it. A sound one stays quiet."""

import re

import numpy as np
import pandas as pd
import pytest
from log_tables import layout_of, returns
from ruamel.yaml import YAML

import rollbook as rb
from rollbook.storage.logs.ingest import external_sort
from rollbook.tasks.audits.cut_episodes import mean_length

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]


def day(number):
    return (pd.Timestamp("2026-10-01") + pd.to_timedelta(number, "D")).round("s")


def doubts(data):
    return {doubt.code: doubt.spoils.value for doubt in layout_of(data).doubts}


def text(data, code):
    return next(doubt.text for doubt in layout_of(data).doubts if doubt.code == code)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def log(random):
    rows = 3000
    columns = {"request_id": range(rows), "time": day(np.sort(random.uniform(0, 14, rows)))}
    columns |= {"country": random.choice(["NO", "IT", "JP"], rows), "action": random.integers(2, size=rows)}
    return pd.DataFrame(columns | {"reward": random.binomial(1, 0.2, rows)})


def test_declared_shares_are_tested_overall_and_over_time(log, random):
    assert doubts(rb.from_dataframe(log, behavior="uniform")) == {}
    lossy = log[(log.action == 0) | (random.random(len(log)) < 0.8)]
    assert doubts(rb.from_dataframe(lossy, behavior="uniform")) == {"shares": "decisions"}
    is_late = log.time >= day(10)
    ramp = rb.from_dataframe(log.assign(action=random.binomial(1, np.where(is_late, 0.8, 0.5))), behavior="uniform")
    assert doubts(ramp)["shares over time"] == "estimates"
    assert doubts(ramp.subset(window={"to": "2026-10-11"})) == {}
    assert "shares" in doubts(ramp.subset(window={"from": "2026-10-11"}))


def test_the_arms_of_a_sound_experiment_and_rows_sorted_by_arm_do_not_fail_its_shares(log):
    data = rb.from_dataframe(log.assign(time=log.time.dt.floor("D")).sort_values("action"), behavior="uniform")
    assert doubts(data) == {}
    assert doubts(data.subset(where={"action": 1})) == {"chosen by outcome": "estimates"}
    assert doubts(data.subset(where={"reward": 1})) == {"chosen by outcome": "decisions"}
    assert doubts(data.subset(where={"country": {"not": "no"}})) == {"where.country": "decisions"}


@pytest.mark.slow
def test_shares_allow_for_actions_that_were_drawn_for_whole_groups(log, random):
    shop, hour = random.integers(30, size=len(log)), np.arange(len(log)) // 50
    by_shop = log.assign(action=(shop < 18).astype(int))
    assert doubts(rb.from_dataframe(by_shop.assign(shop=shop), behavior="uniform")) == {}
    assert "shares" in doubts(rb.from_dataframe(by_shop.assign(variant=by_shop.action), behavior="uniform"))
    assert doubts(rb.from_dataframe(log.assign(action=random.integers(2, size=60)[hour]), behavior="uniform")) == {}
    before_and_after = log.assign(action=(hour >= 30).astype(int), batch=hour)
    assert "shares over time" in doubts(rb.from_dataframe(before_and_after, behavior="uniform"))


@pytest.mark.parametrize("without", [[], ["time"], ["request_id"]])
def test_copies_that_share_an_id_or_a_time_spoil_until_they_are_dropped_or_kept(log, without):
    log = log.drop(columns=without)
    retried = pd.concat([log, log[log.reward == 1][::2]])
    assert doubts(rb.from_dataframe(retried)) == {"copied rows": "decisions"}
    dropped, kept = (rb.from_dataframe(retried, duplicates=how) for how in ("drop", "keep"))
    assert (returns(dropped), doubts(dropped)) == (retried.drop_duplicates().reward.tolist(), {})
    assert (len(kept), doubts(kept)) == (len(retried), {})


@pytest.mark.slow
def test_rows_that_are_equal_by_chance_are_no_copies(log, random):
    busy = log.assign(time=day(random.uniform(0, 0.05, len(log))), user_id=random.integers(900, size=len(log)))
    for columns in (["time"], ["user_id"], ["country"]):
        assert busy.duplicated([*columns, "action", "reward"]).sum() > 100
        assert doubts(rb.from_dataframe(busy[[*columns, "action", "reward"]])) == {}
    collapsed = rb.from_dataframe(busy[["country", "action", "reward"]], duplicates="drop")
    assert doubts(collapsed) == {"dropped rows": "decisions"}


@pytest.mark.slow
def test_copies_are_found_and_dropped_across_shards_formats_and_runs(log, folder, monkeypatch):
    monkeypatch.setattr(external_sort, "SHARD_BYTES", 1 << 16)
    (folder / "logs").mkdir()

    def ids(**keys):
        data = rb.import_logs("logs", store="store", name=keys.get("duplicates", "plain"), **keys)
        return sorted(data.load()["info.request_id"].tolist()), doubts(data)

    log[:2000].to_csv("logs/1.csv", index=False)
    assert ids() == ids(duplicates="drop") == (list(range(2000)), {})
    log[1900:].astype({"reward": float}).iloc[:, ::-1].to_parquet("logs/2.parquet", index=False)
    assert ids()[1] == {"copied rows": "decisions"}
    assert ids(duplicates="drop") == (list(range(3000)), {})
    (folder / "logs/1.csv").unlink()
    assert ids(duplicates="drop")[0] == list(range(1900, 3000))


def test_copies_of_steps_of_results_and_of_rewards_are_dropped(write):
    steps = pd.DataFrame({"episode": [1, 1, 1, 2], "step": [0, 1, 1, 0], "action": 0, "reward": [1, 2, 2, 4]})
    with pytest.raises(rb.InputError, match="duplicates: drop"):
        rb.from_dataframe(steps)
    assert returns(rb.from_dataframe(steps, duplicates="drop")) == [3, 4]
    results = rb.from_dataframe(pd.DataFrame({"r": [1, 2, 1], "l": 3, "run_id": [7, 8, 7]}), duplicates="drop")
    assert (returns(results), results.steps) == ([1, 2], 6)
    write("orders.csv", "id,order_id,reward\n1,a,5\n1,a,5\n1,b,5\n")
    log, late = pd.DataFrame({"id": [1, 2, 1], "action": 0}), {"path": "orders.csv", "key": "id"}
    assert doubts(rb.from_dataframe(log[:2], rewards=late)) == {"repeated rewards": "decisions"}
    assert returns(rb.from_dataframe(log, rewards=late, duplicates="drop")) == [10, 0]


@pytest.mark.parametrize(("name", "rare", "usual"), [("surveyWgt", 1, 10), ("keep_prob", 1, 0.1), ("pdrop", 0, 0.9)])
def test_an_unused_weight_spoils_only_if_it_would_move_the_result(log, name, rare, usual):
    thinned = log.assign(**{name: np.where(log.reward, rare, usual)})
    assert doubts(rb.from_dataframe(thinned)) == {"thinned": "decisions"}
    assert doubts(rb.from_dataframe(thinned, columns={"weight": False})) == {}
    assert doubts(rb.from_dataframe(log.assign(**{name: usual}, weight_kg=log.reward + 1))) == {}


def test_a_chance_of_being_kept_is_not_taken_for_a_weight(log):
    thinned = log.assign(sample_rate=np.where(log.reward, 1, 0.1), stands_for=np.where(log.reward, 1, 10))
    assert doubts(rb.from_dataframe(thinned, columns={"weight": "sample_rate"})) == {"chances as weights": "decisions"}
    assert doubts(rb.from_dataframe(thinned, columns={"weight": "stands_for"})) == {}


def test_amounts_in_several_currencies_are_not_added_up(log, random):
    log["currency"] = log.country.map({"NO": "NOK", "IT": "EUR", "JP": "JPY"})
    amounts = log.pop("reward") * random.uniform(5, 50, len(log))
    mixed = rb.from_dataframe(log.assign(revenue=amounts), columns={"reward": "revenue"})
    assert (doubts(mixed), doubts(mixed.subset(where={"currency": "EUR"}))) == ({"currencies": "decisions"}, {})
    assert doubts(rb.from_dataframe(log.assign(revenue_usd=amounts), columns={"reward": "revenue_usd"})) == {}


def test_trying_only_the_failures_again_is_noticed(random):
    first, second = (pd.DataFrame({"task_id": range(200), "correct": random.integers(2, size=200)}) for _ in range(2))
    assert doubts(rb.from_dataframe(pd.concat([first, second[first.correct == 0]]))) == {
        "retried failures": "decisions"
    }
    assert doubts(rb.from_dataframe(pd.concat([first, second[:80]]))) == {}


def with_orders(log, orders, **keys):
    orders.to_csv("orders.csv", index=False)
    late = {"path": "orders.csv", "key": "request_id"} | keys
    return rb.from_dataframe(log.drop(columns="reward"), rewards=late)


def test_a_day_that_the_table_of_rewards_lacks_is_noticed(log):
    orders = log[log.reward == 1]
    assert doubts(with_orders(log, orders)) == {}
    assert doubts(with_orders(log, orders[orders.time.dt.day != 5])) == {"days without rewards": "decisions"}
    assert doubts(with_orders(log, orders[orders.time.dt.day != 5], time=False)) == {}


def test_a_country_that_the_table_of_rewards_lacks_is_noticed(log):
    data = with_orders(log, log[(log.reward == 1) & (log.country != "JP")])
    assert doubts(data) == {"untracked rewards": "decisions"}
    assert doubts(data.subset(where={"country": {"not": "JP"}})) == {}
    assert doubts(data.subset(where={"country": {"not": "NO"}})) == {"untracked rewards": "decisions"}


def test_an_order_with_a_row_for_each_status_is_not_counted_twice_in_silence(log):
    paid = log[log.reward == 1].assign(status="paid")
    shipped = paid[paid.action == 1].assign(status="shipped")
    assert doubts(with_orders(log, pd.concat([paid, shipped]))) == {"restated rewards": "decisions"}
    assert doubts(with_orders(log, pd.concat([paid[paid.action == 0], shipped]))) == {}
    assert doubts(with_orders(log, pd.concat([paid, shipped.assign(status="refunded", reward=-1)]))) == {}


def test_rewards_whose_keys_differ_in_case_are_not_lost_in_silence(log):
    log["request_id"] = [f"r{number:x}" for number in log.request_id]
    orders = log[log.reward == 1]
    shouted = orders.assign(request_id=orders.request_id.where(orders.action == 0, orders.request_id.str.upper()))
    assert doubts(with_orders(log, shouted))["misspelt keys"] == "decisions"


def test_decisions_wait_as_long_as_the_delays_seen_demand(log, random):
    def imported(longest, **keys):
        paid = log.time + pd.to_timedelta(random.uniform(0, longest, len(log)), "D")
        return with_orders(log, log.assign(time=paid)[(log.reward == 1) & (paid < day(14))], **keys)

    data = imported(5)
    mature = len(returns(data))
    assert mature == pytest.approx((log.time < day(9)).sum(), rel=0.03)
    assert (returns(data), doubts(data)) == (log.reward[:mature].tolist(), {})
    assert doubts(imported(20)) == {"rewards still arriving": "decisions"}
    complete = imported(20, time=False)
    assert (len(returns(complete)), doubts(complete)) == (len(log), {})


def subscribers(random, days, chance=0.15):
    start, life = random.integers(days, size=500), random.geometric(chance, 500)
    rows = [(k, day(start[k]), t, t == life[k] - 1) for k in range(500) for t in range(min(life[k], days - start[k]))]
    log = pd.DataFrame(rows, columns=["episode", "time", "age", "terminated"])
    return log.assign(time=log.time + pd.to_timedelta(log.pop("age"), "D"), action=0, reward=1)


@pytest.mark.parametrize(("without", "spoils"), [([], "estimates"), (["terminated"], "decisions")])
def test_episodes_that_the_export_cut_spoil_and_the_advice_is_a_window_of_whole_ones(random, without, spoils):
    log = subscribers(random, 40).drop(columns=without)
    data = rb.from_dataframe(log)
    assert doubts(data)["cut episodes"] == spoils
    mature = data.subset(**YAML().load(re.search("`(window.*?)`", text(data, "cut episodes"))[1]))
    assert (doubts(mature), np.mean(returns(mature))) == ({}, pytest.approx(1 / 0.15, rel=0.15))
    assert "cut episodes" in doubts(data.subset(window={"last": "20d"}))
    assert doubts(rb.from_dataframe(log, end="last_row")) == {}
    assert "cut episodes" not in doubts(rb.from_dataframe(subscribers(random, 2000).drop(columns=without)))


def test_episodes_of_one_length_are_not_biased_by_being_cut():
    rows = [(k, step, step == 9) for k in range(40) for step in range(10 if k < 20 else k % 9 + 1)]
    data = rb.from_dataframe(pd.DataFrame(rows, columns=["episode", "step", "done"]).assign(action=0, reward=1))
    assert doubts(data) == {"unfinished": "close decisions"}


def test_the_mean_length_is_that_of_the_episodes_before_they_were_cut(random):
    length, watched = random.geometric(0.1, 100_000), random.integers(1, 12, 100_000)
    ended, outlived = np.bincount(length[length <= watched]), np.bincount(watched[length > watched])
    assert mean_length(ended, outlived) == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize(("bad", "spoils"), [(3, "nothing"), (300, "decisions")])
def test_skipped_episodes_spoil_when_they_are_enough_to_bias_a_mean(log, bad, spoils):
    data = rb.from_dataframe(log.assign(prob=np.where(log.index < bad, 0, 0.5)), skip_bad_episodes=True)
    assert doubts(data) == {"bad episodes": spoils}


def test_decisions_that_a_join_repeated_are_doubted_where_that_moves_the_mean(log, random):
    items = np.where(log.reward > 0, 1 + random.poisson(1, len(log)), 1)
    joined = log.loc[log.index.repeat(items)].assign(line=lambda rows: rows.groupby("request_id").cumcount())
    data = rb.from_dataframe(joined)
    assert doubts(data) == {"repeated decisions": "decisions"}
    assert f"{joined.reward.mean():.3g} by row, and {log.reward.mean():.3g} by decision" in text(data, *doubts(data))
    assert doubts(data.subset(where={"line": 0})) == {}
    assert doubts(rb.from_dataframe(joined, duplicates="keep")) == {}
    assert "repeated decisions" in doubts(rb.from_dataframe(joined.rename(columns={"request_id": "user_id"})))


def test_a_table_of_each_rows_versions_is_doubted_even_if_all_have_two(log):
    opened, closed = log.assign(reward=0, changed=log.time), log.assign(changed=log.time + pd.Timedelta("1h"))
    data = rb.from_dataframe(pd.concat([opened, closed]))
    assert f"{log.reward.mean():.3g} in each one's latest row by 'changed'" in text(data, "repeated decisions")


def test_the_items_of_a_page_and_the_visits_of_a_keen_user_are_no_repeated_decisions(log, random):
    pages = log.loc[log.index.repeat(random.integers(1, 6, len(log)))]
    pages = pages.assign(place=pages.groupby("request_id").cumcount(), reward=random.binomial(1, 0.2, len(pages)))
    assert doubts(rb.from_dataframe(pages)) == {}
    own_actions = pages.assign(action=random.integers(2, size=len(pages)), reward=pages.reward * (pages.place == 0))
    assert doubts(rb.from_dataframe(own_actions)) == {}
    user = np.where(log.reward > 0, random.integers(50, size=len(log)), log.request_id + 50)
    assert doubts(rb.from_dataframe(log.assign(user_id=user, action=user % 2, time=log.time.dt.floor("D")))) == {}


def test_a_code_for_an_unknown_reward_is_doubted_until_the_job_says_what_it_is(log, random):
    rated = log.assign(reward=np.where(log.index % 200 == 0, -99, random.integers(1, 6, len(log))))
    assert doubts(rb.from_dataframe(rated)) == {"missing code": "decisions"}
    assert doubts(rb.from_dataframe(rated, missing={"code": False})) == {}
    known = rb.from_dataframe(rated, missing={"code": -99}, skip_bad_episodes=True)
    assert sorted(returns(known)) == sorted(rated.reward[rated.reward > 0])
    zero_is_code = rb.from_dataframe(rated.replace({"reward": {-99: 0}}), missing={"code": 0, "reward": 3})
    assert sum(returns(zero_is_code)) == rated.reward.replace(-99, 3).sum()


@pytest.mark.parametrize("rewards", [[0, 99], [0, 0, 0, 9, 19, 999], [-99, 0, 99], [-1, -100], range(-120, 0)], ids=str)
def test_prices_refunds_and_penalties_are_no_codes(log, random, rewards):
    assert doubts(rb.from_dataframe(log.assign(reward=random.choice(rewards, len(log))))) == {}


def test_a_running_total_is_doubted_and_a_reward_that_comes_at_the_end_is_not(random):
    steps = pd.DataFrame({"episode": np.arange(600) // 6, "step": np.arange(600) % 6, "action": 1})
    earned = pd.Series(random.choice([0, 0.1, 2.3], len(steps)))
    totals = steps.assign(reward=earned.groupby(steps.episode).cumsum())
    assert doubts(rb.from_dataframe(totals)) == {"running total": "decisions"}
    assert doubts(rb.from_dataframe(totals.assign(reward=-totals.reward))) == {"running total": "decisions"}
    assert doubts(rb.from_dataframe(totals, columns={"outcome": False})) == {}
    for sound in (earned, earned * (steps.step == 5), (totals.reward > 2) * 1.0):
        assert doubts(rb.from_dataframe(steps.assign(reward=sound))) == {}
