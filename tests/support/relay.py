"""A PettingZoo environment whose agents join late and leave early, and a plain loop to check rollouts against."""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

import rollbook as rb


class Relay(ParallelEnv):
    """`first` starts and drops out; `second` joins at a random tick, if at all; `judge` stays to the end.

    Each sees the tick and the sum of all actions so far, and is paid that sum.
    """

    metadata = {}
    possible_agents = ["first", "second", "judge"]

    def __init__(self, rejoin=False, prize=0.0, fail_at=None):
        self.rejoin, self.prize, self.fail_at = rejoin, prize, fail_at
        self.crowd = rb.MetricReporter("crowd", rb.MetricScope.STATISTIC, "sum")

    def observation_space(self, agent):
        return gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def action_space(self, agent):
        return gym.spaces.Box(-1, 1, (1,), np.float64) if agent == "judge" else gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        rng = np.random.default_rng(seed)
        self.leaves, self.joins, self.end = rng.integers(1, 4), rng.integers(1, 12), rng.integers(5, 9)
        self.tick, self.total, self.agents = 0, 0.0, ["first", "judge"]
        return {agent: np.zeros(2) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.tick += 1
        if self.tick == self.fail_at:
            raise RuntimeError("dropped the baton")
        self.crowd.report(len(actions))
        self.total += sum(np.sum(action) for action in actions.values())
        arriving = ["second"] * int(self.tick == self.joins < self.end)
        arriving += ["first"] * int(self.rejoin and self.tick == self.leaves + 1)
        everyone = self.agents + arriving
        terminated = {agent: agent == "first" and self.tick == self.leaves for agent in everyone}
        truncated = dict.fromkeys(everyone, self.tick == self.end)
        self.agents = [agent for agent in everyone if not (terminated[agent] or truncated[agent])]
        obs = {agent: np.array([self.tick, self.total]) for agent in everyone}
        rewards = {agent: self.total if agent in actions else self.prize for agent in everyone}
        return obs, rewards, terminated, truncated, {agent: {"others": len(everyone) - 1} for agent in everyone}


def assert_replays(make, team, episodes):
    """Feed the stored actions to new environments in a plain loop, and compare all that was stored."""
    stored = {agent: list(data) for agent, data in team.items()}
    assert {int(stay["env_episode"]) for stays in stored.values() for stay in stays} == set(range(episodes))
    for number in range(episodes):
        steps = {
            (agent, tick): (stay, row)
            for agent, stays in stored.items()
            for stay in stays
            if stay["env_episode"] == number
            for row, tick in enumerate(stay["tick"])
        }
        [seed] = {int(stay["seed"]) for stay, _ in steps.values()}
        env, tick = make(), 0
        obs, _ = env.reset(seed=seed)
        while env.agents:
            now = {agent: steps.pop((agent, tick)) for agent in env.agents}
            for agent, (stay, row) in now.items():
                np.testing.assert_array_equal(stay["obs"][row], obs[agent])
            actions = {agent: stay.get("applied_action", stay["action"])[row] for agent, (stay, row) in now.items()}
            obs, rewards, terminated, truncated, _ = env.step(actions)
            for agent, (stay, row) in now.items():
                assert stay["reward"][row] == rewards[agent]
                assert (row == stay["length"] - 1) == (terminated[agent] or truncated[agent])
                if row == stay["length"] - 1:
                    assert (stay["terminated"], stay["truncated"]) == (terminated[agent], truncated[agent])
                    np.testing.assert_array_equal(stay["final_obs"], obs[agent])
            tick += 1
        assert not steps
        env.close()
