"""What a Q-network learns from: steps drawn from each half of a sample, and the values that it should give them."""

from dataclasses import dataclass

import numpy as np

from ....storage.batch import Array
from ..episode_stats import Survey, feasible_returns
from ..spec import Question
from .sample import Sample, Scaling, reach_of, usable


@dataclass(frozen=True, eq=False)
class Lesson:
    """Float32 arrays over [half, row], with values in units of `Syllabus.scale`.

    Attributes:
        here, there: [..., input] the network's inputs for a step, and for what follows it.
        taken: [..., output] 1 for the output for `here` that is Q of the logged action, and 0 for the others.
        target: [..., output] the target's weight on each of the outputs for `there`.
        discount: 0 where no value follows.
        bounds: The least and greatest value that the rewards can add up to.
    """

    here: Array
    taken: Array
    there: Array
    target: Array
    reward: Array
    discount: Array
    bounds: tuple[float, float]

    def goals(self, later: Array) -> Array:
        """What Q should be, given the [half, row, output] outputs for `there`."""
        value = np.einsum("hra,hra->hr", later, self.target).clip(*self.bounds)
        return np.asarray(self.reward + self.discount * value)


class Syllabus:
    """Draws lessons. `sizes` are the numbers of a network's inputs and outputs."""

    def __init__(self, sample: Sample, survey: Survey, question: Question) -> None:
        self.scaling = Scaling.of(sample, survey, question)
        self.reach = reach_of(survey, question)
        self.scale = float(np.sqrt(np.square(sample["reward"]).mean()) or 1.0) * self.reach
        self._sample, self._listed = usable(sample, self.scaling), sample["action"].ndim == 1
        self._gamma, self._rng = question.gamma, np.random.default_rng([question.seed, 1])
        self._halves = [np.flatnonzero(self._sample["half"] == half) for half in (0, 1)]
        low, high = feasible_returns(survey, question)
        self._bounds = float(low / self.scale), float(high / self.scale)
        inputs = self.scaling.state.shape[1] + 1 + self.scaling.action.shape[1]
        self.sizes = inputs, sample["target"].shape[1] if self._listed else 1

    def draw(self, size: int) -> Lesson:
        rng, scaling = self._rng, self.scaling
        rows = np.array([half[rng.integers(len(half), size=size)] for half in self._halves])
        step = {name: values.take(rows, axis=0) for name, values in self._sample.items()}
        time, output, target = step["time"], step["action"], step["target"]
        if scaling.horizon:
            # What a step leads to does not depend on the clock, so it teaches about times that the data lacks.
            moved = (rng.random(rows.shape) < 0.25) & ~step["lost"]
            time = np.where(moved, rng.integers(scaling.horizon, size=rows.shape), time)
        here, there = scaling.states(step["state"], time), scaling.states(step["next"], time + 1)
        if not self._listed:
            here = scaling.with_actions(here, step["action"][:, :, None])[:, :, 0]
            there = scaling.with_actions(there, target[:, :, rng.integers(target.shape[2]), None])[:, :, 0]
            output, target = np.zeros_like(rows), np.ones((*rows.shape, 1), np.float32)
        reward, discount = step["reward"] / self.scale, self._gamma * scaling.continues(step["ends"], time)
        taken = (output[..., None] == np.arange(self.sizes[1])).astype(np.float32)
        return Lesson(here, taken, there, target, reward.astype(np.float32), discount.astype(np.float32), self._bounds)
