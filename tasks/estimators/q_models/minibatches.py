"""What a Q-network learns from: steps drawn from each half of a sample, and the values that it should give them."""

from dataclasses import dataclass

import numpy as np

from ....storage.batch import Array
from ..episode_stats import EpisodeStats, feasible_returns
from ..spec import EstimateSpec
from .sample import Sample, Scaling, reach_of, usable


@dataclass(frozen=True, eq=False)
class Minibatches:
    """Float32 arrays over [half, row], with values in units of `Sampler.scale`.

    Attributes:
        obs, next_obs: [..., input] the network's inputs for a step, and for what follows it.
        taken: [..., output] 1 for the output for `obs` that is Q of the logged action, and 0 for the others.
        target: [..., output] the target's weight on each of the outputs for `next_obs`.
        discount: 0 where no value follows.
        bounds: The least and greatest value that the rewards can add up to.
    """

    obs: Array
    taken: Array
    next_obs: Array
    target: Array
    reward: Array
    discount: Array
    bounds: tuple[float, float]

    def td_targets(self, later: Array) -> Array:
        """What Q should be, given the [half, row, output] outputs for `next_obs`."""
        value = np.einsum("hra,hra->hr", later, self.target).clip(*self.bounds)
        return np.asarray(self.reward + self.discount * value)


class Sampler:
    """Draws minibatches. `sizes` are the numbers of a network's inputs and outputs."""

    def __init__(self, sample: Sample, stats: EpisodeStats, spec: EstimateSpec) -> None:
        self.scaling = Scaling.of(sample, stats, spec)
        self.reach = reach_of(stats, spec)
        self.scale = float(np.sqrt(np.square(sample["reward"]).mean()) or 1.0) * self.reach
        self._sample, self._listed = usable(sample, self.scaling), sample["action"].ndim == 1
        self._gamma, self._rng = spec.gamma, np.random.default_rng([spec.seed, 1])
        self._halves = [np.flatnonzero(self._sample["half"] == half) for half in (0, 1)]
        low, high = feasible_returns(stats, spec)
        self._bounds = float(low / self.scale), float(high / self.scale)
        inputs = self.scaling.state.shape[1] + 1 + self.scaling.action.shape[1]
        self.sizes = inputs, sample["target"].shape[1] if self._listed else 1

    def draw(self, size: int) -> Minibatches:
        rng, scaling = self._rng, self.scaling
        rows = np.array([half[rng.integers(len(half), size=size)] for half in self._halves])
        step = {name: values.take(rows, axis=0) for name, values in self._sample.items()}
        time, output, target = step["time"], step["action"], step["target"]
        if scaling.horizon:
            # What a step leads to does not depend on the clock, so it teaches about times that the data lacks.
            moved = (rng.random(rows.shape) < 0.25) & ~step["lost"]
            time = np.where(moved, rng.integers(scaling.horizon, size=rows.shape), time)
        obs, next_obs = scaling.states(step["state"], time), scaling.states(step["next"], time + 1)
        if not self._listed:
            obs = scaling.with_actions(obs, step["action"][:, :, None])[:, :, 0]
            next_obs = scaling.with_actions(next_obs, target[:, :, rng.integers(target.shape[2]), None])[:, :, 0]
            output, target = np.zeros_like(rows), np.ones((*rows.shape, 1), np.float32)
        reward, discount = step["reward"] / self.scale, self._gamma * scaling.continues(step["ends"], time)
        taken = (output[..., None] == np.arange(self.sizes[1])).astype(np.float32)
        return Minibatches(
            obs, taken, next_obs, target, reward.astype(np.float32), discount.astype(np.float32), self._bounds
        )
