"""Stable-Baselines3 models with what surrounded them in training, against the library's own `predict`."""

import collections
import functools
import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from sb3_contrib import ARS, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import rollbook as rb
from rollbook.pipeline.job.datasets import DatasetSection
from rollbook.pipeline.job.normalization import find_statistics
from rollbook.pipeline.job.resolver import Resolver
from rollbook.pipeline.job.zoo import current_id, with_zoo_run
from rollbook.pipeline.job.zoo_runs import ZooRun
from rollbook.storage.store import Store

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning")

SMALL = {"seed": 0, "n_steps": 64, "policy_kwargs": {"net_arch": [8], "ortho_init": False}}


def normalized(env):
    """With statistics that are far from doing nothing."""
    env = VecNormalize(env, training=False, norm_reward=False)
    env.obs_rms.mean += np.linspace(0.2, 1, len(env.obs_rms.mean))
    env.obs_rms.var *= 0.3
    return env


def assert_acts_as_predict(data, model, env):
    for episode in data:
        env.seed(int(episode["seed"]))
        obs, state = env.reset(), None
        for stored in episode["action"]:
            action, state = model.predict(obs, state, deterministic=True)
            np.testing.assert_allclose(stored, action[0], atol=1e-4)
            obs = env.step(stored[None])[0]


def collect(env, policy):
    return rb.rollout(env, {"path": "model.zip", "deterministic": True, **policy}, episodes=3, max_steps=6, num_envs=2)


@pytest.mark.parametrize("algorithm", ["plain", "normalized first", "stacked first", "recurrent"])
def test_a_model_trained_under_vec_frame_stack_is_given_its_stack(folder, algorithm):
    env = make_vec_env("Pendulum-v1")
    if algorithm == "stacked first":
        env = statistics = normalized(VecFrameStack(env, 3))
    else:
        statistics = normalized(env)
        env = VecFrameStack(env if algorithm == "plain" else statistics, 3)
    kind, policy = (RecurrentPPO, "MlpLstmPolicy") if algorithm == "recurrent" else (PPO, "MlpPolicy")
    model = kind(policy, env, batch_size=64, **SMALL)
    model.save("model.zip")
    statistics.save("stats.pkl")
    assert_acts_as_predict(collect("Pendulum-v1", {"normalize": algorithm != "plain" and "auto"}), model, env)


def test_a_stack_that_the_environment_makes_itself_is_accepted(folder):
    env = VecFrameStack(make_vec_env("Pendulum-v1"), 2)
    model = PPO("MlpPolicy", env, **SMALL)
    model.save("model.zip")
    stack = {"factory": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2, "padding_type": "zero"}}
    wrappers = [stack, "gymnasium.wrappers:FlattenObservation"]
    assert_acts_as_predict(collect({"id": "Pendulum-v1", "wrappers": wrappers}, {}), model, env)


def test_a_stack_that_the_bounds_do_not_show_must_be_declared(folder):
    def unbounded():
        env = gym.make("Pendulum-v1")
        return gym.wrappers.TransformObservation(env, lambda obs: obs, gym.spaces.Box(-np.inf, np.inf, (3,)))

    env = VecFrameStack(make_vec_env(unbounded), 2)
    model = PPO("MlpPolicy", env, **SMALL)
    model.save("model.zip")
    with pytest.raises(rb.InputError, match="`frame_stack: 2`"):
        collect(unbounded, {})
    with pytest.raises(rb.InputError, match="no stack of so many"):
        collect(unbounded, {"frame_stack": 4})
    assert_acts_as_predict(collect(unbounded, {"frame_stack": 2}), model, env)


