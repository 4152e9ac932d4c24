"""What no key can see is found when the episodes are reused."""

import json
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import rollbook as rb
from rollbook.pipeline.stages import rollouts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

MINE = """
import json, os, urllib.request
from pathlib import Path
import gymnasium, numpy as np

class Pays(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(4)
    def __init__(self):
        self.rate = float(os.environ.get("RATE", 1))
    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, dict()
    def step(self, action):
        self.time += 1
        last = self.time == 20
        return 0, self.rate * action * last, last, False, dict()

def make():
    read = lambda: int({action})
    return lambda obs: np.full(len(obs), read())
"""


def job(**options):
    dataset = {"env": {"factory": "mine:Pays"}, "policy": "mine:make", "episodes": 6}
    return {"store": "runs", "datasets": {"a": dataset | options}}


def outcome(result, name="a"):
    dataset = result["datasets"][name]
    return dataset["metrics"]["PERFORMANCE/return_mean"], dataset["version"]


def renewals(result):
    return [warning for warning in result["warnings"] if "simulated again" in warning]


@pytest.fixture
def checks(monkeypatch):
    """The recipes that have been spot-checked."""
    seen, spot_check = [], rollouts.spot_check

    def counted(store, recipe, *others):
        seen.append(recipe)
        return spot_check(store, recipe, *others)

    monkeypatch.setattr(rollouts, "spot_check", counted)
    return seen


