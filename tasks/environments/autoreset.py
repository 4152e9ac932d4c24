"""Finds out by trial whether a vector environment that declares no autoreset mode resets on the step after an ending.

If it does, that step is no transition. Otherwise it is an episode's first step, and must be like the first steps that
follow `reset`. So the trial looks for a sign that those first steps often show, and the steps after endings never do.
"""

import math
import zlib
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium.vector.utils import batch_space

from ...storage.batch import Array, Bools
from ...storage.spaces import Space, flatten, nest
from ..support.heartbeat import heartbeat

Autoreset: TypeAlias = Literal["next step", "same step", "never ends", "unclear"]

TRIAL_SLOTS = 32
_FALSE_FINDING = 1e-7  # For each sign, the chance that it shows a reset where there is a real step.


@dataclass
class _Sign:
    """How many steps showed one sign of a real transition, among first steps and among the steps after an ending."""

    first: int = 0
    after: int = 0


@dataclass
class _Evidence:
    first_steps: int = 0
    steps_after: int = 0
    ended_twice: bool = False
    gives_final_obs: bool = False
    ends: _Sign = field(default_factory=_Sign)
    pays: _Sign = field(default_factory=_Sign)
    leaves_start: _Sign = field(default_factory=_Sign)
    heeds_action: _Sign = field(default_factory=_Sign)

    @property
    def shows_next_step(self) -> bool:
        # A slot that is never reset takes no real step either, but it does not go on to end a second episode.
        if self.ends.after or not self.ended_twice:
            return False
        return any(map(self._is_telling, (self.ends, self.pays, self.leaves_start, self.heeds_action)))

    def _is_telling(self, sign: _Sign) -> bool:
        """Fisher's exact test: if all steps were alike, how likely is it that only first steps would show the sign?"""
        chance = math.comb(self.first_steps, sign.first) / math.comb(self.first_steps + self.steps_after, sign.first)
        return not sign.after and chance < _FALSE_FINDING


def try_autoreset(simulator: Any, *, max_steps: int) -> Autoreset:
    """Step a `NativeSimulator` with random actions, for at most `max_steps` from each reset."""
    evidence = _Evidence()
    for seed in range(math.ceil(TRIAL_SLOTS / simulator.env.num_envs)):
        _Trial(simulator, seed, evidence).run(max_steps)
    if not evidence.steps_after:
        return "never ends"
    if evidence.shows_next_step:
        return "next step"
    return "same step" if evidence.gives_final_obs else "unclear"


class _Trial:
    """Adds what follows from one seed to the evidence. It watches the first slots, and steps them all."""

    def __init__(self, simulator: Any, seed: int, evidence: _Evidence) -> None:
        self.simulator, self.seed, self.evidence = simulator, seed, evidence
        self.width, self.spaces = simulator.env.num_envs, simulator.spaces
        self.watched = min(self.width, TRIAL_SLOTS)
        self.usual, self.others = (batch_space(simulator.action_space, self.width) for _ in range(2))

    def run(self, max_steps: int) -> None:
        evidence, start = self.evidence, self._reset()
        is_fixed = (start == start[0]).all(axis=0)  # Such as a velocity or a count that is 0 at every start.
        after, endings = np.zeros(self.watched, bool), np.zeros(self.watched, int)
        history: list[tuple[Bools, Array]] = []  # For each step, the slots that had just ended, and what all saw.
        while len(history) < max_steps and endings.min() < 2:
            obs, reward, done = self._step(np.zeros(self.watched, bool))
            moved = (obs != start[0])[:, is_fixed].any(axis=1)
            for sign, shown in ((evidence.ends, done), (evidence.pays, reward != 0), (evidence.leaves_start, moved)):
                sign.first += 0 if history else int(shown.sum())
                sign.after += int(shown[after].sum())
            evidence.steps_after += int(after.sum())
            history.append((after, _checksums(obs)))
            after, endings = done, endings + done
        evidence.first_steps += self.watched
        evidence.ended_twice |= bool(endings.max() >= 2)
        if endings.any() and not evidence.shows_next_step:
            self._vary_actions(history)

    def _vary_actions(self, history: list[tuple[Bools, Array]]) -> None:
        """Run it again with other actions on the first step, and then with other actions after each ending."""
        self._reset()
        obs, _, _ = self._step(np.ones(self.watched, bool))
        self.evidence.heeds_action.first += int((_checksums(obs) != history[0][1]).sum())
        self._reset()
        if any((_checksums(self._step(after)[0]) != seen).any() for after, seen in history):
            self.evidence.heeds_action.after += 1

    def _reset(self) -> Array:
        self.usual.seed(2 * self.seed)
        self.others.seed(2 * self.seed + 1)
        return self._rows(self.simulator.reset(self.seed)[0])

    def _step(self, varied: Bools) -> tuple[Array, Array, Bools]:
        """Observations, rewards and endings. The slots in `varied` get other actions than the usual ones."""
        space, slots = self.spaces["action"], np.flatnonzero(varied)
        actions = {name: np.array(values) for name, values in flatten(space, "action", self.usual.sample())}
        if len(slots):
            for name, values in flatten(space, "action", self.others.sample()):
                actions[name][slots] = np.asarray(values)[slots]
        obs, reward, terminated, truncated, info = self.simulator.step(nest(space, "action", actions))
        heartbeat()
        self.evidence.gives_final_obs |= "final_obs" in info or "final_observation" in info
        return self._rows(obs), np.asarray(reward)[: self.watched], np.logical_or(terminated, truncated)[: self.watched]

    def _rows(self, obs: Any) -> Array:
        return observation_rows(self.spaces["obs"], obs, self.watched)


def observation_rows(space: Space, obs: Any, most_slots: int) -> Array:
    """[slot, element] a copy of the numbers in the first slots' observations."""
    parts = [np.asarray(values)[:most_slots] for _, values in flatten(space, "obs", obs)]
    numbers = [part.reshape(len(part), -1) for part in parts if part.dtype.kind in "biuf"]
    return np.concatenate(numbers or [np.zeros((len(parts[0]), 0))], axis=1)


def _checksums(rows: Array) -> Array:
    return np.array([zlib.crc32(row.tobytes()) for row in rows])
