"""Runs that RL Zoo trains, against its own loading code. It patches Gymnasium, so it gets a process of its own."""

import json
import subprocess
import sys

import numpy as np
import pytest

import rollbook as rb
from rollbook.pipeline.job.zoo import current_id
from rollbook.pipeline.job.zoo_runs import ZooRun

pytestmark = pytest.mark.simulators

CONFIG = """
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 512
  n_steps: 128
  normalize: "dict(norm_obs=True, norm_reward=True)"
  frame_stack: 3
  env_wrapper:
    - sb3_contrib.common.wrappers.TimeFeatureWrapper
    - rl_zoo3.wrappers.ActionSmoothingWrapper: {smoothing_coef: 0.5}
  policy_kwargs: "dict(ortho_init=False)"
"""

ENJOY = """
import json, sys
from rl_zoo3 import ALGOS, create_test_env, get_saved_hyperparams

run, seeds = sys.argv[1], json.loads(sys.argv[2])
hyperparams, stats = get_saved_hyperparams(f"{run}/Pendulum-v1", test_mode=True)
options = {"should_render": False, "hyperparams": hyperparams, "env_kwargs": {"g": 7.0}}
env = create_test_env("Pendulum-v1", stats_path=stats, **options)
model, returns = ALGOS["ppo"].load(f"{run}/Pendulum-v1.zip"), []
for seed in seeds:
    env.seed(seed)
    obs, done, total = env.reset(), [False], 0.0
    while not done[0]:
        obs, reward, done, _ = env.step(model.predict(obs, deterministic=True)[0])
        total += float(reward[0])
    returns.append(total)
print(json.dumps(returns))
"""


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "ppo.yml").write_text(CONFIG)
    options = "--algo ppo --env Pendulum-v1 --conf-file ppo.yml --env-kwargs g:7.0 --save-freq 256 --eval-freq -1"
    python("-m", "rl_zoo3.train", *options.split(), "--seed", "0", cwd=folder)
    return folder / "logs" / "ppo" / "Pendulum-v1_1"


def test_a_run_gives_the_returns_of_the_zoos_own_loading_code(run, command):
    done = command("evaluate", run, "--episodes", 5, "--store", "runs", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["warnings"] == []
    batch = rb.open_dataset("runs", "default").load()
    expected = python("-c", ENJOY, str(run), json.dumps(batch["seed"].tolist()), cwd=run).splitlines()[-1]
    np.testing.assert_allclose(np.add.reduceat(batch["reward"], batch.first_row), json.loads(expected), rtol=1e-5)


def test_its_checkpoints_are_a_sweep_with_no_env(run, command, write):
    write("job.yaml", f"datasets: {{ppo: {{policy: {{path: '{run}/rl_model_{{step}}_steps.zip'}}, episodes: 2}}}}")
    done = command("run", "job.yaml", "--store", "runs", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert list(result["datasets"]) == ["ppo/step=256", "ppo/step=512"]
    [warning] = result["warnings"]
    assert "no statistics of their own" in warning


REGISTRY = """
import json, gymnasium, rl_zoo3.import_envs
from rl_zoo3.exp_manager import ExperimentManager as Zoo

print(json.dumps({name: [Zoo.is_minigrid(name), Zoo.entry_point(name)] for name in gymnasium.registry}))
"""


def test_each_id_that_the_zoo_knows_has_its_module_and_its_way_of_acting(folder):
    known = json.loads(python("-c", REGISTRY, cwd=folder).splitlines()[-1])
    assert known["BabyAI-GoToObj-v0"][0]
    for name, (is_minigrid, entry_point) in known.items():
        run = ZooRun(folder, folder, {"env": name}, {})
        assert run.is_minigrid == is_minigrid, name
        if (package := entry_point.partition(".")[0]) in ("minigrid", "highway_env"):
            assert current_id(run) == f"{package}:{name}"


def test_a_fetch_run_gets_its_module_and_the_version_that_still_runs(folder):
    program = """
from rollbook.pipeline.job.zoo import ZooRun, current_id
for name in ("FetchReach-v1", "FetchReach-v3", "Hopper-v3"):
    print(current_id(ZooRun(None, None, {"env": name}, {})))
"""
    assert python("-c", program, cwd=folder).split()[-3:] == [*["gymnasium_robotics:FetchReach-v4"] * 2, "Hopper-v4"]
