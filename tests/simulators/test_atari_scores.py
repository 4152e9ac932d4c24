"""An Atari game's score is the game's own, or a warning says why it is not."""

import gymnasium as gym
import numpy as np
import pytest

import rollbook as rb
from rollbook.storage.manifest import load_manifest
from rollbook.storage.store import Store

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

GAME = "ale_py:ALE/SpaceInvaders-v5"
WRAPPER = "stable_baselines3.common.atari_wrappers:AtariWrapper"


def fire(obs):
    return np.ones(len(obs), int)


def collect(env, **options):
    data = rb.rollout(env, fire, store="runs", **options)
    return data.load(), load_manifest(Store.at("runs"), "default").layout.notes["warnings"]


def test_the_training_wrapper_is_named_and_the_manuals_form_scores_whole_games(folder):
    game = {"id": GAME, "kwargs": {"frameskip": 1}}
    batch, warnings = collect(game | {"wrappers": [WRAPPER]}, episodes=1)
    assert warnings.keys() >= {"wrapped rewards", "wrapped endings"}
    assert batch["raw_reward"].sum() > batch["reward"].sum() > 0

    options = {"terminal_on_life_loss": False, "clip_reward": False}
    batch, warnings = collect(game | {"wrappers": [{"factory": WRAPPER, "kwargs": options}]}, episodes=1)
    from stable_baselines3.common.atari_wrappers import AtariWrapper

    counted = gym.wrappers.RecordEpisodeStatistics(gym.make(GAME, frameskip=1))
    env = AtariWrapper(counted, **options)
    env.reset(seed=int(batch["seed"][0]))
    while not env.step(1)[2]:
        pass
    assert (batch["reward"].sum(), warnings) == (counted.return_queue[-1], {})


def test_the_native_form_is_unclipped_takes_any_seed_and_says_how_it_differs(folder):
    from rollbook.tasks.rollout.seeding import reset_seeds

    seed = next(seed for seed in range(100) if reset_seeds(seed, np.array([0]))[0] >= 2**31)
    batch, warnings = collect(GAME, episodes=2, seed=seed, vectorization="native")
    paid = batch["reward"][batch["reward"] > 0]
    assert paid.size
    assert (paid % 5 == 0).all()  # The game pays in fives.
    assert list(warnings) == ["native form"]


def test_a_games_own_limit_is_respected(folder):
    env = {"id": "ale_py:ALE/Breakout-v5", "kwargs": {"obs_type": "ram", "frameskip": 1}}
    env["kwargs"]["max_num_frames_per_episode"] = 10_050
    data = rb.rollout(env, lambda obs: np.zeros(len(obs), int), episodes=1, store="runs")  # The ball is never served.
    notes = load_manifest(Store.at("runs"), "default").layout.notes
    assert (data.steps, notes["limits"], notes["warnings"]) == (10_050, {"max_steps": 10_050}, {})


@pytest.mark.filterwarnings("error::rollbook.RollbookWarning")
def test_the_preset_gives_a_stacked_model_the_whole_game_scores_of_evaluate_policy(folder):
    import ale_py
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecFrameStack

    gym.register_envs(ale_py)
    game = "SpaceInvadersNoFrameskip-v4"
    env = VecFrameStack(make_atari_env(game, wrapper_kwargs={"terminal_on_life_loss": False}), 4)
    model = PPO("CnnPolicy", env, n_steps=64, seed=0, policy_kwargs={"features_extractor_kwargs": {"features_dim": 16}})
    with torch.no_grad():  # Centered on the opening frames, so that its actions vary with what it sees.
        for _ in range(40):
            obs = env.step([1])[0] if _ else env.reset()
        model.policy.action_net.bias -= model.policy.get_distribution(
            model.policy.obs_to_tensor(obs)[0]
        ).distribution.logits[0]
    model.save("model.zip")

    policy = {"path": "model.zip", "deterministic": True}
    batch = rb.rollout({"id": game, "preset": "atari"}, policy, episodes=2, num_envs=1).load()
    assert len(np.unique(batch["action"])) > 2
    expected = []
    for seed in batch["seed"].tolist():
        env.seed(seed)
        expected += evaluate_policy(model, env, n_eval_episodes=1, return_episode_rewards=True)[0]
    assert np.add.reduceat(batch["reward"], batch.first_row).tolist() == expected
    assert min(expected) > 30  # Clipped rewards, or one life, would give less.


