import warnings

import numpy as np
import pandas as pd
import pytest

import rollbook as rb
from rollbook.storage.batch import Batch
from rollbook.storage.shard import as_ranges, expand_ranges
from rollbook.tasks.connectors.selection import _with_text

RETURN = "PERFORMANCE/return_mean"


def day_of_orders(day, rows=60):
    rng = np.random.default_rng(day)
    start = pd.Timestamp("2025-03-01") + pd.Timedelta(days=day)
    return pd.DataFrame(
        {
            "timestamp": start + pd.to_timedelta(np.sort(rng.integers(0, 86_400, rows)), "s"),
            "country": rng.choice(["US", "FR", "NO"], rows),
            "device": rng.choice(["tv", "phone", None], rows),
            "age": rng.integers(10, 70, rows),
            "action": rng.choice(["sms", "none"], rows),
            "reward": rng.normal(1, 1, rows).round(2),
        }
    )


def write_days(folder, days):
    folder.mkdir(exist_ok=True)
    for day in days:
        day_of_orders(day).to_csv(folder / f"{day:02}.csv", index=False)
    return pd.concat(map(day_of_orders, range(max(days) + 1)), ignore_index=True)


def job_for(tmp_path, **subsets):
    source = {"path": str(tmp_path / "logs"), "behavior": "uniform", "columns": {"obs": ["age"], "time": "timestamp"}}
    return {"store": str(tmp_path / "store"), "datasets": {"shop": {"source": source}, **subsets}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    table = write_days(folder / "logs", range(6))
    rb.run(job_for(folder))
    return rb.open_dataset(folder / "store", "shop"), table


CASES = {
    "list": ({"where": {"country": ["US", "NO"]}}, lambda t: t.country != "FR"),
    "not": ({"where": {"device": {"not": "tv"}}}, lambda t: t.device != "tv"),
    "bounds": ({"where": {"age": {"at_least": 18, "at_most": 40}}}, lambda t: t.age.between(18, 40)),
    "a day": ({"where": {"timestamp": "2025-03-02"}}, lambda t: t.timestamp.dt.day == 2),
    "up to a day": ({"where": {"timestamp": {"at_most": "2025-03-02"}}}, lambda t: t.timestamp.dt.day <= 2),
    "fixed": ({"window": {"from": "2025-03-02", "to": "2025-03-04"}}, lambda t: t.timestamp.dt.day.isin([2, 3])),
    "zone": ({"window": {"to": "2025-03-02T02:00:00+02:00"}}, lambda t: t.timestamp.dt.day == 1),
    "last": (
        {"window": {"last": "2d"}, "where": {"country": "FR"}},
        lambda t: (t.timestamp > t.timestamp.max() - pd.Timedelta(days=2)) & (t.country == "FR"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_subset_has_the_rows_that_pandas_chooses(shop, case):
    (data, table), (asked, chosen) = shop, CASES[case]
    subset = data.subset(**asked)
    assert subset.load()["reward"].tolist() == pytest.approx(table.reward[chosen(table)].tolist())
    assert len(subset) == subset.steps == chosen(table).sum()
    assert subset[-1]["reward"] == pytest.approx(table.reward[chosen(table)].iloc[-1:].to_numpy())


def test_a_job_treats_subsets_as_datasets_and_copies_no_step(tmp_path):
    table = write_days(tmp_path / "logs", range(4))
    job = job_for(
        tmp_path,
        adults={"subset": "french", "where": {"age": {"at_least": 18}}},
        french={"subset": "shop", "where": {"country": "FR"}},
    )
    job["estimates"] = {"sms": {"dataset": "adults", "target": {"action": "sms"}, "estimators": ["tis"]}}
    result = rb.run(job)
    adults = table[(table.country == "FR") & (table.age >= 18)]
    assert result["datasets"]["adults"]["metrics"][RETURN] == pytest.approx(adults.reward.mean())
    assert result["estimates"]["sms"]["tis"]["v_target"] == pytest.approx(
        (2 * adults.reward * (adults.action == "sms")).mean()
    )
    shares = result["estimate_details"]["sms"]["action_shares"]
    logged = adults.action.value_counts(normalize=True)[["none", "sms"]].tolist()
    assert shares == {"labels": ["none", "sms"], "target": [0, 1], "behavior": pytest.approx(logged)}
    assert len(list((tmp_path / "store" / "shards").glob("*.zip"))) == 1

    rb.export(rb.open_dataset(tmp_path / "store", "adults"), tmp_path / "adults.parquet")
    assert pd.read_parquet(tmp_path / "adults.parquet").reward.tolist() == pytest.approx(adults.reward.tolist())
    assert "adults" in str(rb.compare(tmp_path / "store", "shop", "adults"))
    assert rb.reprocess(job)["datasets"]["adults"] == result["datasets"]["adults"]


def test_a_moving_window_does_only_the_new_work(tmp_path):
    for day in range(6):
        write_days(tmp_path / "logs", [day])
        rb.run(job_for(tmp_path))
    job = job_for(tmp_path, recent={"subset": "shop", "window": {"last": "5d"}, "where": {"country": {"not": "NO"}}})
    job["estimates"] = {"sms": {"dataset": "recent", "target": {"action": "sms"}, "estimators": ["sntis"]}}
    rb.run(job)
    table = write_days(tmp_path / "logs", [6])
    result = rb.run(job)
    recent = table[(table.timestamp > table.timestamp.max() - pd.Timedelta(days=5)) & (table.country != "NO")]
    assert result["estimates"]["sms"]["sntis"]["v_target"] == pytest.approx(
        recent.reward[recent.action == "sms"].mean()
    )
    assert result["work"]["reduce"]["computed"] <= 3  # The new day in both datasets, and the day that is cut.
    assert result["work"]["estimate"]["computed"] <= 2 < result["work"]["estimate"]["reused"]


def test_a_subset_of_rollouts_looks_at_the_first_step(tmp_path):
    data = rb.rollout(env="CartPole-v1", policy="random", episodes=30, episodes_per_shard=7, store=tmp_path)
    with pytest.warns(rb.RollbookWarning, match="chosen by their action"):
        left = data.subset(where={"action": 0}, name="left")
    assert [episode["seed"] for episode in left] == [e["seed"] for e in data if e["action"][0] == 0]
    assert rb.open_dataset(tmp_path, "left").steps == sum(len(e["reward"]) for e in data if e["action"][0] == 0)
    with warnings.catch_warnings(action="ignore"):
        assert rb.estimate(left, "random", estimators=["pdis"])["pdis"]["verdict"] == "unreliable"
        with pytest.raises(rb.InputError, match="not a subset"):
            data.subset(where={"action": 0}, name=data.name)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"where": {"country": "us"}}, "“country is us” holds for none of its episodes. Did you mean 'US'"),
        ({"where": {"country": "US", "age": 99}}, r"“age is 99” holds for none of the \d+ episodes"),
        ({"window": {"from": "2026-01-01"}}, "“the time is from 2026-01-01” holds for none"),
        ({"where": {"countr": "US"}}, "no column 'countr'"),
        ({"where": {"country": {"at_least": "A"}}}, "holds text"),
        ({"where": {"age": "old"}}, "holds numbers"),
        ({"where": {"timestamp": {"at_least": 5}}}, "is not a time"),
        ({"where": {"country": None}}, "expected text|give a value"),
        ({"window": {"last": "2d", "to": "2025-03-02"}}, "either `last`"),
        ({}, "needs `where`"),
    ],
)
def test_bad_conditions_are_named(shop, asked, message):
    with pytest.raises(rb.InputError, match=message):
        shop[0].subset(**asked)


