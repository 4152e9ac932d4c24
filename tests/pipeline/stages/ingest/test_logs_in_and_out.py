"""The Python ways in, named features for a target, and exports."""

import csv

import minari
import numpy as np
import pandas as pd
import pytest
import xarray
from log_tables import HEADER, ROWS, contents

import rollbook as rb
from rollbook.storage.logs import reading
from rollbook.storage.logs.formats import parquet
from rollbook.storage.logs.ingest import external_sort

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMATS = ["out.parquet", "out.csv", "out.zarr", "out-v0"]


def rich_episodes():
    """Lengths of 1, 7 and 500, with images, nested observations, text, and values that some lack."""
    random = np.random.default_rng(0)
    for number, steps in enumerate((1, 7, 500)):
        seen = steps + (number != 1)
        yield {
            "obs": {
                "image": random.integers(256, size=(seen, 2, 3, 3), dtype=np.uint8),
                "at": {"x": random.random((seen, 2), np.float32)},
            },
            "action": random.choice(["=1+1", "'=2", 'b, "c"'], steps),
            "reward": random.normal(size=steps),
            "prob": random.uniform(0.1, 1, steps),
            "info": {"speed": random.random(steps)} if number else {},
            "report.SAFETY/jerk": random.random((2 * steps - 2, 2)),
            "count.report.SAFETY/jerk": np.array([0] + [2] * (steps - 1)),
            "seed": 2**63 + number,
            "town": f"@{number}",
            "terminated": number == 0,
            "truncated": number == 1,
        }


@pytest.fixture(scope="module")
def datasets():
    return {
        "simulated": rb.rollout("CartPole-v1", "random", episodes=3, episodes_per_shard=2, seed=1),
        "rich": rb.from_episodes(rich_episodes()),
        "table": rb.from_dataframe(pd.DataFrame(ROWS, columns=HEADER)),
    }


def test_episodes_are_stored_as_given(datasets):
    data = datasets["rich"]
    for stored, given in zip(data, rich_episodes(), strict=True):
        steps = len(given["reward"])
        np.testing.assert_array_equal(stored["obs.image"], given["obs"]["image"][:steps], strict=True)
        np.testing.assert_array_equal(stored["report.SAFETY/jerk"], given["report.SAFETY/jerk"])
        assert stored["has.final_obs.at.x"] == (steps != 7)
        assert steps == 7 or (stored["final_obs.image"] == given["obs"]["image"][-1]).all()
        assert [data.labels["action"][code] for code in stored["action"]] == given["action"].tolist()
        assert (stored["seed"], stored["terminated"]) == (given["seed"], given["terminated"])
        assert stored["has.info.speed"].all() == (steps > 1)