class Screen(gym.Env):
    action_space = gym.spaces.Box(-9, 9, (2,))

    def __init__(self, shape, high):
        self.observation_space = gym.spaces.Box(0, high, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


@pytest.mark.filterwarnings("ignore:Treating image space")
@pytest.mark.parametrize("told", [False, True])
@pytest.mark.parametrize(
    ("shape", "high", "frames"),
    [((7, 7, 3), 255, 4), ((7, 7, 3), 255, 2), ((8, 8, 3), 255, 4), ((3, 7, 7), 255, 4), ((2, 5, 6), 9, 2)],
)
def test_small_images_are_stacked_along_the_axis_of_a_single_frame(folder, shape, high, frames, told):
    make = functools.partial(Screen, shape, high)
    model = PPO("MlpPolicy", VecFrameStack(make_vec_env(make), frames), **SMALL)
    model.save("model.zip")
    data = collect(make, {"frame_stack": frames} if told else {})
    assert_acts_as_predict(data, model, model.get_env())


def test_an_ars_file_with_the_old_names_loads(folder):
    model = ARS("LinearPolicy", "Pendulum-v1", zero_policy=False, seed=0)
    model.save("new.zip")
    weights = io.BytesIO()
    torch.save({"action_net.weight": model.policy.state_dict()["action_net.0.weight"]}, weights)
    with zipfile.ZipFile("new.zip") as new, zipfile.ZipFile("model.zip", "w") as old:
        for name in new.namelist():
            old.writestr(name, weights.getvalue() if name == "policy.pth" else new.read(name))
    batch = collect("Pendulum-v1", {}).load()
    expected = ARS.load("model.zip").predict(batch["obs"])[0]
    np.testing.assert_allclose(batch["action"].clip(-2, 2), expected, atol=1e-5)


class TwoChoices(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (5,)), gym.spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        self.obs = self.np_random.random(5).astype(np.float32)
        return self.obs, 1.0, False, False, {}

    def action_masks(self):
        return allowed_at(self.obs[None])[0]


def allowed_at(obs):
    return np.concatenate([part >= 0.6 * part.max(axis=1, keepdims=True) for part in (obs[:, :2], obs[:, 2:])], axis=1)


def test_maskable_ppo_on_a_multi_discrete_space_has_the_librarys_probabilities(folder):
    model = MaskablePPO("MlpPolicy", TwoChoices(), **SMALL)
    model.save("model.zip")
    env, mask = {"factory": TwoChoices, "wrappers": ["rollbook:ActionMaskInfo"]}, {"action_mask": "info.action_mask"}
    data = rb.rollout(env, {"path": "model.zip", **mask}, episodes=5, max_steps=10)
    batch = data.load()
    allowed = allowed_at(batch["obs"])
    own = model.policy.get_distribution(torch.tensor(batch["obs"]), allowed).log_prob(torch.tensor(batch["action"]))
    np.testing.assert_allclose(batch["log_prob"], own.detach(), atol=1e-5)

    batch = rb.rollout(env, {"factory": "random", **mask}, episodes=5, max_steps=10).load()
    allowed = allowed_at(batch["obs"])
    assert np.take_along_axis(allowed, batch["action"] + [0, 2], axis=1).all()
    np.testing.assert_allclose(np.exp(-batch["log_prob"]), allowed[:, :2].sum(axis=1) * allowed[:, 2:].sum(axis=1))
    with pytest.raises(rb.InputError, match="which the action mask forbids"):
        rb.rollout(env, {"object": lambda obs: np.zeros((len(obs), 2), int), **mask}, episodes=5, max_steps=10)


def test_a_model_of_a_board_games_observation_alone_plays_the_game(folder):
    class Board(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (3, 3, 2), np.int8), gym.spaces.Discrete(9)

    model = MaskablePPO("MlpPolicy", Board(), **SMALL)
    model.save("model.zip")
    player = {"path": "model.zip", "deterministic": True, "action_mask": "obs.action_mask"}
    batch = rb.rollout("pettingzoo:classic/tictactoe-v3", player, episodes=1)["player_2"].load()
    expected = model.predict(batch["obs.observation"], deterministic=True, action_masks=batch["obs.action_mask"])[0]
    np.testing.assert_array_equal(batch["action"], expected)


def write_run(folder, env, args=None, **config):
    """The records as RL Zoo writes them."""
    records = folder / "run_1" / env.replace("/", "-")
    records.mkdir(parents=True)
    for name, content in {"args": {"algo": "ppo", "env": env, **(args or {})}, "config": config}.items():
        (records / f"{name}.yml").write_text(yaml.dump(collections.OrderedDict(content)))
    return records


def test_a_zoo_run_brings_its_environment_wrappers_statistics_and_stack(folder, cli):
    from sb3_contrib.common.wrappers import TimeFeatureWrapper

    statistics = normalized(make_vec_env("Pendulum-v1", env_kwargs={"g": 3.0}, wrapper_class=TimeFeatureWrapper))
    env = VecFrameStack(statistics, 2)
    model = PPO("MlpPolicy", env, **SMALL)
    wrapper = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
    config = {"normalize": True, "frame_stack": 2, "env_wrapper": wrapper, "activation": torch.nn.ReLU}
    statistics.save(write_run(folder, "Pendulum-v0", {"env_kwargs": {"g": 3.0}}, **config) / "vecnormalize.pkl")
    model.save("run_1/Pendulum-v0.zip")

    done = cli("evaluate", "run_1", "--episodes", 2, "--max-steps", 6, "--store", "runs", "--json")
    [note] = json.loads(done.stdout)["warnings"]
    assert "trained in Pendulum-v0" in note
    assert "evaluated in Pendulum-v1" in note
    assert_acts_as_predict(rb.open_dataset("runs", "default"), model, env)

    delay = {"factory": "rollbook:ActionDelay", "kwargs": {"steps": 0}}
    with pytest.warns(rb.RollbookWarning, match="trained in Pendulum-v0"):
        data = rb.rollout({"id": "Pendulum-v1", "wrappers": [delay]}, {"path": "run_1"}, episodes=1, max_steps=6)
    assert_acts_as_predict(data, model, env)

    (folder / "run_1/Pendulum-v0/vecnormalize.pkl").unlink()
    assert "vecnormalize.pkl is missing" in cli("evaluate", "run_1").stderr
    assert "rollbook evaluate ENV POLICY" in cli("evaluate", "CartPole-v1").stderr


@pytest.mark.parametrize(
    ("listed", "expected"), [("", "A B C"), ("A", "A B C"), ("B noise", "A B C noise"), ("noise A B C", "noise A B C")]
)
def test_a_wrapper_that_the_job_lists_too_keeps_its_place_among_the_runs(folder, write, listed, expected):
    write_run(folder, "CartPole-v1", env_wrapper=[{f"m.{name}": {"k": 1}} for name in "ABC"])
    write("run_1/CartPole-v1.zip", "")
    env = {"id": "CartPole-v1", "wrappers": [f"m:{name}" for name in listed.split()]}
    dataset = DatasetSection.model_validate({"env": env, "policy": {"path": "run_1"}, "episodes": 1})
    wrappers = with_zoo_run("d", dataset, Resolver(folder, Store.at(folder / "runs"))).env.wrappers
    assert [(each.factory, each.kwargs) for each in wrappers] == [
        (f"m:{name}", {} if name in listed.split() else {"k": 1}) for name in expected.split()
    ]


def test_an_atari_run_scores_whole_games_and_explores_as_enjoy_does(folder):
    wrapper = {"stable_baselines3.common.atari_wrappers.AtariWrapper": {"noop_max": 5, "clip_reward": True}}
    write_run(folder, "ALE/Pong-v5", {"algo": "dqn"}, env_wrapper=[wrapper], frame_stack=4)
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=1)
    model.exploration_rate = 0.01
    model.save("run_1/ALE-Pong-v5.zip")
    run = ZooRun.find(folder / "run_1")
    assert current_id(run) == "ale_py:ALE/Pong-v5"
    assert run.wrappers[0][1] == {"noop_max": 5, "clip_reward": False, "terminal_on_life_loss": False}
    keys = run.policy_keys(folder, {})
    assert (keys["deterministic"], keys["epsilon"], keys["frame_stack"]) == (False, 0.01, 4)
    assert "epsilon" not in run.policy_keys(folder, {"deterministic": True})


