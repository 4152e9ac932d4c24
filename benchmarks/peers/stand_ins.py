"""A simulator and a model that cost what real ones do, and need no GPU."""

import fcntl
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

CAMERAS = ("front", "wrist")


class Reach(gymnasium.Env):
    """A point that is paid for being near the origin. Each step sleeps for `wait` seconds, and computes for `cpu`."""

    action_space = Box(-1, 1, (4,))

    def __init__(self, lengths, wait=0.0, cpu=0.0, pixels=0):
        self.lengths, self.wait, self.cpu, self.pixels = lengths, wait, cpu, pixels
        cameras = {name: Box(0, 255, (pixels, pixels, 3), np.uint8) for name in CAMERAS if pixels}
        self.observation_space = Dict({**cameras, "state": Box(-99, 99, (4,))})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        shortest, longest = self.lengths
        self.left = int(self.np_random.integers(shortest, longest + 1))
        self.state = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        if self.pixels:  # A gradient with a little noise, which the cameras pan across.
            rows, columns = np.ogrid[: self.pixels, : self.pixels + 2 * longest]
            noise = self.np_random.integers(8, size=(rows.size, columns.size, 3), dtype=np.uint8)
            self.scene = ((rows + columns) // 3).astype(np.uint8)[..., None] + noise
        return self._look(), {}

    def step(self, action):
        if self.wait:
            time.sleep(self.wait)
        until = time.thread_time() + self.cpu
        while time.thread_time() < until:
            pass
        self.left, self.state = self.left - 1, self.state + 0.05 * np.asarray(action, np.float32)
        return self._look(), -float(np.abs(self.state).sum()), self.left == 0, False, {}

    def _look(self):
        starts = {name: speed * self.left for speed, name in enumerate(CAMERAS, 1) if self.pixels}
        frames = {name: self.scene[:, start : start + self.pixels].copy() for name, start in starts.items()}
        return {**frames, "state": self.state}


def model(call=0.0, row=0.0, device="cpu"):
    """A call sleeps for `call` seconds and `row` for each row. All processes share one `device`."""

    def policy(obs):
        if call:
            with open(__file__) as device_lock:
                fcntl.flock(device_lock, fcntl.LOCK_EX)
                time.sleep(call + row * len(obs["state"]))
        return -np.sign(obs["state"])

    return policy
