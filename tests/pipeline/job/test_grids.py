"""Grids, tags, and captures in a factory's arguments."""

import pytest

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore:.*exact repeats")

CODE = """
import gymnasium
from pathlib import Path

class Pays(gymnasium.Env):
    '''One step, which pays the action times the sum of `scale`.'''
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(100)
    def __init__(self, scale=(1,)):
        self.scale = sum(scale)
    def reset(self, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, float(action * self.scale), True, False, {}

def load(weights, expected=None, **given):
    assert given == ({} if expected is None else dict(zip(given, eval(bytes.fromhex(expected)))))
    action = int((Path(weights, "w") if Path(weights).is_dir() else Path(weights)).read_text())
    return lambda obs: [action] * len(obs)
"""


@pytest.fixture(autouse=True)
def checkpoints(write):
    write("study.py", CODE)
    for seed, step in ((0, 5), (0, 10), (1, 5)):
        write(f"models/{seed}/ckpt_{step}/w", str(seed + step))


def run(kwargs, env_kwargs=None, **keys):
    env = {"factory": "study:Pays", "kwargs": env_kwargs or {}}
    policy = {"factory": "study:load", "kwargs": kwargs} | keys.pop("policy", {})
    return rb.run({"store": "runs", "datasets": {"a": {"env": env, "policy": policy, "episodes": 1} | keys}})


def returns(result):
    return {name: entry["metrics"]["PERFORMANCE/return_mean"] for name, entry in result["datasets"].items()}


@pytest.mark.parametrize("pattern", ["models/{seed}/ckpt_{step}/w", "models/{seed}/ckpt_{step}"])
def test_captures_in_an_argument(pattern):
    result = run({"weights": pattern})
    assert list(returns(result).items()) == [("a/seed=0,step=5", 5), ("a/seed=0,step=10", 10), ("a/seed=1,step=5", 6)]
    assert result["datasets"]["a/seed=1,step=5"]["tags"] == {"seed": "1", "step": "5"}


def test_other_braces_arrive_unchanged():
    texts = {"prompt": "Go to {goal}.", "name": "{name}", "pair": "{a}/{b}", "out_file": "videos/{n}.mp4"}
    expected = repr(list(texts.values())).encode().hex()
    assert returns(run({"weights": "models/0/ckpt_5", "expected": expected, **texts})) == {"a": 5}


def test_a_grid_of_any_values_is_crossed_with_captures_and_changes_no_key():
    grid = {"scale": [[1, 1], [3]], "seed": [0, 1]}
    result = run({"weights": "models/{seed}/ckpt_{step}"}, {"scale": "{scale}"}, grid=grid, tags={"run": 7})
    assert returns(result) == {
        f"a/scale={label},seed={seed},step={step}": scale * (seed + step)
        for label, scale in (("1_1", 2), ("3", 3))
        for seed, step in ((0, 5), (0, 10), (1, 5))
    }
    tags = result["datasets"]["a/scale=1_1,seed=1,step=5"]["tags"]
    assert tags == {"run": "7", "scale": "1_1", "seed": "1", "step": "5"}
    assert run({"weights": "models/1/ckpt_5"}, {"scale": [3]})["work"]["rollout"] == {"computed": 0, "reused": 1}


def test_a_grid_fills_keys_of_any_type():
    grid = {"n": [1, 3], "e": 0.0}
    result = run({"weights": "models/0/ckpt_5"}, episodes="{n}", policy={"epsilon": "{e}"}, grid=grid)
    assert {name: entry["episodes"] for name, entry in result["datasets"].items()} == {
        "a/n=1,e=0.0": 1,
        "a/n=3,e=0.0": 3,
    }


def test_values_that_look_alike_stay_apart():
    result = run({"weights": "models/0/ckpt_5"}, {"scale": "{s}"}, grid={"s": [[1, 2], {1: 2}]})
    assert returns(result) == {"a/s=1_2~1": 15, "a/s=1_2~2": 5}


def test_a_point_with_no_files_is_warned_of():
    with pytest.warns(rb.RollbookWarning, match="a/seed=2 is left out"):
        result = run({"weights": "models/{seed}/ckpt_{step}"}, grid={"seed": [1, 2]})
    assert returns(result) == {"a/seed=1,step=5": 6}


def test_new_tags_reach_reused_episodes():
    for step in (1, 2):
        result = run({"weights": "models/0/ckpt_5"}, tags={"step": step})
        assert result["datasets"]["a"]["tags"] == {"step": str(step)}
    assert result["work"]["rollout"]["computed"] == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grid": {"sead": [0]}}, "nothing uses the grid's 'sead'.*Did you mean 'seed'"),
        ({"grid": {"seed": range(40), "step": range(40)}}, "1,600 combinations, and the limit is 1,000"),
        ({"grid": {"seed": []}}, "no values"),
        ({"grid": {"seed": [0, 0]}}, "twice"),
        ({"grid": {"n": [1, 0]}, "episodes": "{n}"}, "datasets.a/n=0: episodes"),
        ({"tags": {"step": 1}}, "'step' is a grid key or a capture"),
    ],
)
def test_bad_sweeps_are_refused_before_any_work(keys, message, folder):
    with pytest.raises(rb.InputError, match=message):
        run({"weights": "models/{seed}/ckpt_{step}"}, **keys)
    assert not (folder / "runs").exists()