@pytest.mark.parametrize(("old", "new"), [("Hopper-v3", "Hopper-v4"), ("CartPole-v0", "CartPole-v0")])
def test_a_retired_id_becomes_the_next_version_and_no_other_changes(folder, old, new):
    assert current_id(ZooRun.find(write_run(folder, old).parent)) == new


def test_a_run_on_ant_v3_is_told_why_ant_v4_will_not_do(folder, write):
    write_run(folder, "Ant-v3")
    write("run_1/Ant-v3.zip", "")
    with pytest.raises(rb.InputError, match="use_contact_forces"):
        rb.rollout(None, {"path": "run_1"}, episodes=1)


def test_every_package_of_a_run_is_imported(folder, write):
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    write(
        "zoo_tasks/__init__.py", f"import gymnasium\ngymnasium.register('ZooPole-v0', '{entry}', max_episode_steps=3)"
    )
    write("zoo_extras.py", "")
    write_run(folder, "ZooPole-v0", {"gym_packages": ["zoo_tasks", "zoo_extras"]})
    PPO("MlpPolicy", "CartPole-v1", **SMALL).save("run_1/ZooPole-v0.zip")
    assert rb.rollout(None, {"path": "run_1"}, episodes=2).steps == 6


def test_a_run_from_a_model_hub_has_its_records_beside_its_model(folder, write):
    name = "!!python/object/new:huggingface_sb3.naming_schemes.EnvironmentName"
    write("hub/args.yml", f"algo: ppo\nenv: {name} {{args: [Acrobot-v1], state: {{_gym_id: Acrobot-v1}}}}")
    write("hub/config.yml", "normalize: true")
    for file in ("ppo-Acrobot-v1.zip", "vec_normalize.pkl"):
        write(f"hub/{file}", "")
    keys = ZooRun.find(folder / "hub").policy_keys(folder / "hub", {})
    assert (keys["path"], keys["normalize"]) == (folder / "hub/ppo-Acrobot-v1.zip", folder / "hub/vec_normalize.pkl")
    assert ZooRun.find(folder) is None  # Its records say nothing about a model in the folder above.


