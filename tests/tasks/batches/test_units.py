"""The search for a unit, on tables whose design is known."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from estimating import Held
from hard_logs import Log

import rollbook as rb
from rollbook.storage.layout import Layout
from rollbook.tasks.batches.units import UnitSearch, id_columns, merge_searches
from rollbook.tasks.statistics.clustering import Clustering

ROWS = 2400
NOTES = {"import": {"time": "info.time"}, "times": {"info.time": 1.0}}


def table(seed=0, groups=60, *, assigned=False, spread=0.5):
    """With [row] its group, whose level has this `spread`."""
    rng, group = np.random.default_rng(seed), np.arange(ROWS) * groups // ROWS
    action = rng.permutation(groups)[group] % 2 if assigned else rng.integers(2, size=ROWS)
    reward = rng.normal(10 + action + rng.normal(0, spread, groups)[group])
    return pd.DataFrame({"action": action, "prob": 0.5, "reward": reward}), group


def search(rows, by=(), shard=ROWS):
    batch = Log(rows, 0.0, actions=2)._batch()
    shards = [Held(batch.select(slice(start, start + shard))) for start in range(0, len(rows), shard)]
    return UnitSearch.of(Layout.of(batch, NOTES), ["reward"], by), shards


def found(rows, **options):
    searcher, shards = search(rows, **options)
    unit = searcher and searcher.run(shards)
    return unit and (unit.column.removeprefix("info."), unit.reason)


def test_groups_that_were_given_one_action_are_the_unit_whatever_their_name():
    rows, group = table(assigned=True, spread=0)
    assert found(rows.assign(shop=group, session_id=np.arange(ROWS) // 2)) == ("shop", "assigned")
    switched = rows.assign(shop=group, action=rows["action"] ^ (np.arange(ROWS) % 100 == 0))
    assert found(switched.sample(frac=1, random_state=0), shard=100) == ("shop", "assigned")
    assert found(rows.assign(shop=group), by=["info.shop"]) is None


def test_alike_outcomes_make_a_unit_of_an_id_and_not_of_a_category():
    rows, group = table(groups=12)
    assert found(rows.assign(request_id=np.arange(ROWS), patientId=group)) == ("patientId", "alike")
    assert found(rows.assign(country=group)) is None
    # Here the groups differ only in what the action does to them.
    differing = np.random.default_rng(1).normal(10 + (2 * rows["action"] - 1) * (group % 2 - 0.5))
    assert found(rows.assign(user=group, reward=differing)) == ("user", "alike")


def test_a_price_of_its_own_for_each_store_leaves_the_store_a_unit():
    rows, group = table()
    batch = Log(rows.assign(store_id=group, action=np.sqrt(group)), 0.0)._batch()
    assert UnitSearch.of(Layout.of(batch, NOTES), ["reward"], ()).run([Held(batch)]).column == "info.store_id"


def test_what_follows_from_the_action_or_from_the_policy_is_no_unit():
    rng, (rows, group) = np.random.default_rng(1), table(spread=0)
    action, kind = rows["action"], rng.integers(3, size=ROWS)
    assert found(rows.assign(variant_id=action + 7, wording=3 * action + kind, coupon=action * (1 + group))) is None
    is_greedy = rng.random(ROWS) < 0.99
    greedy = rows.assign(country=group, action=(group % 2) ^ ~is_greedy, prob=np.where(is_greedy, 0.99, 0.01))
    assert found(greedy) is None


def test_runs_count_in_time_and_not_in_the_order_of_rows():
    rows, _ = table(assigned=True)
    timed = rows.assign(time=np.arange(ROWS) * 90.0)
    searcher, shards = search(timed.sort_values("action"), shard=500)
    changes = np.flatnonzero(np.diff(rows["action"])) + 1
    assert searcher.run(shards).edges == tuple(90.0 * changes)
    rows, day = table(groups=10)
    assert found(rows.assign(time=day * 86400.0).sort_values(["time", "action"]), shard=100) is None


def test_a_design_effect_is_that_of_a_plain_loop_however_the_log_is_cut():
    rows, group = table(groups=20)
    error = rows["reward"] - rows["reward"].mean()
    expected = sum(error[group == each].sum() ** 2 for each in range(20)) / (error**2).sum() * 20 / 19
    for shard in (ROWS, 77):
        searcher, shards = search(rows.assign(user=group), shard=shard)
        sums = reduce(merge_searches, map(searcher.sums, shards))
        assert Clustering(sums["columns"]["info.user"]).design_effects[0] == pytest.approx(expected)


def test_sound_logs_seldom_get_a_unit():
    def sound(seed):
        rng, (rows, _) = np.random.default_rng([seed, 1]), table(seed, spread=0)
        ids = {"user_id": rng.integers(800, size=ROWS), "run": rng.integers(4, size=ROWS), "time": rng.random(ROWS)}
        return rows.assign(**ids, country=rng.integers(5, size=ROWS))

    assert sum(found(sound(seed)) is not None for seed in range(60)) <= 3


def test_ids_are_known_by_whole_words():
    ids, others = ["store_id", "userid", "Task", "env seed", "gameNo"], ["paid", "valid", "run_time", "user_age"]
    batch = rb.Batch({"length": np.ones(1, int)} | {f"info.{name}": np.zeros(1) for name in ids + others})
    assert set(id_columns(Layout.of(batch, NOTES))) == {f"info.{name}" for name in ids}
