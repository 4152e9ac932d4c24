"""Times and amounts that could be misread without an error, and what late rewards do to estimates."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from log_tables import IMPORTS_QUIETLY, contents, imported, returns

import rollbook as rb

pytestmark = [pytest.mark.usefixtures("folder"), IMPORTS_QUIETLY]

DAY = pd.Timedelta("1D")
OFFERS = pd.DataFrame({"request": range(40), "time": pd.date_range("2025-11-01 14:00", periods=40), "action": 0})


def joined(orders, within="2d", offers=OFFERS):
    orders.to_csv("orders.csv", index=False)
    return rb.from_dataframe(offers, rewards={"path": "orders.csv", "key": "request", "within": within})


def orders_after(delay):
    return pd.DataFrame({"request": OFFERS["request"], "time": OFFERS["time"] + delay, "reward": 1.0})


@pytest.mark.parametrize(
    ("time_format", "written"),
    [
        ("excel", lambda time: (time - pd.Timestamp("1899-12-30")) / DAY),
        ("%Y%m%d%H", lambda time: time.dt.strftime("%Y%m%d%H").astype(int)),
        ("%Y%m%d%H%M", lambda time: time.dt.strftime("%Y%m%d%H%M").astype(int)),
    ],
)
def test_dates_written_as_numbers_are_never_taken_for_seconds(time_format, written):
    log = OFFERS.assign(episode=OFFERS["request"], time=written(OFFERS["time"]), reward=1)
    advice = f"'time'.* set `time_format: '{time_format}'`"
    if time_format != "excel":  # Those may be seconds after all, as the next test has it.
        with pytest.raises(rb.InputError, match=advice):
            imported(log, end={"idle": "7d"})
    with pytest.raises(rb.InputError, match=r"has no time.*time_format"):
        imported(log).subset(window={"last": "7d"})
    for data in (imported(log, time_format=time_format), rb.from_dataframe(log, time_format=time_format)):
        assert data.to_pandas()["info.time"].dt.tz_localize(None).tolist() == OFFERS["time"].tolist()
        assert len(data.subset(window={"last": "7d"})) == 7


def test_seconds_that_look_like_dates_can_be_declared():
    log = pd.DataFrame({"episode": [1, 2], "time": [45_000, 45_100], "action": 0, "reward": [1, 2]})
    with pytest.warns(rb.RollbookWarning, match="1 of 2 episodes are unfinished"):
        assert returns(imported(log, end={"idle": "60s"}, time_format="seconds")) == [1]
    with pytest.warns(rb.RollbookWarning) as caught:
        assert returns(imported(log, end={"idle": "60s"})) == [1]
    assert any("'time' is read as seconds, but looks like a date" in str(each.message) for each in caught)


def test_full_width_digits_are_digits(write):
    plain = "episode,step,obs,action,reward,zip,day\n1,0,1.5,0,-1,007,2025-11-01\n1,1,2.5,1,20%,010,2025-11-02\n"
    header, first, second = plain.splitlines()
    wide = first.translate({code: code + 0xFEE0 for code in range(ord("!"), ord("@")) if code != ord(",")})
    write("plain.csv", plain)
    write("wide.csv", f"{header}\n{wide}\n{second}\n")
    found, expected = contents(rb.import_logs("wide.csv")), contents(rb.import_logs("plain.csv"))
    assert found.pop("info.zip") == [wide.split(",")[5], "010"]
    assert found == {name: values for name, values in expected.items() if name != "info.zip"}


def test_amounts_in_two_currencies_or_with_two_readings_are_refused(write):
    write("us.csv", "request,action,reward\n1,a,$1\n")
    write("jp.csv", "request,action,reward\n2,a,¥100\n")
    with pytest.raises(rb.InputError, match="mix currencies"):
        rb.import_logs(["us.csv", "jp.csv"])
    with pytest.raises(rb.InputError, match="mix currencies"):
        rb.from_dataframe(OFFERS, rewards={"path": ["us.csv", "jp.csv"], "key": "request"})
    write("de.csv", "action,reward\na,€1.250\nb,€12\n")
    with pytest.raises(rb.InputError, match=r"row 2.*`decimal`"):
        rb.import_logs("de.csv")
    assert returns(rb.import_logs("de.csv", decimal=",")) == [1250, 12]
    assert returns(rb.import_logs("de.csv", decimal=".")) == [1.25, 12]


def test_a_formula_that_was_never_computed_is_no_empty_cell():
    workbook = openpyxl.Workbook()
    for row in (["action", "reward"], ["a", 3], ["b", "=1+1"]):
        workbook.active.append(row)
    workbook.save("log.xlsx")
    with pytest.raises(rb.InputError, match="cell B3: this formula was never computed"):
        rb.import_logs("log.xlsx", missing={"reward": 0})


def test_a_hive_folder_for_namibia_is_not_missing():
    log = pd.DataFrame({"country": ["NA", "US", None], "action": 0, "reward": [1, 2, 3]})
    log.to_parquet("hive", partition_cols=["country"])
    assert returns(rb.import_logs("hive").subset(where={"country": "NA"})) == [1]


def test_a_reward_that_has_only_a_date_counts_on_the_day_of_its_decision():
    days = np.arange(40) % 4
    orders = orders_after(days * DAY)
    orders["time"] = orders["time"].dt.date
    assert returns(joined(orders)) == (days <= 2).tolist()
    with pytest.raises(rb.InputError, match="must be at least 1d"):
        joined(orders, within="1h")


@pytest.mark.parametrize(
    ("orders", "offers", "doubt"),
    [
        (
            orders_after(pd.to_timedelta([-1, 1, 1, 1] * 10, "h")),
            OFFERS,
            "10 of 40 rewards came less than a day before",
        ),
        (orders_after(pd.to_timedelta([164, 1] * 20, "h")), OFFERS.assign(time=OFFERS["time"].dt.date), "midnight"),
        (orders_after(0 * DAY).drop(columns="time"), OFFERS, "the rewards have no times"),
        (orders_after(0 * DAY)[:-5], OFFERS, "the rewards stop 5.0 days before"),
        (orders_after(0 * DAY)[:0], OFFERS, "the table of rewards has no rows"),
    ],
)
def test_rewards_that_may_be_miscounted_get_a_warning(orders, offers, doubt):
    with pytest.warns(rb.RollbookWarning, match=doubt):
        joined(orders, "7d", offers)


@pytest.mark.parametrize("never", ["2099-12-31 00:00:00", "9999-12-31 00:00:00"])
def test_one_reward_dated_far_ahead_ends_no_wait(never):
    orders = orders_after(0 * DAY).astype({"time": str})
    orders.loc[0, "time"] = never
    with pytest.warns(rb.RollbookWarning, match="1 of the rewards are dated long after"):
        assert returns(joined(orders, "7d")) == [0] + [1] * 32


def test_a_bad_cell_among_the_rewards_gets_no_advice_to_skip_episodes():
    with pytest.raises(rb.InputError, match=r"found 'about 2', but expected a number\.$"):
        joined(orders_after(DAY).assign(reward="about 2"))


def test_a_model_learns_nothing_from_decisions_that_still_wait():
    orders = orders_after(5 * DAY).assign(reward=3.0)[:-5]
    orders.to_csv("orders.csv", index=False)
    late = {"path": "orders.csv", "key": "request", "within": "7d"}
    data = rb.from_dataframe(OFFERS.assign(obs=0), behavior="uniform", rewards=late)
    assert rb.estimate(data, {"action": 0})["dm"]["v_target"] == pytest.approx(3)
    with pytest.raises(rb.InputError, match="no finished episodes"):
        rb.estimate(data.subset(window={"last": "3d"}), {"action": 0})


def test_an_outcome_beside_a_cost_counts_once_and_chooses_no_segment():
    log = pd.DataFrame({"episode": [1, 1, 1, 2], "obs": 0, "action": [0, 1, 0, 1], "won": [6, 6, 6, 2], "spent": 1})
    data = imported(log.assign(churn=0), columns={"outcome": "won", "cost": "spent"}, behavior="uniform")
    metrics = {kind: {"of": "info.won", "single_episode": kind} for kind in ("sum", "mean")}
    summary = rb.reduce(data, metrics).summary
    assert summary["PERFORMANCE/sum_mean"] == summary["PERFORMANCE/mean_mean"] == 4
    with pytest.raises(rb.InputError, match="won is the log's outcome"):
        rb.estimate(data, {"action": 0}, reward="won")
    with pytest.raises(rb.InputError, match="one label or number"):
        rb.estimate(data, {"action": ["sms", 5]})
    for keys in ({"by": "spent"}, {"by": "churn", "reward": ["reward", "churn"]}):
        with pytest.raises(rb.InputError, match="depends on what the policy did"):
            rb.estimate(data, {"action": 0}, **keys)
    with pytest.warns(rb.RollbookWarning, match="chosen by their spent"):
        data.subset(where={"spent": 1})