def test_a_runs_yaml_is_never_run(folder):
    records = write_run(folder, "CartPole-v1")
    (records / "config.yml").write_text("env_kwargs: {size: !!python/object/apply:os.mkdir [ran]}")
    with pytest.raises(rb.InputError, match="runs no code"):
        rb.rollout(None, {"path": "run_1"}, episodes=1)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("model", "others", "expected"),
    [
        ("m_10_steps.zip", "m_vecnormalize_10_steps.pkl m_vecnormalize_100_steps.pkl", "m_vecnormalize_10_steps.pkl"),
        ("ckpt_5.zip", "stats_5.pkl stats_50.pkl vec_normalize.pkl", "stats_5.pkl"),
        ("ppo.zip", "ppo_vecnormalize.pkl sac_vecnormalize.pkl", "ppo_vecnormalize.pkl"),
        ("best_model.zip", "Ant-v5/vecnormalize.pkl", "Ant-v5/vecnormalize.pkl"),
        ("m_20_steps.zip", "m_vecnormalize_10_steps.pkl vecnormalize.pkl", None),
        ("sac_5.zip", "ppo_5.zip ppo_5_vecnormalize.pkl", None),
        ("sac.zip", "ppo_vecnormalize.pkl", None),
    ],
)
def test_normalize_auto_takes_a_models_own_statistics_and_never_anothers(folder, write, model, others, expected):
    for name in [model, *others.split()]:
        write(name, "")
    resolver = Resolver(folder, Store.at(folder / "runs"))
    if expected is None:
        with pytest.raises(rb.InputError, match="cannot tell which statistics"):
            find_statistics(folder / model, resolver, "normalize")
    else:
        assert find_statistics(folder / model, resolver, "normalize") == folder / expected


def test_normalize_auto_warns_when_several_models_share_one_file(folder):
    normalized(make_vec_env("CartPole-v1")).save("vecnormalize.pkl")
    model, policy = PPO("MlpPolicy", "CartPole-v1", **SMALL), {"path": "seed_1.zip", "normalize": "auto"}
    model.save("seed_1.zip")
    rb.rollout("CartPole-v1", policy, episodes=1)
    model.save("seed_2.zip")
    with pytest.warns(rb.RollbookWarning, match="each is given vecnormalize.pkl"):
        rb.rollout("CartPole-v1", policy, episodes=1)
