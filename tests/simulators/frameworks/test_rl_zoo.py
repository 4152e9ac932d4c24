"""Runs that RL Zoo trains, against its own loading code. It patches Gymnasium, so it gets a process of its own."""

import json
import subprocess
import sys

import numpy as np
import pytest

import rollbook as rb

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
