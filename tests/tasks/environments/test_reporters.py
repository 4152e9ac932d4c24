import pickle
import subprocess
import sys

import numpy as np
import pytest
from metric_envs import Motor, Robot, Walk, play

import rollbook as rb
from rollbook import MetricReporter, MetricScope


def test_a_reporter_works_alone():
    reporter = MetricReporter("speed", MetricScope.DEBUG, lambda v: v[-1], lambda v: {"low": min(v), "n": len(v)})
    assert reporter.get_episode_metric() == {}
    reporter.report(1)
    reporter.report(value=2.5)
    assert reporter.get_episode_metric() == {"DEBUG/speed": 2.5}
    assert reporter.get_multi_ep_metric({"DEBUG/speed": [3, 1]}) == {"DEBUG/speed_low": 1, "DEBUG/speed_n": 2}
    with pytest.warns(rb.RollbookWarning, match="DEBUG/speed"):
        assert reporter.get_multi_ep_metric(episodic={"DEBUG/other": [1]}) == {}
    reporter.reset_episode()
    assert reporter.get_episode_metric() == {}
    assert [name for name in vars(rb.MetricCore) if not name.startswith("_")] == ["report"]


def test_reporters_import_no_dask():
    code = "import sys, rollbook; rollbook.MetricReporter('a').report(1); assert not {'dask', 'zarr'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("multi", "expected"),
    [
        (np.mean, {"mean": 3.0}),
        (max, {"max": 6}),
        ("median", {"median": 2.0}),
        (["min", np.ptp], {"min": 1.0, "ptp": 5}),
        ({"worst": "min", "total": sum}, {"worst": 1.0, "total": 9}),
        (lambda v: v[0], {"value": 1}),
    ],
)
def test_forms_of_multi_episode_aggregators(multi, expected):
    found = MetricReporter("x", "safety", "mean", multi).get_multi_ep_metric({"SAFETY/x": [1, 2, 6]})
    assert found == {f"SAFETY/x_{key}": value for key, value in expected.items()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("x", "safty"), "'SAFETY'"), (("x", "debug", "maen"), "'mean'"), (("x", "debug", "max", 3), "aggregator 3")],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(rb.InputError, match=message):
        MetricReporter(*arguments)


def test_a_registry_collects_its_environments_reporters_outside_a_rollout():
    with rb.metric_registry() as first:
        one = Motor()
    with rb.metric_registry() as second:
        Motor()
    episodes, generator, peaks = [], np.random.default_rng(0), []
    for _ in range(3):
        first.reset_episode()
        peaks.append(np.abs([one.turn(generator) for _ in range(4)]).max(axis=0))
        episodes.append(first.get_episode_metrics())
    assert second.get_episode_metrics() == {}
    np.testing.assert_allclose(first.get_multi_ep_metrics(episodes)["SAFETY/torque_mean"], np.mean(peaks, axis=0))
    assert pickle.loads(pickle.dumps(one)).reporter.get_episode_metric().keys() == {"SAFETY/torque"}


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    store = tmp_path_factory.mktemp("robot")
    dataset = {"env": {"factory": Robot}, "policy": "random", "episodes": 30, "episodes_per_shard": 17, "key": "robot"}
    job = {"store": store, "datasets": {"a": dataset}}
    result = rb.run(job)
    data = rb.open_dataset(store, "a")
    return job, result["datasets"]["a"], data, [infos for _, infos in play(Robot(), data)]


def test_a_rollout_stores_every_report_at_its_step(robot):
    _, _, data, episodes = robot
    for stored, infos in zip(data, episodes, strict=True):
        torques = np.concatenate([[infos[0]["first"]], *(info["torques"] for info in infos)])
        np.testing.assert_array_equal(stored["report.SAFETY/torque"], torques)
        np.testing.assert_array_equal(stored["episode.SAFETY/torque"], np.abs(torques).max(axis=0))
        assert stored["count.report.SAFETY/torque"].tolist() == [3] + [2] * (len(infos) - 1)
        assert stored["report.DEBUG/energy"].tolist() == [info["energy"] for info in infos]
        assert stored["count.report.SAFETY/alarm"].tolist() == [time >= 5 for time in range(len(infos))]


