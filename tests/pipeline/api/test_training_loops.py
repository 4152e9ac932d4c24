import gymnasium
import numpy as np
import pytest

import rollbook as rb


def test_evaluate_summarizes_the_episodes_that_rollout_gives():
    returns = [episode["reward"].sum() for episode in rb.rollout("CartPole-v1", "random", episodes=8, seed=3)]
    found = rb.evaluate("CartPole-v1", "random", episodes=8, seed=3)
    assert found.mean == found["metrics"]["PERFORMANCE/return_mean"] == pytest.approx(np.mean(returns))
    assert found.interval[0] < found.mean < found.interval[1]
    with pytest.raises(rb.InputError, match="episodes"):
        rb.evaluate("CartPole-v1", "random", epsiodes=8)


def test_a_module_with_no_forward_is_given_the_line_that_mends_it():
    import torch

    class Agent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.actor = torch.nn.Linear(4, 2)

    with pytest.raises(rb.RollbookError, match="Agent has no `forward`") as refusal:
        rb.evaluate("CartPole-v1", Agent(), episodes=2)
    exec(next(line for line in str(refusal.value).splitlines() if "def forward" in line).strip(), made := {})
    Agent.forward = made["forward"]
    assert rb.evaluate("CartPole-v1", Agent(), episodes=2).mean > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["id", "instance", "normalized"])
def test_the_callback_stands_in_for_stable_baselines3s_and_leaves_training_alone(tmp_path, kind):
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import StopTrainingOnRewardThreshold
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    from rollbook.sb3 import EvalCallback

    def trained(callback):
        env = VecNormalize(make_vec_env("CartPole-v1")) if kind == "normalized" else "CartPole-v1"
        return PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(128, callback)

    env = {"id": "CartPole-v1", "instance": gymnasium.make("CartPole-v1")}.get(kind)
    env = env or VecNormalize(make_vec_env("CartPole-v1", monitor_dir=tmp_path))
    callback = EvalCallback(
        env, eval_freq=64, log_path=tmp_path, best_model_save_path=tmp_path, store=tmp_path / "runs"
    )
    assert (trained(callback).policy.parameters_to_vector() == trained(None).policy.parameters_to_vector()).all()
    logged = np.load(tmp_path / "evaluations.npz")
    assert (logged["timesteps"].tolist(), logged["results"].shape) == ([64, 128], (2, 5))
    assert callback.best_mean_reward == pytest.approx(logged["results"].mean(axis=1).max())
    assert (tmp_path / "best_model.zip").exists()
    assert rb.report(tmp_path / "runs", output=tmp_path / "report.html")["curves"]
    assert trained(EvalCallback(env, StopTrainingOnRewardThreshold(1), eval_freq=32)).num_timesteps == 32