@pytest.fixture
def server(folder):
    """Serves the file `served.txt`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write((folder / "served.txt").read_bytes())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


ROUTES = {
    "environment variable": "os.environ['ACTION']",
    "joined path": "Path(os.environ['HERE'], 'ser' + 'ved.txt').read_text()",
    "named in a config": "Path(json.loads(Path(os.environ['HERE'], 'con' + 'fig').read_text())).read_text()",
    "package data": "Path(__file__).with_name('ser' + 'ved.txt').read_text()",
    "URL": "urllib.request.build_opener(urllib.request.ProxyHandler({})).open(os.environ['URL']).read()",
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_changed_policy_gives_a_new_version_and_says_why(route, write, folder, monkeypatch, server):
    write("mine.py", MINE.replace("{action}", ROUTES[route]))
    write("config", json.dumps(str(folder / "served.txt")))
    monkeypatch.setenv("HERE", str(folder))
    monkeypatch.setenv("URL", server)
    for action, version, is_stale in ((1, 1, False), (1, 1, False), (2, 2, True), (2, 2, False)):
        write("served.txt", str(action))
        monkeypatch.setenv("ACTION", str(action))
        result = rb.run(job(episodes=2))
        assert outcome(result) == (action, version)
        assert ["policy no longer" in w and "action was 1 and is now 2" in w for w in renewals(result)] == [
            True
        ] * is_stale
    assert result["work"]["rollout"] == {"computed": 0, "reused": 2}
    assert rb.open_dataset("runs", "a", version=1).load()["reward"].sum() == 2


def test_a_changed_environment_is_found_before_episodes_are_added(write, monkeypatch, cli):
    write("mine.py", MINE.format(action=1))
    rb.run(job())
    monkeypatch.setenv("RATE", "5")
    result = rb.run(job(episodes=12))
    assert (outcome(result), result["work"]["rollout"]["reused"]) == ((5, 2), 0)
    assert "environment no longer gives the stored episodes: in episode" in renewals(result)[0]
    assert "reward was 1 and is now 5" in cli("show", "runs", "a", "--json").stdout
    assert cli("verify", "runs").returncode == 0


def test_episodes_cut_for_want_of_a_limit_are_simulated_again_once_it_is_known(write, monkeypatch):
    write(
        "long.py",
        """
        import os, gymnasium, toys
        def make():
            env = toys.Counter(length=lambda seed: 10_010 if seed == 1 else 2)
            return gymnasium.wrappers.TimeLimit(env, 20_000) if "LIMIT" in os.environ else env
        """,
    )
    long = job(env={"factory": "long:make"}, policy="random", episodes=3, seeds=[0, 1, 2], episodes_per_shard=1)
    assert rb.run(long)["datasets"]["a"]["steps"] == 10_004
    monkeypatch.setenv("LIMIT", "")
    assert rb.run(long)["datasets"]["a"]["steps"] == 10_014


def test_check_false_and_reprocess_load_nothing(write, monkeypatch, checks):
    write("mine.py", MINE.format(action=1))
    rb.run(job())
    monkeypatch.setenv("RATE", "5")
    assert outcome(rb.run(job(check=False))) == outcome(rb.reprocess(job())) == (1, 1)
    assert len(checks) == 1


def test_a_check_that_cannot_run_says_so_and_keeps_the_episodes(write, monkeypatch):
    write("mine.py", MINE.format(action="os.environ['ACTION']"))
    monkeypatch.setenv("ACTION", "1")
    rb.run(job())
    monkeypatch.delenv("ACTION")
    result = rb.run(job())
    assert outcome(result) == (1, 1)
    assert any("could not be checked" in warning and "KeyError: 'ACTION'" in warning for warning in result["warnings"])


def test_what_never_repeated_is_not_simulated_again_but_its_other_side_is_still_checked(write, monkeypatch):
    write("mine.py", MINE.format(action="np.random.default_rng().integers(4)"))
    assert [outcome(rb.run(job()))[1] for _ in range(2)] == [1, 1]
    monkeypatch.setenv("RATE", "nan")
    assert renewals(rb.run(job()))


def test_a_job_with_none_of_the_users_code_is_checked_once(folder, checks):
    for _ in range(2):
        rb.rollout(
            {"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers:FlattenObservation"]},
            "random",
            episodes=3,
            store="runs",
        )
    assert len(checks) == 1


def test_a_sweep_is_checked_once_and_simulated_again_as_a_whole(write, monkeypatch, checks):
    import onnx
    from onnx import TensorProto, helper

    write("mine.py", MINE.format(action=1))
    for step in (1, 2, 3):
        obs, actions = (helper.make_tensor_value_info(name, TensorProto.INT64, [None]) for name in ("obs", "actions"))
        weights = [helper.make_tensor("step", TensorProto.INT64, [], [step])]
        graph = helper.make_graph(
            [helper.make_node("Add", ["obs", "step"], ["actions"])], "g", [obs], [actions], weights
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), f"{step}.onnx")
    sweep = job(policy={"path": "{step}.onnx"}, episodes=2)
    rb.run(sweep)
    assert len(checks) == 3
    rb.run(sweep)
    assert len(checks) == 4
    monkeypatch.setenv("RATE", "10")
    result = rb.run(sweep)
    assert [outcome(result, name) for name in result["datasets"]] == [(10, 2), (20, 2), (30, 2)]
    assert len(renewals(result)) == 1
    result = rb.run(sweep, force="a/step=2")
    assert [outcome(result, name)[1] for name in result["datasets"]] == [2, 3, 2]


def test_force_makes_a_new_version_that_later_runs_keep(write, monkeypatch, cli):
    write("mine.py", MINE.format(action=1))
    both = job(check=False)
    both["datasets"]["b"] = both["datasets"]["a"] | {"seed": 1}
    write("job.json", json.dumps(both))

    def run(*flags):
        return json.loads(cli("run", "job.json", "--json", *flags).stdout)

    run()
    monkeypatch.setenv("RATE", "5")
    assert run("--dry-run", "--force", "a")["datasets"]["a"]["simulate"] == 6
    assert outcome(run()) == (1, 1)
    for result in (run("--force", "a"), run()):
        assert (outcome(result), outcome(result, "b")) == ((5, 2), (1, 1))
    refused = cli("run", "job.json", "--force", "A")
    assert (refused.returncode, "Did you mean 'a'" in refused.stderr) == (2, True)
    rb.rollout({"factory": "mine:Pays"}, "mine:make", episodes=6, seed=1, store="runs", name="b", force=True)
    assert rb.open_dataset("runs", "b").load()["reward"].sum() == 30


def test_released_episodes_are_checked_and_keep_their_shards(folder, checks):
    shutil.copytree(Path(__file__).parents[2] / "data" / "format-1", "copy")
    result = rb.run("copy/job/job.yaml", store="copy/store")
    assert checks
    assert not [warning for warning in result["warnings"] if "checked" in warning]
    assert (result["work"]["rollout"]["computed"], result["datasets"]["walks"]["version"]) == (0, 2)


def test_each_setting_of_a_grid_is_checked(write):
    write("mine.py", MINE.format(action=1) + "def load(n):\n    return lambda obs: [len(WEIGHTS[n])] * len(obs)\n")
    with open("mine.py", "a") as module:
        module.write("WEIGHTS = [Path(f'{n}.txt').read_text() for n in range(2)]\n")
    Path("0.txt").write_text("x")
    Path("1.txt").write_text("x")
    grid = job(policy={"factory": "mine:load", "kwargs": {"n": "{n}"}}, grid={"n": [0, 1]}, episodes=2)
    rb.run(grid)
    Path("1.txt").write_text("xxx")
    result = rb.run(grid)
    assert [outcome(result, name) for name in result["datasets"]] == [(1, 1), (3, 2)]


def test_a_cached_estimate_of_an_installed_target_is_checked(write, folder, monkeypatch):
    write("mine.py", MINE.format(action=1))
    write("site-packages/model_client.py", MINE.format(action="os.environ['ACTION']"))
    monkeypatch.syspath_prepend(folder / "site-packages")
    estimate = {"dataset": "a", "target": "model_client:make", "estimators": "pdis", "gamma": 1}
    values = []
    for action in "10":
        monkeypatch.setenv("ACTION", action)
        values.append(rb.run(job() | {"estimates": {"e": estimate}})["estimates"]["e"]["pdis"]["v_target"])
    assert values == [1, 0]  # The target is the behavior, and then one that never takes the logged action.


def test_a_checkpoint_vouches_only_for_those_made_with_it(write):
    policy = "def load(weights):\n    return lambda obs: np.full(len(obs), int(Path('action.txt').read_text()))\n"
    write("mine.py", MINE.format(action=1) + policy)

    def returns(pattern):
        result = rb.run(job(policy={"factory": "mine:load", "kwargs": {"weights": pattern}}))
        return [outcome(result, name)[0] for name in result["datasets"]]

    for step in (1, 2, 3):
        write(f"{step}.ckpt", str(step))
    write("action.txt", "3")
    assert returns("{step}.ckpt") == [3, 3, 3]
    write("action.txt", "2")
    assert returns("1.ckpt") == [2]
    assert returns("{step}.ckpt") == [2, 2, 2]


ROAD = """
import os, time
import gymnasium, numpy as np