def test_a_run_summarizes_reporters_with_their_own_aggregators(robot):
    _, entry, data, episodes = robot
    gains = [infos[-1]["energy"] - infos[0]["energy"] for infos in episodes]
    alarms = sum(len(infos) > 5 for infos in episodes)
    assert entry["metrics"]["DEBUG/energy_top"] == max(gains)
    assert entry["metrics"]["DEBUG/energy_mean"] == pytest.approx(np.mean(gains))
    assert entry["stderr"]["DEBUG/energy_mean"] == pytest.approx(np.std(gains, ddof=1) / np.sqrt(30))
    assert entry["metrics"]["SAFETY/alarm_episodes"] == entry["counts"]["SAFETY/alarm"] == alarms > 0
    assert entry["metrics"]["SAFETY/torque_max"] == data.load()["episode.SAFETY/torque"].max(axis=0).tolist()
    assert entry["counts"]["DEBUG/silent"] == 0
    assert [key for key in entry["metrics"] if "alarm" in key or "silent" in key] == ["SAFETY/alarm_episodes"]


def test_reprocess_applies_new_aggregators_and_names_what_needs_the_environment(robot):
    job, entry, _, episodes = robot
    job = job | {"metrics": {"mid": {"of": "report.DEBUG/energy", "single_episode": "median"}}}
    metrics = rb.reprocess(job)["datasets"]["a"]["metrics"]
    assert metrics["PERFORMANCE/mid_max"] == max(np.median([info["energy"] for info in infos]) for infos in episodes)
    assert metrics["DEBUG/energy_top"] == entry["metrics"]["DEBUG/energy_top"]
    for path in (job["store"] / "derived").iterdir():
        path.unlink()
    with pytest.warns(rb.RollbookWarning, match="inside the environment") as caught:
        metrics = rb.reprocess(job)["datasets"]["a"]["metrics"]
    assert ["DEBUG/energy" in str(warning.message) for warning in caught] == [True, False]
    assert not [key for key in metrics if "energy" in key]
    assert metrics["SAFETY/torque_mean"] == entry["metrics"]["SAFETY/torque_mean"]


def test_a_cluster_and_other_shards_give_the_same_summary(robot, client, tmp_path):
    job, entry, *_ = robot
    dataset = job["datasets"]["a"] | {"episodes_per_shard": 11, "num_envs": 2}
    result = rb.run({"store": tmp_path, "datasets": {"a": dataset}}, cluster=client)
    assert result["datasets"]["a"] == entry


class Shared(Walk):
    reporter = MetricReporter("time", "debug", "sum")

    def stepped(self):
        self.reporter.report(self.time)
        return {"so_far": self.reporter.get_episode_metric()["DEBUG/time"]}


class Late(Walk):
    """Makes its only reporter in the middle of a rollout, and clears it as the episode ends."""

    reporter = None

    def stepped(self):
        if self.time > 1:
            self.reporter = self.reporter or MetricReporter("time", "debug", "sum")
            self.reporter.report(self.time + (self.time == 2))
        if self.time == self.length:
            self.reporter.reset_episode()


class OwnRegistry(Walk):
    def __init__(self):
        with rb.metric_registry() as self.registry:
            self.reporter = MetricReporter("time", "debug", "sum")

    def began(self):
        self.reporter.report(1000)  # While it settles.
        self.registry.reset_episode()

    def stepped(self):
        with self.registry:
            self.reporter.report(self.time)