@pytest.mark.parametrize("shuffled", [False, True])
def test_images_survive_being_cut_into_chunks_pieces_and_shards(monkeypatch, shuffled):
    for module, limit, size in [
        (parquet, "CHUNK_BYTES", 2000),
        (reading, "CHUNK_BYTES", 1),
        (external_sort, "PIECE_BYTES", 5000),
        (external_sort, "SHARD_BYTES", 4000),
        (external_sort, "_BLOCK_BYTES", 1500),
        (external_sort, "_COLUMN_BYTES", 0),
    ]:
        monkeypatch.setattr(module, limit, size)
    random = np.random.default_rng(1)
    images, row = random.integers(256, size=(121, 2, 3, 3), dtype=np.uint8), np.arange(120)
    frame = pd.DataFrame({"episode": row // 4, "step": row % 4, "obs": list(images[:-1]), "next_obs": list(images[1:])})
    frame = frame.assign(action=0, reward=1.0, car=row // 4 % 2)
    cars = rb.from_dataframe(frame.sample(frac=1, random_state=0) if shuffled else frame, columns={"agent": "car"})
    assert len(list(cars["1"].batches())) > 1
    np.testing.assert_array_equal(cars["1"].load()["obs"], images[:-1][frame["car"] == 1])
    np.testing.assert_array_equal(cars["1"].load()["final_obs"], images[8::8])


def test_wrong_episodes_are_named():
    good = {"obs": np.zeros((2, 3)), "action": [0, 1], "reward": [1.0, 2.0]}
    with pytest.raises(rb.InputError, match="episode 1: 'action' has 1 rows, but there are 2 rewards"):
        rb.from_episodes([good, good | {"action": [0]}])
    with pytest.raises(rb.InputError, match=r"episode 1: 'obs' has rows of shape \(4,\)"):
        rb.from_episodes([good, good | {"obs": np.zeros((2, 4))}])


def test_the_same_frame_makes_no_new_version(folder):
    frame = pd.DataFrame(ROWS, columns=HEADER).set_index(["episode_id", "t"])
    assert [rb.from_dataframe(rows, store="store").version for rows in (frame, frame, frame[:4])] == [1, 1, 2]
    assert len(rb.open_dataset("store", "default")) == 2


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("kind", ["simulated", "rich", "table"])
def test_export_then_import_returns_the_same_arrays(folder, datasets, kind, name):
    data = datasets[kind]
    again = rb.import_logs(rb.export(data, name))
    assert contents(again) == {"episode.id": list(range(len(data)))} | contents(data)
    if name != "out.csv":
        before, after = data.load(), again.load()
        assert after.spaces == before.spaces
        for column in ("obs", "obs.image", "action"):
            if column in before:
                np.testing.assert_array_equal(after[column], before[column], strict=True)


def test_other_tools_read_the_exports(folder, datasets):
    data = datasets["simulated"]
    batch = data.load()
    for name in FORMATS:
        rb.export(data, name)
    theirs = minari.MinariDataset("out-v0/data")
    assert (theirs.total_episodes, theirs.total_steps) == (3, data.steps)
    np.testing.assert_array_equal(theirs[2].observations, [*data[2]["obs"], data[2]["final_obs"]])
    assert theirs[2].terminations.tolist() == [False] * (len(theirs[2]) - 1) + [True]
    np.testing.assert_array_equal(np.stack(pd.read_parquet("out.parquet")["obs"]), batch["obs"])
    np.testing.assert_array_equal(pd.read_csv("out.csv", float_precision="round_trip")["obs_3"], batch["obs"][:, 3])
    np.testing.assert_array_equal(xarray.open_zarr("out.zarr", consolidated=False)["obs"], batch["obs"])


def test_no_cell_of_a_csv_is_a_formula(folder):
    frame = pd.DataFrame({"episode": ["=cmd()", "+1x", "-a"], "action": ["@a", " =b", "\tc"], "reward": -1.5})
    data = rb.from_dataframe(frame)
    for path in (rb.export(data, "steps.csv"), rb.export(data, "metrics.csv", metrics=True)):
        cells = {cell for row in csv.reader(path.read_text().splitlines()) for cell in row}
        assert {"'=cmd()", "'+1x", "'-a", "-1.5"} <= cells
        assert [cell for cell in cells if cell.lstrip(" ").startswith(tuple("=+-@\t"))] == ["-1.5"]


def test_a_metric_that_is_a_label_is_exported_as_text(folder):
    frame = pd.DataFrame({"episode": [0, 0, 1, 2], "action": 0, "reward": 1.0, "why": ["a", "=b", "c", None]})
    data, metrics = rb.from_dataframe(frame), {"why": {"of": "info.why", "single_episode": "last"}}
    for name, read, first in (("m.parquet", pd.read_parquet, "=b"), ("m.csv", pd.read_csv, "'=b")):
        assert read(rb.export(data, name, metrics=metrics))["PERFORMANCE/why"].fillna("-").tolist() == [first, "c", "-"]


def test_the_command_exports_a_jobs_metrics_and_replaces_nothing_unasked(folder, cli, write):
    rb.from_dataframe(pd.DataFrame(ROWS, columns=HEADER), store="store", name="log")
    write("job.yaml", "datasets: {log: {source: x.csv}}\nmetrics: {top: {of: info.speed, single_episode: max}}")
    assert cli("export", "store", "log", "m.parquet", "--job", "job.yaml").returncode == 0
    table = pd.read_parquet("m.parquet").set_index("episode.id")
    assert table["PERFORMANCE/return"].to_dict() == {"u1": -0.375, "u2": 10, "u10": 3}
    assert table["PERFORMANCE/top"].tolist() == [4.5, 1, 2.5]
    assert cli("export", "store", "log", "m.parquet").returncode == 2
    assert cli("export", "store", "log", "store", "--format", "zarr", "--overwrite").returncode == 2
    assert cli("export", "store", "log", "m.parquet", "--overwrite").returncode == 0
    assert len(pd.read_parquet("m.parquet")) == len(ROWS)


class Classifier:
    dataframe = True

    def __init__(self, model):
        self.model = model

    def __call__(self, features):
        return rb.Categorical(probs=self.model.predict_proba(features), labels=self.model.classes_)


@pytest.mark.parametrize("features", [["age", "city"], ["age", "visits"], "city"])
def test_a_classifier_is_given_named_features_and_its_classes_are_aligned(features):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    random, labels = np.random.default_rng(0), ["sms", "call", "mail"]
    log = pd.DataFrame({"age": random.integers(3, size=200), "city": random.choice(["Oslo", "Rome"], 200)})
    log = log.assign(visits=log["age"] / 2, action=random.choice(labels, 200), reward=random.random(200), prob=1 / 3)
    inputs = log[np.atleast_1d(features)]
    wanted = np.where(log["city"] == "Oslo", "sms", np.where(log["age"] > 0, "call", "mail"))
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(inputs, wanted)
    chance = pd.DataFrame(model.predict_proba(inputs), columns=model.classes_)
    by_hand = np.mean([chance.loc[k, row.action] * 3 * row.reward for k, row in log.iterrows()])

    data = rb.from_dataframe(log, columns={"obs": features}, action_space={"labels": labels})
    assert list(data.labels["action"]) != list(model.classes_)
    assert rb.estimate(data, Classifier(model), gamma=1, estimators=["pdis"])["pdis"]["v_target"] == pytest.approx(
        by_hand
    )


@pytest.mark.parametrize("declared", [False, True])
def test_a_note_gives_the_order_that_was_assumed_for_a_target_that_does_not_name_its_actions(declared):
    labels = ["call", "mail", "sms"]
    log = pd.DataFrame({"obs": 0, "action": labels * 4, "reward": [1.0, 2.0, 4.0] * 4, "prob": 1 / 3})
    log = log.assign(mine=[[0.0, 0.0, 1.0]] * 12, taken=[0.0, 0.0, 1.0] * 4)
    data = rb.from_dataframe(log, **({"action_space": {"labels": labels}} if declared else {}))
    unnamed = {
        "columns": lambda obs: rb.Categorical(probs=np.tile([0.0, 0.0, 1.0], (len(obs), 1))),
        "codes": lambda obs: np.full(len(obs), 2),
        "table": {"prob_column": "info.mine"},
    }
    named = {
        "labelled": lambda obs: rb.Categorical(probs=np.ones((len(obs), 1)), labels=["sms"]),
        "texts": lambda obs: np.full(len(obs), "sms"),
        "mixed": {"object": lambda obs: np.full(len(obs), "sms"), "epsilon": 1e-9},
        "taken": {"prob_column": "info.taken"},
    }
    for name, target in (unnamed | named).items():
        found = rb.estimate(data, target, gamma=1, estimators=["pdis", "dm"] if callable(target) else ["pdis"])
        assert found["pdis"]["v_target"] == pytest.approx(4)
        assert (str(labels) in " ".join(found.details["notes"])) == (name in unnamed and not declared)
