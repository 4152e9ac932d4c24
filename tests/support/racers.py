"""One-step episodes whose return is known: the start's luck, noise of the policy's own, and its skill."""

import gymnasium
import numpy as np

from rollbook.tasks.environments.reporters import MetricReporter, MetricScope

STEPS = []


class Dice(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-100, 100, (1,))

    def __init__(self, has_success=False, reports=False, breaks=False):
        self.has_success, self.reports, self.breaks = has_success, reports, breaks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.start = self.np_random.normal(), seed
        self.reporter = self.reports and MetricReporter("luck", MetricScope.STATISTIC)
        return np.array([self.luck], np.float32), {}

    def step(self, action):
        STEPS.append(self.start)
        if self.breaks and self.luck > 1:
            raise RuntimeError("the simulator broke")
        reward = payoff(self.start, float(action[0]))
        if self.reporter:
            self.reporter.report(self.luck)
        return (
            np.array([self.luck], np.float32),
            reward,
            True,
            False,
            {"is_success": reward > 10} if self.has_success else {},
        )


def payoff(seed, skill):
    """Its mean is 10 + skill."""
    own = np.random.default_rng([seed, round(1000 * abs(skill))]).normal()
    return 10 + np.random.default_rng(seed).normal() + own + skill


def steady(skill):
    return lambda obs: np.full((len(obs), 1), skill, np.float32)


def racer(skill, episodes=200, **kwargs):
    policy = {"factory": "racers:steady", "kwargs": {"skill": skill}}
    env = {"factory": "racers:Dice", "kwargs": kwargs}
    return {"env": env, "policy": policy, "episodes": episodes, "check": False, "num_envs": 4}