def test_a_value_that_never_occurs_is_a_warning(shop):
    with pytest.warns(rb.RollbookWarning, match="no episode's device is TV"):
        assert len(shop[0].subset(where={"device": {"not": "TV"}})) == len(shop[0])


def test_a_subset_of_itself_is_refused(tmp_path):
    with pytest.raises(rb.InputError, match="subset of itself"):
        rb.run(job_for(tmp_path, a={"subset": "b", "where": {"x": 1}}, b={"subset": "a", "where": {"x": 1}}))


def test_ranges_give_back_their_places():
    rng = np.random.default_rng(0)
    for share in (0, 0.1, 0.5, 1):
        places = np.flatnonzero(rng.random(50) < share)
        assert expand_ranges(as_ranges(places)).tolist() == places.tolist()


@pytest.mark.parametrize(
    "is_us",
    [
        lambda b: b["info.c"][b.first_row] == "US",
        lambda b: ~(b["info.c"] != "US"),
        lambda b: np.isin(b["info.c"], ["US", "DE"]),
        lambda b: [country in {"US"} for country in b["info.c"]],
        lambda b: [country.startswith("U") for country in b["info.c"].tolist()],
    ],
)
def test_filters_get_text(is_us):
    batch = Batch({"length": np.ones(3, int), "info.c": np.array([1, 0, 1], np.int32)}, {"info.c": ("FR", "US")})
    assert list(is_us(_with_text(batch))) == [True, False, True]
