"""Episodes that have something to see or to read."""

import string

import gymnasium
import numpy as np
from lotteries import HOSTILE


class Camera(gymnasium.Env):
    """The picture is as red as ten times the step, and has a white top left corner. A fall ends it early."""

    metadata = {"render_modes": ["rgb_array"]}
    render_mode = "rgb_array"
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, risk=0.3, size=48, is_noisy=False, steps=20):
        self.risk, self.size, self.is_noisy, self.steps = risk, size, is_noisy, steps
        spaces = {
            "front": gymnasium.spaces.Box(0, 255, (size, size, 3), np.uint8),
            "arm": gymnasium.spaces.Box(-999, 999, (2,)),
        }
        self.observation_space = gymnasium.spaces.Dict(spaces)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.falls = 0, self.np_random.random() < self.risk
        self.end = int(self.np_random.integers(4, 12)) if self.falls else self.steps
        return self._obs(), {}

    def step(self, action):
        self.time += 1
        return self._obs(), 1.0, self.time == self.end, False, {"is_success": not self.falls}

    def render(self):
        picture = np.zeros((self.size, self.size, 3), np.uint8)
        picture[..., 0], picture[:8, :8] = 10 * self.time % 256, 255
        return picture

    def _obs(self):
        front = self.np_random.integers(0, 256, (self.size, self.size, 3), np.uint8) if self.is_noisy else self.render()
        return {"front": front, "arm": np.array([self.time**2 % 997, -self.time], np.float32)}


class Chat(gymnasium.Env):
    """Each observation is the whole conversation so far. It lasts three turns, and pays the seed's luck at the end."""

    observation_space = action_space = gymnasium.spaces.Text(10**6, charset=string.printable + "\x1b")

    def __init__(self, padding=0):
        self.padding = padding

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.said = 0, "You are a travel agent. Help the customer to book a flight, and be brief.\nHello!"
        return self.said, {}

    def step(self, action):
        self.turn += 1
        self.said += f"\nQuestion {self.turn}: {HOSTILE}" + "<" * self.padding
        return self.said, float(self.turn == 3) * round(self.np_random.random(), 2), self.turn == 3, False, {}


def agent():
    return lambda obs: [f"Answer {text.count('Question')}\n  on two lines" for text in obs]


def camera(episodes=12, **kwargs):
    return {"env": {"factory": "watched:Camera", "kwargs": kwargs}, "policy": "random", "episodes": episodes}


def chat(**kwargs):
    return {"env": {"factory": "watched:Chat", "kwargs": kwargs}, "policy": "watched:agent", "episodes": 6}
