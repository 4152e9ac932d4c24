"""What a Q-network learns from: steps drawn from each half of a sample, and the values that it should give them."""

from dataclasses import dataclass

import numpy as np

from ....storage.batch import Array, Floats, Ints
from ..episode_stats import EpisodeStats, feasible_returns
from ..spec import EstimateSpec
from .sample import Sample, Scaling, reach_of, steps_ahead, usable


@dataclass(frozen=True, eq=False)
class Minibatches:
    """Float32 arrays over [half, row], with values in units of `Sampler.scale`.

    Attributes:
        obs, next_obs: [..., input] the network's inputs for a step, and for what follows it.
        taken: [..., output] 1 for the output for `obs` that is Q of the logged action, and 0 for the others.
        target: [..., output] the target's weight on each of the outputs for `next_obs`.
        discount: 0 where no value follows.
        bounds: See `Sampler`.
    """

    obs: Array
    taken: Array
    next_obs: Array
    target: Array
    reward: Array
    discount: Array
    bounds: tuple[float, float]

    def next_values(self, later: Array) -> Array:
        """V of what follows, given the [half, row, output] outputs for `next_obs`."""
        return np.asarray(np.einsum("hra,hra->hr", later, self.target))

    def td_targets(self, later: Array) -> Array:
        """What Q should be, given those outputs."""
        return np.asarray(self.reward + self.discount * self.next_values(later).clip(*self.bounds))


class Sampler:
    """Draws minibatches, with steps in proportion to their sampling weights.

    Attributes:
        sizes: The numbers of a network's inputs and outputs.
        bounds: The least and greatest value that the rewards add up to within `steps_ahead`. A network that learns from
            its own outputs can feed on its errors, and with no discount and no time limit nothing else stops them.
    """

    def __init__(self, sample: Sample, stats: EpisodeStats, spec: EstimateSpec) -> None:
        self.scaling = Scaling.of(sample, stats, spec)
        self.reach = reach_of(stats, spec)
        self.scale = float(np.sqrt(np.square(sample["reward"]).mean()) or 1.0) * self.reach
        self._sample, self._listed = usable(sample, self.scaling), sample["action"].ndim == 1
        self._gamma, self._rng = spec.gamma, np.random.default_rng([spec.seed, 1])
        self._halves = [np.flatnonzero(self._sample["half"] == half) for half in (0, 1)]
        self._totals = [np.cumsum(self._sample["size"][half]) for half in self._halves]
        self._is_weighted = bool(np.ptp(self._sample["size"]))
        self._feasible = np.divide(feasible_returns(stats, spec), self.scale)
        low, high = feasible_returns(stats, spec, steps_ahead(stats, spec))
        self.bounds = float(low / self.scale), float(high / self.scale)
        inputs = self.scaling.state.shape[1] + 1 + self.scaling.action.shape[1]
        self.sizes = inputs, sample["target"].shape[1] if self._listed else 1

    def held_back(self, values: Array) -> float:
        """The share of these values that come near `bounds`, on a side where the task itself would allow more."""
        (low, high), allows_more = 0.9 * np.array(self.bounds), ~np.isclose(self._feasible, self.bounds, rtol=0.05)
        return float(((values < low) & allows_more[0] | (values > high) & allows_more[1]).mean())

    def _places(self, totals: Floats, size: int) -> Ints:
        if not self._is_weighted:
            return self._rng.integers(len(totals), size=size)
        return np.asarray(np.searchsorted(totals, self._rng.random(size) * totals[-1]))

    def draw(self, size: int) -> Minibatches:
        rng, scaling = self._rng, self.scaling
        rows = np.array([half[self._places(own, size)] for half, own in zip(self._halves, self._totals, strict=True)])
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
            obs, taken, next_obs, target, reward.astype(np.float32), discount.astype(np.float32), self.bounds
        )
