import numpy as np
import pytest
from lotteries import HOSTILE, lottery

import rollbook as rb


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    store = tmp_path_factory.mktemp("viewed")
    estimates = {"e": {"dataset": "a", "target": "random", "estimators": ["pdis", "snpdis"]}}
    result = rb.run({"datasets": {"a": lottery(0.5), "b": lottery(0.9)}, "estimates": estimates}, store=store)
    return result, rb.open_dataset(store, "a")


def test_a_row_for_each_step(run):
    _, data = run
    frame = data.to_pandas()
    assert len(frame) == data.steps
    for number in (0, 41, 59):
        rows, episode = frame.loc[number], data[number]
        assert np.array_equal(rows[["obs[0]", "obs[1]"]], episode["obs"])
        assert set(rows["info.weather"]) == {HOSTILE if episode["obs"][0, 0] > 0 else "dry"}
        assert rows["info.bonus"].dropna().to_dict() == {1: 2}
    assert data.to_pandas(["seed"]).loc[7, "seed"].tolist() == [data[7]["seed"]] * 5


def test_a_row_for_each_episode(run):
    _, data = run
    frame = data.to_pandas(per="episode")
    assert frame["return"].tolist() == pytest.approx([episode["reward"].sum() for episode in data])
    assert frame["seed"].tolist() == [episode["seed"] for episode in data]
    with pytest.raises(rb.InputError, match="a row for each step"):
        data.to_pandas("obs", per="episode")


def test_results_become_tables(run):
    result, data = run
    key = "PERFORMANCE/return_mean"
    assert result.to_pandas()[key].to_dict() == {
        name: entry["metrics"][key] for name, entry in result["datasets"].items()
    }
    assert (
        result.to_pandas().loc["a", [f"{key}_low", f"{key}_high"]].tolist() == result["datasets"]["a"]["intervals"][key]
    )
    gain = result.to_pandas("estimates").loc[("e", "pdis"), ["delta_low", "delta_high"]].tolist()
    assert gain == result["estimates"]["e"]["pdis"]["delta_interval"]
    interval = result["estimates"]["e"]["pdis"]["interval"]
    assert result.to_pandas("estimates").loc[("e", "pdis"), ["low", "high"]].tolist() == interval
    assert (
        rb.estimate(data, "random", estimators=["pdis"]).to_pandas().loc["pdis", ["low", "high"]].tolist() == interval
    )
    assert rb.compare(data.store, "a", "b").to_pandas().loc[("a", "b", "PERFORMANCE/return"), "verdict"] == "better"


def test_a_notebook_shows_tables_with_names_as_text(run):
    result, data = run
    assert "&lt;img src=x" in data._repr_html_()
    assert "<img" not in data._repr_html_()
    assert all(word in result._repr_html_() for word in ("<table", "PERFORMANCE/return", "snpdis"))
    assert "pdis" in rb.estimate(data, "random", estimators=["pdis"])._repr_html_()


@pytest.mark.parametrize("held_bytes", [0, 2000, 1 << 30])
def test_an_episode_is_the_same_however_it_is_reached_and_is_the_readers_own(tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr("rollbook.pipeline.data.dataset._HELD_BYTES", held_bytes)
    rb.run({"datasets": {"a": lottery(0.5) | {"episodes_per_shard": 5}}}, store=tmp_path)
    data = rb.open_dataset(tmp_path, "a")
    whole = data.load()
    for number in [*np.random.default_rng(0).integers(-60, 60, 40), *range(12), 3, 3, 3]:
        episode, expected = data[number], whole.select([number])
        assert episode.keys() == expected.columns.keys()
        for name, values in episode.items():
            np.testing.assert_array_equal(np.ravel(values), np.ravel(expected[name]))
        episode["reward"][:] = -99
