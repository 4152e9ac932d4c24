"""LeRobot's policies against its own evaluation. `make test-lerobot` installs it on Python 3.12."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rollbook as rb

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("error::rollbook.RollbookWarning")]

pytest.importorskip("lerobot")

STEPS, SEEDS = 30, [1000, 1001, 1002, 1003]
ENV = {"id": "gym_pusht:gym_pusht/PushT-v0", "kwargs": {"obs_type": "pixels_agent_pos", "max_episode_steps": STEPS}}
ACT = {"chunk_size": 6, "n_action_steps": 4, "dim_model": 16, "n_heads": 2, "dim_feedforward": 16, "use_vae": False}
DIFFUSION = {"horizon": 8, "n_action_steps": 4, "down_dims": (16, 32), "num_train_timesteps": 4}


def save_policy(path, kind, **options):
    """An untrained policy for PushT, with statistics that differ for each number."""
    import torch
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors

    config = make_policy_config(kind, device="cpu", pretrained_backbone_weights=None, **options)
    config.input_features = {
        "observation.image": PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
        "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
    }
    config.output_features = {"action": PolicyFeature(FeatureType.ACTION, (2,))}
    position = {"mean": [250, 280], "std": [150, 120], "min": [60, 90], "max": [450, 500]}
    image = {"mean": [[[0.9]]] * 3, "std": [[[0.1]]] * 3}
    stats = {"observation.image": image, "observation.state": position, "action": position}
    stats = {name: {key: torch.tensor(value).float() for key, value in own.items()} for name, own in stats.items()}
    torch.manual_seed(0)
    for part in (get_policy_class(kind)(config), *make_pre_post_processors(config, dataset_stats=stats)):
        part.save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    return save_policy(tmp_path_factory.mktemp("checkpoint") / "pretrained_model", "act", **ACT)


def actions_of(path, **options):
    data = rb.rollout(ENV, {"path": path}, **{"seeds": SEEDS[:3], "max_steps": 10, "episodes_per_shard": 3, **options})
    return np.array([episode["action"] for episode in data])


def plain_loop(path, seed):
    """Ten steps of one episode, as LeRobot's manual runs a policy."""
    import torch
    from lerobot.configs import PreTrainedConfig
    from lerobot.envs.utils import preprocess_observation
    from lerobot.policies import get_policy_class, make_pre_post_processors

    config = PreTrainedConfig.from_pretrained(path)
    policy = get_policy_class(config.type).from_pretrained(path)
    before, after = make_pre_post_processors(config, path)
    env, actions = gymnasium.make(ENV["id"], **ENV["kwargs"]), []
    obs, _ = env.reset(seed=seed)
    for _ in range(10):
        with torch.no_grad():
            actions.append(after(policy.select_action(before(preprocess_observation(obs)))).numpy()[0])
        obs, *_ = env.step(actions[-1])
    return np.array(actions)


def test_act_gives_the_returns_of_lerobot_eval(act, folder):
    options = {"policy.path": act, "env.type": "pusht", "env.episode_length": STEPS, "output_dir": "eval"}
    options |= {"eval.n_episodes": len(SEEDS), "eval.batch_size": 2, "eval.use_async_envs": "false"}
    line = [Path(sys.executable).with_name("lerobot-eval"), *(f"--{key}={value}" for key, value in options.items())]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    [task] = json.loads(Path("eval/eval_info.json").read_text())["per_task"]
    expected = task["metrics"]["sum_rewards"]
    data = rb.rollout(ENV, {"path": act.parent}, seeds=SEEDS, num_envs=3, episodes_per_shard=4)
    assert [episode["reward"].sum() for episode in data] == pytest.approx(expected, abs=1e-4)
    assert max(expected) > 0.1
    # A return says little unless the block is hit, and the actions say the rest.
    assert data[0]["action"][:10] == pytest.approx(plain_loop(act, SEEDS[0]), abs=1e-2)


def test_a_policy_with_a_memory_of_its_own_runs_an_episode_at_a_time(folder):
    path = save_policy(folder / "ensemble", "act", **ACT | {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01})
    assert actions_of(path)[2] == pytest.approx(plain_loop(path, SEEDS[2]), abs=1e-2)


def test_diffusion_gives_the_same_episodes_for_any_num_envs(folder):
    path = save_policy(folder / "diffusion", "diffusion", **DIFFUSION)
    alone = actions_of(path, num_envs=1, check=False)
    assert actions_of(path, num_envs=3) == pytest.approx(alone, abs=0.05)
    assert np.abs(actions_of(path, seed=1, check=False) - alone).max() > 10


def test_diffusion_is_lerobots_own_given_the_same_noise(folder, monkeypatch):
    import torch

    path = save_policy(folder / "diffusion", "diffusion", **DIFFUSION)

    def fixed_noise(size, **_):
        return torch.linspace(-1, 1, size[-2] * size[-1]).reshape(size[-2:]).expand(size).clone()

    monkeypatch.setattr(torch, "randn", fixed_noise)
    assert actions_of(path, check=False)[1] == pytest.approx(plain_loop(path, SEEDS[1]), abs=0.05)


@pytest.mark.parametrize(
    ("obs_type", "message"), [("state", "needs a Dict"), ("environment_state_agent_pos", "needs observation.image")]
)
def test_an_environment_with_other_observations_is_refused(act, obs_type, message):
    with pytest.raises(rb.InputError, match=message):
        rb.rollout({**ENV, "kwargs": {"obs_type": obs_type}}, act, episodes=1)


def test_a_folder_that_lacks_weights_or_processors_is_refused(act, folder):
    from safetensors.torch import load_file, save_file

    shutil.copytree(act, "copy")
    weights = load_file(act / "model.safetensors")
    save_file({name: values for name, values in weights.items() if "action_head" not in name}, "copy/model.safetensors")
    with pytest.raises(rb.InputError, match="action_head"):
        rb.rollout(ENV, "copy/", episodes=1)
    Path("copy/policy_postprocessor.json").unlink()
    with pytest.raises(rb.InputError, match=r"has no policy_postprocessor\.json"):
        rb.rollout(ENV, "copy/", episodes=1)


def renamed(env, names):
    space = gymnasium.spaces.Dict({names[key]: part for key, part in env.observation_space.items()})
    return gymnasium.wrappers.TransformObservation(env, lambda obs: {names[key]: obs[key] for key in obs}, space)


def test_observations_may_have_their_datasets_names_and_liberos_raw_ones_are_refused(act):
    def actions(**names):
        env = ENV | {"wrappers": [{"factory": renamed, "kwargs": {"names": names}}]}
        return rb.rollout(env, {"path": act}, seeds=SEEDS[:1], max_steps=10)[0]["action"]

    canonical = actions(pixels="observation.image", agent_pos="observation.state")
    assert canonical == pytest.approx(plain_loop(act, SEEDS[0]), abs=1e-2)
    with pytest.raises(rb.InputError, match="turns the images"):
        actions(pixels="pixels", agent_pos="robot_state")