class Road(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 99, (1,)), gymnasium.spaces.Discrete(2)
    def __init__(self, wait=0, cycles=False):
        self.wait, self.cycles, self.resets = wait, cycles, 0
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.resets = 0, self.resets + self.cycles
        return np.zeros(1, np.float32), dict()
    def step(self, action):
        time.sleep(self.wait)
        self.time += 1
        reward = float(os.environ.get("RATE", 1)) * action + self.np_random.random() - (self.resets % 10 > 6)
        return np.full(1, self.time, np.float32), reward, self.time == 40, False, dict()

def plain(at=None):
    return lambda obs: (obs[:, 0] >= (at or int(os.environ["BRAKE"]))).astype(int)

class Remembers:
    def initial_state(self, rows):
        return np.zeros(rows)
    def __call__(self, obs, state):
        return plain()(obs), state + 1
"""


@pytest.mark.parametrize("keys", [{"policy": "road:Remembers"}, {"policy": "road:plain", "omit": ["obs"]}])
def test_a_change_late_in_an_episode_shows_with_memory_and_with_omitted_observations(write, monkeypatch, keys):
    write("road.py", ROAD)
    means = []
    for brake in ("25", "35"):
        monkeypatch.setenv("BRAKE", brake)
        means.append(outcome(rb.run(job(env={"factory": "road:Road"}, **keys)))[0])
    assert means[0] - means[1] == pytest.approx(10)


def test_a_slow_simulator_that_goes_through_its_scenarios_in_turn_is_found_out(write, monkeypatch):
    write("road.py", ROAD)
    monkeypatch.setattr(rollouts, "_CHECK_SECONDS", 0.1)  # Less than two episodes take.
    env = {"factory": "road:Road", "kwargs": {"wait": 0.002, "cycles": True}}
    result = rb.run(job(env=env, policy="random", episodes=16, num_envs=16))
    assert [doubt["code"] for doubt in result["datasets"]["a"]["doubts"]] == ["environment repeats"]


def test_a_gain_over_a_version_is_withheld_if_the_environment_now_answers_differently(write, monkeypatch):
    def gate(at):
        policy = {"factory": "road:plain", "kwargs": {"at": at}}
        require = [{"dataset": "a", "gain_over": {"version": "previous"}, "metric": "return", "at_least": 0}]
        return rb.run(job(env={"factory": "road:Road"}, policy=policy, episodes=30) | {"require": require})["require"][
            0
        ]

    write("road.py", ROAD)
    assert [gate(at)["passed"] for at in (20, 10)] == [True, True]
    monkeypatch.setenv("RATE", "3")
    assert "the environment (in episode" in gate(20)["found"]


def test_what_a_script_sets_in_a_module_that_it_has_just_written_counts(write):
    write("road.py", ROAD + "\nLATE = 10\ndef late():\n    return plain(LATE)\n")
    script = """
        import road, rollbook as rb
        road.LATE = 41
        print(rb.evaluate({"factory": "road:Road"}, "road:late", episodes=4).mean < 30)
    """
    write("script.py", script)
    time.sleep(0.05)  # A process's start is known to a hundredth of a second.
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout == "True\n"
