import json
import sys

import imageio.v3 as iio
import imageio_ffmpeg
import numpy as np
import pytest
from lotteries import HOSTILE, lottery, put
from watched import chat
from workshop import bench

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
        (["pole", "--failures"], "0 or 1 for each episode"),
        (["pole", "--episode", 0, "--version", 7], "no version 7"),
        (["own", "--episode", 0, "--env", "{factory"], "not valid JSON"),
        (["own", "--episode", 0, "--env", "a", "--job", "b"], "either --job or --env"),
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


SWEEP = """
store: runs
datasets:
  arm:
    grid: {risk: [0.0, 0.3, 0.9]}
    env: {factory: "watched:Camera", kwargs: {risk: "{risk}"}}
    policy: random
    episodes: 8
  early: {subset: arm/risk=0.9, where: {action: 1}}
"""


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_one_command_films_the_failures_of_a_whole_sweep(cli, write, folder):
    rb.run(job := write("job.yaml", SWEEP))
    done = cli("replay", "runs", "arm", "--failures", "--worst", 3, "--job", job, "--video", "films/fall.gif")
    expected = {}
    for risk in (0.0, 0.3, 0.9):
        episodes = enumerate(rb.open_dataset("runs", f"arm/risk={risk}"))
        falls = {number: len(own["reward"]) for number, own in episodes if not own["info.is_success"][-1]}
        assert f"arm/risk={risk}\n{len(falls)} of 8 episodes failed, by success." in done.stdout
        expected |= {f"fall-risk={risk}-{number}.gif": steps + 1 for number, steps in list(falls.items())[:3]}
    assert len(expected) > 3
    assert {film.name: len(iio.imread(film, index=None)) for film in (folder / "films").iterdir()} == expected
    assert rb.replay("runs", "early", episode=0, job=job)["matches"]
    assert "stands for 3" in cli("replay", "runs", "arm", "--episode", 0, "--version", 1, "--job", job).stderr


def test_episodes_that_tie_with_the_best_are_not_the_worst(folder):
    data = rb.rollout({"factory": "watched:Camera"}, "random", episodes=12, store="runs", name="arm")
    short = sum(len(episode["reward"]) < 20 for episode in data)
    answer = rb.replay("runs", "arm", worst=11, env={"factory": "watched:Camera"})
    assert 0 < len(answer["episodes"]) == short < 11
    assert answer["remarks"] == {"arm": [f"{12 - short} of 12 episodes tie at the best return, 20."]}


def test_an_earlier_version_replays_with_the_arguments_that_it_had(cli, write):
    for drift in (0.25, 0.5):
        own = lottery(0.5, episodes=3, seed=int(4 * drift))
        own["env"] |= {"kwargs": {"drift": drift}}
        rb.run(write("job.yaml", json.dumps({"store": "runs", "datasets": {"own": own}})))
    done = cli("replay", "runs", "own", "--version", 1, "--worst", 1, "--job", "job.yaml", "--json")
    worst = min(rb.open_dataset("runs", "own", version=1), key=lambda episode: episode["reward"].sum())
    assert (done.returncode, json.loads(done.stdout)["episodes"][0]["seed"]) == (0, worst["seed"])
    assert "replays as it was made: with drift=0.25" in done.stderr


def test_show_prints_a_transcript_as_text(cli):
    rb.run({"store": "runs", "datasets": {"agent": chat()}})
    returns = [episode["reward"].sum() for episode in rb.open_dataset("runs", "agent")]
    text = cli("show", "runs", "agent", "--worst", 1).stdout
    lines = [line.rstrip() for line in text.splitlines()]
    assert lines[0] == f"episode {np.argmin(returns)} (3 steps, terminated, return {min(returns):g})"
    question = "    Question {}: " + HOSTILE.replace("\x1b", "\\x1b").replace("{x}", "{{x}}")
    second = [
        "step 1, reward 0",
        "  obs, continued",
        question.format(1),
        "  action",
        "    Answer 1",
        "      on two lines",
    ]
    assert lines[lines.index(second[0]) :][:6] == second
    assert lines[-4:-1] == ["at the end", "  obs, continued", question.format(3)]
    assert (text.count("travel agent"), "\x1b" in text) == (1, False)
    [episode] = json.loads(cli("show", "runs", "agent", "--episode", 4, "--json").stdout)["episodes"]
    assert [turn["reward"] for turn in episode["turns"]] == [0, 0, returns[4], None]
    assert "name the dataset" in cli("show", "runs", "--episode", 0).stderr


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_an_episode_keeps_its_task_in_a_subset_and_in_a_list_that_has_changed(folder):
    tasks = [{"task": f"t{level}", "level": level} for level in range(4)]
    datasets = {"all": bench(tasks=tasks, tries=2), "last": {"subset": "all", "where": {"episode.task": "t3"}}}
    rb.run({"store": "runs", "datasets": datasets})
    assert rb.replay("runs", "last", episode=[0, 1], job={"datasets": datasets})["matches"]
    assert rb.replay("runs", "all", episode=1, job={"datasets": {"all": bench(tasks=tasks[::-1])}})["matches"]
    with pytest.raises(rb.InputError, match="tasks have changed"):
        rb.replay("runs", "all", episode=0, job={"datasets": {"all": bench(tasks=tasks[1:])}})
