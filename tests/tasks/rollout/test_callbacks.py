import json
import shutil

import numpy as np
import pytest
from metric_envs import Walk, play

import rollbook as rb

# As it would be written for RLlib, but for the import.
CALLBACKS = """
    from pathlib import Path

    import numpy as np
    from rollbook import DefaultCallbacks

    class Speeds(DefaultCallbacks):
        def on_episode_start(self, *, worker, base_env, policies, episode, env_index, **kwargs):
            assert episode.length == 0 and "default_policy" in policies
            episode.user_data["speed"] = []

        def on_episode_step(self, *, worker, base_env, episode, env_index):
            assert base_env.get_sub_environments()[env_index].time == episode.length
            episode.user_data["speed"].append(episode.last_info_for()["speed"])

        def on_episode_end(self, worker, base_env, policies, episode, **kwargs):
            episode.custom_metrics["top_speed"] = float(np.max(episode.user_data["speed"]))
            episode.custom_metrics["total"] = episode.total_reward
            episode.custom_metrics["number"] = episode.episode_id
            if "bump" in episode.last_info_for():
                episode.custom_metrics["bump"] = episode.last_info_for()["bump"]

        def on_train_result(self, *, trainer, result: dict, **kwargs):
            with open(Path(__file__).with_name("calls.txt"), "a") as file:
                file.write("x")
            result["top"] = result["custom_metrics"]["top_speed_mean"]
            result["length"] = np.float32(result["episode_len_mean"])
            result["level"] = np.nan
            result["metrics"]["PERFORMANCE/return_mean"] = 1e9
            result["metrics"]["mine"] = 7
"""
JOB = """
    store: s
    datasets:
      a: {env: {factory: "metric_envs:Walk"}, policy: random, episodes: 25, callbacks: "speeds:Speeds"}
    require: [{dataset: a, metric: mine, at_least: 7, judge: value}]
"""


def test_an_rllib_class_gives_what_a_plain_loop_does(cli, write, folder):
    write("speeds.py", CALLBACKS)
    write("job.yaml", JOB)
    done = cli("run", "job.yaml", "--json")
    assert done.returncode == 0, done.stderr
    entry, data = json.loads(done.stdout)["datasets"]["a"], rb.open_dataset("s", "a")
    episodes = list(play(Walk(), data))
    values = {
        "top_speed": [max(info["speed"] for info in infos) for _, infos in episodes],
        "total": [sum(rewards) for rewards, _ in episodes],
        "number": range(25),
        "bump": [infos[-1]["bump"] for _, infos in episodes if "bump" in infos[-1]],
    }
    expected = {f"{name}_{f.__name__}": f(v) for name, v in values.items() for f in (np.mean, min, max)}
    assert entry["custom_metrics"] == pytest.approx(expected)
    assert entry["counts"]["CUSTOM/bump"] == len(values["bump"]) < 25
    assert data.load()["episode.top_speed"].tolist() == values["top_speed"]
    assert (entry["top"], entry["level"]) == (pytest.approx(expected["top_speed_mean"]), None)
    assert entry["length"] == pytest.approx(data.steps / 25)
    assert entry["metrics"]["PERFORMANCE/return_mean"] == pytest.approx(expected["total_mean"])

    assert "top: " in cli("run", "job.yaml").stdout
    assert json.loads(cli("reprocess", "job.yaml", "--json").stdout)["datasets"]["a"] == entry
    assert (folder / "calls.txt").read_text() == "x"

    (folder / "speeds.py").unlink()
    shutil.rmtree(folder / "s" / "derived")
    write("job.yaml", JOB.partition("require")[0])
    done = cli("reprocess", "job.yaml", "--json")
    assert "on_train_result" in done.stderr
    assert json.loads(done.stdout)["datasets"]["a"]["custom_metrics"] == entry["custom_metrics"]


def test_a_callback_that_raises_names_its_episode():
    class Failing:
        def on_episode_step(self, episode):
            assert (episode.episode_id, episode.length) != (3, 2), "no good"

    with pytest.raises(rb.RunError, match=r"(?s)on_episode_step failed in episode 3, after 2 steps.*no good"):
        rb.rollout(Walk, "random", episodes=5, callbacks=Failing())


def test_a_class_with_no_callback_is_refused():
    with pytest.raises(rb.InputError, match="none of the methods on_episode_start"):
        rb.rollout(Walk, "random", episodes=2, callbacks=type("Empty", (), {}))


def test_a_custom_metric_that_cannot_be_stored_is_skipped_with_one_warning():
    class Odd(rb.DefaultCallbacks):
        def on_episode_end(self, *, episode, **kwargs):
            episode.custom_metrics.update(thing=object(), steps=episode.length, action=episode.last_action_for())

    with pytest.warns(rb.RollbookWarning, match="episode.thing is not stored") as caught:
        batch = rb.rollout(Walk, "random", episodes=8, callbacks=Odd).load()
    assert len(caught) == 1
    assert batch["episode.steps"].tolist() == batch.length.tolist()
    assert batch["episode.action"].tolist() == batch["action"][batch.last_row].tolist()
