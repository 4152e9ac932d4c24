"""A reporter, a callback and an aggregator, on Gymnasium's pendulum."""

import gymnasium
import numpy as np

import rollbook as rb

STEP_SECONDS = 0.05


class Instruments(gymnasium.Wrapper):
    """Reports the torque, which the pendulum keeps to itself, and says in which half it starts."""

    def __init__(self, env):
        super().__init__(env)
        self.torque = rb.MetricReporter("torque", rb.MetricScope.SAFETY, "rms", ["mean", "max"])

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return obs, info | {"start": "upper" if obs[0] > 0 else "lower"}

    def step(self, action):
        result = self.env.step(action)
        self.torque.report(abs(self.unwrapped.last_u))
        return result


class Turns(rb.DefaultCallbacks):
    """Counts how often the pendulum changes direction."""

    def on_episode_start(self, *, episode, **kwargs):
        episode.user_data["speeds"] = []

    def on_episode_step(self, *, episode, **kwargs):
        episode.user_data["speeds"].append(episode.last_observation_for()[2])

    def on_episode_end(self, *, episode, **kwargs):
        episode.custom_metrics["turns"] = np.count_nonzero(np.diff(np.sign(episode.user_data["speeds"])))


def work(obs, torque):
    """The energy that the motor puts in over one episode."""
    return np.sum(obs[:, 2] * torque[:, 0]) * STEP_SECONDS


def damper(gain):
    return lambda obs: -gain * obs[:, 2:]
