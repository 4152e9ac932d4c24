import json
import sys

import imageio.v3 as iio
import imageio_ffmpeg
import numpy as np
import pytest
from lotteries import lottery, put

import rollbook as rb


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("replayed")
    wild = {"object": lambda obs: rb.Gaussian(np.zeros((len(obs), 1)), 1.0)}
    datasets = {
        "pole": {"env": "CartPole-v1", "policy": "random", "episodes": 12},
        "cards": {"env": {"id": "Blackjack-v1", "kwargs": {"natural": True}}, "policy": "random", "episodes": 4},
        "swing": {"env": "Pendulum-v1", "policy": wild, "action_transform": "rescale", "episodes": 2, "max_steps": 20},
        "own": lottery(0.5, episodes=3),
        "native": {"env": "CartPole-v1", "policy": "random", "episodes": 4, "vectorization": "native"},
    }
    rb.run({"datasets": datasets}, store=path)
    return path


@pytest.mark.parametrize("name", ["pole", "cards", "swing"])
def test_stored_episodes_repeat(store, name):
    assert rb.replay(store, name, episode=[0, 1])["matches"]


def test_the_worst_are_those_with_the_lowest_return(store, cli):
    done = cli("replay", store, "pole", "--worst", 3, "--json")
    lowest = sorted(episode["reward"].sum() for episode in rb.open_dataset(store, "pole"))[:3]
    assert [episode["return"] for episode in json.loads(done.stdout)["episodes"]] == lowest
    assert done.returncode == 0


def test_the_first_difference_is_named(store, cli, write):
    changed = lottery(0.5) | {"env": {"factory": "lotteries:Lottery", "kwargs": {"drift": 0.25}}}
    job = write("job.yaml", json.dumps({"datasets": {"own": changed}}))
    done = cli("replay", store, "own", "--episode", 2, "--job", job)
    assert done.returncode == 1
    assert "DIFFERS at step 3: obs[1] is 3.25, but the store has 3.0" in done.stdout
    assert rb.replay(store, "own", episode=2, job=job, tolerance=0.3)["matches"]
    assert rb.replay(store, "own", episode=2, env={"factory": "lotteries:Lottery"})["matches"]


@pytest.mark.parametrize(
    "env",
    [
        {"factory": "planted:make"},
        {"id": "planted:CartPole-v1"},
        {"id": "CartPole-v1", "wrappers": ["planted:make"]},
        {"id": "Ant-v5", "kwargs": {"xml_file": "planted"}},
        {"id": "CartPole-v1", "kwargs": {"anything": ["./planted.py"]}},
    ],
)
def test_nothing_that_a_store_names_is_loaded(env, cli, write):
    write("planted.py", "make = None")
    put("runs", "data", [1.0], recipe={"env": env})
    done = cli("replay", "runs", "data", "--episode", 0)
    assert done.returncode == 2
    assert "--job JOB" in done.stderr
    assert "planted" not in sys.modules


def test_videos_have_a_frame_for_each_state(store, folder):
    [first] = rb.replay(store, "pole", episode=0, video="one.gif")["episodes"]
    frames = iio.imread("one.gif", index=None)
    assert frames.shape[:3] == (first["steps"] + 1, 400, 600)
    assert (frames[0] != frames[-1]).any()
    for episode in rb.replay(store, "pole", worst=2, video="worst.mp4")["episodes"]:
        assert imageio_ffmpeg.count_frames_and_secs(f"worst-{episode['episode']}.mp4")[0] == episode["steps"] + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["native", "--episode", 0], "vectorization: native"),
        (["pole", "--episode", 12], "0 to 11"),
        (["pole"], "--episode N or --worst"),
        (["pole", "--worst", 1, "--metric", "length"], "--better"),
        (["pole", "--episode", 0, "--video", "a.avi"], ".gif or .mp4"),
    ],
)
def test_what_cannot_replay_is_explained(store, cli, arguments, message):
    done = cli("replay", store, *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_log_or_another_environment_is_refused(store, tmp_path):
    put(tmp_path, "log", [1.0], recipe={"source": {"path": "a.csv"}})
    with pytest.raises(rb.InputError, match="imported from a log"):
        rb.replay(tmp_path, "log", episode=0)
    with pytest.raises(rb.InputError, match="obs space"):
        rb.replay(store, "pole", episode=0, env="Acrobot-v1")