@pytest.mark.parametrize(
    ("env", "options"), [(Shared, {}), (Late, {}), (Late, {"fresh_env": True}), (OwnRegistry, {}), (OwnRegistry(), {})]
)
def test_each_episode_has_only_its_own_reports(env, options):
    batch = rb.rollout(env, "random", episodes=12, episodes_per_shard=12, num_envs=4, **options).load()
    assert batch["episode.DEBUG/time"].tolist() == (batch.length * (batch.length + 1) // 2).tolist()
    if env is Shared:
        assert batch["info.so_far"][batch.last_row].tolist() == batch["episode.DEBUG/time"].tolist()


@pytest.mark.parametrize("place", ["__init__", "began", "stepped"])
def test_a_duplicate_name_is_an_error(place):
    def make_two(self):
        self.motors = Motor(), Motor()

    def turn(self):
        for motor in self.motors:
            motor.turn(self.np_random)

    with pytest.raises(rb.InputError, match="two reporters in one environment are named SAFETY/torque"):
        rb.rollout(type("Twins", (Walk,), {"stepped": turn, place: make_two}), "random", episodes=2)


def reporting(value, *arguments, name="x", **options):
    class Reporting(Walk):
        def __init__(self):
            self.reporter = MetricReporter(name, "performance", *arguments)

        def stepped(self):
            self.reporter.report(value(self))

    dataset = {"env": {"factory": Reporting}, "policy": "random", "episodes": 9, "episodes_per_shard": 5}
    entry = rb.run({"store": "s", "datasets": {"a": dataset}, **options})["datasets"]["a"]
    return entry, rb.open_dataset("s", "a").load()


def test_an_aggregator_that_raises_is_named_and_loses_no_episode(folder):
    with pytest.warns(rb.RollbookWarning, match=r"(?s)PERFORMANCE/x has no summary.*IndexError") as caught:
        entry, batch = reporting(lambda env: env.time, lambda v: v[3], "mean")
    assert f"in episode {np.argmax(batch.length < 4)}." in str(caught[0].message)
    assert entry["metrics"]["PERFORMANCE/x_mean"] is None
    assert batch["report.PERFORMANCE/x"].tolist() == (batch.time + 1).tolist()
    with pytest.warns(rb.RollbookWarning, match=r"(?s)aggregator of PERFORMANCE/x failed.*ZeroDivisionError"):
        assert len(reporting(lambda env: env.time, "sum", lambda v: 1 / 0)[1]) == 9


def test_a_mean_that_is_not_the_plain_one_gets_no_interval(folder):
    entry, batch = reporting(lambda env: env.time, "last", lambda v: {"mean": np.mean(v) + 1})
    assert entry["metrics"]["PERFORMANCE/x_mean"] == pytest.approx(batch.length.mean() + 1)
    assert "PERFORMANCE/x_mean" not in entry["intervals"]


def test_reports_that_cannot_be_stored_still_reach_their_aggregator(folder):
    def single(values):
        return {"n": len(values), "last": values[-1]["time"]}

    with pytest.warns(rb.RollbookWarning, match="report.PERFORMANCE/x is not stored") as caught:
        entry, batch = reporting(lambda env: {"time": env.time}, single, ["max", lambda v: {"first": v[0]["n"]}])
    assert len(caught) == 1
    assert entry["metrics"]["PERFORMANCE/x.last_max"] == batch.length.max()
    assert entry["metrics"]["PERFORMANCE/x_first"] == batch.length[0]


def test_a_reporter_never_replaces_a_standard_metric(folder):
    with pytest.warns(rb.RollbookWarning, match="PERFORMANCE/return.reported"):
        entry, batch = reporting(lambda env: 1, "sum", name="return")
    assert entry["metrics"]["PERFORMANCE/return_mean"] == pytest.approx(batch["reward"].sum() / 9)
    assert entry["metrics"]["PERFORMANCE/return.reported_mean"] == pytest.approx(batch.length.mean())


def test_a_report_is_discounted_by_its_step(folder):
    entry, batch = reporting(lambda env: 1.0 if env.time == 2 else None, "discounted_sum")
    assert batch["episode.PERFORMANCE/x"].tolist() == [entry["metrics"]["PERFORMANCE/x_mean"]] * 9 == [0.99] * 9


def test_text_reports_are_labels(folder):
    entry, batch = reporting(lambda env: "odd" if env.time % 2 else "even", "last")
    assert entry["metrics"]["PERFORMANCE/x=odd_mean"] == pytest.approx((batch.length % 2).mean())


def test_none_is_no_value_outside_a_rollout_too():
    reporter = MetricReporter("gap", single_ep_aggregator="mean")
    reporter.report(None)
    assert reporter.get_episode_metric() == {}
    reporter.report(2)
    reporter.report(3)
    assert reporter.get_episode_metric() == {"PERFORMANCE/gap": 2.5}


@pytest.mark.parametrize("values", [["left"], [[1], [1, 2]], [{"a": 1}]])
def test_a_built_in_names_the_reporter_whose_values_it_cannot_take(values):
    reporter = MetricReporter("odd")
    for value in values:
        reporter.report(value)
    with pytest.raises(rb.InputError, match="PERFORMANCE/odd: mean needs numbers"):
        reporter.get_episode_metric()
    with pytest.raises(rb.InputError, match="PERFORMANCE/odd: mean needs numbers"):
        reporter.get_multi_ep_metric({"PERFORMANCE/odd": values})