def test_the_preset_skips_frames_once_and_refuses_what_contradicts_it(folder):
    batch, warnings = collect({"id": "ALE/SpaceInvaders-v5", "preset": "atari"}, episodes=1, max_steps=20)
    assert (batch["obs"].shape, warnings) == ((20, 84, 84, 1), {})
    assert set(np.diff(batch["info.episode_frame_number"])) == {4}
    for env, message in [
        ({"id": GAME, "wrappers": [WRAPPER]}, "Keep one"),
        ({"id": GAME, "kwargs": {"obs_type": "ram"}}, "Remove `obs_type`"),
        ({"id": "CartPole-v1"}, "needs a game"),
    ]:
        with pytest.raises(rb.InputError, match=message):
            collect(env | {"preset": "atari"}, episodes=1)
    with pytest.raises(rb.InputError, match="Remove `vectorization: native`"):
        collect({"id": GAME, "preset": "atari"}, episodes=1, vectorization="native")


@pytest.fixture
def trained_on_v5(folder):
    """An untrained model, and how many frames a step took in its environment."""
    import ale_py
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env

    gym.register_envs(ale_py)
    env = make_atari_env("ALE/Pong-v5", seed=0)
    model = PPO("MlpPolicy", env, n_steps=64, policy_kwargs={"net_arch": [2]})
    model.save("model.zip")
    env.reset()
    return model, set(np.diff([env.step([0])[3][0]["episode_frame_number"] for _ in range(4)]))


def paced(env, policy):
    """The frames that a step took, and the codes of the doubts that spoil decisions."""
    dataset = {"env": env, "policy": policy, "episodes": 1, "max_steps": 5}
    result = rb.run({"store": "runs", "datasets": {"pong": dataset}})
    frames = rb.open_dataset("runs", "pong").load()["info.episode_frame_number"]
    doubts = result["datasets"]["pong"]["doubts"]
    return set(np.diff(frames)), [doubt["code"] for doubt in doubts if doubt["spoils"] == "decisions"]


def test_a_model_on_a_v5_id_decides_nothing_until_its_frame_skip_is_given(trained_on_v5):
    model, frames = trained_on_v5
    env = {"id": "ALE/Pong-v5", "preset": "atari"}
    assert paced(env, "model.zip") == paced(env, model) == ({4}, ["frame skip"])
    assert paced(env | {"kwargs": {"frameskip": 4}}, "model.zip") == (frames, []) == ({16}, [])
    assert paced(env | {"kwargs": {"frameskip": 1}}, "model.zip") == ({4}, [])
    assert paced(env | {"id": "PongNoFrameskip-v4"}, "model.zip") == ({4}, [])


@pytest.mark.parametrize(
    ("trained", "given", "frames"),
    [("ALE/Pong-v5", "ALE/Pong-v5", 8), ("PongNoFrameskip-v4", "ALE/Pong-v5", 2), ("ALE/Pong-v5", "Pong-v4", 8)],
)
def test_a_zoo_run_keeps_its_own_pace_under_the_preset(trained_on_v5, write, trained, given, frames):
    name = trained.replace("/", "-")
    write(f"run/{name}/args.yml", f"{{algo: ppo, env: {trained}}}")
    write(f"run/{name}/config.yml", f"env_wrapper: [{{{WRAPPER.replace(':', '.')}: {{frame_skip: 2}}}}]")
    trained_on_v5[0].save(f"run/{name}.zip")
    assert paced({"id": given, "preset": "atari"}, {"path": "run"}) == ({frames}, [])
